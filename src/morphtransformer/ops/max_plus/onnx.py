"""The operator in standard ONNX operators: a slice, a sum and a maximum for each place in the window."""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from .volumes import fold
from .window import Window


def max_plus(input: Tensor, weight: Tensor, window: Window, beta: float) -> Tensor:
    if input.dim() == 5:
        padded = functional.pad(input, (0, 0, 0, 0, window.front, window.back), value=-window.sign * math.inf)
        planes = max_plus(fold(padded, weight.shape[2], window), weight.flatten(1, 2), window, beta)
        return planes.unflatten(0, (input.shape[0], -1)).transpose(1, 2)
    _, _, height, width = window.output_size(input.shape, weight.shape)
    signed = input.to(weight.dtype) if window.sign > 0 else -input.to(weight.dtype)
    per_channel = weight.shape[0] == window.groups and weight.shape[1] == 1
    kernel = (int(weight.shape[2]), int(weight.shape[3]))
    is_pooling = (window.stride_h, window.stride_w) == kernel and window.dilation_h == window.dilation_w == 1
    sides = window.left, window.right, window.top, window.bottom
    if per_channel and is_pooling and not beta and sides == (0, kernel[1] - 1, 0, kernel[0] - 1):
        # Each pixel meets one tap only, and a max pool is several times quicker than strided slices.
        heights = weight.transpose(0, 1).repeat(1, 1, height, width)[..., : input.shape[2], : input.shape[3]]
        best = functional.max_pool2d(signed + heights, kernel, ceil_mode=True)
        return (best if window.sign > 0 else -best).to(input.dtype)
    padded = functional.pad(signed, sides, value=-math.inf)

    def sums() -> Iterator[Tensor]:
        for row, column in itertools.product(range(weight.shape[2]), range(weight.shape[3])):
            top, left = row * window.dilation_h, column * window.dilation_w
            seen = padded[
                ...,
                top : top + (height - 1) * window.stride_h + 1 : window.stride_h,
                left : left + (width - 1) * window.stride_w + 1 : window.stride_w,
            ]
            heights = weight[:, :, row, column, None, None]
            if per_channel:
                yield seen + heights[:, 0]
            else:  # [N, groups, out, in, H, W]
                yield seen.unflatten(1, (window.groups, 1, -1)) + heights.unflatten(0, (window.groups, -1))

    first, *others = (value if per_channel else value.amax(3) for value in sums())
    best = first
    for other in others:
        best = torch.maximum(best, other)
    if beta:
        shift = torch.where(best.isfinite(), best, 0)
        shares = (torch.exp((value - (shift if per_channel else shift.unsqueeze(3))) * beta) for value in sums())
        total = sum((share if per_channel else share.sum(3) for share in shares), torch.zeros_like(best))
        best = shift + total.log() / beta
    best = best if per_channel else best.flatten(1, 2)
    return (best if window.sign > 0 else -best).to(input.dtype)
