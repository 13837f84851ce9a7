"""The CPU back end: chooses a kernel, shares the work between threads and launches it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import reference
from ..window import Gradients, Window, compute_dtype, empty_images, is_channels_last
from . import exponential
from .hard import backward_kernel, forward_kernel
from .launch import launch
from .plan import Tiling, scatter_plan, tiling
from .soft import soft_kernel

_SUMS_PER_THREAD = 200_000  # waking a thread for less costs more than it saves
_SUMS_PER_OUTPUT = 20  # what reading and writing one costs, counted in sums
_TASKS_PER_THREAD = 8  # evens out threads that start late or run slowly


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _threads(outputs: Tensor, sums_each: int) -> int:
    return min(
        torch.get_num_threads(), 1 + outputs.numel() * (sums_each + _SUMS_PER_OUTPUT) // _SUMS_PER_THREAD
    )


def _tiling(input: Tensor, weight: Tensor, window: Window, beta: float) -> Tiling:
    return tiling(input.shape, weight.shape, window, weight.itemsize, is_channels_last(input), beta)


def _packed(weight: Tensor, plan: Tiling) -> Tensor:
    """The weights in the order in which the kernel's lanes read them."""
    if plan.lane_channels is None:
        return weight
    return weight.flatten(1)[plan.lane_channels].transpose(1, 2).contiguous()


def _hard_forward(
    input: Tensor, weight: Tensor, output: Tensor, winners: Tensor | None, window: Window
) -> bool:
    plan = _tiling(input, weight, window, 0.0)
    kernel = forward_kernel(
        _name(input.dtype),
        None if winners is None else _name(winners.dtype),
        plan.lanes,
        plan.rows,
        plan.columns,
    )
    threads = _threads(output, math.prod(weight.shape[1:]))
    runs = min(input.shape[0] * plan.tiles * plan.slabs, threads * _TASKS_PER_THREAD if threads > 1 else 1)
    parts = min(plan.blocks_per_slab, threads // math.gcd(threads, runs)) if runs < 4 * threads else 1
    return launch(
        kernel,
        threads,
        plan=plan.record.address,
        tasks=runs * parts,
        parts=parts,
        scratch_bytes=plan.scratch_bytes,
        weight=_packed(weight, plan),
        images=(input, output, winners, None),
    )


def _spread_nan(
    input: Tensor, weight: Tensor, output: Tensor, winners: Tensor | None, window: Window
) -> None:
    """The kernel passes over NaN pixels. A flat dilation of where they are finds the windows that hold one."""
    marked = torch.full_like(input, -math.inf).masked_fill_(input.isnan(), 0)
    reached, first = torch.empty_like(output), None if winners is None else torch.empty_like(winners)
    flat = torch.zeros_like(weight).masked_fill_(weight == -math.inf, -math.inf)
    _hard_forward(marked, flat, reached, first, window._replace(sign=1))
    output.masked_fill_(hit := reached == 0, math.nan)
    if winners is not None and first is not None:
        torch.where(hit, first, winners, out=winners)


def _soft_forward(
    input: Tensor, weight: Tensor, output: Tensor, sums: Tensor, window: Window, beta: float
) -> None:
    if exponential.forward(input, weight, output, sums, window, beta):
        return
    plan, untrusted = _tiling(input, weight, window, beta), sums == exponential.UNTRUSTED
    # The kernel reads each tile's marks before it writes that tile's totals over them.
    best, totals = torch.empty_like(output), untrusted.to(output.dtype)
    threads = _threads(output, 8 * math.prod(weight.shape[1:]))
    runs = min(input.shape[0] * plan.tiles, threads * _TASKS_PER_THREAD)
    parts = min(plan.slabs, -(-threads // runs))
    launch(
        soft_kernel(_name(input.dtype), plan.lanes, False),
        threads,
        plan=plan.record.address,
        tasks=runs * parts,
        parts=parts,
        scratch_bytes=plan.scratch_bytes,
        weight=_packed(weight, plan),
        images=(input, best, totals, totals),
    )
    best.add_(totals.clamp_(min=1).log_(), alpha=1 / beta).mul_(window.sign)
    torch.where(untrusted, best, output, out=output)


def _is_irregular(weight: Tensor) -> bool:
    """A NaN or `+inf` weight is a diverged network: it needs the right answer, but not quickly."""
    return not float(weight.max()) < math.inf


def forward(
    input: Tensor, weight: Tensor, output: Tensor, state: Tensor | None, window: Window, beta: float
) -> None:
    if input.dtype != weight.dtype:
        precise = torch.empty_like(output, dtype=weight.dtype)
        forward(input.to(weight.dtype), weight, precise, state, window, beta)
        output.copy_(precise)
    elif _is_irregular(weight):
        reference.forward(input, weight, output, state, window, beta)
    elif beta:
        _soft_forward(
            input, weight, output, torch.empty_like(output) if state is None else state, window, beta
        )
        if math.isnan(input.amax()):
            _spread_nan(input, weight, output, None, window)
    elif _hard_forward(input, weight, output, state, window):
        _spread_nan(input, weight, output, state, window)


def _shares(threads: int, images: int, groups: int, partial_sums: int) -> tuple[int, int]:
    """Into how many ranges to cut the images, each with its own sums for the weight, and the groups."""
    runs = max(1, min(threads, images, partial_sums))
    return runs, min(groups, threads // runs)


def _weight_gradient(sums: Tensor, window: Window, dtype: torch.dtype) -> Tensor:
    total = (sums.sum(0) if len(sums) > 1 else sums[0]).to(dtype)
    return total if window.sign > 0 else total.neg_()


def hard_backward(
    grad: Tensor,
    winners: Tensor,
    input_size: Sequence[int],
    weight_size: Sequence[int],
    window: Window,
    wanted: Sequence[bool],
) -> Gradients:
    dtype, weights = compute_dtype(grad.dtype), math.prod(weight_size)
    grad_input = empty_images(input_size, winners, dtype).zero_() if wanted[0] else None
    strides = (0, 0, 0, 0) if grad_input is None else grad_input.stride()
    plan = scatter_plan(tuple(input_size), strides, tuple(weight_size), window, is_channels_last(winners))
    threads = _threads(grad, 30)
    runs, parts = _shares(threads, len(grad), window.groups, grad.numel() // weights)
    # A float32 sum of millions of gradients drifts. Where each weight gets few, float64 would only cost memory.
    sum_dtype = torch.float64 if weights <= 1 << 14 or grad.numel() > 64 * weights else dtype
    sums = torch.zeros((runs, *weight_size), dtype=sum_dtype, device="cpu") if wanted[1] else None
    launch(
        backward_kernel(_name(dtype), _name(winners.dtype), _name(sum_dtype), *wanted),
        threads,
        plan=plan.address,
        tasks=runs * parts,
        parts=parts,
        weight_sums=sums,
        images=(None, grad.to(dtype), winners, grad_input),
    )
    return (
        None if grad_input is None else grad_input.to(grad.dtype),
        None if sums is None else _weight_gradient(sums, window, dtype),
    )


def _direct_backward(
    grad: Tensor, input: Tensor, weight: Tensor, window: Window, beta: float
) -> tuple[Tensor, Tensor]:
    plan = _tiling(input, weight, window, beta)
    threads = _threads(grad, 16 * math.prod(weight.shape[1:]))
    runs, parts = _shares(threads, len(grad), plan.slabs, max(threads // 2, (1 << 19) // weight.numel()))
    grad_input = empty_images(input.shape, input, input.dtype).zero_()
    sums = weight.new_zeros((runs, *weight.shape), dtype=torch.float64)
    launch(
        soft_kernel(_name(input.dtype), plan.lanes, True),
        threads,
        plan=plan.record.address,
        tasks=runs * parts,
        parts=parts,
        scratch_bytes=plan.scratch_bytes,
        weight=_packed(weight, plan),
        weight_sums=sums,
        images=(input, grad, grad, grad_input),
    )
    return grad_input, _weight_gradient(sums, window, weight.dtype)


def soft_backward(
    grad: Tensor,
    state: Tensor,
    input: Tensor,
    weight: Tensor,
    window: Window,
    beta: float,
    wanted: Sequence[bool],
) -> Gradients:
    if _is_irregular(weight) or math.isnan(input.amax()):
        return reference.soft_backward(grad, state, input, weight, window, beta, wanted)
    dtype, grad, input = grad.dtype, grad.to(weight.dtype), input.to(weight.dtype)
    gradients = exponential.backward(grad, state, input, weight, window, beta, wanted)
    if gradients is None:
        gradients = _direct_backward(grad, input, weight, window, beta)
    elif float(state.amax()) == exponential.UNTRUSTED:
        rest = _direct_backward(
            torch.where(state == exponential.UNTRUSTED, grad, 0), input, weight, window, beta
        )
        for gradient, more in zip(gradients, rest, strict=True):
            if gradient is not None:
                gradient += more
    return None if gradients[0] is None else gradients[0].to(dtype), gradients[1]
