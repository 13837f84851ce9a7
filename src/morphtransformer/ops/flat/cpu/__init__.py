"""The CPU back end, on one Numba kernel for each width of pixel."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...runtime.threads import launch, scratch, with_huge_pages
from ..window import Window, is_interleaved, three_axes
from .kernel import extreme_kernel
from .keys import coding_of, key_size
from .plan import Plan, plan_for

_HUGE_BYTES = 4 << 20  # this kernel is quicker than the page faults of a heap that is still growing
_LARGEST_BOX_AT_ONCE = 5  # a larger one takes a second launch, since tiles would overlap too much


@functools.lru_cache(maxsize=256)
def _job(
    shape: Sequence[int], dtype: torch.dtype, window: Window, sign: int, winner_size: int, interleaved: bool,
    threads: int,
) -> tuple[Any, list[Plan]]:  # fmt: skip
    """The kernel, and a plan for each of its launches."""
    spacing = shape[-window.ndim - 1] if interleaved else 1
    depth, height, width = three_axes(shape[-window.ndim :])
    width *= spacing
    images = math.prod(shape) // (depth * height * width)
    settings = key_size(dtype.itemsize, winner_size), coding_of(dtype, sign), threads
    if window.mask is None and window.size[0] > 1 and max(window.size) > _LARGEST_BOX_AT_ONCE:
        rectangle = Window(3, (0, *window.first[1:]), (1, *window.size[1:]))
        column = Window(3, (0, window.first[0], 0), (1, window.size[0], 1))  # with whole planes for rows
        plans = [
            plan_for(images, (depth, height, width), rectangle, spacing, *settings),
            plan_for(images, (1, depth, height * width), column, 1, *settings, in_place=True),
        ]
    elif (window.first[:2], window.size[:2]) == ((0, 0), (1, 1)) and not winner_size:  # every row is on its own
        plans = [plan_for(1, (1, images * depth * height, width), window, spacing, *settings)]
    else:
        plans = [plan_for(images, (depth, height, width), window, spacing, *settings)]
    return extreme_kernel(dtype.itemsize, winner_size), plans


def _launch(kernel: Any, plan: Plan, input: Tensor, output: Tensor, winners: Tensor | None) -> None:
    buffers, winners_at = scratch(plan.scratch_bytes), 0
    if winners is not None:
        winners_at = with_huge_pages(winners, _HUGE_BYTES).data_ptr()
    pixels_at = input.data_ptr(), with_huge_pages(output, _HUGE_BYTES).data_ptr()
    launch(kernel, plan.threads, plan.record.address, buffers.data_ptr(), *pixels_at, winners_at)


def forward(input: Tensor, output: Tensor, winners: Tensor | None, window: Window, sign: int) -> None:
    interleaved = False
    if not input.is_contiguous():
        interleaved = is_interleaved(input, window.ndim)
        input = input if interleaved else input.contiguous()
    if interleaved and winners is not None:  # the kernel would number the pixels of all channels together
        planar = input.new_empty(input.shape)
        forward(input.contiguous(), planar, winners, window, sign)
        output.copy_(planar)
        return
    winner_size = 0 if winners is None else winners.itemsize
    kernel, plans = _job(input.shape, input.dtype, window, sign, winner_size, interleaved, torch.get_num_threads())
    for plan in plans:
        _launch(kernel, plan, input, output, winners)
        input = output
