"""The operator in plain torch, a tap at a time, in memory that does not grow with the window.

It is the oracle for the fused kernels, and serves the devices that have none.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .window import NO_WINNER, Gradients, Window, compute_dtype, empty_images


class _Tap(NamedTuple):
    number: int
    reads: tuple[slice | int | None, ...]  # into [N, groups, in, *pixels]; keeps an axis for the outputs
    writes: tuple[slice, ...]  # into [N, groups, out, *pixels]: the outputs whose tap lies in the image


def _overlap(offset: int, stride: int, inputs: int, outputs: int) -> tuple[slice, slice] | None:
    first = max(0, -(offset // stride))
    last = min(outputs - 1, (inputs - 1 - offset) // stride)
    if first > last:
        return None
    return slice(first * stride + offset, last * stride + offset + 1, stride), slice(first, last + 1)


def _taps(input_size: Sequence[int], weight_size: Sequence[int], window: Window) -> Iterator[_Tap]:
    sizes = zip(input_size[2:], window.output_size(input_size, weight_size)[2:], weight_size[2:], strict=True)
    overlaps = [
        [_overlap(tap * dilation - before, stride, inputs, outputs) for tap in range(taps)]
        for (stride, before, _, dilation), (inputs, outputs, taps) in zip(
            window.axes(len(input_size) - 2), sizes, strict=True
        )
    ]
    every = slice(None)
    for number, (channel, axes) in enumerate(itertools.product(range(weight_size[1]), itertools.product(*overlaps))):
        if all(axes):
            reads, writes = zip(*axes, strict=True)
            yield _Tap(number, (every, every, channel, None, *reads), (every, every, every, *writes))


def _grouped(images: Tensor, window: Window) -> Tensor:
    return images.unflatten(1, (window.groups, -1))


def _sums(input: Tensor, weight: Tensor, window: Window) -> Iterator[tuple[_Tap, Tensor]]:
    pixels = _grouped(input.to(weight.dtype) * window.sign, window)
    heights = weight.reshape(window.groups, weight.shape[0] // window.groups, -1, *[1] * (input.dim() - 2))
    for tap in _taps(input.shape, weight.shape, window):
        height = heights[:, :, tap.number]
        yield tap, (pixels[tap.reads] + height).masked_fill_(height == -math.inf, -math.inf)


def _maximum(input: Tensor, weight: Tensor, window: Window, winners: Tensor | None = None) -> Tensor:
    size = window.output_size(input.shape, weight.shape)
    best = _grouped(empty_images(size, input, weight.dtype).fill_(-math.inf), window)
    if winners is not None:
        winners = _grouped(winners.fill_(NO_WINNER), window)
    for tap, value in _sums(input, weight, window):
        so_far = best[tap.writes]
        if winners is not None:
            winners[tap.writes].masked_fill_(~((value <= so_far) | so_far.isnan()), tap.number)
        torch.maximum(so_far, value, out=so_far)
    return best


def _shares(input: Tensor, weight: Tensor, window: Window, beta: float, best: Tensor) -> Iterator[tuple[_Tap, Tensor]]:
    """Each tap's `exp(beta * (sum - best))`, and 0 where `best` is not finite."""
    for tap, value in _sums(input, weight, window):
        yield tap, value.sub_(best[tap.writes]).mul_(beta).exp_().nan_to_num_(0.0)


def _total(input: Tensor, weight: Tensor, window: Window, beta: float, best: Tensor) -> Tensor:
    total = torch.zeros_like(best)
    for tap, share in _shares(input, weight, window, beta, best):
        total[tap.writes] += share
    return total.clamp_(min=1)


def takes_volumes(beta: float) -> bool:
    return True


def forward(input: Tensor, weight: Tensor, output: Tensor, state: Tensor | None, window: Window, beta: float) -> None:
    best = _maximum(input, weight, window, None if beta else state)
    if beta:
        best += _total(input, weight, window, beta, best).log_().div_(beta)
        if state is not None:
            state.zero_()
    output.copy_(best.flatten(1, 2).mul_(window.sign))


def _accumulate(
    flows: Iterator[tuple[_Tap, Tensor]],
    state: Tensor,
    input_size: Sequence[int],
    weight_size: Sequence[int],
    window: Window,
    dtype: torch.dtype,
) -> Gradients:
    """Add up what flows back through each tap."""
    grad_input = empty_images(input_size, state, compute_dtype(dtype)).zero_()
    grad_weight = grad_input.new_zeros(weight_size)
    for tap, flow in flows:
        _grouped(grad_input, window)[tap.reads] += flow.sum(2, keepdim=True)
        grad_weight.flatten(1)[:, tap.number] = flow.sum((0, *range(3, flow.dim()))).flatten()
    return grad_input.to(dtype), grad_weight.mul_(window.sign)


def hard_backward(
    grad: Tensor,
    winners: Tensor,
    input_size: Sequence[int],
    weight_size: Sequence[int],
    window: Window,
    wanted: Sequence[bool],
) -> Gradients:
    grads, won = _grouped(grad.to(compute_dtype(grad.dtype)), window), _grouped(winners, window)
    flows = (
        (tap, torch.where(won[tap.writes] == tap.number, grads[tap.writes], 0))
        for tap in _taps(input_size, weight_size, window)
    )
    return _accumulate(flows, winners, input_size, weight_size, window, grad.dtype)


def soft_backward(
    grad: Tensor, state: Tensor, input: Tensor, weight: Tensor, window: Window, beta: float, wanted: Sequence[bool]
) -> Gradients:
    best = _maximum(input, weight, window)
    scale = _grouped(grad, window) / _total(input, weight, window, beta, best)
    scale.masked_fill_(~best.isfinite(), 0)
    flows = ((tap, share.mul_(scale[tap.writes])) for tap, share in _shares(input, weight, window, beta, best))
    return _accumulate(flows, state, input.shape, weight.shape, window, grad.dtype)


def at_winners(input: Tensor, weight: Tensor, winners: Tensor, window: Window) -> Tensor:
    """`input + sign * weight` at each output's winner: the hard maximum's derivative, as a linear map."""
    rank, tap = input.dim() - 2, winners.long().clamp(min=0)

    def numbers(axis: int) -> Tensor:
        return torch.arange(winners.shape[axis], device=input.device).view(-1, *[1] * (rank + 1 - axis))

    out = numbers(1)
    place = out // (weight.shape[0] // window.groups) * weight.shape[1] + tap // math.prod(weight.shape[2:])
    for axis, (stride, before, _, dilation) in enumerate(window.axes(rank), 2):
        within = tap // math.prod(weight.shape[axis + 1 :]) % weight.shape[axis]
        place = place * input.shape[axis] + numbers(axis) * stride - before + within * dilation
    place = place.clamp(0, math.prod(input.shape[1:]) - 1)
    pixels = input.flatten(1).gather(1, place.flatten(1)).view(winners.shape)
    picked = pixels + window.sign * weight.flatten(1)[out, tap]
    return torch.where(winners == NO_WINNER, 0, picked).to(input.dtype)
