"""A per-channel operator's tensors, seen as images of planes of rows, for `strip_plan.py`."""

import math
from typing import NamedTuple

from .scatter_plan import Sizes

_LEAST_FULL = 0.3  # of the registers, or tiles are quicker
_SMALL_PLANE = 16  # registers, up to which starting a plane costs about as much as its taps
_LARGEST_RAGGED_PLANE = 64  # registers


class Rows(NamedTuple):
    """Where one tensor's rows lie, in elements."""

    image_step: int
    plane_step: int
    step: int
    height: int
    length: int
    span: int  # of the whole tensor


class Line(NamedTuple):
    """What a row holds."""

    sources: int  # pixels
    results: int
    channels: int
    pixel_step: int  # in the source
    runs_on: bool  # a register may hold the end of one pixel and the start of the next


class View(NamedTuple):
    images: int
    planes: int
    line: Line
    source: Rows
    state: Rows  # the winners, if they have the source's shape
    result: Rows


def _span(size: Sizes, strides: Sizes) -> int:
    return 1 + sum((count - 1) * stride for count, stride in zip(size, strides, strict=True))


def by_rows(source: Sizes, result: Sizes, strides: Sizes, channels_last: bool, stride: int, lanes: int) -> View | None:
    """A channels-last image is one plane. None if the rows would leave most of each register empty."""
    channels, planes = (source[1], 1) if channels_last else (1, source[1])
    pixel_step = strides[3] if source[3] > 1 else channels
    length, runs_on = (source[3] - 1) * pixel_step + channels, stride == 1 and pixel_step == channels
    is_in_order = pixel_step >= channels and strides[2] >= length and (strides[1] == 1 or not channels_last)
    if not is_in_order or result[2] < 3 or not (runs_on or channels >= _LEAST_FULL * lanes):
        return None

    def dense(size: Sizes) -> Rows:
        row = size[3] * channels
        return Rows(math.prod(size[1:]), size[2] * row, row, size[2], row, math.prod(size))

    line = Line(source[3], result[3], channels, pixel_step, runs_on)
    rows = Rows(strides[0], strides[1], strides[2], source[2], length, _span(source, strides))
    return View(source[0], planes, line, rows, dense(source), dense(result))


def has_small_planes(size: Sizes, strides: Sizes, together: int, lanes: int) -> bool:
    """Whether `by_planes` can take these images `together`, and would be quicker."""
    images, _, height, width = size
    registers = height * width / lanes
    is_ragged = -(-width // lanes) * lanes >= 1.1 * width and registers <= _LARGEST_RAGGED_PLANE
    is_whole = strides[2:] == (width, 1) and strides[0] >= height * width and images % together == 0
    return is_whole and (is_ragged or registers <= _SMALL_PLANE)


def by_planes(size: Sizes, strides: Sizes, together: int) -> View:
    """A row is a whole plane, and the rows below it are that channel of the next images, which share its weights."""
    images, planes, area = size[0] // together, size[1], size[2] * size[3]
    rows = Rows(together * strides[0], strides[1], strides[0], together, area, _span(size, strides))
    dense = Rows(together * planes * area, area, planes * area, together, area, math.prod(size))
    return View(images, planes, Line(area, area, 1, 1, True), rows, dense, dense)
