"""Finding a saved run's images again, to resume it or to score it."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...data.collection import Source
from ...data.examples import Examples
from ...data.labels import numbers_of
from ...data.sources import open_source
from ...data.sources.columns import Wanted
from ...data.splits import TrainingData, fingerprint, other_data
from ...errors import InputError
from ...progress import console, say
from ...run.config import RunConfig
from ...run.folder import Listing, Run
from ...training.ranks import OTHER_DATA, Ranks
from .decoded import Decoded
from .memory import Recognised, memory_of
from .prepare import parts_to_use
from .spread import Spread

_MOSTLY = 0.9


def _source(data: Any, config: RunConfig, format_1: bool) -> Source:
    return open_source(data, Wanted(config.settings.get("groups"), config.classes, format_1))


def _source_to_score(data: Any, config: RunConfig) -> Source:
    """A run of format 1 reads its own data as it did then, and other data too if only that gives its classes."""
    if config.split.digests != "stored":
        return _source(data, config, False)
    try:
        with console.capture():
            then = _source(data, config, True)
    except InputError:
        return _source(data, config, False)
    split, sizes = config.split, {name: len(part) for name, part in then.parts.items()}
    own_size = split.held_out_count + (split.train_count if split.fraction else 0)
    is_like_own = (
        set(sizes) == set(split.parts) and _MOSTLY <= sizes.get(split.part or "", 0) / max(1, own_size) <= 1 / _MOSTLY
    )
    if is_like_own and _has_classes_of(config, then):
        return then
    try:
        today = _source(data, config, False)
    except InputError:
        return then
    return today if _has_classes_of(config, today) and all(part.labels for part in today.parts.values()) else then


def _has_classes_of(config: RunConfig, source: Source) -> bool:
    labels = {label for part in source.parts.values() for label in part.labels}
    return len(numbers_of(labels, config.classes)) == len(labels)


def _as_it_read(config: RunConfig) -> RunConfig:
    """For the run's own data."""
    return replace(config, preprocessing=replace(config.preprocessing, literal=config.split.digests == "stored"))


def resumed_data(data: Any, config: RunConfig, listing: Listing) -> TrainingData:
    source, split = _source(data, config, config.split.digests == "stored"), config.split
    names = parts_to_use(source, config.settings.get("holdout"))[0] if set(source.parts) == set(split.parts) else []
    if sum(len(source.parts[name]) for name in names) != len(listing.digests) + split.left_out_count:
        raise other_data(config.data)
    images = Decoded.for_run([source.parts[name] for name in names], _as_it_read(config)).images
    if split.digests == "original":
        images = replace(images.subset(listing.numbers.clip(0, len(images) - 1)), groups=listing.groups)
        is_held, twins = listing.is_held, listing.has_twin
    else:  # format 1 numbered no rows, and had no groups but identical images
        digests = images.digests_of_stored()
        images = replace(images, digests=digests, groups=digests)
        is_stated = split.part in ("validation", "test")
        is_held = images.places[:, 0] == 1 if is_stated else np.isin(digests, listing.digests[listing.is_held])
        twins = np.isin(digests, digests[~is_held])
    train, held_out = images.subset(~is_held), images.subset(is_held)
    if fingerprint(train, held_out) != split.fingerprint:
        raise other_data(config.data)
    return TrainingData(train, held_out, split.part, twins[is_held])


class Scored(NamedTuple):
    images: Examples  # without pixels
    mine: Examples  # this rank's share of them, with pixels
    part: str
    trained_on: np.ndarray  # masks: training images, as they were or saved again
    twins: np.ndarray  # those, their near-duplicates, and the others of their groups


def _groups_and_twins(decoded: Spread, seen: Recognised, run: Run) -> tuple[np.ndarray, np.ndarray]:
    """An image that the run lists keeps what was found then, when all the training images were at hand."""
    listing = run.listing
    # Of an image that is listed on both sides, the held-out row is the one that counts.
    order = np.argsort(listing.is_held, kind="stable")
    rows = dict(zip(listing.digests[order].tolist(), order.tolist(), strict=True))
    places = np.array([rows.get(digest, -1) for digest in decoded.images.digests.tolist()])
    is_listed, groups = places >= 0, listing.groups[places]
    twins = np.where(is_listed, listing.has_twin[places] | ~listing.is_held[places], seen.trained | seen.related)
    if not is_listed.all():
        found = decoded.grouping(run.config.settings.get("groups"))
        groups = np.where(is_listed, groups, -1 - found.groups)
        twins |= found.twins_of(seen.trained) & ~is_listed
    return groups, twins


def evaluation_images(data: Any, run: Run, ranks: Ranks) -> Scored:
    """A run knows its own data by the pixels, so it may have moved, been saved again, or gained or lost a little."""
    config, split, memory = run.config, run.config.split, memory_of(run)
    parts = _source_to_score(data, config).parts
    ranks.check_same(tuple((name, len(part)) for name, part in sorted(parts.items())), OTHER_DATA)

    @functools.cache
    def met(name: str) -> tuple[Spread, Recognised]:
        decoded = Spread.for_run(parts[name], _as_it_read(config), ranks)
        return decoded, decoded.recognised(memory)

    def is_own(name: str) -> bool:
        expected = _MOSTLY * (split.held_out_count + (split.train_count if split.fraction else 0))
        if not split.held_out_count or set(parts) != set(split.parts) or len(parts.get(name, ())) < expected:
            return False
        trained, held_out, *_ = met(name)[1]
        known = trained | held_out if split.fraction else held_out
        return bool(known.sum() >= expected and 2 * held_out.sum() >= split.held_out_count)

    if not (split.part and is_own(split.part)):
        name = next(name for name in ("test", "validation", "train") if name in parts)
        decoded, seen = met(name)
        groups, twins = _groups_and_twins(decoded, seen, run)
        if decoded.images.preprocessing != config.preprocessing:
            decoded = Spread.for_run(parts[name], config, ranks)
        images = replace(decoded.images, groups=groups)
        return Scored(images, decoded.mine.images, "all" if name == "train" else name, seen.trained, twins)
    decoded, seen = met(split.part)
    chosen, unknown = seen.held_out.copy(), ~seen.trained & ~seen.held_out
    if not split.fraction or seen.trained.sum() >= split.train_count:
        chosen |= unknown
    elif unknown.any():
        say(f"{unknown.sum():,} images are left out, since they may be the training images that are missing, altered.")
    groups, twins = _groups_and_twins(decoded, seen, run)
    images, part = replace(decoded.images, groups=groups).subset(chosen), "held-out" if split.fraction else split.part
    return Scored(images, decoded.my_subset(chosen), part, seen.trained[chosen], twins[chosen])
