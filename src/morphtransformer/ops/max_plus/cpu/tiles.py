"""Moving tiles between tensors of any strides and a thread's own buffers."""

from typing import Any

import numpy as np

from ...runtime.compiler import helper
from ...runtime.simd import (
    any_nan,
    keep_nan,
    lane_count,
    load,
    load_first,
    pointer,
    prefetch,
    read,
    shifted,
    splat,
    store,
    store_first,
    sum_of_lanes,
    write,
)

Steps = tuple[int, int, int]  # between channels, rows and columns
IN, OUT, ADD_OUT = range(3)  # into a buffer, out of it, or added onto the tensor


@helper
def copy_box(target: Any, to: Steps, source: Any, of: Steps, shape: Steps, scale: Any, add: bool) -> bool:
    """Returns whether it copied a NaN."""
    channels, rows, columns = shape
    nan = False
    if to[2] == 1 and of[2] == 1:
        outer, middle, length = channels, rows, columns
    elif to[0] == 1 and of[0] == 1:
        to, of = (to[1], to[2], 1), (of[1], of[2], 1)
        outer, middle, length = rows, columns, channels
        if to[1] == channels and of[1] == channels:
            outer, middle, length = 1, rows, columns * channels
            to, of = (0, to[0], 1), (0, of[0], 1)
    else:
        for row in range(rows):
            for channel in range(channels):
                into, line = (
                    shifted(target, channel * to[0] + row * to[1]),
                    shifted(source, channel * of[0] + row * of[1]),
                )
                for column in range(columns):
                    value = read(line, column * of[2]) * scale
                    nan |= value != value
                    write(into, column * to[2], read(into, column * to[2]) + value if add else value)
        return nan
    lanes, scales = lane_count(target), splat(scale)
    rest = length & (lanes - 1)
    probe = splat(scale)
    for i in range(outer):
        into, line = shifted(target, i * to[0]), shifted(source, i * of[0])
        if length == lanes:  # a register a pixel, as for most channels-last tensors
            for j in range(middle):
                values = load(line, j * of[1]) * scales
                probe = keep_nan(probe, values)
                store(into, j * to[1], load(into, j * to[1]) + values if add else values)
            continue
        for _ in range(middle):
            k = 0
            while k < length - rest:
                values = load(line, k) * scales
                probe = keep_nan(probe, values)
                store(into, k, load(into, k) + values if add else values)
                k += lanes
            if rest:
                values = load_first(line, k, rest) * scales
                probe = keep_nan(probe, values)
                store_first(into, k, load_first(into, k, rest) + values if add else values, rest)
            into, line = shifted(into, to[1]), shifted(line, of[1])
    return any_nan(probe)


@helper
def holds_nan(buffer: Any, length: int, added: Any) -> bool:
    """Whether any element plus `added` is NaN."""
    lanes, addends = lane_count(buffer), splat(added)
    start = length & (lanes - 1)
    sums = load_first(buffer, 0, start) + addends
    found = any_nan(sums)
    while start < length:
        sums = load(buffer, start) + addends
        found |= any_nan(sums)
        start += lanes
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
def address_of(images: Any, kind: Any, where: Any, channel: int, row: int, column: int) -> Any:
    offset = where[0] * images.image + where[4] * images.plane + channel * images.channel
    return shifted(pointer(images.address, kind), offset + row * images.row + column * images.column)


@helper
def move_input(plan: Any, images: Any, kind: Any, buffer: Any, where: Any, scale: Any, way: int) -> bool:
    """Move the pixels that a tile reads between the tensor and `buffer`. True if it brought in a NaN."""
    _, slab, top, left, _ = where
    channel = slab * plan.slab_channels
    channels = min(plan.slab_channels, plan.input_channels - channel)
    outside = (images.channel, images.row * plan.stride_h, images.column * plan.stride_w)
    inside = (plan.channel_step, plan.pitch * plan.pixel_step, plan.pixel_step)
    row_runs, column_runs = pointer(plan.row_runs, np.int64), pointer(plan.column_runs, np.int64)
    top, left = top * plan.stride_h - plan.top, left * plan.stride_w - plan.left
    nan = False
    for row_run in range(plan.row_run_count):
        y, row, rows = _inside(row_runs, row_run, top, plan.stride_h, plan.height)
        for column_run in range(plan.column_run_count):
            x, column, columns = _inside(column_runs, column_run, left, plan.stride_w, plan.width)
            if rows > 0 and columns > 0:
                near = shifted(buffer, y * inside[1] + x * inside[2])
                far = address_of(images, kind, where, channel, row, column)
                if way != IN:
                    copy_box(far, outside, near, inside, (channels, rows, columns), scale, way == ADD_OUT)
                else:
                    nan |= copy_box(near, inside, far, outside, (channels, rows, columns), scale, False)
    return nan


@helper
def move_output(plan: Any, images: Any, kind: Any, buffer: Any, where: Any, block: int, scale: Any, way: int) -> None:
    """Move a block's outputs for one tile between the tensor and `buffer`."""
    _, _, top, left, _ = where
    blocks = pointer(plan.blocks, np.int64)
    far = address_of(images, kind, where, blocks[2 * block], top, left)
    outside = (images.channel, images.row, images.column)
    inside = (plan.output_channel_step, plan.pitch * plan.output_pixel_step, plan.output_pixel_step)
    rows, columns = (min(plan.tile_height, plan.output_height - top), min(plan.tile_width, plan.output_width - left))
    shape = (blocks[2 * block + 1], rows, columns)
    if way == OUT:
        copy_box(far, outside, buffer, inside, shape, scale, False)
    else:
        copy_box(buffer, inside, far, outside, shape, scale, False)


@helper
def unit_at(plan: Any, unit: int) -> Any:
    """A unit of work is one slab of one tile of one plane. Returns the tile, and (image, slab, top, left, plane)."""
    tile, plane = unit // plan.slabs % plan.tiles, unit // plan.slabs // plan.tiles
    image = plane // plan.planes if plan.planes > 1 else plane
    top, left = tile_corner(plan, tile)
    return tile, (image, unit % plan.slabs, top, left, plane - image * plan.planes)


@helper
def layer_of(plan: Any, where: Any, layer: int) -> Any:
    """The same tile, in the input plane that one depth tap reads."""
    return where[0], where[1], where[2], where[3], where[4] * plan.stride_d - plan.front + layer * plan.dilation_d


@helper
def unit_after(plan: Any, unit: int, tile: int, where: Any) -> Any:
    if where[1] + 1 < plan.slabs:
        return tile, (where[0], where[1] + 1, where[2], where[3], where[4])
    return unit_at(plan, unit + 1)


@helper
def corner_of(plan: Any, images: Any, kind: Any, where: Any) -> Any:
    return address_of(images, kind, where, where[1] * plan.slab_channels, where[2], where[3])


@helper
def prefetch_vectors(plan: Any, images: Any, corner: Any, first: int, count: int) -> None:
    """A per-channel operator is quick enough to wait on memory, unless that is fetched while it computes."""
    pixels = shifted(pointer(plan.pixels, np.int64), 2 * first)
    for i in range(count):
        prefetch(corner, pixels[2 * i] * images.row + pixels[2 * i + 1] * images.column)


@helper
def add_to_weight(plan: Any, sums: Any, block: int, tap: int, flows: Any, spare: Any) -> None:
    """Add a register of gradients to one tap's sums, each lane to its own channel's."""
    blocks = pointer(plan.blocks, np.int64)
    sums = shifted(sums, blocks[2 * block] * plan.taps + tap)
    if plan.output_pixel_step == 1:
        sums[0] += sum_of_lanes(flows)
        return
    store(spare, 0, flows)
    for channel in range(blocks[2 * block + 1]):
        lane = channel
        while lane < plan.lanes_used:
            sums[channel * plan.taps] += spare[lane]
            lane += plan.output_pixel_step
