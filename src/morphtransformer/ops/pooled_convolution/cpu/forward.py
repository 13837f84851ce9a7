"""The forward kernel. It convolves a block of channels into a ring, a few rows ahead of the windows that read it."""

from typing import Any

import numpy as np

from ...runtime.compiler import compiled, helper
from ...runtime.simd import any_nan, if_greater, load, pointer, record_at, shifted, splat, store_up_to, take_ticket
from ...runtime.threads import FIRST_FREE_COUNTER, NEXT_TASK, NEXT_THREAD, call_record, share_of
from .frames import clear, copy_image, fetch_part
from .inner_loops import convolve_tile, store_taps
from .plan import BLOCK, LANES, PLAN, TILE

NOT_FINITE = FIRST_FREE_COUNTER
CALL = call_record("plan scratch images tasks input filters element output winners")


@helper
def _write(call: Any, plan: Any, pixel: int, channel: int, best: Any, taps: Any) -> None:
    if channel >= plan.outputs:
        return
    if call.winners:
        store_taps(pointer(call.winners, np.int8), pixel * plan.padded_outputs + channel, taps)
    store_up_to(pointer(call.output, np.float32), pixel * plan.outputs + channel, best, plan.outputs - channel)


@helper
def _dilate_row(call: Any, plan: Any, ring: Any, channel: int, top: int, first_pixel: int) -> Any:
    """Returns the sum of every candidate, which is finite only if they all are."""
    element = shifted(pointer(call.element, np.float32), channel)
    columns, pitch, width, mask = plan.element_columns, plan.padded_outputs, plan.map_width, plan.ring_mask
    first_row, end_row = max(0, -top), min(plan.element_rows, plan.map_height - top)
    total = splat(np.float32(0))
    for x in range(plan.output_width):
        left = x * plan.stride_across - plan.left
        first_column, end_column = max(0, -left), min(columns, width - left)
        low = high = splat(np.float32(-np.inf))
        low_tap = high_tap = splat(np.float32(0))
        for row in range(first_row, end_row):
            for column in range(first_column, end_column):
                tap, at = row * columns + column, (((top + row) * width + left + column) & mask) * BLOCK
                number = splat(np.float32(tap))
                a = load(ring, at) + load(element, tap * pitch)
                b = load(ring, at + LANES) + load(element, tap * pitch + LANES)
                low, low_tap = if_greater(a, low, a, low), if_greater(a, low, number, low_tap)
                high, high_tap = if_greater(b, high, b, high), if_greater(b, high, number, high_tap)
                total = total + (a + b)
        _write(call, plan, first_pixel + x, channel, low, low_tap)
        _write(call, plan, first_pixel + x, channel + LANES, high, high_tap)
    return total


@helper
def _run_block(call: Any, plan: Any, frame: Any, image: int, channel: int, upcoming: Any) -> bool:
    """Whether every value was finite."""
    ring, offsets = shifted(frame, plan.frame_length), pointer(plan.map_offsets, np.int64)
    filters = shifted(pointer(call.filters, np.float32), channel * plan.kernel_rows * plan.run)
    filtering = filters, plan.kernel_rows, plan.run, plan.pitch
    earlier_tiles = channel // BLOCK * ((plan.map_height * plan.map_width + TILE - 1) // TILE)
    done, total = 0, splat(np.float32(0))
    for y in range(plan.output_height):
        top = y * plan.stride_down - plan.top
        while done < min(top + plan.element_rows, plan.map_height) * plan.map_width:
            convolve_tile((plan.outputs - channel, ring, plan.ring_mask, done, frame, offsets, *filtering))
            fetch_part(upcoming, earlier_tiles + done // TILE, plan.input_per_tile)
            done += TILE
        total = total + _dilate_row(
            call, plan, ring, channel, top, (image * plan.output_height + y) * plan.output_width
        )
    return not any_nan(total - total)


@compiled
def forward_kernel() -> Any:
    """A task is a range of images."""

    def kernel(address: int) -> None:
        call, counters = record_at(address, CALL), pointer(address, np.int64)
        plan = record_at(call.plan, PLAN)
        frame = shifted(pointer(call.scratch, np.float32), take_ticket(counters, NEXT_THREAD) * plan.scratch_length)
        clear(plan, frame)
        while True:
            task = take_ticket(counters, NEXT_TASK)
            if task >= call.tasks:
                break
            first_image, end = share_of(call.images, task, call.tasks)
            for image in range(first_image, end):
                pixels = shifted(pointer(call.input, np.float32), image * plan.image_length)
                copy_image(plan, frame, pixels, True)
                for channel in range(0, plan.outputs, BLOCK):
                    if not _run_block(call, plan, frame, image, channel, shifted(pixels, plan.image_length)):
                        take_ticket(counters, NOT_FINITE)

    return kernel
