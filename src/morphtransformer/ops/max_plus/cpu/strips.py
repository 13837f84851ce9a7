"""The hard maximum of each channel, and its gradients, by the bands of `strip_plan.py`."""

from typing import Any

import numpy as np

from ...runtime.compiler import compiled, helper
from ...runtime.lines import fill, lanes_of
from ...runtime.simd import item_bytes, load, pointer, record_at, shifted, splat, store, sum_of_lanes
from ...runtime.threads import NEXT_THREAD, share_of
from ...runtime.tickets import own_tasks, take_ticket
from ..window import NO_WINNER
from .launch import FINISHED_TASKS, IRREGULAR_WEIGHT, NAN_PIXEL, STRIP_CALL, number_types
from .strip_loops import band_gradients, band_maximum
from .strip_plan import BAND, PASS, STRIPS
from .tiles import holds_nan

_BAND, _PASS = len(BAND), len(PASS)


@helper
def _unit_at(plan: Any, unit: int) -> tuple[int, int, int]:
    """Its image, plane and band."""
    plane = unit // plan.band_count
    return plane // plan.planes, plane % plan.planes, unit % plan.band_count


@helper
def _unit_after(plan: Any, image: int, plane: int, band: int) -> tuple[int, int, int]:
    if band + 1 < plan.band_count:
        return image, plane, band + 1
    return (image, plane + 1, 0) if plane + 1 < plan.planes else (image + 1, 0, 0)


@helper
def _plane_at(rows: Any, image: int, plane: int) -> int:
    return image * rows.image_step + plane * rows.plane_step


@helper
def _find_lines(plan: Any, lines: Any, tensor: int, like: Any, rows: Any, offset: int, first: int, blank: int) -> None:
    """Sets every second entry of `lines` to the address of a row of the plane at `offset`, from its `first`.

    A register may reach past the ends of a row. So one near an end of the tensor is copied to a spare line, which
    follows the blank one.
    """
    size, lanes, height, step = item_bytes(like), lanes_of(like), rows.height, rows.step
    blank, last = blank + lanes * size, rows.span - rows.length - lanes
    spare, offset = blank, offset + first * step
    for line in range(plan.reach):
        if not 0 <= first + line < height:
            lines[2 * line] = blank
        elif lanes <= offset <= last:
            lines[2 * line] = tensor + offset * size
        else:
            lines[2 * line] = spare = spare + plan.spare_length * size
            row, copy = pointer(tensor + offset * size, like), pointer(spare, like)
            for i in range(rows.length):
                copy[i] = row[i]
        offset += step


@helper
def _walk(plan: Any, band: Any, lines: Any, source: int, result: int, size: int, rows: int) -> Any:
    """The first arguments of a band's loop. `source` and `result` are the addresses of the planes."""
    gap, rows_left, next_row = plan.result_gap, plan.result.height - band[0], band[0] + rows
    if gap > 1:  # bands interleave, and each fetches its share of the rows below them all
        rows_left, next_row = (rows_left + gap - 1) // gap, band[0] + gap * rows + band[0] % gap * (rows - 1)
    return (
        pointer(plan.strips, np.int64), plan.strip_count, shifted(pointer(plan.passes, np.int64), _PASS * band[2]),
        band[3] - band[2], pointer(plan.columns, np.int64), pointer(plan.edges, np.int64), lines, plan.line_step,
        plan.tap_step, plan.pitch, gap * plan.result.step, rows_left,
        source + (band[1] + plan.reach) * plan.source.step * size, plan.source_ahead,
        result + next_row * plan.result.step * size, plan.result_ahead,
    )  # fmt: skip


@helper
def _spread_weights(plan: Any, packed: Any, weights: Any, plane: int) -> None:
    """Lays a plane's weights out as the lanes want them: a line for each tap, which cycles through the channels."""
    for tap in range(plan.taps):
        line = shifted(packed, tap * plan.pitch)
        if plan.channels == 1:
            store(line, 0, splat(weights[plane * plan.taps + tap]))
        else:
            for lane in range(plan.pitch):
                line[lane] = weights[lane * plan.taps + tap] if lane < plan.channels else line[lane - plan.channels]


@helper
def _collect_sums(plan: Any, packed: Any, sums: Any, plane: int) -> None:
    """The reverse of `_spread_weights`: adds the lanes to their weights' sums."""
    for tap in range(plan.taps):
        line = shifted(packed, tap * plan.pitch)
        if plan.channels == 1:
            sums[plane * plan.taps + tap] += sum_of_lanes(load(line, 0))
        else:
            for first in range(0, plan.pitch, plan.channels):
                for channel in range(min(plan.channels, plan.pitch - first)):
                    sums[channel * plan.taps + tap] += line[first + channel]


@helper
def _add_up_when_last(counters: Any, tasks: int, result: Any, length: int, parts: Any, sign: int) -> None:
    """Torch would take longer than a small image does. `parts` are the first partial sums, their number and step."""
    if take_ticket(counters, FINISHED_TASKS) + 1 < tasks:
        return
    first, count, step = parts
    for part in range(1, count):
        sums = shifted(first, part * step)
        for i in range(length):
            first[i] += sums[i]
    for i in range(length):
        result[i] = first[i] if sign > 0 else -first[i]


@helper
def _rows_hold_nan(plan: Any, plane: Any, first: int, end: int, zero: Any) -> bool:
    step = plan.source.step
    if plan.pieces == 1 and step == plan.source.length:
        return holds_nan(shifted(plane, first * step), (end - first) * step, zero)
    found = False
    for row in range(first, end):
        for piece in range(plan.pieces):
            found |= holds_nan(shifted(plane, row * step + piece * plan.pixel_step), plan.piece_length, zero)
    return found


@compiled
def strip_forward_kernel(dtype: str, winner_dtype: str | None, rows: int) -> Any:
    """A task is a run of (image, plane, band)."""
    (stored, real), integer, track = number_types(dtype), np.dtype(winner_dtype or "int16").type, bool(winner_dtype)
    size = np.dtype(stored).itemsize

    def kernel(address: int) -> None:
        call, counters = record_at(address, STRIP_CALL), pointer(address, np.int64)
        plan = record_at(call.plan, STRIPS)
        scratch = call.scratch + take_ticket(counters, NEXT_THREAD) * plan.scratch_bytes
        packed, lines = pointer(scratch, real), pointer(scratch + plan.lines_at, np.int64)
        weights, sign, spread = pointer(call.weight, real), real(plan.sign), -1
        blank = pointer(scratch + plan.blanks_at, stored)
        fill(blank, plan.spare_length, real(-np.inf) * sign)
        for task in own_tasks(counters, call.tasks):
            if task == 0:
                counters[IRREGULAR_WEIGHT] = holds_nan(weights, plan.weight_length, real(-np.inf))
            first, end = share_of(plan.units, task, call.tasks)
            image, plane, number = _unit_at(plan, first)
            for _ in range(first, end):
                if plane != spread:
                    _spread_weights(plan, packed, weights, plane)
                    spread = plane
                band = shifted(pointer(plan.bands, np.int64), _BAND * number)
                offset, result = _plane_at(plan.source, image, plane), _plane_at(plan.result, image, plane)
                _find_lines(plan, lines, call.source, blank, plan.source, offset, band[1], scratch + plan.blanks_at)
                source, place = call.source + offset * size, result + band[0] * plan.result.step
                output, winners = pointer(call.result, stored), pointer(call.state, integer)
                walk = _walk(plan, band, lines, source, call.result + result * size, size, rows)
                band_maximum(rows, track, (*walk, packed, sign, shifted(output, place), shifted(winners, place)))
                if _rows_hold_nan(plan, pointer(source, stored), band[4], band[5], real(0)):
                    counters[NAN_PIXEL] = 1
                image, plane, number = _unit_after(plan, image, plane, number)

    return kernel


@compiled
def strip_backward_kernel(dtype: str, winner_dtype: str, rows: int) -> Any:
    """A task is a fixed run of (image, plane, band), with its own scratch, so that every sum has a fixed order."""
    (stored, real), integer = number_types(dtype), np.dtype(winner_dtype).type
    size, real_size = np.dtype(stored).itemsize, np.dtype(real).itemsize

    def kernel(address: int) -> None:
        call, counters = record_at(address, STRIP_CALL), pointer(address, np.int64)
        plan = record_at(call.plan, STRIPS)
        winners = pointer(call.state, integer)
        for task in own_tasks(counters, call.tasks):
            scratch = call.scratch + task * plan.scratch_bytes
            packed, lines = pointer(scratch, real), pointer(scratch + plan.lines_at, np.int64)
            sums, blank = pointer(scratch + plan.sums_at, np.float64), scratch + plan.blanks_at
            no_winners = blank + (1 + plan.spares) * plan.spare_length * real_size
            fill(packed, plan.taps * plan.pitch, real(0))
            fill(pointer(no_winners, integer), plan.spare_length, integer(NO_WINNER))
            for i in range(plan.weight_length):
                sums[i] = 0
            first, end = share_of(plan.units, task, call.tasks)
            (image, plane, number), pending = _unit_at(plan, first), 0
            for unit in range(first, end):
                band = shifted(pointer(plan.bands, np.int64), _BAND * number)
                offset, result = _plane_at(plan.source, image, plane), _plane_at(plan.result, image, plane)
                target = shifted(pointer(call.result, stored), result + band[0] * plan.result.step)
                _find_lines(plan, lines, call.source, target, plan.source, offset, band[1], blank)
                state = _plane_at(plan.state, image, plane)
                _find_lines(plan, shifted(lines, 1), call.state, winners, plan.state, state, band[1], no_winners)
                walk = _walk(plan, band, lines, call.source + offset * size, call.result + result * size, size, rows)
                band_gradients(rows, (*walk, packed, target, winners))
                summed, pending = plane, pending + 1
                image, plane, number = _unit_after(plan, image, plane, number)
                if plane != summed or pending == plan.bands_per_sum or unit + 1 == end:
                    _collect_sums(plan, packed, sums, summed)
                    fill(packed, plan.taps * plan.pitch, real(0))
                    pending = 0
            parts = pointer(call.scratch + plan.sums_at, np.float64), call.tasks, plan.scratch_bytes // 8
            _add_up_when_last(counters, call.tasks, pointer(call.weight, real), plan.weight_length, parts, plan.sign)

    return kernel
