"""Choosing a kernel for a call and sharing its work between threads. Shapes repeat, so this is cached."""

import functools
import math

import torch
from torch import Tensor

from ...runtime.compiler import dtype_name
from ...runtime.simd import WIDE
from ..window import Window, compute_dtype
from .hard import forward_kernel
from .inner_loops import LONG_RUN
from .launch import Job
from .plan import tiling
from .scatter import scatter_kernel
from .scatter_plan import Sizes, scatter_plan
from .sieve import sieve_kernel
from .sieve_plan import sieve_plan
from .soft import soft_kernel
from .strip_plan import strips
from .strips import strip_backward_kernel, strip_forward_kernel

# Work is counted in the sums of the hard maximum's inner loop.
_WORK_PER_THREAD = 400_000  # waking a thread for less costs more than it saves
_WORK_PER_OUTPUT = 20
_WORK_PER_SCATTER = 50
_WORK_PER_EXPONENTIAL = 10
_WORK_PER_STRIP_OUTPUT = 6
_GATHERED_TAPS = 25 if WIDE else 9  # gathering costs more with each, and scattering does not
_RUNS_FROM_TAPS = 512 if WIDE else 128  # from here it is quicker to find a winner's run of taps, and then search that
_TASKS_PER_THREAD = 8  # evens out threads that start late or run slowly


def _worthwhile(threads: int, output_size: Sizes, work_each: int) -> int:
    return min(threads, 1 + math.prod(output_size) * work_each // _WORK_PER_THREAD)


def _free_shares(threads: int, units: int, divisible: int) -> tuple[int, int]:
    """Many tasks, for work that may be done in any order."""
    runs = min(units, threads * _TASKS_PER_THREAD if threads > 1 else 1)
    return runs, min(divisible, threads // math.gcd(threads, runs)) if runs < 4 * threads else 1


def _fixed_shares(threads: int, images: int, divisible: int, most_runs: int) -> tuple[int, int]:
    """A task a thread. Each run of images has its own sums for the weight, which costs memory."""
    runs = max(1, min(threads, images, most_runs))
    return runs, min(divisible, threads // runs)


@functools.lru_cache(maxsize=512)
def hard_forward_job(
    input_size: Sizes,
    weight_size: Sizes,
    window: Window,
    dtype: torch.dtype,
    winners: torch.dtype | None,
    channels_last: bool,
    threads: int,
) -> tuple[Job, Tensor | None]:
    """The job, and the order in which it wants the weights."""
    itemsize, taps = compute_dtype(dtype).itemsize, math.prod(weight_size[1:])
    run = 0 if winners is None else 1 if taps < _RUNS_FROM_TAPS else LONG_RUN
    plan = tiling(input_size, weight_size, window, itemsize, channels_last, 0.0, track=run == 1)
    kernel = forward_kernel(
        dtype_name(dtype), winners and dtype_name(winners), plan.lanes, plan.rows, plan.columns, run
    )
    work = taps + _WORK_PER_OUTPUT
    images, _, *planes, _, _ = output_size = window.output_size(input_size, weight_size)
    threads = _worthwhile(threads, output_size, work)
    shares = _free_shares(threads, images * math.prod(planes) * plan.tiles * plan.slabs, plan.blocks_per_slab)
    return Job(kernel, plan.record, threads, input_size[0], *shares, plan.scratch_bytes), plan.lane_channels


@functools.lru_cache(maxsize=512)
def sieve_job(
    input_size: Sizes,
    weight_size: Sizes,
    window: Window,
    dtype: torch.dtype,
    winners: torch.dtype | None,
    channels_last: bool,
    threads: int,
) -> tuple[Job, int] | None:
    """The job and its block of outputs. None unless the sieve may be quicker than tiles."""
    if len(input_size) != 4 or dtype == torch.float64:
        return None
    plan = sieve_plan(input_size, weight_size, window, channels_last, winners is not None)
    if plan is None:
        return None
    kernel = sieve_kernel(dtype_name(dtype), winners and dtype_name(winners), plan.block)
    units = input_size[0] * window.groups * plan.tiles
    parts = _free_shares(threads, units, plan.blocks)[1]
    return Job(kernel, plan.record, threads, input_size[0], units, parts, plan.scratch_bytes), plan.block


@functools.lru_cache(maxsize=512)
def soft_job(
    input_size: Sizes,
    weight_size: Sizes,
    window: Window,
    dtype: torch.dtype,
    beta: float,
    backward: bool,
    channels_last: bool,
    threads: int,
) -> tuple[Job, Tensor | None]:
    plan = tiling(input_size, weight_size, window, dtype.itemsize, channels_last, beta)
    work = math.prod(weight_size[1:]) * _WORK_PER_EXPONENTIAL + _WORK_PER_OUTPUT
    threads = _worthwhile(threads, window.output_size(input_size, weight_size), work)
    if backward:
        most_runs = max(threads // 2, (1 << 20) // math.prod(weight_size))  # float64 sums are twice the size
        shares = _fixed_shares(threads, input_size[0], plan.slabs, most_runs)
    else:
        shares = _free_shares(threads, input_size[0] * plan.tiles, plan.slabs)
    kernel = soft_kernel(dtype_name(dtype), plan.lanes, backward)
    return Job(kernel, plan.record, threads, input_size[0], *shares, plan.scratch_bytes), plan.lane_channels


@functools.lru_cache(maxsize=512)
def scatter_job(
    output_size: Sizes,
    weight_size: Sizes,
    strides: tuple[Sizes, Sizes, Sizes],
    window: Window,
    dtype: torch.dtype,
    winners: torch.dtype,
    wanted: tuple[bool, ...],
    threads: int,
) -> tuple[Job, int, torch.dtype]:
    """The job, and the number and dtype of the partial sums that it needs for the weight."""
    threads = _worthwhile(threads, output_size, _WORK_PER_SCATTER)
    outputs_per_weight = math.prod(output_size) // math.prod(weight_size)
    # Threads that write to neighbouring channels of one pixel would fight over its cache line.
    divisible = max(1, window.groups // 32) if strides[1][1] == 1 else window.groups
    runs, parts = _fixed_shares(threads, output_size[0], divisible, outputs_per_weight)
    halves = all(wanted) and threads >= 2 * runs and (divisible < 4 * threads // runs)
    parts = min(parts, threads // runs // 2) if halves else parts
    copies = 4 if outputs_per_weight > 256 * runs else 1
    # A float32 sum of a great many gradients drifts. Where each weight gets few, float64 would only cost time.
    sum_dtype = torch.float64 if outputs_per_weight > 64 else compute_dtype(dtype)
    kernel = scatter_kernel(dtype_name(dtype), dtype_name(winners), dtype_name(sum_dtype), *wanted)
    plan = scatter_plan(output_size, weight_size, strides, window, parts, halves, copies)
    return Job(kernel, plan, threads, output_size[0], runs, parts * (1 + halves)), runs * copies, sum_dtype


@functools.lru_cache(maxsize=512)
def strip_job(
    input_size: Sizes,
    weight_size: Sizes,
    window: Window,
    strides: Sizes,
    channels_last: bool,
    dtype: torch.dtype,
    winners: torch.dtype | None,
    backward: bool,
    threads: int,
) -> Job | None:
    """`strides` are the input's or, going back, the gradient's. None unless strips are the quickest way."""
    taps = math.prod(weight_size[1:])
    if backward and taps > _GATHERED_TAPS:
        return None
    track = winners is not None and not backward
    plan = strips(input_size, weight_size, window, strides, channels_last, dtype.itemsize, backward, track)
    if plan is None:
        return None
    work = (taps + _WORK_PER_STRIP_OUTPUT) * (1 if winners is None else 2)
    threads = min(_worthwhile(threads, window.output_size(input_size, weight_size), work), plan.units)
    build = strip_backward_kernel if backward else strip_forward_kernel
    kernel = build(dtype_name(dtype), winners and dtype_name(winners), plan.rows)
    tasks = threads if backward else _free_shares(threads, plan.units, 1)[0]
    return Job(kernel, plan.record, threads, input_size[0], tasks, 1, plan.scratch_bytes)
