"""A window as a few passes over the image, each of which takes the maximum at a short list of offsets.

The passes work on a *table*, which starts as the image. Widening it makes each entry the maximum of a larger box, so a
box of any size takes about log(size) passes. Any other window is covered by overlapping boxes, which only have to reach
the corners of its outline: a disc needs little more than one for each of its rows.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .window import Triple, Window

_PASS_COST = 2  # of storing a result, counted in offsets
_GROWING_AXES = ((1, 1, 1), (0, 1, 1), (0, 0, 1), (0, 1, 0))  # thin shapes hold no cubes, but may hold lines


class Pass(NamedTuple):
    offsets: np.ndarray  # [count, 3]
    collects: bool  # whether its maximum joins the result. If not, it replaces the table.


def widening_passes(axis: int, length: int, target: int, most: int) -> Iterator[Pass]:
    """From runs of `length` along an axis to runs of `target`, in the fewest passes of at most `most` offsets."""
    count = next(count for count in itertools.count() if length * most**count >= target)
    for left in range(count, 0, -1):
        factor = next(factor for factor in itertools.count(2) if length * factor**left >= target)
        grown = min(length * factor, target)
        offsets = np.zeros((factor, 3), np.int64)
        offsets[:, axis] = np.minimum(np.arange(factor) * length, grown - length)
        yield Pass(offsets, False)
        length = grown


def _box_passes(window: Window, most: int) -> list[Pass]:
    """Each axis is moved into place before the next is widened, which keeps the tables near the image's size."""
    passes, pending = [], np.array(window.first)
    for axis, size in enumerate(window.size):
        if size > 1:
            *earlier, last = widening_passes(axis, 1, size, most)
            shift = pending * (np.arange(3) == axis)
            passes += [*earlier, Pass(last.offsets + shift, False)]
            pending -= shift
    *earlier, last = passes or [Pass(np.zeros((1, 3), np.int64), False)]
    return [*earlier, Pass(last.offsets + pending, True)]


def _moved(mask: np.ndarray, axis: int, by: int) -> np.ndarray:
    """`moved[i] = mask[i + by]`, and False beyond the edge."""
    moved, kept = np.zeros_like(mask), max(0, mask.shape[axis] - abs(by))
    source, target = max(0, by), max(0, -by)
    moved.swapaxes(0, axis)[target : target + kept] = mask.swapaxes(0, axis)[source : source + kept]
    return moved


def _swept(mask: np.ndarray, box: Triple, combine: np.ufunc, direction: int) -> np.ndarray:
    """`combine` over the box that starts (`direction` 1) or ends (-1) at each place."""
    for axis, size in enumerate(box):
        length = 1
        while length < size:
            step = min(length, size - length)
            mask, length = combine(mask, _moved(mask, axis, direction * step)), length + step
    return mask


def _thinned(fits: np.ndarray, box: Triple) -> np.ndarray:
    """Fewer places for the box, which cover as much: along each axis, the ends of runs and a lattice between them."""
    kept = fits.copy()
    for axis, size in enumerate(box):
        if size > 1:
            inner = _moved(fits, axis, 1) & _moved(fits, axis, -1)
            inner.swapaxes(0, axis)[(fits.shape[axis] - size) // 2 % size :: size] = False
            kept &= ~inner
    return kept


Cover = list[tuple[Triple, np.ndarray]]  # boxes from small to large, each with a mask of where it is put


def _covers(mask: np.ndarray, growing: Triple, ratio: int) -> Iterator[Cover]:
    """A cover for each size of the largest box. Smaller boxes fill in what that cannot reach."""
    smaller: Cover = []
    box, places, covered = (1, 1, 1), mask, mask
    while True:
        yield [*smaller, (box, places)]
        z, y, x = (
            size * ratio if grows and size * ratio <= most else size
            for size, grows, most in zip(box, growing, mask.shape, strict=True)
        )
        fits = _swept(mask, (z, y, x), np.logical_and, 1)
        if (z, y, x) == box or not fits.any():
            return
        still_covered = _swept(fits, (z, y, x), np.logical_or, -1)
        needed = places & _swept(covered & ~still_covered, box, np.logical_or, 1)
        if needed.any():
            smaller.append((box, needed))
        box, places, covered = (z, y, x), _thinned(fits, (z, y, x)), still_covered


def _widenings(cover: Cover, most: int) -> Iterator[list[Pass]]:
    for before, box in itertools.pairwise([(1, 1, 1), *(box for box, _ in cover)]):
        yield [step for axis in range(3) for step in widening_passes(axis, before[axis], box[axis], most)]


def _cost(cover: Cover, most: int) -> int:
    widening = sum(len(step.offsets) + _PASS_COST for steps in _widenings(cover, most) for step in steps)
    return widening + sum(int(np.count_nonzero(places)) + _PASS_COST for _, places in cover)


def _pruned(cover: Cover) -> Cover:
    """Without the boxes that lie wholly under others."""
    layers = np.zeros(cover[0][1].shape, np.int32)
    put = [
        (places, tuple(corner), layers[tuple(map(slice, corner, corner + box))])
        for box, places in cover
        for corner in np.argwhere(places)
    ]
    for _, _, under in put:
        under += 1
    for places, corner, under in put:
        if under.min() > 1:
            under -= 1
            places[corner] = False
    return [(box, places) for box, places in cover if places.any()]


@functools.lru_cache(maxsize=128)
def passes_of(window: Window, most: int) -> list[Pass]:
    """The last pass collects. One that widens has at most `most` offsets."""
    if window.mask is None:
        return _box_passes(window, most)
    ways = dict.fromkeys(tuple(np.logical_and(axes, np.greater(window.size, 1))) for axes in _GROWING_AXES)
    covers = (cover for axes in ways for ratio in (2, 3) for cover in _covers(window.mask, axes, ratio))
    cover = min(covers, key=lambda cover: _cost(cover, most))
    if math.prod(cover[-1][0]) > 1:
        cover = _pruned(cover)
    passes = []
    for widening, (_, places) in zip(_widenings(cover, most), cover, strict=True):
        passes += [*widening, Pass(np.argwhere(places) + window.first, True)]
    return passes


def reaches(passes: list[Pass]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For the table that each pass reads: the least and greatest offset from an output at which it is still needed."""
    found: list[tuple[np.ndarray, np.ndarray]] = []
    for offsets, collects in reversed(passes):
        low, high = offsets.min(0), offsets.max(0)
        if found and collects:
            low, high = np.minimum(low, found[-1][0]), np.maximum(high, found[-1][1])
        elif found:
            low, high = low + found[-1][0], high + found[-1][1]
        found.append((low, high))
    return found[::-1]
