"""Kernels for the hard maximum."""

from typing import Any

import numpy as np

from .launch import CALL, NEXT_TASK, NEXT_THREAD, SAW_NAN, compiled, helper
from .plan import SCATTER, TILING, Lanes
from .simd import block_maximum, record_at, pointer, shifted, take_ticket
from .tiles import fill, holds_nan, move_input, move_output, share_of, tile_corner


@compiled
def forward_kernel(dtype: str, winner_dtype: str | None, lanes: Lanes, rows: int, columns: int) -> Any:
    """A task is a run of (image, tile, slab, part of the slab's blocks)."""
    real, integer, track = np.dtype(dtype).type, np.dtype(winner_dtype or "int16").type, bool(winner_dtype)
    itemsize = np.dtype(dtype).itemsize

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
            run, part = task // call.parts, task % call.parts
            first, end = share_of(call.images * plan.tiles * plan.slabs, run, call.tasks // call.parts)
            image, tile, slab = (
                first // plan.slabs // plan.tiles,
                first // plan.slabs % plan.tiles,
                first % plan.slabs,
            )
            top, left = tile_corner(plan, tile)
            first_block, end_block = share_of(plan.blocks_per_slab, part, call.parts)
            for _ in range(first, end):
                if tile != bordered:
                    fill(pixels, plan.input_length, real(-np.inf))
                    top, left = tile_corner(plan, tile)
                    bordered = tile
                where = (image, slab, top, left)
                move_input(plan, call.input, pixels, where, sign, False)
                if holds_nan(pixels, plan.input_length):
                    counters[SAW_NAN] = 1
                for number in range(first_block, end_block):
                    block = slab * plan.blocks_per_slab + number
                    for vector in range(0, plan.vectors, columns):
                        block_maximum(
                            rows, columns, lanes, track,
                            (pixels, shifted(positions, vector), tap_offsets, plan.taps, weights,
                             shifted(weight_rows, block * rows), best, winners, shifted(places, vector),
                             plan.output_channel_step),
                        )  # fmt: skip
                    move_output(plan, call.output, best, where, block, sign, True)
                    if track:
                        move_output(plan, call.state, winners, where, block, integer(1), True)
                slab += 1
                if slab == plan.slabs:
                    slab, tile = 0, tile + 1
                    if tile == plan.tiles:
                        tile, image = 0, image + 1

    return kernel


@helper
def _scatter_line(sources: Any, targets: Any, steps: Any, count: int, tap_offsets: Any, wanted: Any) -> None:
    (grads, winners), (grad_input, sums) = sources, targets
    for i in range(count):
        tap = winners[i * steps[1]]
        if tap >= 0:
            grad = grads[i * steps[0]]
            if wanted[0]:
                grad_input[i * steps[2] + tap_offsets[tap]] += grad
            if wanted[1]:
                sums[i * steps[3] + tap] += grad


@compiled
def backward_kernel(dtype: str, winner_dtype: str, sum_dtype: str, to_input: bool, to_weight: bool) -> Any:
    """A task is a fixed range of images and of groups, so that every sum has a fixed order."""
    real, integer, summed = (np.dtype(name).type for name in (dtype, winner_dtype, sum_dtype))

    def kernel(address: int) -> None:
        call, counters = record_at(address, CALL), pointer(address, np.int64)
        plan = record_at(call.plan, SCATTER)
        grad, state, target = call.output, call.state, call.grad_input
        tap_offsets, taps = pointer(plan.tap_offsets, np.int64), plan.taps
        while True:
            task = take_ticket(counters, NEXT_TASK)
            if task >= call.tasks:
                break
            run, part = task // call.parts, task % call.parts
            group, end = share_of(plan.groups, part, call.parts)
            first, outputs = group * plan.group_outputs, (end - group) * plan.group_outputs
            sums = shifted(
                pointer(call.weight_sums, summed), (run * plan.groups * plan.group_outputs + first) * taps
            )
            # Each loop's count, and its steps through the gradient, the winners, the input and the weight.
            by_group = (end - group), (
                grad.channel * plan.group_outputs, state.channel * plan.group_outputs,
                target.channel * plan.group_inputs, taps * plan.group_outputs,
            )  # fmt: skip
            by_output = plan.group_outputs, (grad.channel, state.channel, 0, taps)
            by_row = plan.output_height, (grad.row, state.row, target.row * plan.stride_h, 0)
            by_column = plan.output_width, (grad.column, state.column, target.column * plan.stride_w, 0)
            if not plan.channels_last:
                a, b, c, d = by_group, by_output, by_row, by_column
            elif outputs < 8:
                a, b, c, d = by_row, by_group, by_output, by_column
            elif plan.group_outputs < (end - group):
                a, b, c, d = by_row, by_column, by_output, by_group
            else:
                a, b, c, d = by_row, by_column, by_group, by_output
            first_image, end_image = share_of(call.images, run, call.tasks // call.parts)
            for image in range(first_image, end_image):
                grads = shifted(pointer(grad.address, real), image * grad.image + first * grad.channel)
                winners = shifted(
                    pointer(state.address, integer), image * state.image + first * state.channel
                )
                offset = image * target.image + group * by_group[1][2] + plan.origin
                grad_input = shifted(pointer(target.address, real), offset)
                for i in range(a[0]):
                    for j in range(b[0]):
                        for k in range(c[0]):
                            _scatter_line(
                                (
                                    shifted(grads, i * a[1][0] + j * b[1][0] + k * c[1][0]),
                                    shifted(winners, i * a[1][1] + j * b[1][1] + k * c[1][1]),
                                ),
                                (
                                    shifted(grad_input, i * a[1][2] + j * b[1][2] + k * c[1][2]),
                                    shifted(sums, i * a[1][3] + j * b[1][3] + k * c[1][3]),
                                ),
                                d[1],
                                d[0],
                                tap_offsets,
                                (to_input, to_weight),
                            )

    return kernel
