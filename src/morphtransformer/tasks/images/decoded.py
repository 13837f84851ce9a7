"""Some parts of a source, decoded as one set of examples."""

import collections
import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...data.collection import Collection
from ...data.examples import Examples
from ...data.mixed_scales import check_one_scale
from ...data.preprocessing import Preprocessing, is_deep
from ...data.reading import Unreadable, UnreadableError, read_picture
from ...data.scale import EIGHT_BITS, Scale, levels_of
from ...data.store import Stored, TooNarrowError, store
from ...data.twins import Grouping, group
from ...data.twins.likeness import SIDE, Likeness, likeness_of
from ...errors import InputError
from ...run.config import RunConfig
from ...settings import NO_GROUPS

_LARGEST_DEFAULT_SIDE = 128  # from scratch; it keeps fine texture, and a laptop still trains in minutes
_SURVEYED = 48  # images; the rest are checked for colour and depth as they are decoded
_SAMPLED_FOR_SCALE = 256  # 8-bit images


def survey(collection: Collection) -> Preprocessing:
    """The typical image's shape, shrunk to the area of a square of the largest default side."""
    shapes, deep = [], False
    for index in np.unique(np.linspace(0, len(collection) - 1, _SURVEYED).astype(int)).tolist():
        with contextlib.suppress(InputError):  # reported with all the others
            picture, _ = read_picture(collection, index, (_LARGEST_DEFAULT_SIDE,) * 2)
            shapes.append((*picture.pixels.shape[:2], picture.pixels.shape[2] - picture.alpha))
            deep |= is_deep(picture.pixels.dtype)
            del picture  # before the next is decoded
    heights, widths, bands = zip(*shapes or [(1, 1, 1)], strict=True)
    height, width = float(np.median(heights)), float(np.median(widths))
    shrink = min(1, _LARGEST_DEFAULT_SIDE / math.sqrt(height * width))
    size = max(1, round(height * shrink)), max(1, round(width * shrink))
    channels = collections.Counter(bands).most_common(1)[0][0]
    return Preprocessing(*size, channels, "uint8").widened(3 if 3 in bands else channels, deep)


def store_all(
    parts: Sequence[Collection], preprocessing: Preprocessing, lossless: bool = False
) -> tuple[list[Stored], Preprocessing]:
    """With `lossless`, the preprocessing widens until it keeps every image's colour and depth."""
    stores = []
    failures: list[Unreadable] = []
    for part in parts:
        try:
            stores.append(store(part, preprocessing, lossless))
        except TooNarrowError as narrow:
            return store_all(parts, narrow.wider, lossless)
        except UnreadableError as error:
            failures += error.failures
    if failures:
        raise UnreadableError(failures)
    return stores, preprocessing


def scale_of(train: Examples) -> Scale | None:
    """Refuses images that are on more than one."""
    if train.preprocessing.dtype != "uint8":
        check_one_scale(train.levels, train.targets, train.name)
        return Scale.measured(train.levels, train.targets)
    sample = train.sample(_SAMPLED_FOR_SCALE)
    levels = [levels_of(sample.take(slice(i, i + 1)).numpy() / np.float32(255), EIGHT_BITS) for i in range(len(sample))]
    return Scale.measured(np.concatenate(levels), sample.targets)


def grouping_of(likeness: Likeness, images: Examples, given: Sequence[str], setting: Any) -> Grouping:
    search = not (isinstance(setting, str) and setting == NO_GROUPS)
    return group(likeness, images.digests, images.targets, given, search)


@dataclass
class Decoded:
    parts: Sequence[Collection]
    images: Examples
    typical: Preprocessing | None = None  # the first part's survey, if it has been made

    @classmethod
    def for_run(cls, parts: Sequence[Collection], config: RunConfig) -> "Decoded":
        stores, preprocessing = store_all(parts, config.preprocessing)
        return cls(parts, Examples.of(stores, config.classes, preprocessing))

    @property
    def _are_arrays(self) -> bool:
        return all(isinstance(part.images, np.ndarray) for part in self.parts)

    def at(self, preprocessing: Preprocessing) -> Examples:
        own = self.images.preprocessing
        if (preprocessing.shape, preprocessing.dtype) == (own.shape, own.dtype):
            return self.images
        if self._are_arrays:  # which are conformed as they are taken
            return replace(self.images, preprocessing=preprocessing)
        return replace(self.images, stores=tuple(store_all(self.parts, preprocessing)[0]), preprocessing=preprocessing)

    @functools.cached_property
    def likeness(self) -> Likeness:
        """A small `--image-size` must not hide twins, nor a large one lend detail to tiny pictures."""
        own, typical = self.images.preprocessing, self.typical or survey(self.parts[0])
        is_shrunk = min(own.height, own.width) < min(SIDE, typical.height, typical.width)
        images = self.at(replace(own, height=SIDE, width=SIDE)) if is_shrunk or self._are_arrays else self.images
        return likeness_of(images, math.sqrt(typical.height * typical.width))

    @functools.cached_property
    def signatures(self) -> np.ndarray:
        return self.likeness.signatures()

    @functools.cached_property
    def given_groups(self) -> list[str]:
        """The user's name of each image's group, which may be empty."""
        return [name for part in self.parts for name in part.groups or [""] * len(part)]

    def grouping(self, setting: Any) -> Grouping:
        return grouping_of(self.likeness, self.images, self.given_groups, setting)
