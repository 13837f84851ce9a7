"""Runs of layers that a CPU runs as one operator. What that cannot do is left to the layers."""

from typing import Any

import torch
from torch import Tensor, nn

from ..nn import Dilation2d
from ..ops import mlp
from ..ops.normed_silu.eager import moments, normed_silu, sums_by_image
from ..ops.pooled_convolution.eager import pooled_convolution
from ..ops.register import is_transformed
from ..ops.shortcuts import Norm, is_tracked, kernels_of, takes

_LEAST_VALUES = 1 << 15  # the layers are quicker to start
_MOST_MLP_WEIGHTS = 1 << 19


def _is_real(x: Tensor) -> bool:
    """Asked first: a tracer must not see the questions about sizes, and `vmap` cannot answer those about layouts."""
    return type(x) is Tensor and x.is_cpu and not is_transformed()


def _is_worthwhile(x: Tensor) -> bool:
    return _is_real(x) and x.numel() >= _LEAST_VALUES and x.dim() == 4


def _is_plain(layer: nn.Module, kind: type[nn.Module]) -> bool:
    """Nobody has changed what the layer does, or is waiting for it to be called."""
    hooks = layer._forward_pre_hooks, layer._forward_hooks, layer._backward_pre_hooks, layer._backward_hooks
    is_watched = any(hooks) or nn.modules.module._has_any_global_hook()
    return type(layer) is kind and "forward" not in vars(layer) and not is_watched


def _is_pair(sizes: Any, least: int) -> bool:
    return type(sizes) is tuple and len(sizes) == 2 and min(sizes) >= least


def _is_dense_convolution(conv: Any) -> bool:
    return (
        _is_plain(conv, nn.Conv2d)
        and conv.bias is None
        and (conv.groups, conv.dilation, conv.padding_mode) == (1, (1, 1), "zeros")
        and _is_pair(conv.stride, 1)
        and _is_pair(conv.padding, 0)
    )


def _is_hard_pool(pool: Any) -> bool:
    return (
        _is_plain(pool, Dilation2d)
        and pool.footprint is None
        and (pool.groups, pool.dilation, pool.padding, pool.beta) == (pool.out_channels, (1, 1), "same", None)
        and _is_pair(pool.stride, 1)
    )


def _gives_channels_last(*operands: Tensor) -> bool:
    """As the operator always does, and a convolution does if either operand has them last."""
    return any(each.stride(1) == 1 and each.shape[2:] != (1, 1) for each in operands)


def _is_dense_last(x: Tensor) -> bool:
    return x.dim() == 4 and x.numel() > 0 and x.is_contiguous(memory_format=torch.channels_last)


def through_layer(x: Tensor, layer: Any) -> Tensor:
    """`layer(x)`. A convolution from which nothing is learning takes fewer products."""
    if _is_real(x) and _is_dense_convolution(layer) and not is_tracked(x, weight := layer.weight):
        is_taken = takes(x, weight) and _gives_channels_last(x, weight)
        output = pooled_convolution(x, weight, None, layer.stride, layer.padding, (1, 1)) if is_taken else None
        if output is not None:
            return output
    return layer(x)


def convolved_and_pooled(x: Tensor, conv: Any, pool: Any) -> Tensor:
    if _is_worthwhile(x) and _is_dense_convolution(conv) and _is_hard_pool(pool):
        weight, element = conv.weight, pool.weight
        if takes(x, weight, element) and _gives_channels_last(x, weight):
            output = pooled_convolution(x, weight, element, conv.stride, conv.padding, pool.stride)
            if output is not None:
                return output
    return pool(conv(x))


def is_plain_norm(norm: Any) -> bool:
    return (
        _is_plain(norm, nn.BatchNorm2d)
        and norm.track_running_stats
        and norm.running_mean is not None
        and norm.running_var is not None
    )


def _suits(x: Tensor, norm: Any) -> bool:
    return is_plain_norm(norm) and x.shape[1] == norm.num_features < x.numel() and _is_dense_last(x)


def _track(norm: Any, mean: Tensor, variance: Tensor, count: int) -> None:
    """As BatchNorm does, unseen by autograd: an earlier call of the layer itself may have saved these."""
    norm.num_batches_tracked += 1
    share = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
    norm.running_mean.data.lerp_(mean, share)
    norm.running_var.data.lerp_(variance * (count / (count - 1)), share)


def normed_and_activated(x: Tensor, norm: Any, act: nn.Module, is_spare: bool = False) -> Tensor:
    """A spare `x` may be written over."""
    if _is_worthwhile(x) and _suits(x, norm) and _is_plain(act, nn.SiLU):
        mean, variance = norm.running_mean, norm.running_var
        weight = torch.ones_like(mean) if norm.weight is None else norm.weight
        bias = torch.zeros_like(mean) if norm.bias is None else norm.bias
        if takes(x, weight, bias, mean, variance) and (norm.training or not is_tracked(x, weight, bias)):
            if norm.training:
                mean, variance = moments(x)
                _track(norm, mean, variance, x.numel() // x.shape[1])
            return normed_silu(x, weight, bias, mean, variance, norm.eps, is_spare)
    return act(norm(x))


def _settled(norm: Any, act: nn.Module, x: Tensor, weight: Tensor, *others: Tensor) -> Norm | None:
    """The terms of a norm after a convolution by `weight`, if nothing is learning and a kernel takes every tensor."""
    if not (is_plain_norm(norm) and _is_plain(act, nn.SiLU)):
        return None
    terms = Norm(norm.running_mean, norm.running_var, norm.weight, norm.bias, norm.eps)
    vectors = [each for each in terms if isinstance(each, Tensor)]
    tensors = x, weight, *others, *vectors
    fits = all(each.shape == weight.shape[:1] for each in vectors)
    return terms if fits and not is_tracked(*tensors) and takes(*tensors) else None


def in_one_pass(
    x: Tensor, weight: Tensor, norm: nn.Module, act: nn.Module, step: tuple[int, ...] = (1, 1),
    padding: tuple[int, ...] = (0, 0), pool: Any = None,
) -> Tensor | None:  # fmt: skip
    """A convolution, any dilation, a norm and a SiLU, if nothing is learning. Otherwise None."""
    element, stride = (None, (1, 1)) if pool is None else (pool.weight, pool.stride)
    terms = _is_real(x) and _settled(norm, act, x, weight, *([] if element is None else [element]))
    if not (terms and _gives_channels_last(x, weight)):
        return None
    return pooled_convolution(x, weight, element, step, padding, stride, terms)


def entered(x: Tensor, conv: Any, pool: Any, norm: nn.Module, act: nn.Module) -> Tensor:
    """The four layers in turn."""
    may_fuse = not norm.training and _is_real(x) and _is_dense_convolution(conv)
    if may_fuse and ((pools := _is_hard_pool(pool)) or _is_plain(pool, nn.Identity)):
        output = in_one_pass(x, conv.weight, norm, act, conv.stride, conv.padding, pool if pools else None)
        if output is not None:
            return output
    return normed_and_activated(convolved_and_pooled(x, conv, pool), norm, act)


def _is_pointwise(conv: Any, inputs: int, outputs: int) -> bool:
    is_simple = _is_dense_convolution(conv) and (conv.stride, conv.padding) == ((1, 1), (0, 0))
    return is_simple and conv.weight.shape == (outputs, inputs, 1, 1)


def through_mlp(x: Tensor, residual: Tensor, expand: Any, norm: Any, act: nn.Module, reduce: Any) -> Tensor:
    """`residual`, plus the four layers of `x`."""
    if not norm.training and _is_real(x) and _is_dense_last(x) and _is_dense_last(residual) and is_plain_norm(norm):
        width, hidden = x.shape[1], norm.num_features
        if x.shape == residual.shape and _is_pointwise(expand, width, hidden) and _is_pointwise(reduce, hidden, width):
            terms = _settled(norm, act, x, expand.weight, reduce.weight, residual)
            if terms and hidden * width <= _MOST_MLP_WEIGHTS:
                return kernels_of(mlp.__name__).residual_mlp(x, residual, expand.weight, terms, reduce.weight)
    return residual + reduce(normed_and_activated(expand(x), norm, act))


def means_and_mean_squares(maps: Tensor) -> tuple[Tensor, ...]:
    """Of each channel of each image."""
    area = maps.shape[2] * maps.shape[3]
    if _is_real(maps) and _is_dense_last(maps) and takes(maps) and not is_tracked(maps):
        return (sums_by_image(maps) / area).unbind(1)
    return maps.mean((2, 3)), torch.linalg.vector_norm(maps, dim=(2, 3)).square() / area
