"""Volumes, on a back end that knows only images.

Each output plane becomes an image, whose channels are the input's at each tap of the window's depth. That keeps the
taps in the order of `weight[out].flatten()`, so the winners need no change. The planes are taken a few at a time,
because each is copied once for every such tap.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

from .window import Gradients, Window, compute_dtype, empty_images

_CHUNK = 1 << 20  # elements of the folded input or of the output


def _taps(slab: Tensor, taps: int, window: Window) -> list[Tensor]:
    """What each depth tap sees of a padded `[N, C, D, H, W]`, as views `[N, output planes, C, H, W]`."""
    span = slab.shape[2] - window.dilation_d * (taps - 1)
    starts = range(0, taps * window.dilation_d, window.dilation_d)
    return [slab[:, :, start : start + span : window.stride_d].transpose(1, 2) for start in starts]


def fold(slab: Tensor, taps: int, window: Window) -> Tensor:
    return torch.stack(_taps(slab, taps, window), 3).flatten(2, 3).flatten(0, 1)


class _Chunk(NamedTuple):
    images: slice
    outputs: slice  # planes
    inputs: slice  # the planes that those read in the volume
    inside: slice  # where they lie in the padded slab
    slab_size: tuple[int, ...]

    def planes(self, volumes: Tensor) -> Tensor:
        return volumes[self.images, :, self.outputs].transpose(1, 2)

    def as_images(self, volumes: Tensor, dtype: torch.dtype) -> Tensor:
        return self.planes(volumes).to(dtype, memory_format=torch.contiguous_format).contiguous().flatten(0, 1)

    def folded(self, input: Tensor, taps: int, window: Window) -> Tensor:
        slab = input.new_full(self.slab_size, -window.sign * math.inf)
        slab[:, :, self.inside] = input[self.images, :, self.inputs]
        return fold(slab, taps, window)


def _chunks(input_size: Sequence[int], weight_size: Sequence[int], window: Window) -> Iterator[_Chunk]:
    (images, channels, depth, *area), taps = input_size, weight_size[2]
    _, outputs, planes, *output_area = window.output_size(input_size, weight_size)
    each = max(channels * max(taps, window.stride_d) * math.prod(area), outputs * math.prod(output_area))
    count = max(1, max(_CHUNK, math.prod(input_size) // 8) // each)
    together = max(1, count // planes)
    for image in range(0, images, together):
        for plane in range(0, planes, count):
            batch, end = min(together, images - image), min(plane + count, planes)
            start = plane * window.stride_d - window.front
            length = (end - plane - 1) * window.stride_d + (taps - 1) * window.dilation_d + 1
            first = max(start, 0)
            last = max(first, min(start + length, depth))
            yield _Chunk(
                slice(image, image + batch), slice(plane, end), slice(first, last), slice(first - start, last - start),
                (batch, channels, length, *area),
            )  # fmt: skip


class ByPlanes(NamedTuple):
    """The passes of a back end, for `[N, C, D, H, W]`."""

    backend: ModuleType

    def forward(
        self, input: Tensor, weight: Tensor, output: Tensor, state: Tensor | None, window: Window, beta: float
    ) -> None:
        for chunk in _chunks(input.shape, weight.shape, window):
            targets = [chunk.planes(volumes) for volumes in (output, state) if volumes is not None]
            found = [target.new_empty(target.shape) for target in targets]
            planes, kept, *_ = *(images.flatten(0, 1) for images in found), None
            folded = chunk.folded(input, weight.shape[2], window)
            self.backend.forward(folded, weight.flatten(1, 2), planes, kept, window, beta)
            for target, images in zip(targets, found, strict=True):
                target.copy_(images)

    def hard_backward(
        self,
        grad: Tensor,
        winners: Tensor,
        input_size: Sequence[int],
        weight_size: Sequence[int],
        window: Window,
        wanted: Sequence[bool],
    ) -> Gradients:
        (_, channels, _, *area), (outputs, inputs, taps, *kernel) = input_size, weight_size

        def backward(_: _Chunk, flows: Tensor, kept: Tensor) -> Gradients:
            sizes = (len(flows), channels * taps, *area), (outputs, inputs * taps, *kernel)
            return self.backend.hard_backward(flows, kept, *sizes, window, wanted)

        return _sum_over_chunks(backward, grad, winners, input_size, weight_size, window, wanted)

    def soft_backward(
        self, grad: Tensor, state: Tensor, input: Tensor, weight: Tensor, window: Window, beta: float,
        wanted: Sequence[bool],
    ) -> Gradients:  # fmt: skip
        def backward(chunk: _Chunk, flows: Tensor, kept: Tensor) -> Gradients:
            folded = chunk.folded(input, weight.shape[2], window).to(flows.dtype)
            return self.backend.soft_backward(flows, kept, folded, weight.flatten(1, 2), window, beta, wanted)

        return _sum_over_chunks(backward, grad, state, input.shape, weight.shape, window, wanted)


def _sum_over_chunks(
    backward: Callable[[_Chunk, Tensor, Tensor], Gradients],
    grad: Tensor,
    state: Tensor,
    input_size: Sequence[int],
    weight_size: Sequence[int],
    window: Window,
    wanted: Sequence[bool],
) -> Gradients:
    dtype, taps = compute_dtype(grad.dtype), weight_size[2]
    grad_input = empty_images(input_size, state, dtype).zero_() if wanted[0] else None
    grad_weight = grad.new_zeros(weight_size, dtype=dtype) if wanted[1] else None
    for chunk in _chunks(input_size, weight_size, window):
        folded, sums = backward(chunk, chunk.as_images(grad, dtype), chunk.as_images(state, state.dtype))
        if grad_weight is not None and sums is not None:
            grad_weight += sums.unflatten(1, (-1, taps))
        if grad_input is not None and folded is not None:
            slab = folded.new_zeros(chunk.slab_size)
            by_tap = folded.unflatten(1, (-1, taps)).unflatten(0, (len(slab), -1)).unbind(3)
            for seen, flows in zip(_taps(slab, taps, window), by_tap, strict=True):
                seen += flows
            grad_input[chunk.images, :, chunk.inputs] += slab[:, :, chunk.inside]
    return None if grad_input is None else grad_input.to(grad.dtype), grad_weight
