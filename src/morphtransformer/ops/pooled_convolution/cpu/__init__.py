"""Laying tensors out for the kernels, and launching them. Images are channels-last and dense."""

from typing import Any

import torch
from torch import Tensor

from ...runtime.layouts import in_blocks, norm_table, padded, remembered
from ...runtime.products import BLOCK
from ...runtime.sizes import round_up
from ...runtime.threads import address_of, launch, scratch, with_huge_pages
from ...shortcuts import Norm
from ..geometry import Geometry
from .backward import backward_kernel
from .backward_plan import backward_plan
from .forward import NOT_FINITE, forward_kernel
from .forward_plan import forward_plan
from .winograd import mixed_filters

_TASKS_PER_THREAD = 4  # evens out threads that start late or run slowly


def _empty_images(*size: int) -> Tensor:
    return with_huge_pages(torch.empty(size, dtype=torch.float32, device="cpu", memory_format=torch.channels_last))


def _tasks_for(threads: int) -> int:
    return threads * _TASKS_PER_THREAD if threads > 1 else 1


def _constants(weight: Tensor, element: Tensor | None, step: int, *norm: Any) -> tuple[Tensor | None, ...]:
    heights = weight.new_zeros(1, len(weight)) if element is None else element.flatten(1).mT
    table = norm_table(Norm(*norm)) if norm else None
    return mixed_filters(in_blocks(weight), step), padded(heights).contiguous(), table


def forward(
    input: Tensor, weight: Tensor, element: Tensor | None, norm: Norm | None, geometry: Geometry, track: bool
) -> tuple[Tensor, Tensor | None] | None:
    """The output and, to `track`, its winners. None if the map holds a value that is not finite."""
    plan, count, outputs = forward_plan(geometry), input.shape[0], round_up(geometry.outputs, BLOCK)
    given: tuple[Any, ...] = weight, element, geometry.step[0], *(norm or ())
    constants = _constants(*given) if track else remembered(_constants, *given)
    output = _empty_images(count, geometry.outputs, *plan.output_size)
    winners = input.new_empty((count, *plan.output_size, outputs), dtype=torch.int8) if track else None
    height = plan.output_size[0]
    threads = min(count * height, torch.get_num_threads())
    # Few images are shared out by rows, in the fewest tasks: each convolves a band again where it starts.
    sharing = (count, height, _tasks_for(threads)) if count >= _tasks_for(threads) else (count * height, 1, threads)
    buffers = scratch(threads * plan.scratch_bytes)
    tensors = map(address_of, (input, *constants, output, winners))
    seen = launch(forward_kernel(), threads, plan.record.address, buffers.data_ptr(), *sharing, *tensors)
    return None if seen[NOT_FINITE] else (output, winners)


def backward(
    grad: Tensor, winners: Tensor, input: Tensor, weight: Tensor, geometry: Geometry, spreads: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    """The gradients of the input, if it `spreads` to that, and of the weight and the element."""
    plan, count, (rows, columns) = backward_plan(geometry, spreads), len(input), geometry.kernel
    threads = min(count, torch.get_num_threads())
    tasks = min(count, _tasks_for(threads))
    filters = padded(weight.permute(0, 2, 3, 1), plan.depth).contiguous() if spreads else None
    grad_input = _empty_images(*input.shape) if spreads else None
    filter_sums = input.new_zeros((tasks, geometry.outputs, rows, plan.padded_run))
    element_sums = input.new_zeros((tasks, geometry.taps, winners.shape[-1]))
    # A hook may have given the saved tensors other strides.
    grad, input = (each.contiguous(memory_format=torch.channels_last) for each in (grad, input))
    winners, buffers = winners.contiguous(), scratch(threads * plan.scratch_bytes)
    tensors = map(address_of, (input, filters, grad, winners, grad_input, filter_sums, element_sums))
    launch(backward_kernel(), threads, plan.record.address, buffers.data_ptr(), count, tasks, *tensors)
    grad_filters = filter_sums.sum(0)[..., : columns * plan.depth].unflatten(2, (columns, plan.depth))
    grad_element = element_sums.sum(0)[:, : geometry.outputs].mT.reshape(-1, 1, *geometry.element)
    return grad_input, grad_filters[..., : geometry.image[0]].permute(0, 3, 1, 2), grad_element
