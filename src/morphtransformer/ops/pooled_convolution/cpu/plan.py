"""Tables that the kernels follow. A thread works on one image at a time, which it copies into a frame of zeros."""

import functools
import math
from typing import NamedTuple

import numpy as np

from ...runtime.simd import VECTOR_BYTES, WIDE
from ...runtime.sizes import ceil_div, round_up
from ...runtime.threads import Record
from ..geometry import Geometry

LANES = VECTOR_BYTES // 4
LINE = 16  # floats in a cache line
BLOCK = 2 * LANES  # output channels that are convolved together,
TILE = 10 if WIDE else 6  # for so many pixels
MOST_REGISTERS = 6  # of a filter, that the backward pass works on together

CHUNK = 32  # outputs, whose patches stay in the first-level cache while every channel goes over them

_PAGE = 1024  # floats

# Lengths are in floats. In the frame a pixel is `depth` long and a row `pitch`; a filter's row is `run` long.
_FIELDS = """
    channels height width image_length depth pitch corner frame_length scratch_length kernel_rows run
    map_height map_width map_offsets ring_mask element_rows element_columns stride_down stride_across top left
    outputs padded_outputs output_height output_width
    window_offsets tap_offsets register_offsets registers groups input_per_tile input_per_follow output_per_follow
"""
PLAN = np.dtype([(name, np.int64) for name in _FIELDS.split()])


class Plan(NamedTuple):
    record: Record
    depth: int
    padded_run: int  # a filter's row in whole registers
    scratch_bytes: int  # for each thread


def _grid(size: tuple[int, ...], down: int, across: int) -> np.ndarray:
    return (np.arange(size[0])[:, None] * down + np.arange(size[1]) * across).ravel()


def _share(length: int, parts: int) -> int:
    return round_up(ceil_div(length, parts), LINE)


@functools.lru_cache(maxsize=64)
def plan_for(geometry: Geometry, spreads: bool) -> Plan:
    """`spreads` is for the input's gradient, which is summed in a second frame, and needs pixels in whole registers."""
    (channels, height, width), kernel, element = geometry.image, geometry.kernel, geometry.element
    depth = round_up(channels, LANES) if spreads else channels
    pitch, run = geometry.padded_size[1] * depth, kernel[1] * depth
    # A filter's last register reads past the frame. Loads wait for stores that are a whole number of pages away.
    frame_length = round_up(geometry.padded_size[0] * pitch, _PAGE) + _PAGE // 4
    down, across = geometry.step[0] * pitch, geometry.step[1] * depth  # between pixels of the convolution's map
    top, left = ((taps - 1) // 2 for taps in element)
    map_size, output_size, stride = geometry.convolved_size, geometry.output_size, geometry.stride

    ring = 1 << (element[0] * map_size[1] + TILE - 1).bit_length()  # the map's last pixels: a row of windows
    registers = _grid((kernel[0], ceil_div(run, LANES)), pitch, LANES)
    scratch_length = frame_length * (1 + spreads) + max(ring * BLOCK, 2 * CHUNK * LANES)
    groups, pixels = ceil_div(len(registers), MOST_REGISTERS), math.prod(output_size)
    tiles = ceil_div(geometry.outputs, BLOCK) * ceil_div(math.prod(map_size), TILE)
    follows = ceil_div(pixels, CHUNK) * groups * geometry.outputs
    image_length = math.prod(geometry.image)
    record = Record(
        PLAN, channels=channels, height=height, width=width, image_length=image_length, depth=depth, pitch=pitch,
        corner=geometry.padding[0] * pitch + geometry.padding[1] * depth, frame_length=frame_length,
        scratch_length=scratch_length, kernel_rows=kernel[0], run=run, map_height=map_size[0], map_width=map_size[1],
        map_offsets=np.pad(_grid(map_size, down, across), (0, TILE)), ring_mask=ring - 1, element_rows=element[0],
        element_columns=element[1], stride_down=stride[0], stride_across=stride[1], top=top, left=left,
        outputs=geometry.outputs, padded_outputs=round_up(geometry.outputs, BLOCK), output_height=output_size[0],
        output_width=output_size[1], tap_offsets=_grid(element, down, across) - top * down - left * across,
        window_offsets=_grid(output_size, stride[0] * down, stride[1] * across), register_offsets=registers,
        registers=len(registers), groups=groups,
        input_per_tile=_share(image_length, tiles),
        input_per_follow=_share(image_length, follows),
        output_per_follow=_share(pixels * geometry.outputs, follows),
    )  # fmt: skip
    return Plan(record, depth, round_up(run, LANES), 4 * scratch_length)
