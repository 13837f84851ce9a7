"""Laying tensors out for the kernel, and launching it."""

from typing import Any

import torch
from torch import Tensor

from ..runtime.layouts import in_blocks, norm_table, remembered
from ..runtime.products import BLOCK, LANES, TILE
from ..runtime.sizes import ceil_div, round_up
from ..runtime.threads import address_of, launch, scratch, with_huge_pages
from ..shortcuts import Norm
from .kernel import TASK_PIXELS, mlp_kernel


def _constants(expand: Tensor, reduce: Tensor, *norm: Any) -> tuple[Tensor, ...]:
    return in_blocks(expand).contiguous(), in_blocks(reduce).contiguous(), norm_table(Norm(*norm))


def residual_mlp(input: Tensor, residual: Tensor, expand: Tensor, norm: Norm, reduce: Tensor) -> Tensor:
    """The images are channels-last, dense and of one size. The weights are those of 1 x 1 convolutions."""
    hidden, channels = expand.shape[:2]
    pixels, pitch = input.numel() // channels, round_up(hidden, BLOCK)
    tasks = ceil_div(pixels, TASK_PIXELS)
    threads = min(tasks, torch.get_num_threads())
    own_bytes = 4 * (2 * LANES + TILE * BLOCK + TASK_PIXELS * pitch)  # a tile's offsets and products, and hidden pixels
    buffers, output = scratch(threads * own_bytes), with_huge_pages(torch.empty_like(residual))
    tensors = input, residual, output, *remembered(_constants, expand, reduce, *norm)
    sizes = own_bytes, tasks, pixels, channels, hidden, pitch
    launch(mlp_kernel(), threads, buffers.data_ptr(), *sizes, *map(address_of, tensors))
    return output
