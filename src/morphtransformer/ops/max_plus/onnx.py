"""The operator in standard ONNX operators: a slice, a sum and a maximum for each place in the window."""

import functools
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from .volumes import fold
from .window import Window


def _is_pooling(weight: Tensor, window: Window) -> bool:
    rows, columns = int(weight.shape[2]), int(weight.shape[3])
    steps = window.stride_h, window.stride_w, window.dilation_h, window.dilation_w
    sides = window.left, window.right, window.top, window.bottom
    return steps == (rows, columns, 1, 1) and sides == (0, columns - 1, 0, rows - 1)


def _pooled(signed: Tensor, weight: Tensor, window: Window) -> Tensor:
    """Each pixel meets one tap only, and a max pool is quicker than strided slices."""
    _, _, height, width = window.output_size(signed.shape, weight.shape)
    heights = weight.transpose(0, 1).repeat(1, 1, height, width)[..., : signed.shape[2], : signed.shape[3]]
    return functional.max_pool2d(signed + heights, (window.stride_h, window.stride_w), ceil_mode=True)


def _shifted(padded: Tensor, axis: int, weight: Tensor, window: Window, size: Sequence[int]) -> Iterator[Tensor]:
    """What each place in the window sees of the padded image, whose rows are on `axis` and columns on the next."""
    _, _, height, width = window.output_size(size, weight.shape)
    before = (slice(None),) * axis
    for row in range(weight.shape[2]):
        top = row * window.dilation_h
        rows = padded[*before, top : top + (height - 1) * window.stride_h + 1 : window.stride_h]
        for column in range(weight.shape[3]):
            left = column * window.dilation_w
            yield rows[*before, :, left : left + (width - 1) * window.stride_w + 1 : window.stride_w]


def _maximum(sums: list[Tensor], beta: float, axis: int | None = None) -> Tensor:
    """Over the list, and over `axis` of each tensor, which stays with a size of 1."""
    best = functools.reduce(torch.maximum, (each if axis is None else each.amax(axis, True) for each in sums))
    if not beta:
        return best
    shift = torch.where(best.isfinite(), best, 0)
    shares = (torch.exp((each - shift) * beta) for each in sums)
    total = functools.reduce(torch.add, (each if axis is None else each.sum(axis, True) for each in shares))
    return shift + total.log() / beta


def _per_channel(signed: Tensor, weight: Tensor, window: Window, beta: float) -> Tensor:
    """ONNX Runtime pays for each unbroken run that it slices or adds. Channels-last rows make the runs long.

    The rows are flat on the way in and out, or its optimiser would cancel the two transpositions.
    """
    channels, width = int(weight.shape[0]), window.output_size(signed.shape, weight.shape)[3]
    sides = window.left * channels, window.right * channels, window.top, window.bottom
    padded = functional.pad(signed.permute(0, 2, 3, 1).flatten(2), sides, value=-math.inf).unflatten(2, (-1, channels))
    heights = weight.flatten(1).t().repeat(1, width)
    seen = _shifted(padded, 1, weight, window, signed.shape)
    sums = [pixels.flatten(2) + heights[tap] for tap, pixels in enumerate(seen)]
    return _maximum(sums, beta).unflatten(2, (-1, channels)).permute(0, 3, 1, 2)


def _across_channels(signed: Tensor, weight: Tensor, window: Window, beta: float) -> Tensor:
    padded = functional.pad(signed, (window.left, window.right, window.top, window.bottom), value=-math.inf)
    heights = weight.flatten(2).movedim(2, 0).unflatten(1, (window.groups, -1))[..., None, None]
    seen = _shifted(padded.unflatten(1, (window.groups, 1, -1)), 4, weight, window, signed.shape)
    sums = [pixels + heights[tap] for tap, pixels in enumerate(seen)]  # [N, groups, out, in, H, W]
    return _maximum(sums, beta, axis=3).flatten(1, 3)


def max_plus(input: Tensor, weight: Tensor, window: Window, beta: float) -> Tensor:
    if input.dim() == 5:
        padded = functional.pad(input, (0, 0, 0, 0, window.front, window.back), value=-window.sign * math.inf)
        planes = max_plus(fold(padded, weight.shape[2], window), weight.flatten(1, 2), window, beta)
        return planes.unflatten(0, (input.shape[0], -1)).transpose(1, 2)
    signed = input.to(weight.dtype) if window.sign > 0 else -input.to(weight.dtype)
    if weight.shape[0] != window.groups or weight.shape[1] != 1:
        best = _across_channels(signed, weight, window, beta)
    elif not beta and _is_pooling(weight, window):
        best = _pooled(signed, weight, window)
    else:
        best = _per_channel(signed, weight, window, beta)
    return (best if window.sign > 0 else -best).to(input.dtype)
