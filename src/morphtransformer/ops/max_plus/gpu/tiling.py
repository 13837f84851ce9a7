"""What one thread of a tiled kernel reads and writes, worked out before compiling.

A thread owns a tile of results, and loads the patch of pixels that they need once. Nothing in a `Tiling` is the size
of a batch or of an image, so many sizes share one compiled kernel.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..window import Axis, Window

UNROLLED_TAPS = 49  # a larger element is unrolled a row at a time
BUSY_THREADS = 1 << 15  # two warps for each scheduler of a large GPU
_LENGTHS = (16, 14, 8, 7, 4, 2, 1)  # most images are a power of two a side, or seven times one
_LARGEST_TILE, _SMALLEST_TILE = 16, 4
_LARGEST_PATCH = 100  # pixels, each in a register


@dataclass(frozen=True)
class Side:
    """One axis of a tile, and of its patch."""

    length: int
    ragged: bool  # the last tile reaches past the results
    step: int  # from one tile's patch to the next
    offsets: tuple[int, ...]  # of the patch's lines
    checked: tuple[bool, ...]  # the line may lie outside the image
    uses: tuple[tuple[tuple[int, int], ...], ...]  # of each line: the result, and by which tap


@dataclass(frozen=True, eq=False)  # hashed at every launch, and so by identity
class Tiling:
    down: Side
    across: Side
    unrolled_rows: int  # of the element
    # For each unrolled tap of the tile: the pixel in the patch, the result in the tile, and the tap in the element.
    pixel: tuple[int, ...]
    result: tuple[int, ...]
    tap: tuple[int, ...]
    depth: int  # channels a thread
    channels_last: bool
    inputs: int  # a group
    outputs: int
    groups: int
    kernel_h: int
    kernel_w: int
    stride_h: int
    stride_w: int
    top: int
    left: int
    dilation_h: int
    dilation_w: int

    def cover(self, size: Sequence[int]) -> tuple[int, ...]:
        """How many tiles a channel of these results has; then how many rows and columns of them, as divisors."""
        rows, columns = -(-size[2] // self.down.length), -(-size[3] // self.across.length)
        return size[0] * rows * columns, *divisor(rows), *divisor(columns)


def divisor(number: int) -> tuple[int, int, int]:
    """`number, inverse, shift`, such that `n // number == 2 * n * inverse >> 32 + shift` for any n below 2 ** 31.

    The inverse has 32 bits, the highest set. It is given as the int32 with those bits.
    """
    shift = (number - 1).bit_length()
    return number, -(-(1 << 31 + shift) // number) - (1 << 32), shift


_shared_tiling = functools.cache(Tiling)


def _side(length: int, axis: Axis, taps: int, results: int, pixels: int, backward: bool) -> Side:
    stride, before, _, dilation = axis

    def offset(result: int, tap: int) -> int | None:
        if not backward:
            return result * stride + tap * dilation - before
        window, between = divmod(result + before - tap * dilation, stride)
        return None if between else window

    wanted = {pair: offset(*pair) for pair in itertools.product(range(length), range(taps))}
    offsets = tuple(sorted({each for each in wanted.values() if each is not None}))
    uses = tuple(tuple(pair for pair in wanted if wanted[pair] == each) for each in offsets)
    step, ragged = length // stride if backward else length * stride, results % length > 0
    room = pixels - (results - 1) // length * step  # in the last tile's patch
    checked = tuple(not 0 <= each < (min(room, 1) if ragged else room) for each in offsets)
    return Side(length, ragged, step, offsets, checked, uses)


def _cost(size: Sequence[int], taps: int, down: Side, across: Side, depth: int) -> float:
    """Roughly, instructions a result: for its taps, and for its share of the loads and of finding the tile."""
    results, loads = down.length * across.length * depth, len(down.offsets) * len(across.offsets)
    tiles = -(-size[2] // down.length) * -(-size[3] // across.length)
    return tiles * (4 * taps * results + 3 * loads + taps * depth + 100) / depth


@functools.lru_cache(maxsize=1024)
def tiling_for(
    input_size: tuple[int, ...], weight_size: tuple[int, ...], window: Window, channels_last: bool, backward: bool
) -> Tiling | None:
    """The cheapest tiling of the output or, if `backward`, of the input. None if none is small enough to unroll."""
    output_size = window.output_size(input_size, weight_size)
    size, other = (input_size, output_size) if backward else (output_size, input_size)
    outputs, (inputs, kernel_h, kernel_w) = weight_size[0] // window.groups, weight_size[1:]
    by_rows = kernel_h * kernel_w > UNROLLED_TAPS
    rows = 1 if by_rows else kernel_h
    if kernel_w > UNROLLED_TAPS:
        return None
    # The time to compile grows as the square of what is unrolled.
    affordable = _LARGEST_TILE if rows * kernel_w <= 16 else _LARGEST_TILE // 2
    largest = min(affordable, max(_SMALLEST_TILE, math.prod(size) // BUSY_THREADS))

    def sides(axis: int, taps: int, longest: int) -> list[Side]:
        """Going back, a tile spans whole strides, so that the same taps reach the same pixels in each."""
        steps = window.axes(2)[axis - 2]
        unit = steps[0] if backward else 1
        lengths = [length * unit for length in _LENGTHS if length <= longest and length * unit <= _LARGEST_TILE]
        return [_side(length, steps, taps, size[axis], other[axis], backward) for length in lengths]

    depths = [1] if backward or channels_last else [depth for depth in (4, 3, 2, 1) if outputs % depth == 0]
    # Where neighbouring threads take neighbouring columns, the narrower a tile, the closer their accesses. But a loaded
    # pixel must serve several results: in other channels, or else in the rows below, or else in more columns.
    widest = 8 if channels_last else 1 if depths[0] > 2 else 4 if by_rows or size[2] == 1 else 2
    choices = [
        (down, across, depth)
        for across in sides(3, kernel_w, widest)
        for down in sides(2, rows, _LARGEST_TILE)
        for depth in depths
        if down.length * across.length * depth <= largest and len(down.offsets) * len(across.offsets) <= _LARGEST_PATCH
    ]
    if not choices:
        return None
    down, across, depth = min(choices, key=lambda choice: _cost(size, rows * kernel_w, *choice))
    # Pixel by pixel, so that no addition waits for the one before. Each result still meets its taps in rising order.
    unrolled = [
        (pixel, i * across.length + j, y * kernel_w + x)
        for pixel, uses in enumerate(itertools.product(down.uses, across.uses))
        for (i, y), (j, x) in itertools.product(*uses)
    ]
    if not backward:  # result by result, which keeps fewer comparisons pending
        unrolled.sort(key=lambda each: each[1])
    return _shared_tiling(
        down, across, rows, *zip(*unrolled, strict=True), depth, channels_last,
        inputs, outputs, window.groups, kernel_h, kernel_w,
        window.stride_h, window.stride_w, window.top, window.left, window.dilation_h, window.dilation_w,
    )  # fmt: skip
