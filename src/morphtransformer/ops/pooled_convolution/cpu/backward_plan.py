"""Tables that the backward kernel follows. A thread copies one image at a time into a frame of zeros."""

import functools
import math
from typing import NamedTuple

import numpy as np

from ...runtime.products import BLOCK, LANES
from ...runtime.sizes import ceil_div, round_up
from ...runtime.threads import Record
from ..geometry import Geometry
from .frames import lines_each

MOST_REGISTERS = 6  # of a filter, that are worked on together
CHUNK = 32  # outputs, whose patches stay in the first-level cache while every channel goes over them

_PAGE = 1024  # floats

# Lengths are in floats. In the frame a pixel is `depth` long and a row `pitch`; a filter's row is `run` long.
_FIELDS = """
    channels height width image_length depth pitch corner frame_length scratch_length taps outputs padded_outputs pixels
    window_offsets tap_offsets register_offsets registers groups input_per_follow output_per_follow
"""
PLAN = np.dtype([(name, np.int64) for name in _FIELDS.split()])


class Plan(NamedTuple):
    record: Record
    depth: int
    padded_run: int  # a filter's row in whole registers
    scratch_bytes: int  # for each thread


def _grid(size: tuple[int, ...], down: int, across: int) -> np.ndarray:
    return (np.arange(size[0])[:, None] * down + np.arange(size[1]) * across).ravel()


@functools.lru_cache(maxsize=64)
def backward_plan(geometry: Geometry, spreads: bool) -> Plan:
    """`spreads` is for the input's gradient, which is summed in a second frame, and needs pixels in whole registers."""
    (channels, height, width), kernel, element = geometry.image, geometry.kernel, geometry.element
    depth = round_up(channels, LANES) if spreads else channels
    pitch, run = geometry.padded_size[1] * depth, kernel[1] * depth
    # A filter's last register reads past the frame. Loads wait for stores that are a whole number of pages away.
    frame_length = round_up(geometry.padded_size[0] * pitch, _PAGE) + _PAGE // 4
    down, across = geometry.step[0] * pitch, geometry.step[1] * depth  # between pixels of the convolution's map
    (top, left), output_size, stride = geometry.reach, geometry.output_size, geometry.stride

    registers = _grid((kernel[0], ceil_div(run, LANES)), pitch, LANES)
    scratch_length = frame_length * (1 + spreads) + 2 * CHUNK * LANES
    groups, pixels = ceil_div(len(registers), MOST_REGISTERS), math.prod(output_size)
    follows = ceil_div(pixels, CHUNK) * groups * geometry.outputs
    image_length = math.prod(geometry.image)
    record = Record(
        PLAN, channels=channels, height=height, width=width, image_length=image_length, depth=depth, pitch=pitch,
        corner=geometry.padding[0] * pitch + geometry.padding[1] * depth, frame_length=frame_length,
        scratch_length=scratch_length, taps=geometry.taps, outputs=geometry.outputs,
        padded_outputs=round_up(geometry.outputs, BLOCK), pixels=pixels,
        window_offsets=_grid(output_size, stride[0] * down, stride[1] * across),
        tap_offsets=_grid(element, down, across) - top * down - left * across, register_offsets=registers,
        registers=len(registers), groups=groups, input_per_follow=lines_each(image_length, follows),
        output_per_follow=lines_each(pixels * geometry.outputs, follows),
    )  # fmt: skip
    return Plan(record, depth, round_up(run, LANES), 4 * scratch_length)
