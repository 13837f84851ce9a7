"""The learnable operations in any rank. `functional` gives each a name for each rank."""

import torch
from torch import Tensor

from ..register import is_exporting_to_onnx
from . import eager, onnx
from .arguments import Size, check_beta, window_for
from .autograd import max_plus
from .window import Window, compute_dtype

DILATE, ERODE = 1, -1


def _apply(input: Tensor, weight: Tensor, window: Window, beta: float | None) -> Tensor:
    dimensions = weight.dim()
    if input.dim() < dimensions:
        return _apply(input.unsqueeze(0), weight, window, beta).squeeze(0)
    if dimensions == 3:
        return _apply(input.unsqueeze(2), weight.unsqueeze(2), window, beta).squeeze(2)
    if weight.dtype != (dtype := compute_dtype(input.dtype)):
        weight = weight.to(dtype)
    if beta is None and (output := eager.max_plus(input, weight, window)) is not None:
        return output
    return (onnx.max_plus if is_exporting_to_onnx() else max_plus)(input, weight, window, check_beta(beta))


@torch.fx.wrap  # a symbolic trace records the call, since it has no shapes to check
def slide(
    rank: int, sign: int, input: Tensor, weight: Tensor, stride: Size, padding: str | Size, dilation: Size, groups: int,
    beta: float | None,
) -> Tensor:  # fmt: skip
    return _apply(input, weight, window_for(rank, sign, input, weight, stride, padding, dilation, groups), beta)


@torch.fx.wrap
def there_and_back(
    rank: int, sign: int, input: Tensor, weight: Tensor, dilation: Size, groups: int, beta: float | None
) -> Tensor:
    """One operation, then its adjoint: the dual, with the element flipped and its channels transposed."""
    window = window_for(rank, sign, input, weight, 1, "same", dilation, groups)
    adjoint = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(list(range(2, rank + 2)))
    mirrored = Window.of([(1, after, before, gap) for _, before, after, gap in window.axes(rank)], groups, -sign)
    between = _apply(input.to(compute_dtype(input.dtype)), weight, window, beta)
    return _apply(between, adjoint, mirrored, beta).to(input.dtype)


def gradient(rank: int, input: Tensor, weight: Tensor, dilation: Size, groups: int, beta: float | None) -> Tensor:
    arguments = input, weight, 1, "same", dilation, groups, beta
    return slide(rank, DILATE, *arguments) - slide(rank, ERODE, *arguments)


def hat(rank: int, sign: int, input: Tensor, weight: Tensor, dilation: Size, groups: int, beta: float | None) -> Tensor:
    smoothed = there_and_back(rank, sign, input, weight, dilation, groups, beta)
    detail = smoothed - input if sign == DILATE else input - smoothed
    # Taking a weight away and adding it back may round past the pixel.
    return detail.masked_fill(detail < 0, 0) if beta is None else detail
