"""The sweeps that make up each pass. Images are channels-last and dense; the other tensors have a value a channel."""

import torch
from torch import Tensor

from ..runtime.sizes import ceil_div
from ..runtime.threads import launch, with_huge_pages
from .kernel import ACTIVATION, CORRECTION, MOMENTS, SLOPES, sweep_kernel

_TASK_VALUES = 1 << 15


def _sweep(sweep: int, input: Tensor, grad: Tensor | None, output: Tensor | None, *constants: Tensor) -> Tensor | None:
    """Returns the means of what it sums, in float64."""
    channels, table = input.shape[1], torch.stack(constants)
    pixels, task_pixels = input.numel() // channels, ceil_div(_TASK_VALUES, channels)
    tasks = ceil_div(pixels, task_pixels)
    sums = input.new_zeros((tasks, 2, channels)) if sweep in (MOMENTS, SLOPES) else None
    addresses = (0 if each is None else each.data_ptr() for each in (input, grad, output, table, sums))
    launch(sweep_kernel(), min(tasks, torch.get_num_threads()), sweep, pixels, channels, task_pixels, *addresses)
    return None if sums is None else sums.sum(0, dtype=torch.float64) / pixels


def moments(input: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and variance."""
    count, _, height, width = input.shape
    near_mean = input[:: ceil_div(count, 8), :, height // 2, :: ceil_div(width, 4)].mean((0, 2))  # keeps the digits
    offset, square = _sweep(MOMENTS, input, None, None, near_mean)  # type: ignore[misc]
    return (near_mean + offset).float(), (square - offset.square()).clamp_(min=0).float()


def forward(input: Tensor, mean: Tensor, scale: Tensor, bias: Tensor, in_place: bool) -> Tensor:
    output = input if in_place else with_huge_pages(torch.empty_like(input))
    _sweep(ACTIVATION, input, None, output, mean, scale, bias)
    return output


def backward(
    grad: Tensor, input: Tensor, mean: Tensor, deviation: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the input, the weight and the bias, where the mean and the deviation are the input's own."""
    grad, grad_input = grad.contiguous(memory_format=torch.channels_last), with_huge_pages(torch.empty_like(input))
    scale, pixels = weight / deviation, input.numel() // input.shape[1]
    slope, tilt = _sweep(SLOPES, input, grad, grad_input, mean, scale, bias).float()  # type: ignore[union-attr]
    tilt /= deviation
    _sweep(CORRECTION, input, None, grad_input, mean, scale, slope * scale, tilt * scale / deviation)
    return grad_input, tilt * pixels, slope * pixels
