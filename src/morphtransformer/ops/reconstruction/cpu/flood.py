"""Finishing the spread highest level first, so that each pixel rises once and a path's turns cost nothing.

A pixel that has risen waits in a heap for its turn to flood its plateau: all that it can raise to its own level. The
flood works on registers of a row, with a bit for each lane, and its offers to neighbouring registers wait in a ring.
Heap and ring have a fixed size. What finds no room is left for another round.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from ...runtime.compiler import helper
from ...runtime.lines import lanes_of, load_within, store_within
from ...runtime.simd import load, pointer, prefetch, shifted, splat, store
from .keys import in_lanes, lanes_above, lower, to_key

_LANE_BITS = 4  # no register has more than 2 ** 4 lanes
_AHEAD = 12  # steps; a path mostly keeps its direction, and each new row is a cache miss
_BLOCK = 2048  # pixels that stay in the first-level cache while each of their neighbours is tried


@helper
def _push(heap: Any, size: int, level: int, pixel: int) -> None:
    """The heap holds pairs of level and pixel."""
    while size and heap[(size - 1) & -2] < level:
        parent = (size - 1) >> 1
        heap[2 * size], heap[2 * size + 1] = heap[2 * parent], heap[2 * parent + 1]
        size = parent
    heap[2 * size], heap[2 * size + 1] = level, pixel


@helper
def _drop_top(heap: Any, size: int) -> None:
    """`size` is what remains. The gap sinks to a leaf with no branch to mispredict, and the last pair rises from it."""
    gap, child = 0, 1
    while child < size:
        child += heap[2 * child + 2] > heap[2 * child]
        heap[2 * gap], heap[2 * gap + 1] = heap[2 * child], heap[2 * child + 1]
        gap, child = child, 2 * child + 1
    if gap < size:
        _push(heap, gap, heap[2 * size], heap[2 * size + 1])


@helper
def _coordinates(plan: Any, pixel: int) -> int:
    """Plane, row and column in one integer, with a spare bit above each that shows a step out of the image."""
    rows = np.uint64(pixel) // np.uint64(plan.width)
    plane = rows // np.uint64(plan.height)
    row, column = np.int64(rows) - np.int64(plane) * plan.height, pixel - np.int64(rows) * plan.width
    return np.int64(plane) << plan.plane_shift | row << plan.row_shift | column


@helper
def _is_inside(plan: Any, place: int) -> bool:
    return (place | plan.last - place) & plan.spare_bits == 0


@helper
def _gather(levels: Any, mask: Any, plan: Any, code: Any, heap: Any) -> int:
    """Raise every pixel that a neighbour can raise, and put it in the heap. Returns how many were raised."""
    lanes, steps, raised = lanes_of(levels), pointer(plan.steps, np.int64), 0
    for block in range(0, plan.pixels, _BLOCK):
        for k in range(plan.step_count):
            offset, move = steps[2 * k], steps[2 * k + 1]
            start, end = max(block, offset), min(block + _BLOCK, plan.pixels + min(offset, 0))
            sources = shifted(levels, -offset)
            while start < end:
                if start + lanes <= end:
                    offered = lower(load(sources, start), to_key(load(mask, start), code))
                    suspects = lanes_above(offered, load(levels, start))
                else:
                    suspects = (1 << end - start) - 1
                while suspects:
                    pixel, suspects = start + trailing_zeros(suspects), suspects & suspects - 1
                    level = lower(sources[pixel], to_key(mask[pixel], code))
                    if level > levels[pixel] and _is_inside(plan, _coordinates(plan, pixel) - move):
                        levels[pixel] = level
                        if raised < plan.capacity:
                            _push(heap, raised, level, pixel)
                        raised += 1
                start += lanes
    return raised


@helper
def _fill_runs(seeds: int, passable: int) -> int:
    """The runs of bits in `passable` that hold one of `seeds`."""
    filled = (passable + seeds ^ passable) & passable | seeds  # a carry runs upwards by itself
    for power in range(_LANE_BITS):
        filled |= filled >> (1 << power) & passable
        passable &= passable >> (1 << power)
    return filled


@helper
def _offer(
    levels: Any, mask: Any, plan: Any, code: Any, level: Any, start: int, place: int, offered: int, source: int
) -> Any:
    """Offer `level` to some lanes of a register, and spread it between them.

    `source` is a lane that has it already. Returns the lanes that now pass it on, and those that rose less far.
    """
    in_row = min(plan.width - (place & (1 << plan.row_shift) - 1), lanes_of(levels))
    before, caps = load_within(levels, start, plan.pixels), to_key(load_within(mask, start, plan.pixels), code)
    reached = lower(caps, splat(level))
    rising, short = lanes_above(reached, before) & (1 << in_row) - 1 | source, lanes_above(splat(level), caps)
    if not offered & rising:
        return 0, 0
    filled, rim = offered & rising, 0
    if filled & short or (filled << 1 | filled >> 1) & rising & ~filled:
        filled = _fill_runs(filled & ~short, rising & ~short)
        rim = (offered | filled << 1 | filled >> 1) & rising & short
    store_within(levels, start, plan.pixels, in_lanes(filled | rim, reached, before))
    return filled, rim


@helper
def _follow_corridor(levels: Any, mask: Any, plan: Any, code: Any, level: Any, start: int, pitch: int, run: int) -> int:
    """Fill the lanes `run` in row after row, while they are open and those beside them are not. Counts the rows."""
    rows, around, start = 0, run | run << 1 | run >> 1, start + pitch
    while 0 <= start <= plan.pixels - lanes_of(levels):
        before, caps = load(levels, start), to_key(load(mask, start), code)
        if lanes_above(lower(caps, splat(level)), before) & around != run or lanes_above(splat(level), caps) & run:
            break
        store(levels, start, in_lanes(run, splat(level), before))
        rows, start = rows + 1, start + pitch
    return rows


@helper
def _flood_plateau(levels: Any, mask: Any, plan: Any, code: Any, heap: Any, size: int, pixel: int) -> tuple[int, bool]:
    """Spread one pixel's level as far as it goes. Returns the heap's size, and whether everything found room."""
    steps, ring, lanes = pointer(plan.register_steps, np.int64), shifted(heap, 2 * plan.capacity), lanes_of(levels)
    level, place, head, tail, complete = levels[pixel], _coordinates(plan, pixel), 0, 0, True
    lane = place & lanes - 1
    start, place, offered, source, came_by = pixel - lane, place - lane, 1 << lane, 1 << lane, -1
    while True:
        filled, rim = _offer(levels, mask, plan, code, level, start, place, offered, source)
        while rim and size < plan.capacity:
            pixel, rim = start + trailing_zeros(rim), rim & rim - 1
            _push(heap, size, levels[pixel], pixel)
            size += 1
        if rim or (filled and tail - head + plan.step_count > plan.ring_length):
            complete = False
        elif filled:
            beside, ends = filled << 1 | filled >> 1, (filled & 1) << lanes - 1 | filled >> lanes - 1
            for k in range(plan.step_count if ends else plan.straight_steps):
                step, rows = shifted(steps, 5 * k), 1  # in memory, in coordinates, and three masks of lanes
                passed = filled & step[2] | beside & step[3] | ends & step[4]
                if not passed & (~offered if k == came_by ^ 1 else -1):  # nothing new goes back the way it came
                    continue
                if k == came_by and passed == offered and plan.straight_steps == 2 and not ends:
                    rows += _follow_corridor(levels, mask, plan, code, level, start, step[0], filled)
                if _is_inside(plan, place + rows * step[1]):
                    prefetch(levels, start + _AHEAD * step[0])
                    prefetch(mask, start + _AHEAD * step[0])
                    slot, tail = shifted(ring, 4 * (tail & plan.ring_length - 1)), tail + 1
                    slot[0], slot[1], slot[2], slot[3] = start + rows * step[0], place + rows * step[1], passed, k
        if head == tail:
            return size, complete
        slot, head = shifted(ring, 4 * (head & plan.ring_length - 1)), head + 1
        start, place, offered, came_by, source = slot[0], slot[1], slot[2], slot[3], 0


@helper
def flood(levels: Any, mask: Any, plan: Any, code: Any, heap: Any) -> bool:
    """Returns whether everything found room, and so the levels are final."""
    raised = _gather(levels, mask, plan, code, heap)
    size, complete = min(raised, plan.capacity), raised <= plan.capacity
    while size:
        level, pixel, size = heap[0], heap[1], size - 1
        _drop_top(heap, size)
        if level == levels[pixel]:  # or it has since risen further, and had its turn
            size, fitted = _flood_plateau(levels, mask, plan, code, heap, size, pixel)
            complete &= fitted
    return complete
