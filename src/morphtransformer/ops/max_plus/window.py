"""What every back end agrees on: the window's geometry, and the tensors that the operator returns.

The operator is `sign * max(sign * input + weight)` over each window: dilation for a sign of 1 and
erosion for -1. A positive `beta` replaces the maximum by `logsumexp(beta * v) / beta`.

A back end is a module with four functions. It is never called with an empty tensor.

`takes_volumes(beta)`
    says whether the others accept `[N, C, D, H, W]` too. If not, `volumes.py` turns volumes into images for them.
`forward(input, weight, output, state, window, beta)`
    fills `output`, and `state` unless that is None.
`hard_backward(grad, winners, input_size, weight_size, window, wanted)`
`soft_backward(grad, state, input, weight, window, beta, wanted)`
    return the gradients of the input and of the weight; one that is not `wanted` may be None.

`input` and `grad` may have any strides. `weight` is contiguous, in `compute_dtype(input.dtype)`.
The hard maximum's state holds the winners: each is an index into `weight[out].flatten()`, the lowest
on a tie, the lowest NaN if there is one, and `NO_WINNER` where the maximum is -inf. The soft maximum's
state is whatever its back end wants to keep; a soft output that is not finite passes no gradient.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

NO_WINNER = -1

Gradients = tuple[Tensor | None, Tensor | None]
Axis = tuple[int, int, int, int]  # stride, padding before, padding after, dilation
_NO_AXIS = (1, 0, 0, 1)


class Window(NamedTuple):
    """Flat integers, so that it passes through the dispatcher as one list. The last four are for volumes."""

    stride_h: int
    stride_w: int
    top: int
    bottom: int
    left: int
    right: int
    dilation_h: int
    dilation_w: int
    groups: int
    sign: int
    stride_d: int = 1
    front: int = 0
    back: int = 0
    dilation_d: int = 1

    @staticmethod
    def of(axes: Sequence[Axis], groups: int, sign: int) -> "Window":
        """From one to three axes. A signal is an image with one row."""
        deep, down, across = (_NO_AXIS, _NO_AXIS, *axes)[-3:]
        return Window(down[0], across[0], *down[1:3], *across[1:3], down[3], across[3], groups, sign, *deep)

    def axes(self, rank: int) -> tuple[Axis, ...]:
        return (
            (self.stride_d, self.front, self.back, self.dilation_d),
            (self.stride_h, self.top, self.bottom, self.dilation_h),
            (self.stride_w, self.left, self.right, self.dilation_w),
        )[-rank:]

    def output_size(self, input_size: Sequence[int], weight_size: Sequence[int]) -> tuple[int, ...]:
        rows = input_size[-2] + self.top + self.bottom - self.dilation_h * (weight_size[-2] - 1)
        columns = input_size[-1] + self.left + self.right - self.dilation_w * (weight_size[-1] - 1)
        height, width = (rows - 1) // self.stride_h + 1, (columns - 1) // self.stride_w + 1
        if len(input_size) == 4:
            return input_size[0], weight_size[0], height, width
        planes = input_size[2] + self.front + self.back - self.dilation_d * (weight_size[2] - 1)
        return input_size[0], weight_size[0], (planes - 1) // self.stride_d + 1, height, width


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """Half-precision images are summed in float32 and rounded once."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def winner_dtype(weight_size: Sequence[int]) -> torch.dtype:
    taps = math.prod(weight_size[1:])
    return torch.int8 if taps < 2**7 else torch.int16 if taps < 2**15 else torch.int32


def is_channels_last(images: Tensor) -> bool:
    """True for a slice of a channels-last tensor's channels, too."""
    return bool(images.shape[1] > 1 and images.stride(1) == 1)


def layout_of(images: Tensor) -> torch.memory_format:
    if not is_channels_last(images):
        return torch.contiguous_format
    return torch.channels_last if images.dim() == 4 else torch.channels_last_3d


def empty_images(size: Sequence[int], like: Tensor, dtype: torch.dtype) -> Tensor:
    """Outputs take the layout of the input, and the input's gradient takes that of the state."""
    return torch.empty(size, dtype=dtype, device=like.device, memory_format=layout_of(like))
