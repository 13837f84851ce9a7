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


class _Survey(NamedTuple):
    candidates: np.ndarray  # [N, _CANDIDATES]; a picture's own number where it has fewer
    promise: np.ndarray  # their coarse distances, over that of the last neighbour
    distances: np.ndarray  # their fine ones
    limits: np.ndarray  # [N, 2]: for a twin, and for a burst
    crowding: np.ndarray  # the coarse distance to the last neighbour


def _survey(likeness: Likeness, chosen: np.ndarray) -> _Survey:
    count = len(likeness.fine)
    candidates = np.arange(count, dtype=np.int32)[:, None].repeat(_CANDIDATES, 1)
    promise, distances = np.ones((2, count, _CANDIDATES), np.float16)
    limits, crowding = np.zeros((count, 2), np.float32), np.zeros(count, np.float32)
    typical = unit(likeness.fine[chosen[:: max(1, len(chosen) // _TYPICAL_SAMPLE)]]).T
    for part, near, coarse in neighbours(lambda rows: unit(likeness.coarse[rows]), chosen, chosen, _NEIGHBOURS):
        first = min(_CANDIDATES, near.shape[1])
        compared = np.hstack([near[:, :first], near[:, -_LOOK_ALIKES:]])
        own, others = unit(likeness.fine[part]), unit(likeness.fine[compared.ravel()])
        fine = (1 - others.view(*compared.shape, -1) @ own[:, :, None])[..., 0].numpy()
        candidates[part, :first], distances[part, :first] = near[:, :first], fine[:, :first]
        promise[part, :first], crowding[part] = coarse[:, :first] / coarse[:, -1:].clip(1e-4), coarse[:, -1]
        # Two outlines can match by chance, and so can two tiny pictures. Detail all over is what proves a twin.
        evidence = (coverage(likeness.fine[part]) * likeness.resolution) ** 2
        limits[part, 0] = _TWIN * evidence * fine[:, first:].mean(1)
        limits[part, 1] = _BURST * evidence * (1 - own @ typical).median(1).values.numpy()
    return _Survey(candidates, promise, distances, limits, crowding)


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    return connected_components(
        coo_array((np.ones(pairs.shape[1], bool), pairs.astype(np.int32)), (count, count)), directed=False
    )[1]


def _unjoined_pairs(survey: _Survey, joined: np.ndarray) -> Iterator[np.ndarray]:
    """Batches of the candidates that are in different groups so far, each pair once, the most promising first."""
    pictures = np.arange(len(joined), dtype=np.int32)[:, None]
    is_open = survey.promise < _WORTH_ALIGNING
    for place, others in enumerate(survey.candidates.T):
        is_mutual = ((survey.candidates[others] == pictures) & (survey.promise[others] < _WORTH_ALIGNING)).any(1)
        is_open[:, place] &= (joined[others] != joined) & ~(is_mutual & (others < pictures[:, 0]))
    waiting = np.flatnonzero(is_open).astype(np.int32)
    waiting = waiting[np.argsort(survey.promise[is_open], kind="stable")]
    for start in range(0, len(waiting), _BATCH):
        batch = waiting[start : start + _BATCH]
        yield np.stack([batch // _CANDIDATES, survey.candidates.flat[batch]])


def find_links(likeness: Likeness, chosen: np.ndarray, targets: np.ndarray) -> tuple[Links, np.ndarray]:
    """The links among the `chosen` pictures, and each picture's coarse distance to its look-alikes."""
    survey, count = _survey(likeness, np.sort(chosen)), len(targets)

    def linked(pairs: np.ndarray, distances: np.ndarray) -> Links:
        twin, burst = survey.limits[pairs].min(0).T
        slack = distances / np.maximum(twin, burst * (targets[pairs[0]] == targets[pairs[1]])).clip(1e-6)
        return Links(pairs, slack).where((slack < 1) & (pairs[0] != pairs[1]))

    close = survey.distances < survey.limits.max(1, keepdims=True)
    found = [linked(np.stack([np.nonzero(close)[0], survey.candidates[close]]), survey.distances[close])]
    # Lining up is the costly part, so it starts with the likeliest pairs, and stops when they no longer pay.
    for pairs in _unjoined_pairs(survey, components(count, found[0].pairs)):
        found.append(linked(pairs, aligned_distances(likeness, pairs)))
        lately = sum(len(links.slack) for links in found[-_PATIENCE:])
        if len(found) > _PATIENCE and lately < _LEAST_YIELD * _PATIENCE * _BATCH:
            break
    return Links.joined(found), survey.crowding
