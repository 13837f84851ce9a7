"""The hard maximum across many channels, without the taps that cannot win. It is exact.

For a window and a block of outputs, each pixel's highest channel is tried first. Every output then reaches some bound.
A tap is left out if it falls short of that even with its ceiling, which is its highest weight in the block. Most do,
unless the weights vary as much as the channels. If too many are left in, the kernel gives up.
"""

from typing import Any

import numpy as np

from ...runtime.compiler import compiled, helper
from ...runtime.lines import fill
from ...runtime.simd import advanced, if_equal, if_greater, load, pointer, record_at, shifted, splat, store
from ...runtime.threads import NEXT_THREAD, share_of
from ...runtime.tickets import own_tasks, take_ticket
from .launch import CALL, GAVE_UP, number_types
from .sieve_loops import (
    block_of,
    candidate,
    count_bits,
    lane_numbers,
    least_lane,
    lowest_bit,
    mark_reaching,
    next_winners,
    no_winners,
    store_winners,
)
from .sieve_plan import SIEVE, WORD
from .tiles import address_of, copy_box

_FIRST_CREDIT = 16  # windows' worth of taps, since a thread may start on a poor row


@helper
def _larger(left: Any, right: Any) -> Any:
    return if_greater(left, right, left, right)


@helper
def _frame_tile(plan: Any, images: Any, stored: Any, frame: Any, where: Any) -> bool:
    """Copies what a tile reads, with its channels last. Returns whether that holds a NaN."""
    _, group, top, left, _ = where
    top, left = top * plan.stride_h - plan.top, left * plan.stride_w - plan.left
    row, column = max(top, 0), max(left, 0)
    rows, columns = min(plan.height, top + plan.frame_rows) - row, min(plan.width, left + plan.pitch) - column
    if rows < plan.frame_rows or columns < plan.pitch:
        fill(frame, plan.frame_rows * plan.pitch * plan.depth, np.float32(-np.inf))
    if rows <= 0 or columns <= 0:
        return False
    source = address_of(images, stored, where, group * plan.channels, row, column)
    target = shifted(frame, ((row - top) * plan.pitch + column - left) * plan.depth)
    inside, outside = (1, plan.pitch * plan.depth, plan.depth), (images.channel, images.row, images.column)
    return copy_box(target, inside, source, outside, (plan.channels, rows, columns), np.float32(plan.sign), False)


@helper
def _find_peaks(plan: Any, own: int) -> bool:
    """Each pixel's highest value, and the first tap of its channel. Returns whether any is `+inf`."""
    peaks, peak_taps = pointer(own + plan.peaks_at, np.float32), pointer(own + plan.peak_taps_at, np.int32)
    depth, lanes, places, is_infinite = plan.depth, plan.lanes, plan.places, False
    zero, step, beyond = splat(np.float32(0)), splat(np.float32(lanes)), splat(np.float32(depth))
    for pixel in range(plan.frame_rows * plan.pitch):
        values, numbers = shifted(pointer(own, np.float32), pixel * depth), lane_numbers()
        best, channels, at = load(values, 0), numbers, lanes
        while at < depth:
            more, numbers = load(values, at), numbers + step
            best, channels, at = _larger(more, best), if_greater(more, best, numbers, channels), at + lanes
        peak = -least_lane(zero - best)
        peaks[pixel], is_infinite = peak, is_infinite | (peak == np.inf)
        peak_taps[pixel] = np.int32(least_lane(if_equal(best, splat(peak), channels, beyond))) * places
    return is_infinite


@helper
def _find_bounds(plan: Any, own: int, weights: Any, lowest: Any, first: int, count: int) -> None:
    """For `count` windows along a row, from the frame's pixel `first` on."""
    peaks, peak_taps = pointer(own + plan.peaks_at, np.float32), pointer(own + plan.peak_taps_at, np.int32)
    bounds, offsets = pointer(own + plan.bounds_at, np.float32), pointer(plan.place_offsets, np.int64)
    places, stride, block = plan.places, plan.stride_w, plan.block
    for x in range(0, count, 2):  # two at a time; at the row's end the second may be the first again
        pixel, apart = first + x * stride, stride * (x + 1 < count)
        values, taps = advanced(peaks, pixel), advanced(peak_taps, pixel)
        next_values, next_taps = advanced(values, apart), advanced(taps, apart)
        one, other, rows = lowest, lowest, weights
        for place in range(places):
            at = offsets[place]
            one = _larger(one, candidate(one, values[at], rows, taps[at]))
            other = _larger(other, candidate(other, next_values[at], rows, next_taps[at]))
            rows = advanced(rows, block)
        bounds[x], bounds[x + 1] = least_lane(one), least_lane(other)


@helper
def _best_marked(plan: Any, marks: Any, window: Any, weights: Any, lowest: Any) -> Any:
    """The maxima, their winners, and the number of taps that were tried."""
    offsets, indices = pointer(plan.tap_offsets, np.int64), pointer(plan.indices, np.int64)
    best, winners, tried = lowest, no_winners(lowest), 0
    for word in range(plan.words):
        bits = marks[word]
        tried += count_bits(bits)
        while bits:
            tap = lowest_bit(bits)
            values = candidate(best, window[offsets[tap]], weights, indices[tap])
            best, winners = _larger(values, best), next_winners(winners, best, values, indices[tap])
            bits &= bits - 1
        offsets, indices = advanced(offsets, WORD), advanced(indices, WORD)
    return best, winners, tried


@helper
def _run_row(plan: Any, own: int, weights: Any, y: int, count: int, kinds: Any) -> int:
    """Of a tile, into the thread's buffers. Returns the number of taps that were tried.

    Each step goes along the whole row, since one window's steps would wait for each other.
    """
    lowest, winners, tracks = kinds
    maxima, marks = pointer(own + plan.maxima_at, np.float32), pointer(own + plan.marks_at, np.int64)
    first, step, words, block = y * plan.stride_h * plan.pitch, plan.stride_w * plan.depth, plan.words, plan.block
    corner, ceilings = shifted(pointer(own, np.float32), first * plan.depth), shifted(weights, plan.taps * block)
    _find_bounds(plan, own, weights, lowest, first, count)
    tables = pointer(own + plan.bounds_at, np.float32), pointer(plan.tap_offsets, np.int64), ceilings
    mark_reaching((marks, words, count, corner, step, *tables))
    total = 0
    for x in range(count):
        window, at = advanced(corner, x * step), (y * count + x) * block
        best, leaders, tried = _best_marked(plan, shifted(marks, x * words), window, weights, lowest)
        store(maxima, at, best)
        if tracks:
            store_winners(winners, at, leaders)
        total += tried
    return total


@helper
def _write(plan: Any, images: Any, kind: Any, where: Any, number: int, buffer: Any, size: Any, scale: Any) -> None:
    """The tile's results for one block."""
    block, outside = plan.block, (images.channel, images.row, images.column)
    target = address_of(images, kind, where, where[1] * plan.outputs + number * block, where[2], where[3])
    shape = min(block, plan.outputs - number * block), *size
    copy_box(target, outside, buffer, (1, size[1] * block, block), shape, scale, False)


@compiled
def sieve_kernel(dtype: str, winner_dtype: str | None, block: int) -> Any:
    """A task is one part of the blocks of one (image, group, tile)."""
    stored, integer, tracks = number_types(dtype)[0], np.dtype(winner_dtype or "int16").type, bool(winner_dtype)

    def kernel(address: int) -> None:
        call, counters = record_at(address, CALL), pointer(address, np.int64)
        plan = record_at(call.plan, SIEVE)
        own = call.scratch + take_ticket(counters, NEXT_THREAD) * plan.scratch_bytes
        frame, maxima = pointer(own, np.float32), pointer(own + plan.maxima_at, np.float32)
        winners, credit = pointer(own + plan.winners_at, integer), _FIRST_CREDIT * plan.most_tried
        fill(frame, plan.frame_rows * plan.pitch * plan.depth, np.float32(-np.inf))
        for task in own_tasks(counters, call.tasks):
            unit, part = divmod(task, call.parts)
            slab, tile = divmod(unit, plan.tiles)
            (image, group), (down, across) = divmod(slab, plan.groups), divmod(tile, plan.tiles_across)
            top, left = down * plan.tile_height, across * plan.tile_width
            where = image, group, top, left, 0
            size = min(plan.tile_height, plan.output_height - top), min(plan.tile_width, plan.output_width - left)
            if _frame_tile(plan, call.input, stored, frame, where) or _find_peaks(plan, own):
                counters[GAVE_UP] = 1
                return
            first, end = share_of(plan.blocks, part, call.parts)
            for number in range(first, end):
                weights = shifted(pointer(call.weight, np.float32), (group * plan.blocks + number) * plan.block_length)
                for y in range(size[0]):
                    tried = _run_row(plan, own, weights, y, size[1], (block_of(-np.inf, block), winners, tracks))
                    credit += size[1] * plan.most_tried - tried
                    if credit < 0 or counters[GAVE_UP]:
                        counters[GAVE_UP] = 1
                        return
                _write(plan, call.output, stored, where, number, maxima, size, np.float32(plan.sign))
                if tracks:
                    _write(plan, call.state, integer, where, number, winners, size, integer(1))

    return kernel
