"""Morphological operators with learnable structuring elements, called like `conv1d`, `conv2d` and `conv3d`.

In two dimensions `input` is `[N, C, H, W]` or `[C, H, W]`, and `weight` is `[out, C / groups, kH, kW]`. The weight is
added to the pixels, and `-inf` is a tap outside the element; for fixed shapes see `morphtransformer.flat`. `beta=None`
is the hard maximum, and a positive number gives the soft one, `logsumexp(beta * v) / beta`. The output has the
input's dtype and memory format.
"""

import math

import torch
from torch import Tensor

from .ops.geodesic import library as geodesic
from .ops.max_plus import operations
from .ops.max_plus.arguments import Size
from .ops.max_plus.operations import DILATE, ERODE

__all__ = [
    "black_hat1d", "black_hat2d", "black_hat3d",
    "closing1d", "closing2d", "closing3d",
    "dilation1d", "dilation2d", "dilation3d",
    "erosion1d", "erosion2d", "erosion3d",
    "flat_element",
    "geodesic_dilation2d",
    "gradient1d", "gradient2d", "gradient3d",
    "opening1d", "opening2d", "opening3d",
    "top_hat1d", "top_hat2d", "top_hat3d",
]  # fmt: skip


def dilation1d(
    input: Tensor, weight: Tensor, stride: Size = 1, padding: str | Size = "same", dilation: Size = 1, groups: int = 1,
    beta: float | None = None,
) -> Tensor:  # fmt: skip
    """`dilation2d` for signals, `[N, C, L]`."""
    return operations.slide(1, DILATE, input, weight, stride, padding, dilation, groups, beta)


def dilation2d(
    input: Tensor, weight: Tensor, stride: Size = 1, padding: str | Size = "same", dilation: Size = 1, groups: int = 1,
    beta: float | None = None,
) -> Tensor:  # fmt: skip
    """The maximum of `input + weight` over each window and each group's channels. The element is not flipped."""
    return operations.slide(2, DILATE, input, weight, stride, padding, dilation, groups, beta)


def dilation3d(
    input: Tensor, weight: Tensor, stride: Size = 1, padding: str | Size = "same", dilation: Size = 1, groups: int = 1,
    beta: float | None = None,
) -> Tensor:  # fmt: skip
    """`dilation2d` for volumes, `[N, C, D, H, W]`."""
    return operations.slide(3, DILATE, input, weight, stride, padding, dilation, groups, beta)


def erosion1d(
    input: Tensor, weight: Tensor, stride: Size = 1, padding: str | Size = "same", dilation: Size = 1, groups: int = 1,
    beta: float | None = None,
) -> Tensor:  # fmt: skip
    """`erosion2d` for signals, `[N, C, L]`."""
    return operations.slide(1, ERODE, input, weight, stride, padding, dilation, groups, beta)


def erosion2d(
    input: Tensor, weight: Tensor, stride: Size = 1, padding: str | Size = "same", dilation: Size = 1, groups: int = 1,
    beta: float | None = None,
) -> Tensor:  # fmt: skip
    """The minimum of `input - weight` over each window and each group's channels."""
    return operations.slide(2, ERODE, input, weight, stride, padding, dilation, groups, beta)


def erosion3d(
    input: Tensor, weight: Tensor, stride: Size = 1, padding: str | Size = "same", dilation: Size = 1, groups: int = 1,
    beta: float | None = None,
) -> Tensor:  # fmt: skip
    """`erosion2d` for volumes, `[N, C, D, H, W]`."""
    return operations.slide(3, ERODE, input, weight, stride, padding, dilation, groups, beta)


def opening1d(input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None) -> Tensor:
    """`opening2d` for signals, `[N, C, L]`."""
    return operations.there_and_back(1, ERODE, input, weight, dilation, groups, beta)


def opening2d(input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None) -> Tensor:
    """Erosion, then the adjoint dilation: removes bright detail that the element does not fit into."""
    return operations.there_and_back(2, ERODE, input, weight, dilation, groups, beta)


def opening3d(input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None) -> Tensor:
    """`opening2d` for volumes, `[N, C, D, H, W]`."""
    return operations.there_and_back(3, ERODE, input, weight, dilation, groups, beta)


def closing1d(input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None) -> Tensor:
    """`closing2d` for signals, `[N, C, L]`."""
    return operations.there_and_back(1, DILATE, input, weight, dilation, groups, beta)


def closing2d(input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None) -> Tensor:
    """Dilation, then the adjoint erosion: fills dark detail that the element does not fit into."""
    return operations.there_and_back(2, DILATE, input, weight, dilation, groups, beta)


def closing3d(input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None) -> Tensor:
    """`closing2d` for volumes, `[N, C, D, H, W]`."""
    return operations.there_and_back(3, DILATE, input, weight, dilation, groups, beta)


def gradient1d(input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None) -> Tensor:
    """`gradient2d` for signals, `[N, C, L]`."""
    return operations.gradient(1, input, weight, dilation, groups, beta)


def gradient2d(input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None) -> Tensor:
    """Dilation minus erosion: the strength of edges, in `weight.shape[0]` channels."""
    return operations.gradient(2, input, weight, dilation, groups, beta)


def gradient3d(input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None) -> Tensor:
    """`gradient2d` for volumes, `[N, C, D, H, W]`."""
    return operations.gradient(3, input, weight, dilation, groups, beta)


def top_hat1d(input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None) -> Tensor:
    """`top_hat2d` for signals, `[N, C, L]`."""
    return operations.hat(1, ERODE, input, weight, dilation, groups, beta)


def top_hat2d(input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None) -> Tensor:
    """The input minus its opening: the bright detail alone."""
    return operations.hat(2, ERODE, input, weight, dilation, groups, beta)


def top_hat3d(input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None) -> Tensor:
    """`top_hat2d` for volumes, `[N, C, D, H, W]`."""
    return operations.hat(3, ERODE, input, weight, dilation, groups, beta)


def black_hat1d(
    input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None
) -> Tensor:
    """`black_hat2d` for signals, `[N, C, L]`."""
    return operations.hat(1, DILATE, input, weight, dilation, groups, beta)


def black_hat2d(
    input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None
) -> Tensor:
    """The closing minus the input: the dark detail alone."""
    return operations.hat(2, DILATE, input, weight, dilation, groups, beta)


def black_hat3d(
    input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None
) -> Tensor:
    """`black_hat2d` for volumes, `[N, C, D, H, W]`."""
    return operations.hat(3, DILATE, input, weight, dilation, groups, beta)


def geodesic_dilation2d(input: Tensor, cost: Tensor, rounds: int = 2) -> Tensor:
    """The best value that reaches each pixel along a path, less the `cost` of every pixel that the path steps onto.

    `cost` broadcasts to `input`, and `inf` is a wall. A path steps to any of eight neighbours. In each round it may
    head down, then right, then up, then left, straight or slanting; a more winding one needs more `rounds`. The
    output is contiguous, and a channel with a NaN becomes all NaN.
    """
    return geodesic.geodesic_dilation(input, cost, rounds)


def flat_element(mask: Tensor) -> Tensor:
    """A footprint as weights of the same shape: 0 where `mask` is true, and `-inf` elsewhere."""
    mask = torch.as_tensor(mask)
    return torch.zeros(mask.shape, device=mask.device).masked_fill(mask == 0, -math.inf)
