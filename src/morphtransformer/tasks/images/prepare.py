"""From a user's data to the images that a new run trains on and holds out."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...data.collection import Collection, Source
from ...data.examples import Examples
from ...data.holdout import DEFAULT_HOLDOUT, group_holdout
from ...data.labels import training_classes
from ...data.preprocessing import Preprocessing
from ...data.sources import open_source
from ...data.sources.columns import Wanted
from ...data.sources.doubts import refuse_non_classes
from ...data.splits import TrainingData
from ...data.twins import Grouping
from ...errors import InputError, listed
from ...progress import say
from ...run.folder import SPLIT, Run
from ...settings import NO_GROUPS, Settings
from .decoded import Decoded, scale_of, store_all, survey
from .memory import MEMORY, Recognised, memory_of, recognise, remember

_MEASURED_VALUES = 1 << 22
_SAME_PICTURE = 0.25  # a link's slack
_NAMED_CONFLICTS = 5


def parts_to_use(source: Source, holdout: float | None) -> tuple[list[str], str | None]:
    """The parts to read, and the one to hold out from. A test part is never trained on."""
    if "train" not in source.parts:
        raise InputError(f"the data has only the splits {' and '.join(source.parts)}; add a train split")
    if holdout == 0:
        return [name for name in ("train", "validation") if name in source.parts], None
    given = [name for name in ("validation", "test") if name in source.parts and holdout is None]
    return ["train", *given[:1]], given[0] if given else "train"


def _standardised(train: Examples, settings: Settings, expected: dict[str, Any]) -> Preprocessing:
    stored = replace(train.preprocessing, scale=scale_of(train))
    if expected and stored.channels != expected["channels"] and not settings.pretrained:
        raise InputError(
            f"the images have {stored.channels} channels, but {settings.init or settings.backbone} takes"
            f" {expected['channels']}; train from scratch"
        )
    # Deeper data may fill any part of its range, so it is always measured.
    if stored.channels == expected.get("channels") and stored.dtype == expected.get("dtype", "uint8") == "uint8":
        return replace(stored, mean=expected["mean"], std=expected["std"])
    return stored.measured_on(train.sample(max(16, _MEASURED_VALUES // math.prod(stored.shape))).take(slice(None)))


@dataclass(frozen=True)
class Opened:
    """A source, and what a look at a few of its images shows."""

    source: Source
    names: list[str]  # of the parts to read
    part: str | None  # the one to hold out from
    typical: Preprocessing

    @property
    def parts(self) -> list[Collection]:
        return [self.source.parts[name] for name in self.names]

    @property
    def is_stated(self) -> bool:
        return self.part not in (None, "train")

    @property
    def trained(self) -> int:
        """How many of the parts, from the first, give the classes."""
        return len(self.names) - self.is_stated


def open_data(data: Any, settings: Settings) -> Opened:
    source = open_source(data, Wanted(settings.groups))
    names, part = parts_to_use(source, settings.holdout)
    for name in sorted(source.parts.keys() - set(names)):
        say(f"Left out: the {len(source.parts[name]):,} images of the {name} split, which this run does not need.")
    opened = Opened(source, names, part, survey(source.parts["train"]))
    parts, trained = opened.parts, opened.trained
    if parts[0].labels:  # refuses a single class before the slow part
        training_classes(itertools.chain.from_iterable(part.labels for part in parts[:trained]))
    return opened


def _decode(opened: Opened, settings: Settings, expected: dict[str, Any]) -> Decoded:
    source, parts, trained, typical = opened.source, opened.parts, opened.trained, opened.typical
    wanted = replace(typical.widened(expected.get("channels", 0), False), nodata=settings.nodata)
    if settings.image_size or expected:
        height, width = (settings.image_size or expected[side] for side in ("height", "width"))
        wanted = replace(wanted, height=height, width=width)
    stores, preprocessing = store_all(parts, wanted, lossless=True)
    labels = [label for stored in stores[:trained] for label in stored.labels]
    if not parts[0].labels:  # a Dataset's are known only now
        refuse_non_classes(labels)
    return Decoded(parts, Examples.of(stores, training_classes(labels, source.class_order), preprocessing), typical)


def _describe(images: Examples, grouping: Grouping, given: list[str]) -> None:
    sizes = np.bincount(grouping.groups)
    if any(given):
        merged = len(set(given) - {""}) - len(np.unique(grouping.groups[np.array(given) != ""]))
        joined = f", after joining {merged:,} that share near-duplicates" if merged else ""
        say(f"The images are in {np.count_nonzero(sizes):,} groups{joined}.")
    elif (shared := sizes[sizes > 1]).size:
        say(f"Found {len(shared):,} groups of near-duplicates, with {shared.sum():,} of the {len(images):,} images.")
    else:
        say("Found no groups of near-duplicates.")
    if not np.array_equal(grouping.units, grouping.groups):
        say("Every class is one picture over and over, so twins cannot be kept out of the held-out images.")
    one, other = np.unique(np.sort(grouping.links.pairs[:, grouping.links.slack < _SAME_PICTURE], axis=0), axis=1)
    conflicts = np.flatnonzero(images.targets[one] != images.targets[other])
    conflicts = conflicts[np.unique(grouping.groups[one[conflicts]], return_index=True)[1]]
    for pair in conflicts[:_NAMED_CONFLICTS]:
        named = (f"{images.name(i)} ({images.classes[images.targets[i]]})" for i in (one[pair], other[pair]))
        say(f"The same picture, or nearly, has two labels: {' and '.join(named)}.")
    if len(conflicts) > _NAMED_CONFLICTS:
        say(f"So have {len(conflicts) - _NAMED_CONFLICTS:,} more; {SPLIT} lists each image's group.")


def _own_split(
    images: Examples, decoded: Decoded, grouping: Grouping, seen: Recognised, fraction: float, seed: int
) -> np.ndarray:
    barred, favoured = seen.trained | seen.related, seen.held_out | seen.related_to_held_out
    units = replace(images, groups=grouping.units)
    is_held = group_holdout(units, decoded.given_groups, fraction, seed, barred, favoured)
    if (untested := np.setdiff1d(images.targets, images.targets[is_held])).size:
        why = "has no group to spare" + (" that the earlier run did not learn" if barred.any() else "")
        say(f"Trained on but untested: {listed([images.classes[number] for number in untested])}. Each {why}.")
        if not is_held.any():
            say(f"To split by single images, add --groups {NO_GROUPS}.")
    return is_held


def training_data(opened: Opened, settings: Settings, expected: dict[str, Any]) -> tuple[TrainingData, np.ndarray]:
    """Also gives the run's memory. `expected` has the preprocessing of the weights that training starts from."""
    source, part, is_stated = opened.source, opened.part, opened.is_stated
    fraction = (settings.holdout or DEFAULT_HOLDOUT) if part == "train" else None
    decoded = _decode(opened, settings, expected)
    grouping = decoded.grouping(settings.groups)
    images = replace(decoded.images, groups=grouping.groups)
    _describe(images, grouping, decoded.given_groups)

    earlier = memory_of(Run(settings.init)) if settings.init else np.zeros(0, MEMORY)
    if settings.init and not len(earlier):
        say(f"{settings.init} has no {SPLIT}, so some held-out images may be ones that it was trained on.")
    seen = recognise(earlier, decoded)
    is_held = (images.places[:, 0] == 1) & is_stated
    if fraction:
        is_held = _own_split(images, decoded, grouping, seen, fraction, settings.seed or 0)
    twins = grouping.twins_of(~is_held | seen.trained) | seen.related
    # The user's groups are never divided, so a twin can end up on the other side. A stated split stays as it is.
    is_left_out = is_held & (twins if fraction and any(decoded.given_groups) else seen.trained)
    if is_left_out.any():
        say(
            f"{is_left_out.sum():,} images are not held out or trained on, as they or their twins are learnt elsewhere."
        )
    is_scored = is_held & ~is_left_out

    images = replace(images, preprocessing=_standardised(images.subset(~is_held), settings, expected))
    images.subset(is_scored & is_stated).check_scale()
    prepared = TrainingData(
        images.subset(~is_held),
        images.subset(is_scored),
        part,
        twins[is_scored],
        fraction=fraction,
        flips=source.flips,
        parts=tuple(sorted(source.parts)),
        left_out_count=int(is_left_out.sum()),
    )
    memory = remember(decoded, grouping.crowding, ~is_scored, earlier)
    memory["name"][: len(images)][is_left_out] = 0  # the rest of their groups is still new
    return prepared, memory
