"""The transform of `[images, depth, height, width]`, in place in its output.

Two sweeps through the depth count the steps to the nearest pixel of the other side. Then each plane is finished on
its own: its columns, and its rows. An image is a volume whose planes have one row.
"""

from typing import Any

import numpy as np

from ...runtime.compiler import compiled, helper
from ...runtime.lines import lanes_of, load_within, store_within
from ...runtime.simd import pointer, record_at, shifted, splat
from ...runtime.threads import NEXT_THREAD, call_record, share_of
from ...runtime.tickets import own_tasks, take_ticket
from .envelope import MARGIN, transform_line
from .lanes import greatest, if_nonzero, least, transpose

SWEEPS, PLANES = 1, 2
# A line is squared if it `squares`, and scaled. Its envelope's root is taken if it `roots`, and multiplied by `unit`.
AXIS = np.dtype([("squares", np.int64), ("scale", np.float64), ("roots", np.int64), ("unit", np.float64)])
PLAN = np.dtype(
    [(name, np.int64) for name in "images depth height width signed runs parts heights strip scratch_bytes".split()]  # noqa: SIM905
    + [("columns", AXIS), ("rows", AXIS)]
)
CALL = call_record("plan stages mask output scratch")


@helper
def _sweep(mask: Any, output: Any, count: int, depth: int, pitch: int, signed: bool, real: Any) -> None:
    zero, one, infinite = splat(real(0)), splat(real(1)), splat(real(np.inf))
    outward, nowhere = (one, zero - infinite) if signed else (zero, zero)
    for plane in range(depth):
        flags, line = shifted(mask, plane * pitch), shifted(output, plane * pitch)
        for x in range(0, count, lanes_of(output)):
            inside, outside = infinite, nowhere
            if plane:
                steps = load_within(shifted(line, -pitch), x, count)
                inside, outside = greatest(steps, zero) + one, least(steps, zero) - outward
            store_within(line, x, count, if_nonzero(load_within(flags, x, count), inside, outside))
    for plane in range(depth - 2, -1, -1):
        line = shifted(output, plane * pitch)
        for x in range(0, count, lanes_of(output)):
            steps = load_within(shifted(line, pitch), x, count)
            nearer = least(load_within(line, x, count), greatest(steps, zero) + one)
            store_within(line, x, count, greatest(nearer, least(steps, zero) - outward))


@helper
def _turn(target: Any, target_pitch: int, source: Any, source_pitch: int, rows: int, columns: int) -> None:
    """Copy the transpose of `rows` by `columns` elements."""
    lanes = lanes_of(source)
    if rows < lanes or columns < lanes:
        for row in range(rows):
            for column in range(columns):
                target[column * target_pitch + row] = source[row * source_pitch + column]
        return
    for row in range(0, rows, lanes):
        for column in range(0, columns, lanes):
            y, x = min(row, rows - lanes), min(column, columns - lanes)  # the last squares overlap
            transpose(
                shifted(target, x * target_pitch + y), target_pitch, shifted(source, y * source_pitch + x), source_pitch
            )


@helper
def _transform_lines(lines: Any, count: int, length: int, axis: Any, signed: bool, buffers: Any, real: Any) -> None:
    for line in range(count):
        for side in range(1 + signed):
            transform_line(
                shifted(lines, line * length), length, real(1 - 2 * side), axis, buffers[0], buffers[1], real
            )


@helper
def _finish_plane(plane: Any, plan: Any, strip: Any, buffers: Any, real: Any) -> None:
    height, width, left = plan.height, plan.width, 0
    while height > 1 and left < width:
        columns = plan.strip if width - left >= 2 * plan.strip else width - left
        _turn(strip, height, shifted(plane, left), width, height, columns)
        _transform_lines(strip, columns, height, plan.columns, plan.signed, buffers, real)
        _turn(shifted(plane, left), width, strip, height, columns, height)
        left += columns
    _transform_lines(plane, height, width, plan.rows, plan.signed, buffers, real)


@compiled
def distance_kernel(dtype: str) -> Any:
    """A task is one part of each image in a run. With several parts, the stages are launched one after the other."""
    real, itemsize = np.dtype(dtype).type, np.dtype(dtype).itemsize

    def kernel(address: int) -> None:
        call, counters = record_at(address, CALL), pointer(address, np.int64)
        plan = record_at(call.plan, PLAN)
        scratch = call.scratch + take_ticket(counters, NEXT_THREAD) * plan.scratch_bytes
        margin, winners = pointer(scratch, real), pointer(scratch + plan.heights * itemsize, np.int32)
        strip, area = shifted(margin, 2 * plan.heights), plan.height * plan.width
        for k in range(MARGIN):
            margin[k] = np.inf
        for task in own_tasks(counters, plan.runs * plan.parts):
            first_image, end_image = share_of(plan.images, task // plan.parts, plan.runs)
            left, right = share_of((area + 63) >> 6, task % plan.parts, plan.parts)  # whole cache lines of the mask
            left, right = min(left << 6, area), min(right << 6, area)
            first_plane, end_plane = share_of(plan.depth, task % plan.parts, plan.parts)
            for image in range(first_image, end_image):
                mask = shifted(pointer(call.mask, np.uint8), image * plan.depth * area)
                output = shifted(pointer(call.output, real), image * plan.depth * area)
                if call.stages & SWEEPS:
                    _sweep(
                        shifted(mask, left), shifted(output, left), right - left, plan.depth, area, plan.signed, real
                    )
                if call.stages & PLANES:
                    for plane in range(first_plane, end_plane):
                        _finish_plane(
                            shifted(output, plane * area), plan, strip, (shifted(margin, MARGIN), winners), real
                        )

    return kernel
