"""Moving tiles between tensors of any strides and a thread's own buffers."""

from typing import Any

import numpy as np

from .launch import helper
from .simd import any_differ, lane_count, load, load_first, pointer, shifted, splat, store, store_first

Steps = tuple[int, int, int]  # between channels, rows and columns


@helper
def _copy_box(target: Any, to: Steps, source: Any, of: Steps, shape: Steps, scale: Any, add: bool) -> None:
    channels, rows, columns = shape
    if to[2] == 1 and of[2] == 1:
        outer, middle, length = channels, rows, columns
    elif to[0] == 1 and of[0] == 1:
        to, of = (to[1], to[2], 1), (of[1], of[2], 1)
        outer, middle, length = rows, columns, channels
        if to[1] == channels and of[1] == channels:
            middle, length = 1, columns * channels
    else:
        for row in range(rows):
            for channel in range(channels):
                into, out_of = shifted(target, channel * to[0] + row * to[1]), channel * of[0] + row * of[1]
                for column in range(columns):
                    value = source[out_of + column * of[2]] * scale
                    into[column * to[2]] = into[column * to[2]] + value if add else value
        return
    lanes, scales = lane_count(target), splat(scale)
    rest = length & (lanes - 1)
    whole = length - rest
    for i in range(outer):
        for j in range(middle):
            into, line = shifted(target, i * to[0] + j * to[1]), shifted(source, i * of[0] + j * of[1])
            k = 0
            while k < whole:
                values = load(line, k) * scales
                store(into, k, load(into, k) + values if add else values)
                k += lanes
            if rest:
                values = load_first(line, k, rest) * scales
                store_first(into, k, load_first(into, k, rest) + values if add else values, rest)


@helper
def fill(buffer: Any, length: int, value: Any) -> None:
    for start in range(0, length, lane_count(buffer)):
        store(buffer, start, splat(value))


@helper
def holds_nan(buffer: Any, length: int) -> bool:
    found = False
    for start in range(0, length, lane_count(buffer)):
        values = load(buffer, start)
        found |= any_differ(values, values)
    return found


@helper
def tile_corner(plan: Any, tile: int) -> tuple[int, int]:
    down = tile // plan.tiles_across
    return down * plan.tile_height, (tile - down * plan.tiles_across) * plan.tile_width


@helper
def _inside(runs: Any, run: int, corner: int, stride: int, size: int) -> tuple[int, int, int]:
    """The part of a run that lies in the image: its place in the buffer, its first pixel and its length."""
    place, first, count = runs[3 * run], corner + runs[3 * run + 1], runs[3 * run + 2]
    if stride == 1:  # spares two divisions, which small images notice
        skipped, fitting = max(-first, 0), size - first
    else:
        skipped, fitting = max(-(first // stride), 0), (size - 1 - first) // stride + 1
    return place + skipped, first + skipped * stride, min(count, fitting) - skipped


@helper
def move_input(plan: Any, images: Any, buffer: Any, where: Any, scale: Any, add_back: bool) -> None:
    """Copy the pixels that a tile reads into `buffer`, or add `buffer` back onto them."""
    image, slab, top, left = where
    channel = slab * plan.slab_channels
    channels = min(plan.slab_channels, plan.input_channels - channel)
    start = shifted(pointer(images.address, buffer), image * images.image + channel * images.channel)
    outside = (images.channel, images.row * plan.stride_h, images.column * plan.stride_w)
    inside = (plan.channel_step, plan.pitch * plan.pixel_step, plan.pixel_step)
    row_runs, column_runs = pointer(plan.row_runs, np.int64), pointer(plan.column_runs, np.int64)
    top, left = top * plan.stride_h - plan.top, left * plan.stride_w - plan.left
    for row_run in range(plan.row_run_count):
        y, row, rows = _inside(row_runs, row_run, top, plan.stride_h, plan.height)
        for column_run in range(plan.column_run_count):
            x, column, columns = _inside(column_runs, column_run, left, plan.stride_w, plan.width)
            if rows > 0 and columns > 0:
                near = shifted(buffer, y * inside[1] + x * inside[2])
                far = shifted(start, row * images.row + column * images.column)
                if add_back:
                    _copy_box(far, outside, near, inside, (channels, rows, columns), scale, add_back)
                else:
                    _copy_box(near, inside, far, outside, (channels, rows, columns), scale, add_back)


@helper
def move_output(plan: Any, images: Any, buffer: Any, where: Any, block: int, scale: Any, write: bool) -> None:
    """Copy a block's outputs for one tile from `buffer` to the tensor, or the other way."""
    image, _, top, left = where
    blocks = pointer(plan.blocks, np.int64)
    offset = (
        image * images.image + blocks[2 * block] * images.channel + top * images.row + left * images.column
    )
    far = shifted(pointer(images.address, buffer), offset)
    outside = (images.channel, images.row, images.column)
    inside = (plan.output_channel_step, plan.pitch * plan.output_pixel_step, plan.output_pixel_step)
    rows, columns = (
        min(plan.tile_height, plan.output_height - top),
        min(plan.tile_width, plan.output_width - left),
    )
    shape = (blocks[2 * block + 1], rows, columns)
    if write:
        _copy_box(far, outside, buffer, inside, shape, scale, not write)
    else:
        _copy_box(buffer, inside, far, outside, shape, scale, write)


@helper
def share_of(count: int, part: int, parts: int) -> tuple[int, int]:
    return count * part // parts, count * (part + 1) // parts
