"""Pairs of layers that a CPU runs as one operator. What that cannot do is left to the layers."""

from typing import Any

import torch
from torch import Tensor, nn

from ..nn import Dilation2d
from ..ops.normed_silu.eager import moments, normed_silu
from ..ops.pooled_convolution.eager import pooled_convolution
from ..ops.shortcuts import is_tracked, takes

_LEAST_VALUES = 1 << 15  # torch's own norm and SiLU are quicker to start


def _is_plain(layer: nn.Module, kind: type[nn.Module]) -> bool:
    """Nobody has put another kind of layer in its place, or is waiting for it to be called."""
    hooks = layer._forward_pre_hooks, layer._forward_hooks, layer._backward_pre_hooks, layer._backward_hooks
    return type(layer) is kind and not (any(hooks) or nn.modules.module._has_any_global_hook())


def _is_dense_convolution(conv: Any) -> bool:
    return (
        _is_plain(conv, nn.Conv2d)
        and conv.bias is None
        and (conv.groups, conv.dilation, conv.padding_mode, type(conv.padding)) == (1, (1, 1), "zeros", tuple)
    )


def _is_hard_pool(pool: Any) -> bool:
    return (
        _is_plain(pool, Dilation2d)
        and pool.footprint is None
        and (pool.groups, pool.dilation, pool.padding, pool.beta) == (pool.out_channels, (1, 1), "same", None)
    )


def convolved_and_pooled(x: Tensor, conv: Any, pool: Any) -> Tensor:
    if takes(x) and _is_dense_convolution(conv) and _is_hard_pool(pool) and takes(x, conv.weight, pool.weight):
        output = pooled_convolution(x, conv.weight, pool.weight, conv.stride, conv.padding, pool.stride)
        if output is not None:
            return output
    return pool(conv(x))


def _suits(x: Tensor, norm: Any) -> bool:
    return (
        _is_plain(norm, nn.BatchNorm2d)
        and norm.track_running_stats
        and x.shape[1] == norm.num_features
        and x.numel() >= max(_LEAST_VALUES, 2 * x.shape[1])
        and x.is_contiguous(memory_format=torch.channels_last)
    )


def _track(norm: Any, mean: Tensor, variance: Tensor, count: int) -> None:
    """As BatchNorm does."""
    norm.num_batches_tracked += 1
    share = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
    norm.running_mean.lerp_(mean, share)
    norm.running_var.lerp_(variance * (count / (count - 1)), share)


def normed_and_activated(x: Tensor, norm: Any, act: nn.Module, is_spare: bool = False) -> Tensor:
    """A spare `x` may be written over."""
    if takes(x) and _suits(x, norm) and _is_plain(act, nn.SiLU):
        mean, variance = norm.running_mean, norm.running_var
        weight, bias = (norm.weight, norm.bias) if norm.affine else (torch.ones_like(mean), torch.zeros_like(mean))
        if takes(x, weight, bias, mean, variance) and (norm.training or not is_tracked(x, weight, bias)):
            if norm.training:
                mean, variance = moments(x)
                _track(norm, mean, variance, x.numel() // x.shape[1])
            return normed_silu(x, weight, bias, mean, variance, norm.eps, is_spare)
    return act(norm(x))
