"""Finding pairs of near-duplicates.

No fixed distance tells a twin: two tiles of one kind are closer than two crops of one photo. So a pair is
linked if it is far closer than either picture is to its look-alikes.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .alignment import aligned_distances
from .likeness import Likeness, coverage, unit
from .neighbours import neighbours

_NEIGHBOURS, _CANDIDATES, _LOOK_ALIKES = 20, 6, 3  # the first are candidates, and the last stand for look-alikes
_TWIN = 0.8  # of the distance to the look-alikes
_BURST = 0.2  # of the distance to a typical picture, for copies so many that they are each other's look-alikes
_COPY = 0.1  # of the rougher distance to the look-alikes, which compression hardly moves
_ROUNDS, _CROWDED = 4, 0.02  # a further round needs this share of the pictures in large groups
_TYPICAL_SAMPLE = 31
_WORTH_ALIGNING = 0.92  # of the coarse distance to the last neighbour
_BATCH, _PATIENCE, _LEAST_YIELD = 256, 6, 0.01


class Links(NamedTuple):
    pairs: np.ndarray  # [2, N]
    slack: np.ndarray  # 0 for equal pictures, and 1 at the limit

    @classmethod
    def joined(cls, parts: Sequence["Links"]) -> "Links":
        return cls(*(np.concatenate(field, -1) for field in zip(*parts, strict=True)))

    def where(self, mask: np.ndarray) -> "Links":
        return Links(*(field[..., mask] for field in self))


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    graph = coo_array((np.ones(pairs.shape[1], bool), pairs.astype(np.int32)), (count, count))
    return connected_components(graph, directed=False)[1]


def _distances(patterns: np.ndarray, own: np.ndarray, others: np.ndarray) -> np.ndarray:
    rows = unit(patterns[others.ravel()]).view(*others.shape, -1)
    return (1 - rows @ unit(patterns[own])[:, :, None])[..., 0].numpy()


class _Search:
    def __init__(self, likeness: Likeness, targets: np.ndarray) -> None:
        self._likeness, self._targets, count = likeness, targets, len(targets)
        # A picture with too few neighbours has its own number for the rest.
        self.candidates = np.arange(count, dtype=np.int32)[:, None].repeat(_CANDIDATES, 1)
        self.crowding = np.zeros(count, np.float32)  # the coarse distance to the last neighbour
        self._promise = np.ones((count, _CANDIDATES), np.float16)  # the candidates', over that
        self._fine, self._middle = np.ones((2, count, _CANDIDATES), np.float16)
        self._limits = np.zeros((count, 3), np.float32)  # for a twin, a burst and a copy

    def _survey(self, chosen: np.ndarray) -> None:
        likeness = self._likeness
        typical = unit(likeness.fine[chosen[:: max(1, len(chosen) // _TYPICAL_SAMPLE)]]).T
        for part, near, coarse in neighbours(lambda rows: unit(likeness.coarse[rows]), chosen, chosen, _NEIGHBOURS):
            first = min(_CANDIDATES, near.shape[1])
            compared = np.hstack([near[:, :first], near[:, -_LOOK_ALIKES:]])
            fine, middle = (_distances(patterns, part, compared) for patterns in (likeness.fine, likeness.middle))
            self.candidates[part, :first], self.crowding[part] = near[:, :first], coarse[:, -1]
            self._promise[part, :first] = coarse[:, :first] / coarse[:, -1:].clip(1e-4)
            self._fine[part, :first], self._middle[part, :first] = fine[:, :first], middle[:, :first]
            # Two outlines can match by chance, and so can two tiny pictures. Detail all over is what proves a twin.
            evidence = (coverage(likeness.fine[part]) * likeness.resolution) ** 2
            spread = (1 - unit(likeness.fine[part]) @ typical).median(1).values.numpy()
            twin, copy = _TWIN * evidence * fine[:, first:].mean(1), _COPY * middle[:, first:].mean(1)
            self._limits[part] = np.column_stack([twin, _BURST * evidence * spread, copy])

    def _linked(self, pairs: np.ndarray, fine: np.ndarray, middle: np.ndarray | float = np.inf) -> Links:
        twin, burst, copy = self._limits[pairs].min(0).clip(1e-6).T
        is_one_class = self._targets[pairs[0]] == self._targets[pairs[1]]
        slack = np.minimum(fine / np.maximum(twin, burst * is_one_class), middle / copy)
        return Links(pairs, slack).where((slack < 1) & (pairs[0] != pairs[1]))

    def _unjoined_pairs(self, asked: np.ndarray, joined: np.ndarray) -> Iterator[np.ndarray]:
        """Batches of the candidates that are in different groups so far, each pair once, the most promising first."""
        pictures = np.arange(len(joined), dtype=np.int32)
        is_promising = (self._promise < _WORTH_ALIGNING) & asked[:, None]
        is_open = is_promising.copy()
        for place, others in enumerate(self.candidates.T):
            is_mutual = ((self.candidates[others] == pictures[:, None]) & is_promising[others]).any(1)
            is_open[:, place] &= (joined[others] != joined) & ~(is_mutual & (others < pictures))
        waiting = np.flatnonzero(is_open).astype(np.int32)[np.argsort(self._promise[is_open], kind="stable")]
        for start in range(0, len(waiting), _BATCH):
            batch = waiting[start : start + _BATCH]
            yield np.stack([batch // _CANDIDATES, self.candidates.flat[batch]])

    def links(self, chosen: np.ndarray) -> Links:
        self._survey(chosen)
        asked = np.isin(np.arange(len(self._targets)), chosen)
        close = (self._fine < self._limits[:, :2].max(1, keepdims=True)) | (self._middle < self._limits[:, 2:])
        close &= asked[:, None]
        pairs = np.stack([np.nonzero(close)[0], self.candidates[close]])
        found = [self._linked(pairs, self._fine[close], self._middle[close])]
        # Lining up is the costly part, so it starts with the likeliest pairs, and stops when they no longer pay.
        for pairs in self._unjoined_pairs(asked, components(len(asked), found[0].pairs)):
            found.append(self._linked(pairs, aligned_distances(self._likeness, pairs)))
            lately = sum(len(links.slack) for links in found[-_PATIENCE:])
            if len(found) > _PATIENCE and lately < _LEAST_YIELD * _PATIENCE * _BATCH:
                break
        return Links.joined(found)


def find_links(likeness: Likeness, chosen: np.ndarray, targets: np.ndarray) -> tuple[Links, np.ndarray]:
    """The links among the `chosen` pictures, and each picture's coarse distance to its look-alikes."""
    search = _Search(likeness, targets)
    found = [search.links(chosen)]
    # Many copies of one picture hide the rest of them from each other, so one of each group is searched again.
    while len(found) < _ROUNDS and len(found[-1].slack):
        joined = components(len(targets), Links.joined(found).pairs)
        if np.mean(np.bincount(joined)[joined] > _CANDIDATES) < _CROWDED:
            break
        found.append(search.links(np.sort(chosen[np.unique(joined[chosen], return_index=True)[1]])))
    return Links.joined(found), search.crowding
