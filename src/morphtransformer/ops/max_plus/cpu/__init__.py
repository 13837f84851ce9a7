"""The CPU back end, on Numba kernels."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ...runtime.threads import with_huge_pages
from .. import reference
from ..window import Gradients, Window, compute_dtype, empty_images, is_channels_last, layout_of
from . import exponential
from .jobs import hard_forward_job, scatter_job, sieve_job, soft_job, strip_job
from .launch import GAVE_UP, IRREGULAR_WEIGHT, NAN_PIXEL, launch, launch_strips
from .scatter_plan import Sizes
from .sieve_plan import packed_for_sieve


def takes_volumes(beta: float) -> bool:
    return not beta


def _packed(weight: Tensor, lane_channels: Tensor | None) -> Tensor:
    """The weights in the order in which the kernel's lanes read them."""
    return weight if lane_channels is None else weight.flatten(1)[lane_channels].mT.contiguous()


def _launch_hard(
    input: Tensor, weight: Tensor, output: Tensor, winners: Tensor | None, window: Window
) -> Sequence[int]:
    sizes, winner_dtype = (input.shape, weight.shape, window), None if winners is None else winners.dtype
    threads = torch.get_num_threads()
    output, winners = with_huge_pages(output), None if winners is None else with_huge_pages(winners)
    # A converted copy of the input need not have the layout that the output was given.
    if job := strip_job(*sizes, input.stride(), is_channels_last(output), input.dtype, winner_dtype, False, threads):
        return launch_strips(job, weight, input, winners, output)
    settings = *sizes, input.dtype, winner_dtype, is_channels_last(input), threads
    if (sieve := sieve_job(*settings)) and (packed := packed_for_sieve(weight, window.groups, sieve[1])) is not None:
        seen = launch(sieve[0], packed, None, input, output, winners, None)
        if not seen[GAVE_UP]:
            return seen
    job, lanes = hard_forward_job(*settings)
    return launch(job, _packed(weight, lanes), None, input, output, winners, None)


def _spread_nan(input: Tensor, weight: Tensor, output: Tensor, winners: Tensor | None, window: Window) -> None:
    """The kernels pass over NaN pixels. A flat dilation of where they are finds the windows that hold one."""
    marked = torch.full_like(input, -math.inf).masked_fill_(input.isnan(), 0)
    reached, first = torch.empty_like(output), None if winners is None else torch.empty_like(winners)
    flat = torch.zeros_like(weight).masked_fill_(weight == -math.inf, -math.inf)
    _launch_hard(marked, flat, reached, first, window._replace(sign=1))
    output.masked_fill_(hit := reached == 0, math.nan)
    if winners is not None and first is not None:
        torch.where(hit, first, winners, out=winners)


def _is_irregular(weight: Tensor) -> bool:
    """A NaN or `+inf` weight is a diverged network: it needs the right answer, but not quickly."""
    return not float(weight.max()) < math.inf


def _soft_forward(input: Tensor, weight: Tensor, output: Tensor, sums: Tensor, window: Window, beta: float) -> None:
    if exponential.forward(input, weight, output, sums, window, beta):
        return
    if _is_irregular(weight):
        return reference.forward(input, weight, output, None, window, beta)
    job, lanes = soft_job(
        input.shape, weight.shape, window, input.dtype, beta, False, is_channels_last(input), torch.get_num_threads()
    )
    launch(job, _packed(weight, lanes), None, input, output, sums, None)
    if math.isnan(input.amax()):
        _spread_nan(input, weight, output, None, window)


def forward(input: Tensor, weight: Tensor, output: Tensor, state: Tensor | None, window: Window, beta: float) -> None:
    if input.dtype == torch.float16 or (beta and input.dtype == torch.bfloat16):
        precise = torch.empty_like(output, dtype=weight.dtype)
        forward(input.to(weight.dtype), weight, precise, state, window, beta)
        output.copy_(precise)
    elif beta:
        _soft_forward(input, weight, output, torch.empty_like(output) if state is None else state, window, beta)
    else:
        seen = _launch_hard(input, weight, output, state, window)
        if seen[IRREGULAR_WEIGHT]:
            reference.forward(input, weight, output, state, window, beta)
        elif seen[NAN_PIXEL]:
            _spread_nan(input, weight, output, state, window)


def _in_dtype(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)  # `to` takes a microsecond to do nothing


def _weight_gradient(sums: Tensor, window: Window, dtype: torch.dtype) -> Tensor:
    total = _in_dtype(sums.sum(0) if sums.shape[0] > 1 else sums[0], dtype)
    return total if window.sign > 0 else total.neg_()


def _gather(grad: Tensor, winners: Tensor, input_size: Sizes, weight_size: Sizes, window: Window) -> Gradients | None:
    """None if the window is one to scatter."""
    settings = is_channels_last(winners), grad.dtype, winners.dtype, True, torch.get_num_threads()
    job = strip_job(input_size, weight_size, window, winners.stride(), *settings)
    if not (job and winners.is_contiguous(memory_format=layout_of(winners))):
        return None
    if grad.stride() != winners.stride():
        in_place = strip_job(input_size, weight_size, window, grad.stride(), *settings)
        job, grad = (in_place, grad) if in_place else (job, torch.empty_like(winners, dtype=grad.dtype).copy_(grad))
    grad_input = with_huge_pages(empty_images(input_size, winners, grad.dtype))
    grad_weight = grad.new_empty(weight_size, dtype=compute_dtype(grad.dtype))
    launch_strips(job, grad_weight, grad, winners, grad_input)
    return grad_input, grad_weight


def _scatter(
    grad: Tensor, winners: Tensor, input_size: Sizes, weight_size: Sizes, window: Window, wanted: Sequence[bool]
) -> Gradients:
    grad_input = with_huge_pages(empty_images(input_size, winners, grad.dtype)).zero_() if wanted[0] else None
    strides = (grad.stride(), winners.stride(), (0,) * grad.dim() if grad_input is None else grad_input.stride())
    job, copies, sum_dtype = scatter_job(
        grad.shape, weight_size, strides, window, grad.dtype, winners.dtype, tuple(wanted), torch.get_num_threads()
    )
    sums = grad.new_zeros((copies, *weight_size), dtype=sum_dtype) if wanted[1] else None
    launch(job, None, sums, None, grad, winners, grad_input)
    return grad_input, None if sums is None else _weight_gradient(sums, window, grad.dtype)


def hard_backward(
    grad: Tensor,
    winners: Tensor,
    input_size: Sequence[int],
    weight_size: Sequence[int],
    window: Window,
    wanted: Sequence[bool],
) -> Gradients:
    problem, precise = (winners, tuple(input_size), tuple(weight_size), window), compute_dtype(grad.dtype)
    flows = grad.to(precise) if grad.dtype == torch.float16 else grad
    # A scatter adds up in the result itself, which must therefore be precise.
    grad_input, grad_weight = _gather(flows, *problem) or _scatter(_in_dtype(flows, precise), *problem, wanted)
    return None if grad_input is None else _in_dtype(grad_input, grad.dtype), grad_weight


def soft_backward(
    grad: Tensor, state: Tensor, input: Tensor, weight: Tensor, window: Window, beta: float, wanted: Sequence[bool]
) -> Gradients:
    flows, pixels = _in_dtype(grad, weight.dtype), _in_dtype(input, weight.dtype)
    found = exponential.backward(flows, state, pixels, weight, window, beta, wanted)
    if found is None and (_is_irregular(weight) or math.isnan(pixels.amax())):
        return reference.soft_backward(grad, state, input, weight, window, beta, wanted)
    grad_input, grad_weight = found or (None, None)
    if found is None or float(state.amax()) == exponential.UNTRUSTED:
        job, lanes = soft_job(
            pixels.shape,
            weight.shape,
            window,
            weight.dtype,
            beta,
            True,
            is_channels_last(pixels),
            torch.get_num_threads(),
        )
        grad_input = torch.zeros_like(pixels) if grad_input is None else grad_input
        sums = weight.new_zeros((job.runs, *weight.shape), dtype=torch.float64)
        marks = state if found else state.new_tensor(exponential.UNTRUSTED).expand_as(state)
        launch(job, _packed(weight, lanes), sums, pixels, flows, marks, grad_input)
        rest = _weight_gradient(sums, window, weight.dtype)
        grad_weight = rest if grad_weight is None else rest.add_(grad_weight)
    return None if grad_input is None else _in_dtype(grad_input, grad.dtype), grad_weight
