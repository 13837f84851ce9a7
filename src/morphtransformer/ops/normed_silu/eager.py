"""The operator, for dense channels-last images that `shortcuts.takes`."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional

from ..shortcuts import gradients_of, is_plain_backward, is_tracked, kernels_of


def moments(input: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and variance, with no gradient."""
    return kernels_of(__package__).moments(input.detach())


def sums_by_image(input: Tensor) -> Tensor:
    """`[N, 2, channels]`: of the values and of their squares, with no gradient."""
    return kernels_of(__package__).sums_by_image(input)


class _NormedSilu(Function):
    @staticmethod
    def forward(
        ctx: Any, input: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, deviation: Tensor, eps: float
    ) -> Tensor:
        ctx.save_for_backward(input, mean, deviation, weight, bias)
        ctx.eps = eps
        return kernels_of(__package__).forward(input, mean, weight / deviation, bias, False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        input, mean, deviation, weight, bias = ctx.saved_tensors
        if is_plain_backward(grad):
            return *kernels_of(__package__).backward(grad, input, mean, deviation, weight, bias), None, None, None

        def layers(input: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
            return functional.silu(functional.batch_norm(input, None, None, weight, bias, True, 0.0, ctx.eps))

        return *gradients_of(layers, (input, weight, bias), ctx.needs_input_grad[:3], grad), None, None, None


def normed_silu(
    input: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float, is_spare: bool
) -> Tensor:
    """Wherever a gradient is tracked, `mean` and `variance` are the input's `moments`. A spare input may be reused."""
    deviation = torch.sqrt(variance + eps)
    if is_tracked(input, weight, bias):
        return _NormedSilu.apply(input, weight, bias, mean, deviation, eps)
    return kernels_of(__package__).forward(input, mean, weight / deviation, bias, is_spare)
