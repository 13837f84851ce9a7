"""The hard maximum, a tile at a time."""

from typing import Any

import numpy as np

from ...runtime.compiler import compiled, helper
from ...runtime.lines import fill, lanes_of
from ...runtime.simd import WIDE, pointer, record_at, shifted
from ...runtime.threads import NEXT_THREAD, share_of
from ...runtime.tickets import own_tasks, take_ticket
from .inner_loops import LONG_RUN, block_maximum, first_reaching
from .launch import CALL, IRREGULAR_WEIGHT, NAN_PIXEL, number_types
from .plan import TILING, Lanes
from .tiles import (
    IN,
    OUT,
    corner_of,
    holds_nan,
    layer_of,
    move_input,
    move_output,
    prefetch_vectors,
    unit_after,
    unit_at,
)


@helper
def _find_in_runs(rows: int, lanes_used: int, pixel_lanes: int, weight_lanes: int, work: Any) -> None:
    """Turns `block_maximum`'s winning runs into taps. The two steps say whether pixels and weights differ by lane."""
    positions, places, vectors, pixels, tap_offsets, _, weights, weight_rows, best, winners, row_step = work
    tap_step = lanes_of(pixels) if weight_lanes else 1
    for row in range(rows):
        for vector in range(vectors):
            corner, element = shifted(pixels, positions[vector]), shifted(weights, weight_rows[row])
            place = row * row_step + places[vector]
            maxima, leaders = shifted(best, place), shifted(winners, place)
            for lane in range(lanes_used):  # the others are the next vector's
                first = leaders[lane]
                if first >= 0:
                    seen = shifted(corner, lane * pixel_lanes), shifted(tap_offsets, first)
                    heights = shifted(element, lane * weight_lanes + first * tap_step), tap_step
                    leaders[lane] = first + first_reaching(LONG_RUN, (*seen, *heights, maxima[lane]))


@compiled
def forward_kernel(dtype: str, winner_dtype: str | None, lanes: Lanes, rows: int, columns: int, taps_a_run: int) -> Any:
    """A task is a run of (image, plane, tile, slab, part of the slab's blocks)."""
    (stored, real), integer, track = (number_types(dtype), np.dtype(winner_dtype or "int16").type, bool(winner_dtype))
    itemsize = np.dtype(real).itemsize
    pixel_lanes, weight_lanes = int(lanes != "outputs"), int(lanes != "pixels")
    at_once = columns if WIDE else 4 * columns  # vectors: enough to repay a call, and few enough to prefetch

    def kernel(address: int) -> None:
        call, counters = record_at(address, CALL), pointer(address, np.int64)
        plan = record_at(call.plan, TILING)
        scratch = call.scratch + take_ticket(counters, NEXT_THREAD) * plan.scratch_bytes
        pixels = pointer(scratch, real)
        best = shifted(pixels, plan.input_length)
        winners = pointer(scratch + (plan.input_length + plan.output_length) * itemsize, integer)
        weights, sign = pointer(call.weight, real), real(plan.sign)
        positions, places = pointer(plan.positions, np.int64), pointer(plan.places, np.int64)
        tap_offsets, weight_rows = pointer(plan.tap_offsets, np.int64), pointer(plan.weight_rows, np.int64)
        bordered = -1
        for task in own_tasks(counters, call.tasks):
            if task == 0:
                counters[IRREGULAR_WEIGHT] = holds_nan(weights, plan.packed_length, real(-np.inf))
            run, part = task // call.parts, task % call.parts
            first, end = share_of(call.images * plan.planes * plan.tiles * plan.slabs, run, call.tasks // call.parts)
            first_block, end_block = share_of(plan.blocks_per_slab, part, call.parts)
            tile, where = unit_at(plan, first)
            for unit in range(first, end):
                if tile != bordered:
                    fill(pixels, plan.input_length, real(-np.inf))
                    bordered = tile
                for layer in range(plan.layers):
                    source, buffer = layer_of(plan, where, layer), shifted(pixels, layer * plan.layer_length)
                    if not 0 <= source[4] < plan.depth:
                        fill(buffer, plan.layer_length, real(-np.inf))
                    elif move_input(plan, call.input, stored, buffer, source, sign, IN):
                        counters[NAN_PIXEL] = 1
                tile, upcoming = unit_after(plan, unit, tile, where)
                unread = corner_of(plan, call.input, stored, layer_of(plan, upcoming, plan.layers - 1))
                unwritten = corner_of(plan, call.output, stored, where)
                for number in range(first_block, end_block):
                    block = where[1] * plan.blocks_per_slab + number
                    for vector in range(0, plan.vectors, at_once):
                        count = min(at_once, plan.vectors - vector)
                        if rows == 1 and plan.per_channel:
                            prefetch_vectors(plan, call.input, unread, vector, count)
                            prefetch_vectors(plan, call.output, unwritten, vector, count)
                        work = (
                            shifted(positions, vector), shifted(places, vector), count, pixels, tap_offsets, plan.taps,
                            weights, shifted(weight_rows, block * rows), best, winners, plan.output_channel_step,
                        )  # fmt: skip
                        block_maximum(rows, columns, lanes, taps_a_run, work)
                        if taps_a_run > 1:
                            _find_in_runs(rows, plan.lanes_used, pixel_lanes, weight_lanes, work)
                    move_output(plan, call.output, stored, best, where, block, sign, OUT)
                    if track:
                        move_output(plan, call.state, integer, winners, where, block, integer(1), OUT)
                where = upcoming

    return kernel
