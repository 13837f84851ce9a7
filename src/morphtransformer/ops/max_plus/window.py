"""What every back end agrees on: the window's geometry, and the tensors that the operator returns.

The operator is `sign * max(sign * input + weight)` over each window: dilation for a sign of 1 and
erosion for -1. A positive `beta` replaces the maximum by `logsumexp(beta * v) / beta`.

A back end is a module with three functions. It is never called with an empty tensor.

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


class Window(NamedTuple):
    """Flat integers, so that it passes through the dispatcher as one list."""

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

    def output_size(self, input_size: Sequence[int], weight_size: Sequence[int]) -> tuple[int, int, int, int]:
        rows = input_size[2] + self.top + self.bottom - self.dilation_h * (weight_size[2] - 1)
        columns = input_size[3] + self.left + self.right - self.dilation_w * (weight_size[3] - 1)
        return (input_size[0], weight_size[0], (rows - 1) // self.stride_h + 1, (columns - 1) // self.stride_w + 1)


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """Half-precision images are summed in float32 and rounded once."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def winner_dtype(weight_size: Sequence[int]) -> torch.dtype:
    taps = math.prod(weight_size[1:])
    return torch.int8 if taps < 2**7 else torch.int16 if taps < 2**15 else torch.int32


def is_channels_last(images: Tensor) -> bool:
    """True for a slice of a channels-last tensor's channels, too."""
    return bool(images.shape[1] > 1 and images.stride(1) == 1)


def empty_images(size: Sequence[int], like: Tensor, dtype: torch.dtype) -> Tensor:
    """Outputs take the layout of the input, and the input's gradient takes that of the state."""
    layout = torch.channels_last if is_channels_last(like) else torch.contiguous_format
    return torch.empty(size, dtype=dtype, device=like.device, memory_format=layout)
