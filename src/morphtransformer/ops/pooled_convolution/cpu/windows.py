"""Dilating the rows of the map that are in the ring. Their margins hold minus infinity, which never wins."""

from typing import Any

import numpy as np

from ...runtime.activation import normed_silu
from ...runtime.compiler import helper
from ...runtime.products import LANES
from ...runtime.simd import if_greater, load, pointer, shifted, splat, store_up_to
from .forward_plan import WINDOWS
from .inner_loops import store_taps


@helper
def _better(leader: Any, candidate: Any, tap: Any) -> Any:
    best, winner = leader
    return if_greater(candidate, best, candidate, best), if_greater(candidate, best, tap, winner)


@helper
def _leaders(ring: Any, element: Any, taps: Any) -> Any:
    """The best value and its tap, in each of 4 windows side by side. Also the sum of the heights that they used."""
    offsets, tap, end, pitch, apart = taps
    total, at = splat(np.float32(0)), tap * pitch
    first = second = third = fourth = splat(np.float32(-np.inf)), total
    while at < end * pitch:  # counted by taps, so short a loop would be unrolled at a loss
        values, height, number = shifted(ring, offsets[tap]), load(element, at), splat(np.float32(tap))
        first = _better(first, load(values, 0) + height, number)
        second = _better(second, load(values, apart) + height, number)
        third = _better(third, load(values, 2 * apart) + height, number)
        fourth = _better(fourth, load(values, 3 * apart) + height, number)
        total, tap, at = total + height, tap + 1, at + pitch
    return (first, second, third, fourth), total


@helper
def _activated(leaders: Any, norm: Any, pitch: int) -> Any:
    """All four at once, so that each one's wait hides the others'."""
    (a, tap), (b, _), (c, _), (d, _) = leaders
    a, b = normed_silu(a, norm, pitch), normed_silu(b, norm, pitch)
    c, d = normed_silu(c, norm, pitch), normed_silu(d, norm, pitch)
    return (a, tap), (b, tap), (c, tap), (d, tap)


@helper
def _dilate_row(call: Any, plan: Any, own: Any, image: int, y: int, tracks: bool) -> Any:
    output, winners = pointer(call.output, np.float32), pointer(call.winners, np.int8)
    outputs, pitch, width = plan.outputs, plan.padded_outputs, plan.output_width
    first_pixel, top = (image * plan.output_height + y) * width, y * plan.stride_down - plan.top
    columns, apart = plan.element_columns, plan.stride_across * pitch
    offsets = shifted(pointer(plan.tap_offsets, np.int64), y * plan.element_rows * columns)
    taps = offsets, max(0, -top) * columns, min(plan.element_rows, plan.map_height - top) * columns, pitch, apart
    element, total = pointer(call.element, np.float32), splat(np.float32(0))
    for x in range(0, width, WINDOWS):
        for channel in range(0, outputs, LANES):
            leaders, heights = _leaders(shifted(own, x * apart + channel), shifted(element, channel), taps)
            if call.norm and not tracks:
                leaders = _activated(leaders, shifted(pointer(call.norm, np.float32), channel), pitch)
            total, pixel = total + heights, first_pixel + x
            for best, winner in leaders:
                if pixel < first_pixel + width:
                    store_up_to(output, pixel * outputs + channel, best, outputs - channel)
                    if tracks:
                        store_taps(winners, pixel * pitch + channel, winner)
                    total = total + best
                pixel += 1
    return total


@helper
def dilate_row(call: Any, plan: Any, own: Any, image: int, y: int) -> Any:
    """Returns a sum that is finite only if the element and the outputs are."""
    if call.winners:  # each branch is compiled with only the work that it needs
        return _dilate_row(call, plan, own, image, y, True)
    return _dilate_row(call, plan, own, image, y, False)
