"""Finding a saved run's images again, to resume it or to score it."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...data.examples import Examples
from ...data.sources import open_source
from ...data.splits import TrainingData, fingerprint, other_data
from ...run.config import RunConfig
from ...run.folder import Run, Sides
from ...settings import NO_GROUPS
from .decoded import Decoded
from .memory import listed_digests, recognise

_MOSTLY = 0.9


def _places_in(listed: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """For each digest, the first place in the list that has it, or -1."""
    known, firsts = np.unique(listed, return_index=True)
    if not len(known):
        return np.full(len(digests), -1)
    nearest = np.searchsorted(known, digests).clip(max=len(known) - 1)
    return np.where(known[nearest] == digests, firsts[nearest], -1)


def resumed_data(data: Any, config: RunConfig, sides: Sides) -> TrainingData:
    source, split = open_source(data, config.settings.get("groups"), optional_groups=True), config.split
    used = {"train", split.part or "validation"}
    # A part that the run does not know is a split which the release that started it could not read.
    names = [name for name in ("train", "validation", "test") if name in source.parts]
    names = [name for name in names if name in used or name not in split.parts]
    decoded = Decoded.for_run([source.parts[name] for name in names], config)
    digests = decoded.digests_as_in(config)
    places = _places_in(np.concatenate([sides.train, sides.held_out]), digests)
    images = replace(decoded.images, digests=digests, groups=sides.groups[places])
    if split.fraction or split.part is None:
        is_held = np.isin(digests, sides.held_out)
    else:
        is_held = np.array(names)[images.places[:, 0]] == split.part
    # The earlier run's training images are in no list if they were left out of a stated split.
    is_kept = (places >= 0) | ~is_held | ("init" not in config.settings)
    for order in (np.arange(len(images)), np.argsort(places, kind="stable")):
        train, held_out = (images.subset(order[(side & is_kept)[order]]) for side in (~is_held, is_held))
        if fingerprint(train, held_out) == split.fingerprint:
            return TrainingData(train, held_out, split.part, split.fraction)
    raise other_data(config.data)


class Scored(NamedTuple):
    images: Examples
    part: str
    trained_on: np.ndarray  # masks: training images, as they were or saved again
    twins: np.ndarray  # those, and the others of their groups


def evaluation_images(data: Any, run: Run) -> Scored:
    """A run knows its own data by the pixels, so it may have moved, been saved again, or gained or lost a little."""
    config, sides, split = run.config, run.sides(), run.config.split
    groups = config.settings.get("groups")
    parts = open_source(data, groups, optional_groups=True).parts

    @functools.cache
    def met(name: str) -> tuple[Decoded, np.ndarray, np.ndarray]:
        decoded = Decoded.for_run([parts[name]], config)
        return decoded, *recognise(run, decoded)

    name: str = next(name for name in ("test", "validation", "train") if name in parts)
    words: str = "all" if name == "train" else name
    is_own = False
    expected = _MOSTLY * (split.held_out_count + (split.train_count if split.fraction else 0))
    if split.part and split.held_out_count and set(parts) == set(split.parts) and len(parts[split.part]) >= expected:
        decoded, trained, held_out = met(split.part)
        listed = np.isin(listed_digests(run, decoded), sides.held_out)
        known = (trained | held_out) if split.fraction else (held_out | listed)
        if is_own := bool(known.sum() >= expected and 2 * (held_out | listed).sum() >= split.held_out_count):
            name, words = split.part, "held-out" if split.fraction else split.part
    decoded, trained, _ = met(name)

    digests = listed_digests(run, decoded)
    places = _places_in(np.concatenate([sides.train, sides.held_out]), digests)
    grouped = sides.groups[places] if (places >= 0).all() else decoded.grouping(groups != NO_GROUPS).groups
    shares_a_group = (places >= 0) & np.isin(sides.groups[places], sides.groups[: len(sides.train)])
    twins = np.isin(grouped, grouped[trained | shares_a_group])
    chosen = ~trained | np.isin(digests, sides.held_out) if is_own else np.ones(len(trained), bool)
    return Scored(replace(decoded.images, groups=grouped).subset(chosen), words, trained[chosen], twins[chosen])
