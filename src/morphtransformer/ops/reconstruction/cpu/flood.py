"""Finishing the spread a pixel at a time, highest level first, so that its cost does not depend on a path's turns.

A pixel that has risen waits in a heap for its turn to raise its neighbours. Those that reach the level now being
spread wait in a ring instead. Both have a fixed size: a pixel that finds no room is left for another round.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from ...runtime.compiler import helper
from ...runtime.simd import lane_count, load, pointer, shifted
from .keys import lanes_above, lower, to_key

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
def _is_inside(place: int, last: int, spare_bits: int) -> bool:
    return (place | last - place) & spare_bits == 0


@helper
def _gather(levels: Any, mask: Any, plan: Any, code: Any, heap: Any) -> int:
    """Raise every pixel that a neighbour can raise, and put it in the heap. Returns how many were raised."""
    lanes, steps, raised = lane_count(levels), pointer(plan.steps, np.int64), 0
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
                    if level > levels[pixel] and _is_inside(
                        _coordinates(plan, pixel) - move, plan.last, plan.spare_bits
                    ):
                        levels[pixel] = level
                        if raised < plan.capacity:
                            _push(heap, raised, level, pixel)
                        raised += 1
                start += lanes
    return raised


@helper
def flood(levels: Any, mask: Any, plan: Any, code: Any, heap: Any) -> bool:
    """Returns whether every pixel found room, and so the levels are final."""
    steps, capacity, ring = pointer(plan.steps, np.int64), plan.capacity, shifted(heap, 2 * plan.capacity)
    step_count, last, spare_bits = plan.step_count, plan.last, plan.spare_bits
    raised = _gather(levels, mask, plan, code, heap)
    size, complete = min(raised, capacity), raised <= capacity
    while size:
        pixel, size = heap[1], size - 1
        level = levels[pixel]
        stale = level != heap[0]
        _drop_top(heap, size)
        if stale:
            continue
        place, head, tail = _coordinates(plan, pixel), 0, 0
        while True:
            for k in range(step_count):
                neighbour, there = pixel + steps[2 * k], place + steps[2 * k + 1]
                if _is_inside(there, last, spare_bits) and levels[neighbour] < level:
                    cap = to_key(mask[neighbour], code)
                    if cap >= level:
                        levels[neighbour] = level
                        if tail - head < capacity:
                            slot = 2 * (tail & capacity - 1)
                            ring[slot], ring[slot + 1], tail = neighbour, there, tail + 1
                        else:
                            complete = False
                    elif cap > levels[neighbour]:
                        levels[neighbour] = cap
                        if size < capacity:
                            _push(heap, size, cap, neighbour)
                            size += 1
                        else:
                            complete = False
            if head == tail:
                break
            slot = 2 * (head & capacity - 1)
            pixel, place, head = ring[slot], ring[slot + 1], head + 1
    return complete
