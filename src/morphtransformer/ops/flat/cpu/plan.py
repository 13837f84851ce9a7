"""How one call is cut into tiles and shared between threads, as tables that the kernel follows."""

import math
from typing import NamedTuple

import numpy as np

from ...runtime.sizes import ceil_div, round_up
from ...runtime.threads import Record
from ..passes import Pass, passes_of, reaches, widening_passes
from ..window import Triple, Window
from .difference import NO_SUBTRACTION
from .keys import REGISTER_BYTES, Coding

ROWS = 4  # that a pass works on at once

_OFFSETS_A_PASS = 5
_WHOLE_REGISTERS_A_PASS = 8
_DOUBLED_FROM = 5  # pixels in a run along a row
_ROW_BYTES = 16 << 10  # what a tile's row aims for
_SMALL_TILE_BYTES = 24 << 10  # stays in the first-level cache
_LARGE_TILE_BYTES = 512 << 10  # and in the second
_SPARE_BYTES = 8 << 20  # all threads' buffers may take this, and as much as the input
_CACHED_BYTES = 6 << 20  # a larger input comes from main memory
_WORK_PER_THREAD = 30_000  # in registers loaded; waking a thread for less costs more than it saves
_WORK_PER_COPY = 4
_TASKS_PER_THREAD = 4  # evens out threads that start late or run slowly


def _integers(names: str) -> np.dtype:
    return np.dtype([(name, np.int64) for name in names.split()])


# A buffer starts at the offset (front, top, left) from its tile, and has `more_` than the tile on each axis.
PLAN = _integers("""
    depth height width tile_depth tile_height tile_width tiles_deep tiles_down tiles_across tiles tasks
    front top left more_planes more_rows more_columns run doublings band_height pitch plane_pitch scratch_bytes
    prefetches ahead passes pass_count magnitude flip wrap subtraction other_is_higher
""")
PASS = _integers("offsets count target more_planes more_rows more_columns")


class Plan(NamedTuple):
    record: Record
    threads: int
    scratch_bytes: int  # for all threads
    offsets: list[np.ndarray]  # which the record points to


def _even_share(count: int, most: int, multiple: int) -> int:
    """The size of equal parts of about `most` at most."""
    return round_up(ceil_div(count, ceil_div(count, most)), multiple)


def _rectangle_tile(extent: Triple, run: int, halo: int, key_bytes: int, parts: int) -> Triple:
    """Whole blocks of long rows, which the processor fetches ahead by itself."""
    row_bytes = min(_ROW_BYTES, max(_LARGE_TILE_BYTES // run, 4 * REGISTER_BYTES))
    width = _even_share(extent[2], max(row_bytes // key_bytes, 4 * halo), REGISTER_BYTES // key_bytes)
    block = math.lcm(run, ROWS) if run < 2 * ROWS else run
    row_bytes = (width + halo) * key_bytes
    height = block * max(1, _SMALL_TILE_BYTES // (block * row_bytes))
    parts = ceil_div(parts, extent[0] * ceil_div(extent[2], width))
    return 1, min(height, ceil_div(extent[1], parts), max(ROWS, _SPARE_BYTES // row_bytes)), width


def _column_tile(extent: Triple, key_bytes: int, parts: int) -> Triple:
    """Whole columns, all of which are read before any is written."""
    most = min(_LARGE_TILE_BYTES // 2 // (extent[1] * key_bytes), extent[2] // parts)
    return 1, extent[1], _even_share(extent[2], max(1, most), REGISTER_BYTES // key_bytes)


def _surrounded_tile(extent: Triple, halo: Triple, key_bytes: int, parts: int) -> Triple:
    """Halves the image, each time along the axis where that repeats the least work, until a tile suits a cache."""
    multiples, tile = (1, ROWS, REGISTER_BYTES // key_bytes), list(extent)
    waste = (halo[0], halo[1], halo[2] + 4 * multiples[2])  # starting a row costs something too
    while True:
        size = math.prod(map(sum, zip(tile, halo, strict=True))) * key_bytes
        count = math.prod(ceil_div(whole, part) for whole, part in zip(extent, tile, strict=True))
        axes = [axis for axis in range(3) if tile[axis] > multiples[axis]]
        if not axes:
            break
        axis = min(axes, key=lambda axis: waste[axis] / tile[axis])
        repeated = waste[axis] / tile[axis]
        if not (
            count < parts
            or (size > _SPARE_BYTES // 2 and repeated < 4)
            or (size > _LARGE_TILE_BYTES and repeated < 0.5)
            or (size > _SMALL_TILE_BYTES and repeated < 0.1)
        ):
            break
        tile[axis] = round_up(ceil_div(tile[axis], 2), multiples[axis])
    return tuple(tile)


def _row_passes(first: Triple, length: int, lanes: int) -> tuple[int, list[Pass]]:
    """For a run along a row: doublings within registers, passes over whole registers, and two halves that overlap."""
    half = ceil_div(length, 2)
    doublings = min((half - 1).bit_length(), lanes.bit_length() - 1)
    half = round_up(half, 1 << doublings)
    halves = Pass(np.array([(0, 0, 0), (0, 0, length - half)]) + first, True)
    return doublings, [*widening_passes(2, 1 << doublings, half, _WHOLE_REGISTERS_A_PASS), halves]


def _aligned(offset: np.ndarray, lanes: int) -> np.ndarray:
    """Tables start on a cache line of the image, so that the offsets of whole registers stay within one line."""
    return offset // (1, 1, lanes) * (1, 1, lanes)


def _pass_table(
    passes: list[Pass], corner: np.ndarray, steps: np.ndarray, result: int, lanes: int
) -> tuple[np.ndarray, list]:
    """Each new table is stored from the buffer's start, where the old one is no longer needed."""
    needs, records, tables, joins = reaches(passes), [], [], False
    for number, (offsets, collects) in enumerate(passes):
        low, high = (np.zeros(3, np.int64),) * 2 if collects else needs[number + 1]
        low = _aligned(low, lanes)
        places = (offsets + low - corner) @ steps
        tables.append(np.append(places, result) if collects and joins else places)
        records.append((tables[-1].ctypes.data, len(tables[-1]), result if collects else 0, *(high - low)))
        corner, joins = (corner, True) if collects else (low, joins)
    return np.array(records), tables


def plan_for(
    images: int, extent: Triple, window: Window, spacing: int, key_bytes: int, coding: Coding, threads: int,
    in_place: bool = False, subtraction: int = NO_SUBTRACTION, other_is_higher: bool = False,
) -> Plan:  # fmt: skip
    """Neighbouring pixels of a row are `spacing` apart. Only a window that is one column can work `in_place`."""
    lanes, run, top = REGISTER_BYTES // key_bytes, 1, 0
    is_rectangle = window.mask is None and window.size[0] == 1
    if is_rectangle:  # the copy takes care of its height
        run, top = window.size[1], window.first[1]
        window = Window(window.ndim, (window.first[0], 0, window.first[2]), (1, 1, window.size[2]))
    passes = [Pass(offsets * (1, 1, spacing), collects) for offsets, collects in passes_of(window, _OFFSETS_A_PASS)]
    doublings = 0
    if is_rectangle and window.size[2] >= _DOUBLED_FROM and spacing == 1:
        doublings, passes = _row_passes(window.first, window.size[2], lanes)
    low, high = reaches(passes)[0]
    high = np.add(high, (0, 0, 2**doublings - 1))
    corner = _aligned(low, lanes)
    halo = tuple((high - corner).tolist())

    registers = images * extent[0] * extent[1] * ceil_div(extent[2], lanes)
    work = registers * (sum(len(step.offsets) + 1 for step in passes) + doublings + _WORK_PER_COPY)
    threads = min(threads, 1 + work // _WORK_PER_THREAD)
    parts = ceil_div(threads, images)
    if in_place:
        tile = _column_tile(extent, key_bytes, parts)
    elif is_rectangle:
        tile = _rectangle_tile(extent, run, halo[2], key_bytes, parts)
    else:
        tile = _surrounded_tile(extent, halo, key_bytes, parts)
    counts = [ceil_div(whole, part) for whole, part in zip(extent, tile, strict=True)]
    tiles = images * math.prod(counts)

    pitch = (ceil_div(tile[2] + halo[2], lanes) | 1) * lanes  # odd, so that rows fall into different sets of the cache
    plane_pitch = (round_up(tile[1] + halo[1], ROWS) | 1) * pitch
    result = (tile[0] + halo[0]) * plane_pitch + ROWS * pitch  # rows past the end are read, and not used
    stored = passes if subtraction else passes[:-1]  # the last otherwise writes straight to the output
    result_length = tile[0] * plane_pitch if any(step.collects for step in stored) else 0
    scratch_bytes = (2 * pitch + result + result_length + pitch) * key_bytes
    threads = max(1, min(threads, tiles, (_SPARE_BYTES + registers * REGISTER_BYTES) // scratch_bytes))
    table, offsets = _pass_table(passes, corner, np.array((plane_pitch, pitch, 1)), result, lanes)
    band = max(ROWS, _SMALL_TILE_BYTES // (pitch * key_bytes) // ROWS * ROWS) if is_rectangle else tile[1]
    below = (high[0] * extent[1] + tile[1] + high[1] + top + run - 1) * extent[2]  # the last rows of the tile below
    record = Record(
        PLAN, depth=extent[0], height=extent[1], width=extent[2], tile_depth=tile[0], tile_height=tile[1],
        tile_width=tile[2], tiles_deep=counts[0], tiles_down=counts[1], tiles_across=counts[2], tiles=tiles,
        tasks=min(tiles, threads * _TASKS_PER_THREAD) if threads > 1 else 1, front=corner[0], top=corner[1] + top,
        left=corner[2], more_planes=halo[0], more_rows=halo[1], more_columns=halo[2], run=run, doublings=doublings,
        band_height=band, pitch=pitch, plane_pitch=plane_pitch, scratch_bytes=scratch_bytes, passes=table,
        pass_count=len(passes), prefetches=registers * REGISTER_BYTES > _CACHED_BYTES,
        ahead=tile[2] if in_place else below, subtraction=subtraction, other_is_higher=other_is_higher,
        **coding._asdict(),
    )  # fmt: skip
    return Plan(record, threads, threads * scratch_bytes, offsets)
