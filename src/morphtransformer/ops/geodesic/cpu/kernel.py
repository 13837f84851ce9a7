"""All sweeps of a plane, in a thread's own buffers. A task is a plane.

A buffer holds the plane upright or transposed, so that every sweep runs along whole registers. Its sides are rounded
up to whole registers, and one more lies before and after each row, where nothing ever wins.
"""

from typing import Any

import numpy as np

from ...runtime.compiler import compiled, helper
from ...runtime.lines import fill
from ...runtime.simd import (
    VECTOR_BYTES,
    if_equal,
    if_greater,
    load,
    pointer,
    record_at,
    shifted,
    splat,
    store,
    transpose_square,
)
from ...runtime.threads import NEXT_THREAD, call_record
from ...runtime.tickets import own_tasks, take_ticket
from .. import AFTER, BEFORE, OWN, STRAIGHT

CALL = call_record(
    "planes height width rows columns sweeps buffer_length own_bytes scratch levels costs output grad cost_grad"
)
BUFFERS = 4  # levels and costs, each both ways; the backward pass has one more for each sweep's winners


@helper
def _copy(target: Any, target_pitch: int, source: Any, source_pitch: int, call: Any) -> None:
    for row in range(call.height):
        into, line = shifted(target, row * target_pitch), shifted(source, row * source_pitch)
        for column in range(call.width):
            into[column] = line[column]


@helper
def _transpose(target: Any, source: Any, rows: int, columns: int, lanes: int) -> None:
    """The sides are the source's."""
    for row in range(0, rows, lanes):
        for column in range(0, columns, lanes):
            into, square = column * (rows + lanes) + row, row * (columns + lanes) + column
            transpose_square(shifted(target, into), rows + lanes, shifted(source, square), columns + lanes)


@helper
def _course(call: Any, number: int, lanes: int) -> tuple[int, int, int, int]:
    """A sweep's rows and columns, where its first row starts, and the step to the next."""
    rows, columns = (call.columns, call.rows) if number % 2 else (call.rows, call.columns)
    pitch = columns + lanes
    return (rows, columns, 0, pitch) if number % 4 < 2 else (rows, columns, (rows - 1) * pitch, -pitch)


@helper
def _sweep(levels: Any, costs: Any, winners: Any, course: Any, lanes: int, real: Any, keeps_winners: bool) -> None:
    rows, columns, start, step = course
    if keeps_winners:
        fill(shifted(winners, start), columns, real(OWN))
    for _ in range(rows - 1):
        start += step
        for place in range(start, start + columns, lanes):
            best, winner = load(levels, place - step), splat(real(STRAIGHT))
            for side, code in ((-1, BEFORE), (1, AFTER)):
                beside = load(levels, place - step + side)
                winner = if_greater(beside, best, splat(real(code)), winner)
                best = if_greater(beside, best, beside, best)
            offered, own = best - load(costs, place), load(levels, place)
            store(levels, place, if_greater(offered, own, offered, own))
            if keeps_winners:
                store(winners, place, if_greater(offered, own, winner, splat(real(OWN))))


@helper
def _undo_sweep(flows: Any, cost_grad: Any, winners: Any, course: Any, lanes: int, real: Any) -> None:
    rows, columns, start, step = course
    start, zero = start + (rows - 1) * step, splat(real(0))
    for _ in range(rows - 1):
        for place in range(start, start + columns, lanes):
            total = load(flows, place - step)
            for side, code in ((0, STRAIGHT), (1, BEFORE), (-1, AFTER)):
                winner, flow = load(winners, place + side), load(flows, place + side)
                total = total + if_equal(winner, splat(real(code)), flow, zero)
            store(flows, place - step, total)
        for place in range(start, start + columns, lanes):
            flow, winner, own = load(flows, place), load(winners, place), splat(real(OWN))
            store(cost_grad, place, load(cost_grad, place) - if_equal(winner, own, zero, flow))
            store(flows, place, if_equal(winner, own, flow, zero))
        start -= step


@compiled
def geodesic_kernel(dtype: str, is_backward: bool) -> Any:
    real, lanes = np.dtype(dtype).type, VECTOR_BYTES // np.dtype(dtype).itemsize

    def kernel(address: int) -> None:
        call, counters = record_at(address, CALL), pointer(address, np.int64)
        own = pointer(call.scratch + take_ticket(counters, NEXT_THREAD) * call.own_bytes, real)
        length, pitch, first = call.buffer_length, call.columns + lanes, shifted(own, lanes)
        levels = first, shifted(first, length)
        costs = shifted(first, 2 * length), shifted(first, 3 * length)
        for plane in own_tasks(counters, call.planes):
            offset = plane * call.height * call.width
            fill(own, 2 * length, real(-np.inf))
            fill(shifted(own, 2 * length), length, real(np.inf))
            _copy(levels[0], pitch, shifted(pointer(call.levels, real), offset), call.width, call)
            _copy(costs[0], pitch, shifted(pointer(call.costs, real), offset), call.width, call)
            _transpose(costs[1], costs[0], call.rows, call.columns, lanes)
            for number in range(call.sweeps):
                way, course = number % 2, _course(call, number, lanes)
                winners = shifted(first, (BUFFERS + number) * length)
                _sweep(levels[way], costs[way], winners, course, lanes, real, is_backward)
                _transpose(levels[1 - way], levels[way], course[0], course[1], lanes)

            if is_backward:  # the same buffers now hold the gradients
                fill(own, BUFFERS * length, real(0))
                _copy(levels[0], pitch, shifted(pointer(call.grad, real), offset), call.width, call)
                for number in range(call.sweeps - 1, -1, -1):
                    way, course = number % 2, _course(call, number, lanes)
                    _transpose(levels[way], levels[1 - way], course[1], course[0], lanes)
                    winners = shifted(first, (BUFFERS + number) * length)
                    _undo_sweep(levels[way], costs[way], winners, course, lanes, real)
                _transpose(levels[1], costs[1], call.columns, call.rows, lanes)
                for place in range(0, call.rows * pitch, lanes):
                    store(costs[0], place, load(costs[0], place) + load(levels[1], place))
                _copy(shifted(pointer(call.cost_grad, real), offset), call.width, costs[0], pitch, call)
            _copy(shifted(pointer(call.output, real), offset), call.width, levels[0], pitch, call)

    return kernel
