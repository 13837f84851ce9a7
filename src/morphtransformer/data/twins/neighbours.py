"""Nearest neighbours by cosine, in time that grows about linearly and memory that hardly grows."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

Vectors = Callable[[np.ndarray], Tensor]  # gives the rows of length 1 that have these numbers
_EXACT = 4096  # up to this many are all compared with each other
_CELL, _MOST_CELLS, _PROBES = 192, 4096, 8
_MOST_GUESTS = 16_384  # a cell has more only if its vectors are all but equal
_BLOCK = 256


def _blocks(numbers: np.ndarray, size: int = _BLOCK) -> list[np.ndarray]:
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


def _centres(vectors: Vectors, among: np.ndarray) -> Tensor:
    """A sample, moved once towards the middle of its cells: dense regions get many, so the cells come out even."""
    count = min(_MOST_CELLS, len(among) // _CELL)
    sample = np.random.default_rng(0).choice(among, 16 * count, replace=False)
    seeds = vectors(sample[:count])
    sums = torch.zeros_like(seeds)
    for rows in map(vectors, _blocks(sample)):
        sums.index_add_(0, (rows @ seeds.T).argmax(1), rows)
    return torch.nn.functional.normalize(sums)


def _nearest_centres(vectors: Vectors, numbers: np.ndarray, centres: Tensor) -> np.ndarray:
    nearest = np.empty((len(numbers), _PROBES), np.int16)
    for start in range(0, len(numbers), _BLOCK):
        nearest[start : start + _BLOCK] = (vectors(numbers[start : start + _BLOCK]) @ centres.T).topk(_PROBES).indices
    return nearest


def _cells(numbers: np.ndarray, nearest: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """For each of `count` centres, the numbers that have it among their `nearest`, in order."""
    by_rank = []
    for cells in nearest.T:
        ends = np.cumsum(np.bincount(cells, minlength=count))
        by_rank.append(np.split(numbers[np.argsort(cells, kind="stable")].astype(np.int32), ends[:-1]))
    return (np.sort(np.concatenate(cell)) for cell in zip(*by_rank, strict=True))


def neighbours(
    vectors: Vectors, asking: np.ndarray, among: np.ndarray, count: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yields some of `asking`, their up to `count` nearest others of `among` in order, and the cosine distances."""
    if not len(asking):
        return
    cells: Iterable[tuple[np.ndarray, np.ndarray]] = [(asking, among)]
    if len(among) > _EXACT:
        centres = _centres(vectors, among)
        near = _nearest_centres(vectors, among, centres)
        homes = near if asking is among else _nearest_centres(vectors, asking, centres)
        cells = zip(_cells(asking, homes[:, :1], len(centres)), _cells(among, near, len(centres)), strict=True)
    for members, guests in cells:
        if not (len(members) and len(guests)):
            continue
        guests = guests[:: math.ceil(len(guests) / _MOST_GUESTS)]
        others = vectors(guests).T
        for part in _blocks(members):
            cosines = vectors(part) @ others
            place = np.searchsorted(guests, part).clip(max=len(guests) - 1)
            selves = np.flatnonzero(guests[place] == part)
            cosines[selves, place[selves]] = -2
            if most := min(count, len(guests) - bool(len(selves))):
                best = cosines.topk(most)
                yield part, guests[best.indices.numpy()], 1 - best.values.numpy()
