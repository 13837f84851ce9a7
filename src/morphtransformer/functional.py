"""Morphological operators with learnable structuring elements, called like `conv2d`.

`input` is `[N, C, H, W]` or `[C, H, W]`, and `weight` is `[out, C / groups, kH, kW]`. A `-inf` weight is a
tap outside the element. `beta=None` is the hard maximum, and a positive number gives the soft one,
`logsumexp(beta * v) / beta`. The output has the input's dtype and memory format.
"""

import math
import operator
import sys
from collections.abc import Sequence

import torch
from torch import Tensor

from .ops.max_plus import onnx
from .ops.max_plus.autograd import max_plus
from .ops.max_plus.window import Window, compute_dtype

__all__ = [
    "black_hat2d",
    "closing2d",
    "dilation2d",
    "erosion2d",
    "flat_element",
    "gradient2d",
    "opening2d",
    "top_hat2d",
]

Size = int | Sequence[int]
_IMAGE_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def _pair(name: str, value: Size, least: int) -> tuple[int, int]:
    if type(value) is int and value >= least:
        return value, value
    pair = tuple(value) if isinstance(value, (tuple, list)) else (value, value)
    if len(pair) != 2 or not all(hasattr(type(size), "__index__") and size >= least for size in pair):
        raise ValueError(f"{name} must be an integer of at least {least}, or a pair of them, not {value!r}")
    return operator.index(pair[0]), operator.index(pair[1])


def _check_beta(beta: float | None) -> float:
    if isinstance(beta, Tensor):
        raise TypeError("beta must be a number, not a tensor: it gets no gradient")
    if beta is not None and not 0 < beta < math.inf:
        raise ValueError(f"beta must be a positive number, or None for the hard maximum, not {beta!r}")
    return 0.0 if beta is None else float(beta)


def _check_tensors(input: Tensor, weight: Tensor, groups: int) -> None:
    if input.dim() not in (3, 4):
        raise ValueError(f"input must be [N, C, H, W] or [C, H, W], not {list(input.shape)}")
    if weight.dim() != 4 or 0 in weight.shape[1:]:
        raise ValueError(f"weight must be [out, in / groups, kH, kW], not {list(weight.shape)}")
    if input.dtype not in _IMAGE_DTYPES:
        raise TypeError(f"input must be floating point, not {input.dtype}; convert it with input.float()")
    if not weight.is_floating_point():
        raise TypeError(f"weight must be floating point, not {weight.dtype}; for a footprint use flat_element(mask)")
    if input.device != weight.device:
        raise ValueError(f"input is on {input.device} but weight is on {weight.device}; move one with .to(device)")
    if groups < 1 or weight.shape[0] % groups:
        raise ValueError(
            f"groups must be a positive divisor of weight's {weight.shape[0]} output channels, not {groups}"
        )
    if input.shape[-3] != weight.shape[1] * groups:
        raise ValueError(
            f"weight {list(weight.shape)} with groups={groups} needs an input of {weight.shape[1] * groups} channels,"
            f" but input {list(input.shape)} has {input.shape[-3]}; change groups or the weight's second dimension"
        )


def _window(
    input: Tensor, weight: Tensor, stride: Size, padding: str | Size, dilation: Size, groups: int, sign: int
) -> Window:
    _check_tensors(input, weight, groups)
    gaps = _pair("dilation", dilation, 1)
    down, across = gaps[0] * (int(weight.shape[2]) - 1), gaps[1] * (int(weight.shape[3]) - 1)
    if not isinstance(padding, str):
        rows, columns = _pair("padding", padding, 0)
        sides = rows, rows, columns, columns
    elif padding == "same":
        sides = down // 2, down - down // 2, across // 2, across - across // 2
    elif padding == "valid":
        sides = 0, 0, 0, 0
    else:
        raise ValueError(f"padding must be 'same', 'valid', an integer or a pair, not {padding!r}")
    if padding != "same" and (input.shape[-2] + 2 * sides[0] <= down or input.shape[-1] + 2 * sides[2] <= across):
        raise ValueError(
            f"the element spans {down + 1} x {across + 1} pixels, more than the padded input"
            f" {list(input.shape)}; use padding='same' or a smaller element"
        )
    return Window(*_pair("stride", stride, 1), *sides, *gaps, groups, sign)


def _apply(input: Tensor, weight: Tensor, window: Window, beta: float | None) -> Tensor:
    if input.dim() == 3:
        return _apply(input[None], weight, window, beta)[0]
    if weight.dtype != compute_dtype(input.dtype):
        weight = weight.to(compute_dtype(input.dtype))
    # torch.onnx is slow to import, and nothing is being exported unless it has been.
    exporting = "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()
    return (onnx.max_plus if exporting else max_plus)(input, weight, window, _check_beta(beta))


def dilation2d(
    input: Tensor,
    weight: Tensor,
    stride: Size = 1,
    padding: str | Size = "same",
    dilation: Size = 1,
    groups: int = 1,
    beta: float | None = None,
) -> Tensor:
    """The maximum of `input + weight` over each window and each group's channels. The element is not flipped."""
    return _apply(input, weight, _window(input, weight, stride, padding, dilation, groups, 1), beta)


def erosion2d(
    input: Tensor,
    weight: Tensor,
    stride: Size = 1,
    padding: str | Size = "same",
    dilation: Size = 1,
    groups: int = 1,
    beta: float | None = None,
) -> Tensor:
    """The minimum of `input - weight` over each window and each group's channels."""
    return _apply(input, weight, _window(input, weight, stride, padding, dilation, groups, -1), beta)


def _there_and_back(
    input: Tensor, weight: Tensor, dilation: Size, groups: int, beta: float | None, sign: int
) -> Tensor:
    """One operation, then its adjoint: the dual, with the element flipped and its channels transposed."""
    window = _window(input, weight, 1, "same", dilation, groups, sign)
    adjoint = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3)
    mirrored = Window(
        1, 1, window.bottom, window.top, window.right, window.left, window.dilation_h, window.dilation_w, groups, -sign
    )
    between = _apply(input.to(compute_dtype(input.dtype)), weight, window, beta)
    return _apply(between, adjoint, mirrored, beta).to(input.dtype)


def opening2d(input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None) -> Tensor:
    """Erosion, then the adjoint dilation: removes bright detail that the element does not fit into."""
    return _there_and_back(input, weight, dilation, groups, beta, -1)


def closing2d(input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None) -> Tensor:
    """Dilation, then the adjoint erosion: fills dark detail that the element does not fit into."""
    return _there_and_back(input, weight, dilation, groups, beta, 1)


def gradient2d(input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None) -> Tensor:
    """Dilation minus erosion: the strength of edges, in `weight.shape[0]` channels."""
    arguments = input, weight, 1, "same", dilation, groups, beta
    return dilation2d(*arguments) - erosion2d(*arguments)


def top_hat2d(input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None) -> Tensor:
    """The input minus its opening: the bright detail alone."""
    return input - opening2d(input, weight, dilation, groups, beta)


def black_hat2d(
    input: Tensor, weight: Tensor, dilation: Size = 1, groups: int = 1, beta: float | None = None
) -> Tensor:
    """The closing minus the input: the dark detail alone."""
    return closing2d(input, weight, dilation, groups, beta) - input


def flat_element(mask: Tensor) -> Tensor:
    """A footprint as weights of the same shape: 0 where `mask` is true, and `-inf` elsewhere."""
    mask = torch.as_tensor(mask)
    return torch.zeros(mask.shape, device=mask.device).masked_fill(mask == 0, -math.inf)
