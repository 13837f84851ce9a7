"""The operator and its backward pass, as runs of stages. They take float32 and float64.

Only the input is kept between the passes. The backward one repeats the steps, a few images at a time, which is quicker
than fetching every step's images back from memory.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import register
from ..flat.window import three_axes
from . import stages

_LIMIT = "soft_skeleton has no {}; use reverse-mode first derivatives, or compose it from flat.erode and flat.dilate"
_CPU_CHUNK_PIXELS = 1 << 17  # all steps of a chunk stay in the cache
_CHUNK_PIXELS = 1 << 24  # enough to fill a GPU


def _chunks(ndim: int, *tensors: Tensor) -> Iterator[Sequence[Tensor]]:
    """Contiguous `[images, depth, rows, columns]` parts of each tensor; views, if it is contiguous itself."""
    first = tensors[0]
    if first.dtype not in (torch.float32, torch.float64):  # the kernels follow raw addresses
        raise TypeError(f"this operator does not take {first.dtype}; call flat.soft_skeleton")
    if first.numel():
        extent = three_axes(first.shape[-ndim:])
        images = max(1, (_CPU_CHUNK_PIXELS if first.is_cpu else _CHUNK_PIXELS) // math.prod(extent))
        for parts in zip(*(tensor.reshape(-1, *extent).split(images) for tensor in tensors), strict=True):
            yield [part.contiguous() for part in parts]


def _runner(input: Tensor, ndim: int) -> Callable[..., None]:
    run = register.backend(__package__, input.device.type).run
    return lambda stage, *inputs, into: run(stage, ndim, inputs, into)


def _like_input(input: Tensor, *_: Any) -> Tensor:
    return input.new_empty(input.shape)


def _forward(input: Tensor, iterations: int, ndim: int) -> Tensor:
    output, run = _like_input(input), _runner(input, ndim)
    for image, skeleton in _chunks(ndim, input, output):
        eroded, spare = torch.empty_like(image), torch.empty_like(image)
        skeleton.zero_()
        for _ in range(iterations + 1):
            run(stages.erode, image, into=[eroded])
            run(stages.grow, image, eroded, skeleton, into=[skeleton])
            image, eroded, spare = eroded, spare, eroded
    return output


def _backward(input: Tensor, grad: Tensor, iterations: int, ndim: int) -> Tensor:
    result, run = _like_input(input), _runner(input, ndim)
    buffers: list[Tensor] = []
    for first, skeleton_grad, later in _chunks(ndim, input, grad.to(input.dtype).expand_as(input), result):
        if not buffers or len(buffers[0]) != len(first):
            buffers = [torch.empty_like(first) for _ in range(2 * iterations + 7)]
        older_grad, flow, winner, total, shares, *history = buffers
        images, skeletons = [first, *history[: iterations + 1]], history[iterations + 1 :]
        skeletons[0].zero_()
        for step in range(iterations + 1):
            run(stages.erode, images[step], into=[images[step + 1]])
            if step < iterations:
                run(stages.grow, *images[step : step + 2], skeletons[step], into=[skeletons[step + 1]])
        later.zero_()
        for step in reversed(range(iterations + 1)):
            before = *images[step : step + 2], skeletons[step]
            run(stages.undo_growth, *before, skeleton_grad, into=[older_grad, flow, winner])
            run(stages.undo_dilation, images[step], flow, winner, later, into=[total, shares])
            run(stages.undo_erosion, flow, total, shares, into=[later])
            skeleton_grad = older_grad
    return result


def _forward_mapped(info: Any, mapped: Any, input: Tensor, *others: int) -> Any:
    return forward.op(input.movedim(mapped[0], 0), *others), 0


def _backward_mapped(info: Any, mapped: Any, input: Tensor, grad: Tensor, *others: int) -> Any:
    return backward.op(*register.all_mapped_first(info, mapped, input, grad), *others), 0


forward = register.Operator(
    "soft_skeleton(Tensor input, int iterations, int ndim) -> Tensor", _forward, _like_input, _forward_mapped
)
backward = register.Operator(
    "soft_skeleton_backward(Tensor input, Tensor grad, int iterations, int ndim) -> Tensor",
    _backward, _like_input, _backward_mapped,
)  # fmt: skip
forward.differentiate_once(backward, _LIMIT)
