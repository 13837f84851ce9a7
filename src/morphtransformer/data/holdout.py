"""Choosing the groups to hold out.

Each group draws a lot from its own identity and the seed, and is held out if the lot is under the fraction. So
adding images moves no others, except as far as it takes to keep each class's share near that fraction.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from .examples import Examples

DEFAULT_HOLDOUT = 0.2
_TOLERANCE = 0.09  # of a class's smaller side
_FAVOUR = 1.5  # times the fraction: how much of what an earlier run held out stays so, whatever its classes
_OVERSHOOT = 0.1  # of all that is to be held out: how far one group may take a class past its share


def _lots(images: Examples, numbers: np.ndarray, names: Sequence[str], seed: int) -> np.ndarray:
    """From 0 to 1. A group is known by the name that the user gave it, or else by its lowest digest."""
    lowest = np.full(numbers.max() + 1, 2**64 - 1, np.uint64)
    np.minimum.at(lowest, numbers, images.digests)
    keys = [str(digest) for digest in lowest.tolist()]
    for name, number in sorted({pair for pair in zip(names, numbers.tolist(), strict=False) if pair[0]}):
        keys[number] = name
    hashes = (hashlib.sha256(f"{seed} {key}".encode(errors="backslashreplace")).digest()[:8] for key in keys)
    return np.frombuffer(b"".join(hashes), "<u8") / 2**64


class _Tally:
    """How much of each class is held out so far."""

    def __init__(self, numbers: np.ndarray, targets: np.ndarray) -> None:
        self.totals = np.bincount(targets).tolist()
        pairs, counts = np.unique(numbers * len(self.totals) + targets, return_counts=True)
        self._starts = np.searchsorted(pairs, np.arange(numbers.max() + 2) * len(self.totals))
        self._classes, self._counts = (pairs % len(self.totals)).tolist(), counts.tolist()
        self.held, self.is_held = [0] * len(self.totals), np.zeros(numbers.max() + 1, bool)

    def members(self, group: int) -> list[tuple[int, int]]:
        """Its classes, each with a count."""
        span = slice(self._starts[group], self._starts[group + 1])
        return list(zip(self._classes[span], self._counts[span], strict=True))

    def can_spare(self, group: int) -> bool:
        return all(self.held[number] + count < self.totals[number] for number, count in self.members(group))

    def cost(self, group: int, goals: list[float]) -> float:
        """Negative if taking the group brings the classes nearer to these goals."""
        return sum(
            count * (self.held[number] + count / 2 - goals[number]) / self.totals[number]
            for number, count in self.members(group)
        )

    def excess(self, group: int, goals: list[float]) -> float:
        return sum(max(0, self.held[number] + count - goals[number]) for number, count in self.members(group))

    def take(self, group: int) -> None:
        self.is_held[group] = True
        for number, count in self.members(group):
            self.held[number] += count


def group_holdout(
    images: Examples, names: Sequence[str], fraction: float, seed: int, barred: np.ndarray, favoured: np.ndarray
) -> np.ndarray:
    """A mask of about `fraction` of each class, in whole groups. Every class keeps something to train on.

    A group with a `barred` image is never held out, and one with a `favoured` image is taken first.
    """
    numbers = np.unique(images.groups, return_inverse=True)[1]
    tally, lots = _Tally(numbers, images.targets), _lots(images, numbers, names, seed)
    totals, sizes = np.array(tally.totals), np.bincount(numbers)
    is_barred, is_favoured = (np.bincount(numbers, mask) > 0 for mask in (barred, favoured))
    order = np.argsort(lots - is_favoured, kind="stable")
    order = order[~is_barred[order]].tolist()

    # What a huge or barred group cannot give must not be made up with all the rest of its class.
    is_free = (~is_barred & (sizes <= fraction * len(images)))[numbers]
    free, kept = (np.bincount(images.targets, mask, len(totals)) for mask in (is_free, is_free & favoured))
    goals = np.minimum(fraction * totals, kept + max(fraction, 0.5) * (free - kept))
    margins = np.floor(_TOLERANCE * np.minimum(goals, totals - goals))
    goals = goals.round()
    least, most = (goals - margins).tolist(), (goals + margins).tolist()
    slack = max(1, _OVERSHOOT * goals.sum())
    keeps_favoured = np.count_nonzero(favoured) <= _FAVOUR * fraction * len(images)
    for group in order:
        bounds = most if lots[group] < fraction or is_favoured[group] else least
        fits = tally.cost(group, bounds) < 0 and tally.excess(group, most) <= slack
        if (fits or (keeps_favoured and is_favoured[group])) and tally.can_spare(group):
            tally.take(group)

    # A class with nothing to be tested on gives the group that strays least from the goals, unless that one is huge.
    lacking: dict[int, list[int]] = {}
    for group in order if 0 in tally.held else ():
        for number, _ in tally.members(group):
            if not tally.held[number]:
                lacking.setdefault(number, []).append(group)
    largest = max(2 * slack, 2 * np.median(sizes)) if tally.is_held.any() else len(images)
    for number, groups in sorted(lacking.items()):
        spare = [group for group in groups if sizes[group] <= largest and tally.can_spare(group)]
        if spare and not tally.held[number]:
            tally.take(min(spare, key=lambda group: tally.cost(group, least)))
    return tally.is_held[numbers]
