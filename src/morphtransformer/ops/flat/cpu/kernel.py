"""The kernel. A thread copies a tile, with its surroundings, into a buffer of keys, and runs the passes there in place.

The copy can also take the maximum over a `run` of rows, at a cost that does not depend on their number (van Herk, and
Gil and Werman): rows are cut into blocks of `run`, and each window is the end of one block and the start of the next.
"""

from typing import Any

import numpy as np

from ...runtime.compiler import compiled, helper
from ...runtime.simd import pointer, prefetch, record_at, shifted
from ...runtime.threads import NEXT_THREAD, call_record, share_of
from ...runtime.tickets import own_tasks, take_ticket
from .difference import subtract_row
from .keys import double_runs, key_size, lane_count, larger, load, neutral_keys, read_keys, store, write_pixels
from .plan import PASS, PLAN, ROWS

CALL = call_record("plan scratch input output winners other")
_PASS_BYTES = PASS.itemsize
_OF_BYTES = {1: np.int8, 2: np.int16, 4: np.int32, 8: np.int64, 16: np.complex128}  # only their sizes matter


@helper
def _fetch_ahead(upcoming: Any, offset: int) -> None:
    """Reading and writing take turns, so each fetches what the other will need. `upcoming` is (wanted, pixels)."""
    if upcoming[0]:
        prefetch(upcoming[1], offset)


@helper
def _fill(row: Any, start: int, end: int, lanes: int) -> None:
    while start < end:
        store(row, start, neutral_keys(row))
        start += lanes


@helper
def _join_rows(first: Any, second: Any, target: Any, count: int, lanes: int) -> None:
    x = 0
    while x < count:
        store(target, x, larger(load(first, x), load(second, x)))
        x += lanes


@helper
def _merge(keys: Any, x: int, before: Any, after: Any, joined: Any) -> None:
    keys = larger(keys, load(before, x))
    store(after, x, keys)
    if joined is not None:
        store(joined, x, larger(keys, load(joined, x)))


@helper
def _merge_row(
    source: Any, upcoming: Any, start: int, count: int, lanes: int, before: Any, after: Any, joined: Any
) -> None:
    """`after` becomes the larger of `before` and `count` pixels, and `joined` the larger of itself and that."""
    if count >= lanes:
        x, last = 0, count - lanes
        while x < last:
            _fetch_ahead(upcoming, start + x)
            _merge(read_keys(after, source, start + x, None), x, before, after, joined)
            x += lanes
        _fetch_ahead(upcoming, start + last)
        _merge(read_keys(after, source, start + last, None), last, before, after, joined)
    else:
        _merge(read_keys(after, source, start, count), 0, before, after, joined)


@helper
def _load_plane(
    plan: Any, source: Any, upcoming: Any, table: Any, spare: Any, lanes: int, corner: Any, rows: int, columns: int
) -> None:
    """`spare` holds a row of neutral keys, and then room for another row."""
    z, top, left = corner
    height, width, pitch, run = plan.height, plan.width, plan.pitch, plan.run
    skipped = max(0, -left)
    count = min(width, left + columns) - left - skipped
    if count <= 0 or not 0 <= z < plan.depth:
        _fill(table, 0, rows * pitch, lanes)
        return
    for row in range(rows):
        _fill(table, row * pitch, row * pitch + skipped, lanes)
        _fill(table, row * pitch + skipped + (count & -lanes), row * pitch + columns, lanes)
    table, start, running = shifted(table, skipped), (z * height + top) * width + left + skipped, shifted(spare, pitch)
    store(running, (count - 1) & -lanes, neutral_keys(table))
    block = 0
    while block < rows:
        end = min(block + run, rows)
        before = spare
        for row in range(max(end, min(block + run, height - top)) - 1, block - 1, -1):
            after = shifted(table, min(row, end - 1) * pitch)
            if 0 <= top + row < height:
                _merge_row(source, upcoming, start + row * width, count, lanes, before, after, None)
            else:
                _join_rows(before, before, after, count, lanes)
            before = after
        before = spare
        for row in range(block + 1, end):
            joined = shifted(table, row * pitch)
            if 0 <= top + row + run - 1 < height:
                _merge_row(source, upcoming, start + (row + run - 1) * width, count, lanes, before, running, joined)
                before = running
            else:
                _join_rows(joined, before, joined, count, lanes)
        block = end


@helper
def _best_of_rows(at: Any, pitch: int, offsets: Any, count: int) -> Any:
    """The maximum over the offsets, for a register in each of `ROWS` rows."""
    second, third, fourth = shifted(at, pitch), shifted(at, 2 * pitch), shifted(at, 3 * pitch)
    offset = offsets[0]
    a, b, c, d = load(at, offset), load(second, offset), load(third, offset), load(fourth, offset)
    number = 1
    while number < count:
        offset = offsets[number]
        a, b = larger(a, load(at, offset)), larger(b, load(second, offset))
        c, d = larger(c, load(third, offset)), larger(d, load(fourth, offset))
        number += 1
    return a, b, c, d


@helper
def _run_pass(plan: Any, step: Any, table: Any, lanes: int, planes: int, rows: int, columns: int) -> None:
    pitch, offsets, count, target = plan.pitch, pointer(step.offsets, np.int64), step.count, step.target
    columns += step.more_columns
    for z in range(planes + step.more_planes):
        for y in range(0, rows + step.more_rows, ROWS):
            x = 0
            while x < columns:  # `range` would divide by its step
                at = shifted(table, z * plan.plane_pitch + y * pitch + x)
                a, b, c, d = _best_of_rows(at, pitch, offsets, count)
                store(at, target, a)
                store(at, target + pitch, b)
                store(at, target + 2 * pitch, c)
                store(at, target + 3 * pitch, d)
                x += lanes


@helper
def _write_rows(target: Any, start: int, width: int, rows: int, best: Any, count: Any) -> None:
    write_pixels(target, start, best[0], count)
    if rows > 1:
        write_pixels(target, start + width, best[1], count)
    if rows > 2:
        write_pixels(target, start + 2 * width, best[2], count)
    if rows > 3:
        write_pixels(target, start + 3 * width, best[3], count)


@helper
def _last_pass(
    plan: Any, step: Any, table: Any, lanes: int, target: Any, upcoming: Any, start: int, rows: int, columns: int
) -> None:
    pitch, width, offsets, count = plan.pitch, plan.width, pointer(step.offsets, np.int64), step.count
    for y in range(0, rows, ROWS):
        x = 0
        while x < columns:
            x = max(0, min(x, columns - lanes))  # the last register overlaps the one before
            best = _best_of_rows(shifted(table, y * pitch + x), pitch, offsets, count)
            for row in range(ROWS):
                _fetch_ahead(upcoming, start + (y + row) * width + x)
            if columns >= lanes:
                _write_rows(target, start + y * width + x, width, rows - y, best, None)
            else:
                _write_rows(target, start + y * width, width, rows - y, best, columns)
            x += lanes


@helper
def _run_tile(plan: Any, source: Any, target: Any, other: Any, spare: Any, lanes: int, z: int, y: int, x: int) -> None:
    """`other` is the second image of a subtraction. It is None in a kernel that has no code for one."""
    pitch, plane_pitch, table = plan.pitch, plan.plane_pitch, shifted(spare, 2 * plan.pitch)
    planes, rows = min(plan.tile_depth, plan.depth - z), min(plan.tile_height, plan.height - y)
    columns = min(plan.tile_width, plan.width - x)
    length = (columns + plan.more_columns + lanes - 1) & -lanes
    to_write, to_read = (plan.prefetches, target[1]), (plan.prefetches, shifted(source[1], plan.ahead))
    for plane in range(planes + plan.more_planes):
        corner, buffer = (z + plane + plan.front, y + plan.top, x + plan.left), shifted(table, plane * plane_pitch)
        _load_plane(plan, source, to_write, buffer, spare, lanes, corner, rows + plan.more_rows, length)
    last, end = record_at(plan.passes + (plan.pass_count - 1) * _PASS_BYTES, PASS), y + rows
    while y < end:  # a band of rows goes through all passes while it is in the first-level cache
        rows = min(plan.band_height, end - y)
        if plan.doublings:  # what a row takes from the next lands past its own end
            double_runs(table, (rows - 1) * pitch + length, plan.doublings)
        for number in range(plan.pass_count if plan.subtraction else plan.pass_count - 1):
            _run_pass(plan, record_at(plan.passes + number * _PASS_BYTES, PASS), table, lanes, planes, rows, columns)
        for plane in range(planes):
            start = ((z + plane) * plan.height + y) * plan.width + x
            buffer = shifted(table, plane * plane_pitch)
            if not plan.subtraction:
                _last_pass(plan, last, buffer, lanes, target, to_read, start, rows, columns)
            elif other is not None:
                for row in range(rows):
                    keys = shifted(buffer, last.target + row * pitch)
                    subtract_row(keys, other, target[1], start + row * plan.width, columns, lanes)
        table, y = shifted(table, rows * pitch), y + rows


@compiled
def extreme_kernel(pixel_size: int, winner_size: int) -> Any:
    """A task is a range of the tiles of all images. A launch in place goes on from the winners that it finds."""
    pixel, winner, key = (_OF_BYTES[size or 4] for size in (pixel_size, winner_size, key_size(pixel_size, winner_size)))

    def kernel(address: int) -> None:
        call, counters = record_at(address, CALL), pointer(address, np.int64)
        plan = record_at(call.plan, PLAN)
        spare = pointer(call.scratch + take_ticket(counters, NEXT_THREAD) * plan.scratch_bytes, key)
        coding, pixels = (plan.magnitude, plan.flip, plan.wrap), plan.depth * plan.height * plan.width
        lanes = lane_count(spare)
        _fill(spare, 0, plan.pitch, lanes)
        for task in own_tasks(counters, plan.tasks):
            first, end = share_of(plan.tiles, task, plan.tasks)
            for tile in range(first, end):
                strip, x = tile // plan.tiles_across, tile % plan.tiles_across * plan.tile_width
                slab, y = strip // plan.tiles_down, strip % plan.tiles_down * plan.tile_height
                image, z = slab // plan.tiles_deep, slab % plan.tiles_deep * plan.tile_depth
                skip, winners = image * pixels * pixel_size, call.winners + image * pixels * winner_size
                earlier = pointer(winners if call.input == call.output else 0, winner)
                source = coding, pointer(call.input + skip, pixel), earlier
                target = coding, pointer(call.output + skip, pixel), pointer(winners, winner), pixels
                if winner_size:
                    _run_tile(plan, source, target, None, spare, lanes, z, y, x)
                else:
                    other = coding, pointer(call.other + skip, pixel), plan.subtraction, plan.other_is_higher
                    _run_tile(plan, source, target, other, spare, lanes, z, y, x)

    return kernel
