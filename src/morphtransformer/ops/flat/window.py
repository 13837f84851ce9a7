"""What every back end agrees on: which pixels an output looks at, and what it is when there are none.

A back end is a module with this function, which is never called with an empty tensor or an empty window.

`forward(input, output, winners, window, sign)`
    fills `output` with the maximum (`sign` 1) or minimum (-1) over the window, and `winners` unless that is None.

The CPU's also has `composed`, for a whole filter at once.

`input` may have any strides. `output` is contiguous, unless `is_interleaved(input)`: then it has the input's strides.
`winners` is contiguous. Each is an index into its own flattened image: the lowest on a tie, the lowest NaN if there is
one, and the number of pixels where the output is `neutral`.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

Triple = tuple[int, ...]  # depth, rows, columns

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


@dataclass(frozen=True, eq=False)  # hashed by identity, which is quick; `window_of` makes each only once
class Window:
    """The smallest box around the pixels that an output looks at. A lower rank is padded to three axes."""

    ndim: int
    first: Triple  # the offset of the box's first corner from the output
    size: Triple
    mask: np.ndarray | None = None  # None for the whole box

    def within(self, extent: Triple) -> "Window | None":
        """Without the offsets that lead out of the image from every pixel. None if that is all of them."""
        starts = [max(0, 1 - pixels - first) for first, pixels in zip(self.first, extent, strict=True)]
        ends = [min(size, pixels - first) for first, size, pixels in zip(self.first, self.size, extent, strict=True)]
        size = tuple(end - start for start, end in zip(starts, ends, strict=True))
        if size == self.size:
            return self
        if min(size) <= 0:
            return None
        first = tuple(first + start for first, start in zip(self.first, starts, strict=True))
        if self.mask is None:
            return Window(self.ndim, first, size)
        return _trimmed(self.ndim, first, self.mask[tuple(map(slice, starts, ends))])


def _trimmed(ndim: int, first: Triple, mask: np.ndarray) -> Window | None:
    if not mask.any():
        return None
    used = [np.flatnonzero(mask.any(others)) for others in ((1, 2), (0, 2), (0, 1))]
    mask = mask[tuple(slice(places[0], places[-1] + 1) for places in used)]
    first = tuple(int(offset + places[0]) for offset, places in zip(first, used, strict=True))
    return Window(ndim, first, mask.shape, None if mask.all() else mask)


def three_axes(values: Sequence[int], missing: int = 1) -> Triple:
    return (missing,) * (3 - len(values)) + tuple(values)


@functools.lru_cache(maxsize=128)
def window_of(size: tuple[int, ...], mask: bytes | None, origin: tuple[int, ...], sign: int) -> Window:
    """SciPy's convention: a footprint's centre is at `size // 2 + origin`, and dilation mirrors it about that."""
    centres = [length // 2 + shift for length, shift in zip(size, origin, strict=True)]
    offsets = [centre + 1 - length if sign > 0 else -centre for centre, length in zip(centres, size, strict=True)]
    if mask is None:
        return Window(len(size), three_axes(offsets, 0), three_axes(size))
    inside = np.frombuffer(mask, np.uint8).reshape(three_axes(size)) != 0
    window = _trimmed(len(size), three_axes(offsets, 0), np.flip(inside) if sign > 0 else inside)
    if window is None:
        raise ValueError("the footprint is empty; make at least one of its values nonzero")
    return window


@functools.lru_cache(maxsize=256)
def windows_for(
    shape: Sequence[int], size: tuple[int, ...], mask: bytes | None, origin: tuple[int, ...], sign: int
) -> tuple[Window, Window | None]:
    """The whole window, and the part of it that can reach a pixel."""
    window = window_of(size, mask, origin, sign)
    return window, window.within(three_axes(shape[-len(size) :])) if all(shape) else None


def limits(dtype: torch.dtype) -> tuple[float, float]:
    if dtype == torch.bool:
        return False, True
    return (-math.inf, math.inf) if dtype.is_floating_point else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def neutral(dtype: torch.dtype, sign: int) -> float:
    """The value that never wins."""
    return limits(dtype)[sign < 0]


def comparable(values: Tensor) -> Tensor:
    """torch cannot compare wide unsigned integers, so they are moved down into the signed range."""
    signed = _SIGNED.get(values.dtype)
    return values if signed is None else values.to(signed).bitwise_xor_(torch.iinfo(signed).min)


def from_comparable(values: Tensor, dtype: torch.dtype) -> Tensor:
    return values if values.dtype == dtype else (values ^ torch.iinfo(values.dtype).min).view(dtype)


def is_interleaved(input: Tensor, ndim: int) -> bool:
    """Whether the axis before the image's is the last in memory, as the channels of a channels-last tensor are."""
    return input.dim() > ndim and not input.is_contiguous() and input.movedim(-ndim - 1, -1).is_contiguous()


def winner_dtype(extent: Sequence[int]) -> torch.dtype:
    return torch.int32 if math.prod(extent) < 2**31 else torch.int64
