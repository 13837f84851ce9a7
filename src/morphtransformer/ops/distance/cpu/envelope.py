"""The lower envelope of one line, two registers of places at a time.

A stack of parabolas takes fewer steps, but each is a branch that cannot be predicted. Here the winner is found only
for the first place of each block, and the block then tries every candidate from that winner to the next block's.
Trying a further candidate does no harm, so loops may run on into the line's margins, which hold infinity.
"""

from typing import Any

import numpy as np

from ...runtime.compiler import helper
from ...runtime.lines import lanes_of, load_within, store_within
from ...runtime.simd import VECTOR_BYTES, if_greater, load, splat, store
from .lanes import any_positive, greatest, greatest_lane, lane_numbers, least, least_lane, plus_square, square_root

NEAR = 24  # up to this distance it is quicker to try every neighbour than to look for winners
MARGIN = max(NEAR, VECTOR_BYTES)  # elements, on each side of a line of heights


@helper
def _winner(heights: Any, place: int, first: int, last: int, real: Any) -> int:
    lanes = lanes_of(heights)
    step, infinite = splat(real(lanes)), splat(real(np.inf))
    offsets = lane_numbers(heights) + splat(real(first - place))
    best, winners = plus_square(load(heights, first), offsets), offsets
    start = first + lanes
    while start <= last:
        offsets = offsets + step
        cost = plus_square(load(heights, start), offsets)
        best, winners = least(cost, best), if_greater(best, cost, offsets, winners)
        start += lanes
    return min(place + int(least_lane(if_greater(best, splat(least_lane(best)), infinite, winners))), last)


@helper
def _find_winners(heights: Any, length: int, winners: Any, real: Any) -> None:
    """Block `k`'s candidates will run from `winners[k]` to `winners[k + 1]`."""
    size = 2 * lanes_of(heights)
    blocks, half = (length + size - 1) // size, 1
    while 2 * half < blocks:
        half *= 2
    winners[0], winners[blocks] = 0, length - 1
    while half:
        block = half
        while block < blocks:
            first, last = winners[block - half], winners[min(block + half, blocks)]
            winners[block] = _winner(heights, block * size, first, last, real)
            block += 2 * half
        half >>= 1


@helper
def _among(heights: Any, start: int, first: int, last: int, real: Any) -> Any:
    """The envelope of the block at `start`. Two candidates a step keep four minima in flight."""
    one, two = splat(real(1)), splat(real(2))
    left = lane_numbers(heights) + splat(real(start - first))
    right = left + splat(real(lanes_of(heights)))
    a = b = c = d = splat(real(np.inf))
    while first <= last:
        even, odd = splat(heights[first]), splat(heights[first + 1])
        a, b = least(plus_square(even, left), a), least(plus_square(even, right), b)
        c, d = least(plus_square(odd, left - one), c), least(plus_square(odd, right - one), d)
        left, right, first = left - two, right - two, first + 2
    return least(a, c), least(b, d)


@helper
def _nearby(heights: Any, start: int, reach: int, real: Any) -> Any:
    """The envelope of the block at `start`, whose winners are all within `reach`."""
    middle, offset, one = start + lanes_of(heights), splat(real(0)), splat(real(1))
    left, right = load(heights, start), load(heights, middle)
    for k in range(1, reach + 1):
        offset = offset + one
        left = least(plus_square(least(load(heights, start - k), load(heights, start + k)), offset), left)
        right = least(plus_square(least(load(heights, middle - k), load(heights, middle + k)), offset), right)
    return left, right


@helper
def _keep(line: Any, start: int, length: int, heights: Any, found: Any, factor: Any, root: bool, zero: Any) -> None:
    """Write `found` where the line has a height. The other pixels belong to the other side."""
    found = (square_root(found) if root else found) * factor
    store_within(line, start, length, if_greater(load(heights, start), zero, found, load_within(line, start, length)))


@helper
def transform_line(line: Any, length: int, side: Any, axis: Any, heights: Any, winners: Any, real: Any) -> None:
    """Take one more axis into the distances that have the sign of `side`."""
    lanes, zero, infinite = lanes_of(line), splat(real(0)), splat(real(np.inf))
    scale, tallest = splat(real(axis.scale)), zero
    start = 0
    while start < length:
        values = greatest(load_within(line, start, length) * splat(side), zero)
        values = (values * values if axis.squares else values) * scale
        store(heights, start, values)
        tallest, start = greatest(values, tallest), start + lanes
    for start in range(length, length + MARGIN, lanes):
        store(heights, start, infinite)
    if not any_positive(tallest):
        return
    reach = np.sqrt(greatest_lane(tallest))
    near = reach < min(NEAR, length >> 1)
    if not near:
        _find_winners(heights, length, winners, real)
    factor = splat(side * real(axis.unit))
    start = block = 0
    while start < length:
        if any_positive(load(heights, start) + load(heights, start + lanes)):
            if near:
                left, right = _nearby(heights, start, int(reach), real)
            else:
                left, right = _among(heights, start, winners[block], winners[block + 1], real)
            _keep(line, start, length, heights, left, factor, axis.roots, zero)
            _keep(line, start + lanes, length, heights, right, factor, axis.roots, zero)
        start, block = start + 2 * lanes, block + 1
