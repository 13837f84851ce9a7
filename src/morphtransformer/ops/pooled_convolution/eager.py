"""The operator, for plain eager calls. Whatever it declines is left to the two layers."""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional

from ...functional import dilation2d
from ..shortcuts import Norm, gradients_of, is_plain_backward, is_tracked, kernels_of
from .geometry import Geometry, Pair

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


@functools.lru_cache(maxsize=256)
def _geometry(
    image: Pair, weight: Pair, element: Pair, steps: tuple[Pair, Pair, Pair], spreads: bool
) -> Geometry | None:
    """None for sizes that the kernels do not take."""
    step, padding, stride = steps
    geometry = Geometry(image, weight[0], weight[2:], step, padding, element[2:], stride)
    is_declined = (
        weight[1] != image[0]
        or element[:2] != (weight[0], 1)
        or min(*image, *geometry.convolved_size) < 1
        or geometry.taps > _MOST_TAPS
        or geometry.kernel_taps > _MOST_KERNEL_TAPS
        or math.prod(weight) > _MOST_WEIGHTS
        or (image[0] + _REGISTER * spreads) * math.prod(geometry.padded_size) > _MOST_VALUES
    )
    return None if is_declined else geometry


def pooled_convolution(
    input: Tensor, weight: Tensor, element: Tensor | None, step: Pair, padding: Pair, stride: Pair,
    norm: Norm | None = None,
) -> Tensor | None:  # fmt: skip
    """`dilation2d(conv2d(input, weight, None, step, padding), element, stride, groups=outputs)`, or None.

    The tensors are ones that `shortcuts.takes`. Where no gradient is tracked there need be no element, and a `norm`
    and a SiLU may follow.
    """
    element_size = (weight.shape[0], 1, 1, 1) if element is None else element.shape
    geometry = _geometry(input.shape[1:], weight.shape, element_size, (step, padding, stride), input.requires_grad)
    tracked = norm is None and is_tracked(input, weight, element)
    least_images = torch.get_num_threads() if tracked else 1  # in the backward pass a thread takes whole images
    if geometry is None or input.shape[0] < least_images:
        return None
    input = input.contiguous(memory_format=torch.channels_last)
    if tracked:
        return _PooledConvolution.apply(input, weight, element, geometry)
    found = kernels_of(__package__).forward(input, weight, element, norm, geometry, False)
    return None if found is None else found[0]
