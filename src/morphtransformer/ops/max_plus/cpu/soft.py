"""The soft maximum, computed directly: right for any input, at an exponential per tap."""

from typing import Any

import numpy as np

from ...runtime.compiler import compiled, helper
from ...runtime.lines import fill
from ...runtime.simd import (
    any_nan,
    exp_of_nonpositive,
    if_greater,
    lane_count,
    load,
    load_first,
    log,
    pointer,
    record_at,
    shifted,
    splat,
    store,
    store_first,
)
from ...runtime.threads import NEXT_THREAD, share_of
from ...runtime.tickets import own_tasks, take_ticket
from .launch import CALL
from .plan import TILING, Lanes
from .tiles import ADD_OUT, IN, OUT, add_to_weight, move_input, move_output, tile_corner


@helper
def _height(element: Any, tap: int, per_lane: bool) -> Any:
    return load(element, tap * lane_count(element)) if per_lane else splat(element[tap])


@helper
def _best_and_total(plan: Any, corner: Any, element: Any, per_lane: bool, beta: Any, lowest: Any, zero: Any) -> Any:
    tap_offsets = pointer(plan.tap_offsets, np.int64)
    best, total = lowest, zero
    for tap in range(plan.taps):
        value = load(corner, tap_offsets[tap]) + _height(element, tap, per_lane)
        best = if_greater(value, best, value, best)
    for tap in range(plan.taps):
        value = load(corner, tap_offsets[tap]) + _height(element, tap, per_lane)
        total = total + exp_of_nonpositive((value - best) * beta)
    return best, total


@helper
def _flow_back(
    plan: Any,
    buffers: Any,
    busy: Any,
    count: int,
    element: Any,
    per_lane: bool,
    sums: Any,
    block: int,
    beta: Any,
    zero: Any,
) -> None:
    """Share each output's gradient, already divided by its total, between the taps of its window."""
    pixels, grad_pixels, bests, flows, spare = buffers
    tap_offsets, used = pointer(plan.tap_offsets, np.int64), plan.lanes_used
    for tap in range(plan.taps):
        height, through_tap = _height(element, tap, per_lane), zero
        seen, grads = shifted(pixels, tap_offsets[tap]), shifted(grad_pixels, tap_offsets[tap])
        for i in range(count):
            at = busy[i]
            share = exp_of_nonpositive((load(seen, at) + height - load(bests, at)) * beta)
            flow = if_greater(share, zero, share * load_first(flows, at, used), zero)
            store(grads, at, load(grads, at) + flow)
            through_tap = through_tap + flow
        add_to_weight(plan, sums, block, tap, through_tap, spare)


@compiled
def soft_kernel(dtype: str, lanes: Lanes, backward: bool) -> Any:
    """Works only where `state` is infinite. `output` holds the outputs, or backward their gradient.

    Backward, a task is a fixed range of images and of slabs, so that every sum has a fixed order.
    """
    real, itemsize, per_lane = np.dtype(dtype).type, np.dtype(dtype).itemsize, lanes == "channels"
    finite = float(np.finfo(dtype).max)

    def kernel(address: int) -> None:
        call, counters = record_at(address, CALL), pointer(address, np.int64)
        plan = record_at(call.plan, TILING)
        scratch = call.scratch + take_ticket(counters, NEXT_THREAD) * plan.scratch_bytes
        pixels = pointer(scratch, real)
        grad_pixels = shifted(pixels, plan.input_length)
        marks = shifted(grad_pixels, plan.input_length)
        bests = shifted(marks, plan.output_length)
        outputs = shifted(bests, plan.output_length)
        busy = pointer(scratch + (2 * plan.input_length + 3 * plan.output_length) * itemsize, np.int64)
        positions, weight_rows = pointer(plan.positions, np.int64), pointer(plan.weight_rows, np.int64)
        beta, zero, one = splat(real(plan.beta)), splat(real(0)), splat(real(1))
        lowest, largest = splat(real(-np.inf)), splat(real(finite))
        used, sign = plan.lanes_used, real(plan.sign)
        for task in own_tasks(counters, call.tasks):
            run, part = task // call.parts, task % call.parts
            sums = shifted(pointer(call.weight_sums, np.float64), run * plan.weight_length)
            first_slab, end_slab = share_of(plan.slabs, part, call.parts)
            together = plan.tiles if backward else 1
            first, end = share_of(call.images * plan.tiles // together, run, call.tasks // call.parts)
            for unit in range(first * together, end * together):
                top, left = tile_corner(plan, unit % plan.tiles)
                fill(pixels, plan.input_length, real(-np.inf))
                for slab in range(first_slab, end_slab):
                    where, loaded = (unit // plan.tiles, slab, top, left, 0), False
                    for block in range(slab * plan.blocks_per_slab, (slab + 1) * plan.blocks_per_slab):
                        fill(marks, plan.output_length, real(0))
                        move_output(plan, call.state, real, marks, where, block, real(1), IN)
                        count = 0
                        for vector in range(plan.vectors):
                            busy[count] = positions[vector]
                            count += any_nan(load_first(marks, positions[vector], used) * zero)
                        if count == 0:
                            continue
                        if not loaded:
                            move_input(plan, call.input, real, pixels, where, sign, IN)
                            fill(grad_pixels, plan.input_length if backward else 0, real(0))
                            loaded = True
                        move_output(plan, call.output, real, outputs, where, block, real(1) if backward else sign, IN)
                        element = shifted(pointer(call.weight, real), weight_rows[block])
                        for i in range(count):
                            at = busy[i]
                            best, total = _best_and_total(
                                plan, shifted(pixels, at), element, per_lane, beta, lowest, zero
                            )
                            marked, before = load_first(marks, at, used), load(outputs, at)
                            if backward:
                                store(bests, at, best)
                                after = if_greater(marked, largest, before / total, zero)
                            else:
                                soft = best + log(if_greater(total, one, total, one)) / beta
                                after = if_greater(marked, largest, soft, before)
                            store_first(outputs, at, after, used)
                        if backward:
                            buffers = pixels, grad_pixels, bests, outputs, marks
                            _flow_back(plan, buffers, busy, count, element, per_lane, sums, block, beta, zero)
                        else:
                            move_output(plan, call.output, real, outputs, where, block, sign, OUT)
                    if backward and loaded:
                        move_input(plan, call.grad_input, real, grad_pixels, where, real(1), ADD_OUT)

    return kernel
