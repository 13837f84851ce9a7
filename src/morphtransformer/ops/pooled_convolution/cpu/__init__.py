"""Laying tensors out for the kernels, and launching them. Images are channels-last and dense."""

import torch
from torch import Tensor
from torch.nn import functional

from ...runtime.sizes import round_up
from ...runtime.threads import address_of, launch, scratch, with_huge_pages
from ..geometry import Geometry
from .backward import backward_kernel
from .forward import NOT_FINITE, forward_kernel
from .plan import BLOCK, plan_for

_TASKS_PER_THREAD = 4  # evens out threads that start late or run slowly


def _padded(tensor: Tensor, length: int) -> Tensor:
    """Along its last axis, with zeros."""
    return tensor if tensor.shape[-1] == length else functional.pad(tensor, (0, length - tensor.shape[-1]))


def _empty_images(*size: int) -> Tensor:
    return with_huge_pages(torch.empty(size, dtype=torch.float32, device="cpu", memory_format=torch.channels_last))


def _sharing(images: int) -> tuple[int, int]:
    """The threads, and their tasks."""
    threads = min(images, torch.get_num_threads())
    return threads, min(images, threads * _TASKS_PER_THREAD) if threads > 1 else 1


def forward(
    input: Tensor, weight: Tensor, element: Tensor, geometry: Geometry, track: bool
) -> tuple[Tensor, Tensor | None] | None:
    """The output and, to `track`, its winners. None if the map holds a value that is not finite."""
    plan, count, outputs = plan_for(geometry, False), len(input), round_up(geometry.outputs, BLOCK)
    filters = _padded(weight.permute(2, 3, 1, 0), outputs).unflatten(3, (-1, BLOCK)).movedim(3, 0).contiguous()
    heights = _padded(element.flatten(1).mT, outputs).contiguous()
    output = _empty_images(count, geometry.outputs, *geometry.output_size)
    winners = input.new_empty((count, *geometry.output_size, outputs), dtype=torch.int8) if track else None
    threads, tasks = _sharing(count)
    buffers = scratch(threads * plan.scratch_bytes)
    tensors = map(address_of, (input, filters, heights, output, winners))
    seen = launch(forward_kernel(), threads, plan.record.address, buffers.data_ptr(), count, tasks, *tensors)
    return None if seen[NOT_FINITE] else (output, winners)


def backward(
    grad: Tensor, winners: Tensor, input: Tensor, weight: Tensor, geometry: Geometry, spreads: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    """The gradients of the input, if it `spreads` to that, and of the weight and the element."""
    plan, count, (rows, columns) = plan_for(geometry, spreads), len(input), geometry.kernel
    threads, tasks = _sharing(count)
    filters = _padded(weight.permute(0, 2, 3, 1), plan.depth).contiguous() if spreads else None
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
