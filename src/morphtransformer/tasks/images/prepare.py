"""From a user's data to the images that a new run trains on and holds out."""

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from ...data.collection import Source
from ...data.examples import Examples
from ...data.holdout import DEFAULT_HOLDOUT, group_holdout
from ...data.labels import training_classes
from ...data.preprocessing import Preprocessing
from ...data.sources import open_source
from ...data.splits import TrainingData
from ...data.twins import Grouping
from ...errors import InputError, listed
from ...progress import say
from ...run.folder import SEEN, SPLIT, Run
from ...settings import NO_GROUPS, Settings
from .decoded import Decoded, store_all, survey
from .memory import Recognised, memory_of, recognise, remember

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


def _decode(source: Source, names: list[str], trained: int, settings: Settings, expected: dict[str, Any]) -> Decoded:
    """The first `trained` of the named parts give the classes."""
    parts = [source.parts[name] for name in names]
    if parts[0].labels:  # refuses a single class before the slow part
        training_classes(itertools.chain.from_iterable(part.labels for part in parts[:trained]))
    typical = survey(parts[0])
    wanted = typical.widened(expected.get("channels", 0), False)
    if settings.image_size or expected:
        height, width = (settings.image_size or expected[side] for side in ("height", "width"))
        wanted = replace(wanted, height=height, width=width)
    stores, preprocessing = store_all(parts, wanted, lossless=True)
    labels = itertools.chain.from_iterable(stored.labels for stored in stores[:trained])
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
        say("Most classes are one picture over and over, so twins cannot be kept out of the held-out images.")
    one, other = np.unique(np.sort(grouping.links.pairs[:, grouping.links.slack < _SAME_PICTURE], axis=0), axis=1)
    conflicts = np.flatnonzero(images.targets[one] != images.targets[other])
    conflicts = conflicts[np.unique(grouping.groups[one[conflicts]], return_index=True)[1]]
    for pair in conflicts[:_NAMED_CONFLICTS]:
        named = (f"{images.name(i)} ({images.classes[images.targets[i]]})" for i in (one[pair], other[pair]))
        say(f"The same picture, or nearly, has two labels: {' and '.join(named)}.")
    if len(conflicts) > _NAMED_CONFLICTS:
        say(f"So have {len(conflicts) - _NAMED_CONFLICTS:,} more; {SPLIT} lists each image's group.")


def _recognised(earlier: Run | None, decoded: Decoded) -> Recognised:
    if earlier is None:
        return Recognised(*np.zeros((2, len(decoded.images)), bool))
    if not (earlier.has(SEEN) or earlier.has(SPLIT)):
        say(f"{earlier} has no {SPLIT}, so some held-out images may be ones that it was trained on.")
    return recognise(earlier, decoded)


def training_data(data: Any, settings: Settings, expected: dict[str, Any]) -> tuple[TrainingData, np.ndarray]:
    """Also gives the run's memory. `expected` has the preprocessing of the weights that training starts from."""
    source, earlier = open_source(data, settings.groups), Run(settings.init) if settings.init else None
    names, part = parts_to_use(source, settings.holdout)
    is_stated = part not in (None, "train")
    decoded = _decode(source, names, len(names) - is_stated, settings, expected)
    grouping = decoded.grouping(search=not (isinstance(settings.groups, str) and settings.groups == NO_GROUPS))
    images, given = replace(decoded.images, groups=grouping.groups), [g for p in decoded.parts for g in p.groups]
    _describe(images, grouping, given)

    seen = _recognised(earlier, decoded)
    fraction = (settings.holdout or DEFAULT_HOLDOUT) if part == "train" else None
    is_held = (images.places[:, 0] == 1) & is_stated
    if fraction:
        is_held = group_holdout(replace(images, groups=grouping.units), given, fraction, settings.seed or 0, *seen)
    elif learnt := np.count_nonzero(is_held & seen.trained):
        say(f"{earlier} was trained on {learnt:,} of the {part} images, so they are left out.")
    train, held_out = images.subset(~is_held), images.subset(is_held & ~seen.trained)
    if fraction and (untested := np.setdiff1d(train.targets, held_out.targets)).size:
        why = "is all one group" + (", or was all learnt before" if earlier else "")
        say(f"Trained on but untested: {listed([images.classes[number] for number in untested])}. Each {why}.")
        if not len(held_out) and not earlier:
            say(f"To split by single images, add --groups {NO_GROUPS}.")

    preprocessing = _standardised(train, settings, expected)
    train, held_out = (replace(examples, preprocessing=preprocessing) for examples in (train, held_out))
    memory = remember(images, decoded.signatures, grouping.crowding, ~is_held | seen.trained)
    if earlier:
        before = memory_of(earlier)
        memory = np.concatenate([memory, before[before["trained"] & ~np.isin(before["digest"], images.digests)]])
    return TrainingData(train, held_out, part, fraction, source.flips, tuple(sorted(source.parts))), memory
