"""The forward kernel. It convolves bands of rows into a ring, a little ahead of the windows that read it."""

from typing import Any

import numpy as np

from ...runtime.compiler import compiled, helper
from ...runtime.lines import fill
from ...runtime.products import BLOCK, LANES, TILE, multiply_tile
from ...runtime.simd import any_nan, pointer, record_at, shifted, splat
from ...runtime.threads import FIRST_FREE_COUNTER, NEXT_THREAD, call_record, share_of
from ...runtime.tickets import own_tasks, take_ticket
from .forward_plan import PLAN
from .frames import fetch_part
from .windows import dilate_row
from .winograd import POINTS, mix_rows, unmix

NOT_FINITE = FIRST_FREE_COUNTER
CALL = call_record("plan scratch pieces piece_rows tasks input filters element norm output winners")


@helper
def _row_of(source: Any, row: int) -> Any:
    plan, pixels, zeros = source
    return shifted(pixels, row * plan.row_length) if 0 <= row < plan.height else zeros


@helper
def _frame_band(plan: Any, pixels: Any, own: Any, band: int) -> None:
    step, source = plan.step, (plan, pixels, shifted(own, plan.zeros_at))
    frame = shifted(own, pointer(plan.frame_offsets, np.int64)[band * plan.map_width] + plan.margin)
    for phase in range(plan.phases):
        row = band * plan.band_rows * step + phase - plan.padding
        upper = _row_of(source, row), _row_of(source, row + step), _row_of(source, row + 2 * step)
        lower = _row_of(source, row + 3 * step), _row_of(source, row + 4 * step), _row_of(source, row + 5 * step)
        mix_rows((*upper, *lower), plan.row_length, shifted(frame, phase * plan.pitch), plan.phases * plan.pitch)


@helper
def _convolve_columns(call: Any, plan: Any, own: Any, first: int, upcoming: Any) -> Any:
    """A `TILE` of them, counted along one band after another, into the ring. Returns the sum of their values."""
    offsets = shifted(pointer(plan.frame_offsets, np.int64), first)
    places = shifted(pointer(plan.ring_offsets, np.int64), first)
    products, filters = shifted(own, plan.products_at), pointer(call.filters, np.float32)
    outputs, phases, run, pitch = plan.outputs, plan.phases, plan.run, plan.pitch
    ring_pitch, band_rows, count = plan.ring_pitch, plan.band_rows, min(TILE, plan.columns - first)
    total, part = splat(np.float32(0)), first // TILE * (plan.padded_outputs // BLOCK) * POINTS
    for channel in range(0, outputs, BLOCK):
        for point in range(POINTS):
            rows = phases if point < POINTS - 1 else plan.last_phases
            sums, frame = shifted(products, point * TILE * BLOCK), shifted(own, point * phases * pitch)
            multiply_tile((outputs - channel, sums, frame, offsets, filters, rows, run, pitch))
            fetch_part(upcoming, part, plan.fetched)
            filters, part = shifted(filters, phases * run * BLOCK), part + 1
        for column in range(count):
            sums, band = shifted(products, column * BLOCK), shifted(own, places[column] + channel)
            for lane in range(0, BLOCK, LANES):
                total = total + unmix(shifted(sums, lane), TILE * BLOCK, shifted(band, lane), ring_pitch, band_rows)
    return total


@helper
def _run_rows(call: Any, plan: Any, own: Any, image: int, first_row: int, end_row: int) -> bool:
    """Of the output. Returns whether every value was finite."""
    pixels = shifted(pointer(call.input, np.float32), image * plan.height * plan.row_length)
    wanted, width = pointer(plan.columns_wanted, np.int64), plan.map_width
    done = max(0, first_row * plan.stride_down - plan.top) // plan.band_rows * width // TILE * TILE
    framed, total = done // width, splat(np.float32(0))
    for y in range(first_row, end_row):
        while done < wanted[y]:
            while framed * width < min(done + TILE, plan.columns):
                _frame_band(plan, pixels, own, framed)
                framed += 1
            total = total + _convolve_columns(call, plan, own, done, shifted(pixels, plan.lead))
            done += TILE
        total = total + dilate_row(call, plan, own, image, y)
    return not any_nan(total - total)


@compiled
def forward_kernel() -> Any:
    """A task is a range of pieces, which are the output's images or its rows."""

    def kernel(address: int) -> None:
        call, counters = record_at(address, CALL), pointer(address, np.int64)
        plan = record_at(call.plan, PLAN)
        own = shifted(pointer(call.scratch, np.float32), take_ticket(counters, NEXT_THREAD) * plan.scratch_length)
        fill(own, plan.ring_at, np.float32(0))
        fill(shifted(own, plan.ring_at), plan.scratch_length - plan.ring_at, np.float32(-np.inf))
        height = plan.output_height
        for task in own_tasks(counters, call.tasks):
            first, end = share_of(call.pieces, task, call.tasks)
            row, end_row = first * call.piece_rows, end * call.piece_rows
            while row < end_row:
                image = row // height
                if not _run_rows(call, plan, own, image, row - image * height, min(height, end_row - image * height)):
                    take_ticket(counters, NOT_FINITE)
                row = (image + 1) * height

    return kernel
