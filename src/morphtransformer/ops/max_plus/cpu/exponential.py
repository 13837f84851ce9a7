"""The soft maximum as an ordinary convolution of exponentials, where float32 has the range for it.

Pixels and weights are lowered by their maxima, so nothing overflows. A window far below those maxima
underflows instead. Its sum is then marked as `UNTRUSTED`, and the direct kernel computes that output.
"""

import math
import platform
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..window import Gradients, Window

UNTRUSTED = math.inf
_SMALLEST_POWER = -87.0  # exp of less is not a normal float32
_PRECISION = 16.5  # -ln of float32's rounding error
_LARGEST_SUM_POWER = 80.0  # leaves the backward pass room to divide small gradients by the largest sum
# Other platforms' convolutions may use Winograd or Fourier transforms, which lose small sums beside large.
_DIRECT_CONVOLUTION = platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()


class _Factors(NamedTuple):
    pixels: Tensor
    weights: Tensor
    offset: Tensor  # [N, out, 1, 1]: output = sign * (log(sum) / beta + offset)
    least_sum: float  # below this, what underflowed could matter


def _factors(input: Tensor, weight: Tensor, window: Window, beta: float) -> _Factors | None:
    if not (_DIRECT_CONVOLUTION and torch.backends.mkldnn.enabled and input.dtype == torch.float32):
        return None
    if weight.shape[:2] == (1, 1):  # torch convolves a lone channel more slowly than the direct kernel runs
        return None
    pixel_top = (input.amax if window.sign > 0 else input.amin)((1, 2, 3), keepdim=True)
    weight_top = weight.amax((1, 2, 3), keepdim=True)
    offset = weight_top.transpose(0, 1).add(pixel_top, alpha=window.sign)
    if not math.isfinite(offset.sum()):
        return None
    # Lifting uses the range above 1 too. It costs the output about lift / beta rounding errors.
    taps = math.prod(weight.shape[1:])
    lift = min((_LARGEST_SUM_POWER - math.log(taps)) / 2, 4 * beta)
    lifted = torch.scalar_tensor(lift, device="cpu")
    pixels, weights = input - pixel_top, weight - weight_top
    if weight.shape[1] == 1:  # a depthwise convolution gains more from this than the copy costs
        pixels = pixels.contiguous(memory_format=torch.channels_last)
    for powers, scale in ((pixels, beta * window.sign), (weights, beta)):
        torch.add(lifted, powers, alpha=scale, out=powers)
        # exp is many times slower where it underflows, and subnormal factors slow the convolution.
        torch.threshold_(powers.clamp_(min=_SMALLEST_POWER).exp_(), 2 * math.exp(_SMALLEST_POWER), 0)
    if any(extra := _uneven_padding(window)):
        pixels = functional.pad(pixels, extra)
    least_sum = taps * math.exp(_SMALLEST_POWER + lift + _PRECISION)
    return _Factors(pixels, weights, offset.sub_(2 * lift / beta), least_sum)


def _uneven_padding(window: Window) -> tuple[int, int, int, int]:
    across, down = window.left - window.right, window.top - window.bottom
    return max(across, 0), max(-across, 0), max(down, 0), max(-down, 0)


def _geometry(window: Window) -> tuple[object, ...]:
    """The arguments of `aten.convolution` from its stride to its groups."""
    padding = min(window.top, window.bottom), min(window.left, window.right)
    stride, dilation = (window.stride_h, window.stride_w), (window.dilation_h, window.dilation_w)
    return stride, padding, dilation, False, (0, 0), window.groups


def forward(input: Tensor, weight: Tensor, output: Tensor, sums: Tensor, window: Window, beta: float) -> bool:
    """Fills `sums`, and `output` where the sum is trusted. Returns whether every sum is."""
    factors = _factors(input, weight, window, beta)
    if factors is None:
        sums.fill_(UNTRUSTED)
        return False
    with torch.autocast("cpu", enabled=False):
        found = torch.ops.aten.convolution.default(factors.pixels, factors.weights, None, *_geometry(window))
    smallest = float(sums.copy_(found).amin())
    if smallest <= factors.least_sum:
        torch.threshold_(sums, factors.least_sum, UNTRUSTED)
        found.clamp_(min=factors.least_sum)
    torch.add(factors.offset.mul_(window.sign), found.log_(), alpha=window.sign / beta, out=output)
    return smallest > factors.least_sum


def backward(
    grad: Tensor, sums: Tensor, input: Tensor, weight: Tensor, window: Window, beta: float, wanted: Sequence[bool]
) -> Gradients | None:
    """The gradients through the trusted sums; None if this route cannot give them."""
    largest = max(float(grad.amax()), -float(grad.amin()))
    factors = _factors(input, weight, window, beta) if 1e-25 < largest < 1e25 else None
    if factors is None:
        return None
    # As large as it can be, if even a sum of one worst case for each output is not to overflow.
    scale = min(math.exp(_PRECISION) * math.prod(weight.shape[1:]) / grad.numel(), 1e3) / largest
    flow = torch.mul(grad, scale, out=torch.empty_like(sums)).div_(sums)
    grad_input, grad_weight, _ = torch.ops.aten.convolution_backward.default(
        flow, factors.pixels, factors.weights, None, *_geometry(window), (*wanted, False)
    )
    if wanted[0]:
        left, _, top, _ = _uneven_padding(window)
        grad_input = grad_input.mul_(factors.pixels).div_(scale)
        grad_input = grad_input[..., top : top + input.shape[2], left : left + input.shape[3]]
    if wanted[1]:
        grad_weight = grad_weight.mul_(factors.weights).div_(scale * window.sign)
    return grad_input if wanted[0] else None, grad_weight if wanted[1] else None
