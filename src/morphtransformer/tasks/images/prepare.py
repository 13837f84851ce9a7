"""From a user's data to the images that a run trains on, holds out, or is scored on."""

import collections
import contextlib
import functools
import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from ...data.collection import Collection, Source
from ...data.examples import Examples
from ...data.labels import training_classes
from ...data.preprocessing import Preprocessing, is_deep
from ...data.reading import Unreadable, UnreadableError, read_picture
from ...data.sources import open_source
from ...data.splits import DEFAULT_HOLDOUT, TrainingData, other_data, stratified_holdout
from ...data.store import Stored, TooNarrowError, store
from ...errors import InputError
from ...progress import say
from ...run.config import RunConfig
from ...run.folder import Sides
from ...settings import Settings

_LARGEST_DEFAULT_SIDE = 128  # from scratch; it keeps fine texture, and a laptop still trains in minutes
_SURVEYED = 48  # images; the rest are checked for colour and depth as they are decoded
_MEASURED_VALUES = 1 << 22
_MOSTLY = 0.9


def _survey(collection: Collection, size: tuple[int, int] | None) -> Preprocessing:
    """The typical image's shape, shrunk to the area of a square of the largest default side."""
    shapes, deep = [], False
    for index in np.unique(np.linspace(0, len(collection) - 1, _SURVEYED).astype(int)).tolist():
        with contextlib.suppress(InputError):  # reported with all the others
            picture, _ = read_picture(collection, index, (_LARGEST_DEFAULT_SIDE,) * 2)
            shapes.append((*picture.pixels.shape[:2], picture.pixels.shape[2] - picture.alpha))
            deep |= is_deep(picture.pixels.dtype)
    heights, widths, bands = zip(*shapes or [(1, 1, 1)], strict=True)
    if size is None:
        height, width = float(np.median(heights)), float(np.median(widths))
        shrink = min(1, _LARGEST_DEFAULT_SIDE / math.sqrt(height * width))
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


def _standardised(train: Examples, settings: Settings, expected: dict[str, Any]) -> Preprocessing:
    stored = train.preprocessing
    if expected and stored.channels != expected["channels"] and not settings.pretrained:
        raise InputError(
            f"the images have {stored.channels} channels, but {settings.init or settings.backbone} takes"
            f" {expected['channels']}; train from scratch"
        )
    # Deeper data may fill any part of its range, so it is always measured.
    if stored.channels == expected.get("channels") and stored.dtype == expected.get("dtype", "uint8") == "uint8":
        return replace(stored, mean=expected["mean"], std=expected["std"])
    return stored.measured_on(train.sample(max(16, _MEASURED_VALUES // math.prod(stored.shape))).take(slice(None)))


def training_data(data: Any, settings: Settings, expected: dict[str, Any]) -> TrainingData:
    """`expected` has the preprocessing of the weights that training starts from, if there are any."""
    source = open_source(data)
    trained, held = _parts_to_use(source, settings.holdout)
    parts = {name: source.parts[name] for name in (*trained, held) if name}
    if parts["train"].labels:  # refuses a single class before the slow part
        training_classes(itertools.chain.from_iterable(parts[name].labels for name in trained))
    size = (expected["height"], expected["width"]) if expected else None
    preprocessing = _survey(parts["train"], (settings.image_size,) * 2 if settings.image_size else size)
    stored, preprocessing = _store_all(parts, preprocessing.widened(expected.get("channels", 0), False))
    classes = training_classes(
        itertools.chain.from_iterable(stored[name].labels for name in trained), source.class_order
    )
    train = Examples.of([stored[name] for name in trained], classes, preprocessing)
    fraction = None
    if held is None:
        held_out = train.subset(slice(0))
    elif held == "train":
        fraction = settings.holdout or DEFAULT_HOLDOUT
        mask = stratified_holdout(train.targets, train.digests, fraction, settings.seed or 0)
        train, held_out = train.subset(~mask), train.subset(mask)
    else:
        held_out = Examples.of([stored[held]], classes, preprocessing)
        if copies := int(np.isin(held_out.digests, train.digests).sum()):
            say(f"{copies} of the {len(held_out):,} {held} images are training images too, which flatters accuracy.")
    preprocessing = _standardised(train, settings, expected)
    train, held_out = (replace(examples, preprocessing=preprocessing) for examples in (train, held_out))
    return TrainingData(train, held_out, classes, held, fraction, source.flips, tuple(sorted(source.parts)))


def resumed_data(data: Any, config: RunConfig, sides: Sides) -> TrainingData:
    source, split = open_source(data), config.split

    def examples(names: list[str]) -> Examples:
        stores = [store(source.parts[name], config.preprocessing) for name in names]
        return Examples.of(stores, config.classes, config.preprocessing)

    if set(source.parts) != set(split.parts):
        raise other_data(config.data)
    train = examples(_parts_to_use(source, config.settings.get("holdout"))[0])
    if split.part in (None, "train"):
        is_held = np.isin(train.digests, sides.held_out)
        train, held_out = train.subset(~is_held), train.subset(is_held)
    else:
        held_out = examples([split.part])
    found = TrainingData(train, held_out, config.classes, split.part)
    found.check_is(split, config.data)
    return found


def evaluation_images(data: Any, config: RunConfig, sides: Sides) -> tuple[Examples, str]:
    """The images to score, and words for them.

    A run knows its own data by the pixels, so the folder may have moved, or gained or lost a few files.
    """
    parts, split, (trained, held) = open_source(data).parts, config.split, sides
    stored = functools.cache(lambda name: store(parts[name], config.preprocessing))
    own = np.concatenate([trained, held]) if split.fraction else held
    may_be_own = (
        len(held) and set(parts) == set(split.parts) and len(parts[split.part or "train"]) >= _MOSTLY * len(own)
    )
    if split.part and may_be_own and np.isin(own, stored(split.part).digests).mean() >= _MOSTLY:
        images = Examples.of([stored(split.part)], config.classes, config.preprocessing)
        unseen = images.subset(~np.isin(images.digests, trained)) if split.fraction else images
        if len(unseen):
            return unseen, "held-out" if split.fraction else split.part
    name = next(name for name in ("test", "validation", "train") if name in parts)
    return Examples.of([stored(name)], config.classes, config.preprocessing), "all" if name == "train" else name
