"""The sweeps that make up each pass. Images are channels-last and dense; the other tensors have a value a channel."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..runtime.sizes import ceil_div
from ..runtime.threads import address_of, launch, with_huge_pages
from .kernel import ACTIVATION, CORRECTION, MOMENTS, SLOPES, sweep_kernel

_TASK_VALUES = 1 << 15


def _launch(
    sweep: int, table: Sequence[Tensor], input: Tensor, grad: Tensor | None = None, output: Tensor | None = None,
    task_pixels: int = 0,
) -> Tensor:  # fmt: skip
    """Returns each task's `[2, channels]` sums."""
    channels, constants = input.shape[1], torch.stack(tuple(table))
    pixels, task_pixels = input.numel() // channels, task_pixels or ceil_div(_TASK_VALUES, channels)
    tasks = ceil_div(pixels, task_pixels)
    sums = input.new_zeros((tasks if sweep in (MOMENTS, SLOPES) else 0, 2, channels))
    addresses = map(address_of, (input, grad, output, constants, sums))
    threads = min(tasks, torch.get_num_threads())
    launch(sweep_kernel(), threads, sweep, tasks, pixels, channels, task_pixels, *addresses)
    return sums


def moments(input: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and variance."""
    count, _, height, width = input.shape
    near_mean = input[:: ceil_div(count, 8), :, height // 2, :: ceil_div(width, 4)].mean((0, 2))  # keeps the digits
    offset, square = _launch(MOMENTS, [near_mean], input).sum(0, dtype=torch.float64) / (count * height * width)
    return (near_mean + offset).float(), (square - offset.square()).clamp_(min=0).float()


def sums_by_image(input: Tensor) -> Tensor:
    """`[N, 2, channels]`: of the values, and of their squares."""
    return _launch(MOMENTS, [input.new_zeros(input.shape[1])], input, task_pixels=input.shape[2] * input.shape[3])


def forward(input: Tensor, mean: Tensor, scale: Tensor, bias: Tensor, in_place: bool) -> Tensor:
    output = input if in_place else with_huge_pages(torch.empty_like(input))
    _launch(ACTIVATION, [mean, scale, bias], input, output=output)
    return output


def backward(
    grad: Tensor, input: Tensor, mean: Tensor, deviation: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the input, the weight and the bias, where the mean and the deviation are the input's own."""
    # A hook may have given the saved input other strides.
    grad, input = (each.contiguous(memory_format=torch.channels_last) for each in (grad, input))
    grad_input = with_huge_pages(torch.empty_like(input))
    scale, pixels = weight / deviation, input.numel() // input.shape[1]
    grad_bias, moment = _launch(SLOPES, [mean, scale, bias], input, grad, grad_input).sum(0)
    grad_weight = moment / deviation
    shift, tilt = grad_bias * scale / pixels, grad_weight * scale / (deviation * pixels)
    _launch(CORRECTION, [mean, scale, shift, tilt], input, output=grad_input)
    return grad_input, grad_weight, grad_bias
