"""The CPU back end: shares the planes between threads."""

import torch
from torch import Tensor

from ...runtime import threads
from ...runtime.compiler import dtype_name
from ...runtime.simd import VECTOR_BYTES
from .kernel import BUFFERS, geodesic_kernel

_PIXELS_PER_THREAD = 8_000  # waking a thread for fewer costs more than it saves


def _launch(rounds: int, levels: Tensor, costs: Tensor, output: Tensor, *grads: Tensor) -> None:
    planes, height, width = levels.shape
    lanes = VECTOR_BYTES // levels.itemsize
    rows, columns = (-(-side // lanes) * lanes for side in (height, width))
    buffer_length = rows * columns + (max(rows, columns) + 2) * lanes
    workers = min(torch.get_num_threads(), planes, 1 + levels.numel() // _PIXELS_PER_THREAD)
    own_bytes = (BUFFERS + (4 * rounds if grads else 0)) * buffer_length * levels.itemsize
    scratch = threads.scratch(workers * own_bytes)
    addresses = [each.data_ptr() for each in (scratch, levels, costs, output, *grads)] + ([] if grads else [0, 0])
    sizes = planes, height, width, rows, columns, 4 * rounds, buffer_length, own_bytes
    threads.launch(geodesic_kernel(dtype_name(levels.dtype), bool(grads)), workers, *sizes, *addresses)


def forward(levels: Tensor, costs: Tensor, rounds: int) -> Tensor:
    output = torch.empty_like(levels)
    _launch(rounds, levels, costs, output)
    return output


def backward(levels: Tensor, costs: Tensor, grad: Tensor, rounds: int) -> tuple[Tensor, Tensor]:
    level_grad, cost_grad = torch.empty_like(levels), torch.empty_like(costs)
    _launch(rounds, levels, costs, level_grad, grad, cost_grad)
    return level_grad, cost_grad
