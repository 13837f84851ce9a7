"""From a user's data to the images that a run trains on, holds out, or is scored on."""

import collections
import contextlib
import functools
import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..progress import say
from .collection import Collection, Source
from .image_set import ImageSet
from .labels import training_classes
from .preprocessing import Preprocessing, is_deep
from .reading import Unreadable, UnreadableError, read_picture
from .sources import open_source
from .splits import DEFAULT_HOLDOUT, Split, stratified_holdout
from .store import Stored, TooNarrowError, store

_SURVEYED = 48  # images; the rest are checked for colour and depth as they are decoded
_MEASURED_VALUES = 1 << 22
_MOSTLY = 0.9


@dataclass(frozen=True)
class TrainingData:
    train: ImageSet
    held_out: ImageSet
    classes: tuple[str, ...]
    part: str | None
    fraction: float | None
    flips: bool
    parts: tuple[str, ...] = ("train",)

    @property
    def split(self) -> Split:
        fingerprint = f"{self.train.fingerprint()}-{self.held_out.fingerprint()}"
        return Split(self.parts, self.part, self.fraction, len(self.train), len(self.held_out), fingerprint)


def _survey(collection: Collection, size: tuple[int, int] | None, largest_side: int) -> Preprocessing:
    """The typical image's shape, shrunk to the area of a square of `largest_side`."""
    shapes, deep = [], False
    for index in np.unique(np.linspace(0, len(collection) - 1, _SURVEYED).astype(int)).tolist():
        with contextlib.suppress(InputError):  # reported with all the others
            picture, _ = read_picture(collection, index, (largest_side, largest_side))
            shapes.append((*picture.pixels.shape[:2], picture.pixels.shape[2] - picture.alpha))
            deep |= is_deep(picture.pixels.dtype)
    heights, widths, bands = zip(*shapes or [(1, 1, 1)], strict=True)
    if size is None:
        height, width = float(np.median(heights)), float(np.median(widths))
        shrink = min(1, largest_side / math.sqrt(height * width))
        size = max(1, round(height * shrink)), max(1, round(width * shrink))
    channels = collections.Counter(bands).most_common(1)[0][0]
    return Preprocessing(*size, channels, "uint8").widened(3 if 3 in bands else channels, deep)


def _store_all(parts: dict[str, Collection], preprocessing: Preprocessing) -> tuple[dict[str, Stored], Preprocessing]:
    stored = {}
    failures: list[Unreadable] = []
    for name, part in parts.items():
        try:
            stored[name] = store(part, preprocessing, lossless=True)
        except TooNarrowError as narrow:
            return _store_all(parts, narrow.wider)
        except UnreadableError as error:
            failures += error.failures
    if failures:
        raise UnreadableError(failures)
    return stored, preprocessing


def _parts_to_use(source: Source, holdout: float | None) -> tuple[list[str], str | None]:
    """The parts to train on, and the part to hold out. A test part is never trained on."""
    if "train" not in source.parts:
        raise InputError(f"the data has only the splits {' and '.join(source.parts)}; add a train split")
    if holdout == 0:
        return [name for name in ("train", "validation") if name in source.parts], None
    given = [name for name in ("validation", "test") if name in source.parts and holdout is None]
    return ["train"], given[0] if given else "train"


def with_preprocessing(data: TrainingData, preprocessing: Preprocessing) -> TrainingData:
    train, held_out = (replace(images, preprocessing=preprocessing) for images in (data.train, data.held_out))
    return replace(data, train=train, held_out=held_out)


def training_data(
    data: Any,
    *,
    holdout: float | None,
    seed: int,
    size: tuple[int, int] | None,
    largest_side: int,
    channels: int | None = None,
) -> TrainingData:
    """The size follows the data unless it is given. Grey images are stored in colour if `channels` is 3."""
    source = open_source(data)
    trained, held = _parts_to_use(source, holdout)
    parts = {name: source.parts[name] for name in (*trained, held) if name}
    if parts["train"].labels:  # refuses a single class before the slow part
        training_classes(itertools.chain.from_iterable(parts[name].labels for name in trained))
    preprocessing = _survey(parts["train"], size, largest_side)
    stored, preprocessing = _store_all(parts, preprocessing.widened(channels or 0, False))
    classes = training_classes(
        itertools.chain.from_iterable(stored[name].labels for name in trained), source.class_order
    )
    train = ImageSet.of([stored[name] for name in trained], classes, preprocessing)
    fraction = None
    if held is None:
        held_out = train.subset(slice(0))
    elif held == "train":
        fraction = holdout or DEFAULT_HOLDOUT
        mask = stratified_holdout(train.labels, train.digests, fraction, seed)
        train, held_out = train.subset(~mask), train.subset(mask)
    else:
        held_out = ImageSet.of([stored[held]], classes, preprocessing)
        if copies := int(np.isin(held_out.digests, train.digests).sum()):
            say(f"{copies} of the {len(held_out):,} {held} images are training images too, which flatters accuracy.")
    sample = train.sample(max(16, _MEASURED_VALUES // math.prod(preprocessing.shape)))
    measured = preprocessing.measured_on(sample.take(slice(None)))
    return with_preprocessing(
        TrainingData(train, held_out, classes, held, fraction, source.flips, tuple(sorted(source.parts))), measured
    )


def evaluation_images(
    data: Any,
    classes: tuple[str, ...],
    preprocessing: Preprocessing,
    split: Split,
    trained: np.ndarray,
    held: np.ndarray,
) -> tuple[ImageSet, str]:
    """The images to score, and words for them. `trained` and `held` are the digests of the run's images.

    A run knows its own data by the pixels, so the folder may have moved, or gained or lost a few files.
    """
    parts = open_source(data).parts
    stored = functools.cache(lambda name: store(parts[name], preprocessing))
    own = np.concatenate([trained, held]) if split.fraction else held
    may_be_own = (
        len(held) and set(parts) == set(split.parts) and len(parts[split.part or "train"]) >= _MOSTLY * len(own)
    )
    if split.part and may_be_own and np.isin(own, stored(split.part).digests).mean() >= _MOSTLY:
        images = ImageSet.of([stored(split.part)], classes, preprocessing)
        unseen = images.subset(~np.isin(images.digests, trained)) if split.fraction else images
        if len(unseen):
            return unseen, "held-out" if split.fraction else split.part
    name = next(name for name in ("test", "validation", "train") if name in parts)
    return ImageSet.of([stored(name)], classes, preprocessing), "all" if name == "train" else name
