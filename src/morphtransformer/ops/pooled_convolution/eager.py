"""The operator, for plain eager calls. Whatever it declines is left to the two layers."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional

from ...functional import dilation2d
from ..shortcuts import gradients_of, is_plain_backward, is_tracked, kernels_of
from .geometry import Geometry, Norm

_MOST_TAPS = 127  # a winner is a byte
_MOST_KERNEL_TAPS = 6  # Winograd's points
_MOST_WEIGHTS = 1 << 19  # every image reads them all, so they must stay in a cache
_MOST_VALUES = 1 << 22  # of an image, which each thread copies
_REGISTER = 16  # values, by which each pixel of that copy may be padded if the image needs a gradient


class _PooledConvolution(Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, element: Tensor, geometry: Geometry) -> Tensor | None:
        if (found := kernels_of(__package__).forward(input, weight, element, None, geometry, True)) is None:
            return None
        ctx.save_for_backward(input, weight, element, found[1])
        ctx.geometry = geometry
        return found[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (input, weight, element, winners), geometry = ctx.saved_tensors, ctx.geometry
        if is_plain_backward(grad):
            return *kernels_of(__package__).backward(
                grad, winners, input, weight, geometry, ctx.needs_input_grad[0]
            ), None

        def layers(input: Tensor, weight: Tensor, element: Tensor) -> Tensor:
            convolved = functional.conv2d(input, weight, None, geometry.step, geometry.padding)
            return dilation2d(convolved, element, geometry.stride, groups=geometry.outputs)

        return *gradients_of(layers, (input, weight, element), ctx.needs_input_grad[:3], grad), None


def pooled_convolution(
    input: Tensor, weight: Tensor, element: Tensor | None, step: tuple[int, ...], padding: tuple[int, ...],
    stride: tuple[int, ...], norm: Norm | None = None,
) -> Tensor | None:  # fmt: skip
    """`dilation2d(conv2d(input, weight, None, step, padding), element, stride, groups=outputs)`, or None.

    The tensors are ones that `shortcuts.takes`. With a `norm`, that and a SiLU follow, no gradient may be tracked, and
    there need be no element.
    """
    element_size = (len(weight), 1, 1, 1) if element is None else element.shape
    geometry = Geometry(input.shape[1:], len(weight), weight.shape[2:], step, padding, element_size[2:], stride)
    tracked = norm is None and is_tracked(input, weight, element)
    if (
        (tracked and len(input) < torch.get_num_threads())  # in the backward pass each takes whole images
        or weight.shape[1] != input.shape[1]
        or element_size[:2] != (len(weight), 1)
        or min(*input.shape, *geometry.convolved_size) < 1
        or geometry.taps > _MOST_TAPS
        or geometry.kernel_taps > _MOST_KERNEL_TAPS
        or weight.numel() > _MOST_WEIGHTS
        or (input.shape[1] + _REGISTER * input.requires_grad) * math.prod(geometry.padded_size) > _MOST_VALUES
    ):
        return None
    input = input.contiguous(memory_format=torch.channels_last)
    if tracked:
        return _PooledConvolution.apply(input, weight, element, geometry)
    found = kernels_of(__package__).forward(input, weight, element, norm, geometry, False)
    return None if found is None else found[0]
