"""The hard maximum, a tile at a time."""

from typing import Any

import numpy as np

from ...runtime.compiler import compiled
from ...runtime.lines import fill
from ...runtime.simd import WIDE, pointer, record_at, shifted, take_ticket
from ...runtime.threads import NEXT_TASK, NEXT_THREAD, share_of
from ..window import NO_WINNER
from .inner_loops import block_maximum, route_tile
from .launch import CALL, IRREGULAR_WEIGHT, NAN_PIXEL, number_types
from .plan import TILING, Lanes
from .tiles import (
    IN,
    OUT,
    add_to_weight,
    corner_of,
    holds_nan,
    layer_of,
    move_input,
    move_output,
    prefetch_vectors,
    unit_after,
    unit_at,
)


@compiled
def forward_kernel(dtype: str, winner_dtype: str | None, lanes: Lanes, rows: int, columns: int) -> Any:
    """A task is a run of (image, plane, tile, slab, part of the slab's blocks)."""
    (stored, real), integer, track = (number_types(dtype), np.dtype(winner_dtype or "int16").type, bool(winner_dtype))
    itemsize = np.dtype(real).itemsize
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
        while True:
            task = take_ticket(counters, NEXT_TASK)
            if task >= call.tasks:
                break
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
                        block_maximum(
                            rows, columns, lanes, track,
                            (shifted(positions, vector), shifted(places, vector), count, pixels, tap_offsets, plan.taps,
                             weights, shifted(weight_rows, block * rows), best, winners, plan.output_channel_step),
                        )  # fmt: skip
                    move_output(plan, call.output, stored, best, where, block, sign, OUT)
                    if track:
                        move_output(plan, call.state, integer, winners, where, block, integer(1), OUT)
                where = upcoming

    return kernel


@compiled
def gather_kernel(dtype: str, taps: int, pooling: bool) -> Any:
    """The backward pass of a small per-channel window, in float32 and without a scatter.

    At a stride of 1 each pixel collects from the outputs that it won, following the tiling of the mirrored window.
    With `pooling` the windows are strided, and each hands its gradient out, following the forward tiling.
    A task is a fixed range of units, so that every sum has a fixed order.
    """
    stored, _ = number_types(dtype)

    def kernel(address: int) -> None:
        call, counters = record_at(address, CALL), pointer(address, np.int64)
        plan = record_at(call.plan, TILING)
        scratch = call.scratch + take_ticket(counters, NEXT_THREAD) * plan.scratch_bytes
        tile_in = pointer(scratch, np.float32)
        tile_out = shifted(tile_in, plan.input_length)
        grads, result = (tile_out, tile_in) if pooling else (tile_in, tile_out)
        winners = pointer(scratch + (plan.input_length + plan.output_length) * 4, np.int8)
        positions, masks = pointer(plan.positions, np.int64), pointer(plan.lane_masks, np.int64)
        tap_offsets, one = pointer(plan.tap_offsets, np.int64), np.float32(1)
        bordered = -1
        while True:
            task = take_ticket(counters, NEXT_TASK)
            if task >= call.tasks:
                break
            sums = shifted(pointer(call.weight_sums, np.float64), task * plan.weight_length)
            first, end = share_of(call.images * plan.tiles * plan.slabs, task, call.tasks)
            tile, where = unit_at(plan, first)
            for unit in range(first, end):
                if tile != bordered:
                    fill(winners, plan.input_length, np.int8(NO_WINNER))
                    bordered = tile
                if pooling:
                    fill(result, plan.input_length, np.float32(0))
                    move_output(plan, call.input, stored, grads, where, where[1], one, IN)
                    move_output(plan, call.state, np.int8, winners, where, where[1], np.int8(1), IN)
                else:
                    move_input(plan, call.input, stored, grads, where, one, IN)
                    move_input(plan, call.state, np.int8, winners, where, np.int8(1), IN)
                flows = route_tile(taps, pooling, (grads, winners, positions, masks, plan.vectors, tap_offsets, result))
                if pooling:
                    move_input(plan, call.output, stored, result, where, one, OUT)
                else:
                    move_output(plan, call.output, stored, result, where, where[1], one, OUT)
                for tap in range(taps):
                    add_to_weight(plan, sums, where[1], tap, flows[tap], result)
                tile, where = unit_after(plan, unit, tile, where)

    return kernel
