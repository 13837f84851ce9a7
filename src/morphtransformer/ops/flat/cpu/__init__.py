"""The CPU back end, on one Numba kernel for each width of pixel."""

import torch
from torch import Tensor

from ...runtime.threads import launch, scratch, with_huge_pages
from ..composition import Composition
from ..window import Window, is_interleaved
from .jobs import composed_job, plans_for
from .kernel import extreme_kernel

_HUGE_BYTES = 4 << 20  # this kernel is quicker than the page faults of a heap that is still growing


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
    kernel = extreme_kernel(input.itemsize, winner_size)
    source, target = input.data_ptr(), with_huge_pages(output, _HUGE_BYTES).data_ptr()
    winners_at = 0 if winners is None else with_huge_pages(winners, _HUGE_BYTES).data_ptr()
    for plan in plans_for(input.shape, input.dtype, window, sign, winner_size, interleaved, torch.get_num_threads()):
        buffers = scratch(plan.scratch_bytes)
        launch(kernel, plan.threads, plan.record.address, buffers.data_ptr(), source, target, winners_at, 0)
        source = target


def composed(
    input: Tensor, mask: bytes | None, size: tuple[int, ...], origin: tuple[int, ...], composition: Composition
) -> Tensor | None:
    """With no border and no gradient. None if it is to be put together from `forward`."""
    threads = torch.get_num_threads()
    job = composed_job(input.shape, input.stride(), input.dtype, size, mask, origin, composition, threads)
    if job is None:
        return None
    output, buffers = with_huge_pages(torch.empty_like(input), _HUGE_BYTES), scratch(job.scratch_bytes)
    spare = with_huge_pages(torch.empty_like(input), _HUGE_BYTES) if job.needs_spare else output
    scratch_at, at = buffers.data_ptr(), (input.data_ptr(), output.data_ptr(), spare.data_ptr())
    for plan, source, target, other in job.steps:
        launch(job.kernel, plan.threads, plan.record.address, scratch_at, at[source], at[target], 0, at[other])
    return output
