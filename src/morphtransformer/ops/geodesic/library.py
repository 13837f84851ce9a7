"""The operator and its backward pass. Only the inputs are kept between them: the backward pass sweeps again."""

import math
from typing import Any

import torch
from torch import Tensor

from .. import register
from ..max_plus.window import compute_dtype


def _planes(rounds: int, *tensors: Tensor) -> list[Tensor]:
    first = tensors[0]
    # The kernels follow raw addresses, and these operators can be called without `geodesic_dilation`'s checks.
    kinds = {(each.shape, each.dtype, each.device) for each in tensors}
    if rounds < 1 or kinds != {(first.shape, compute_dtype(first.dtype), first.device)}:
        raise ValueError("this operator got arguments that do not suit it; call functional.geodesic_dilation2d")
    return [each.contiguous().view(-1, *first.shape[-2:]) for each in tensors]


def _like(levels: Tensor, *_: Any) -> Tensor:
    return levels.new_empty(levels.shape)


def _two_like(levels: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _like(levels), _like(levels)


def _forward(levels: Tensor, costs: Tensor, rounds: int) -> Tensor:
    if not levels.numel():
        return _like(levels)
    planes = _planes(rounds, levels, costs)
    output = register.backend(__package__, levels.device.type).forward(*planes, rounds)
    holds_nan = torch.maximum(*(each.amax((1, 2)) for each in planes)).isnan().view(*levels.shape[:-2], 1, 1)
    return output.view(levels.shape) + torch.where(holds_nan, math.nan, 0).to(levels.dtype)


def _backward(levels: Tensor, costs: Tensor, grad: Tensor, rounds: int) -> tuple[Tensor, Tensor]:
    if not levels.numel():
        return _two_like(levels)
    kernels = register.backend(__package__, levels.device.type)
    level_grad, cost_grad = kernels.backward(*_planes(rounds, levels, costs, grad), rounds)
    return level_grad.view(levels.shape), cost_grad.view(levels.shape)


def _forward_mapped(info: Any, mapped: Any, levels: Tensor, costs: Tensor, rounds: int) -> Any:
    return forward.op(*register.all_mapped_first(info, mapped, levels, costs), rounds), 0


def _backward_mapped(info: Any, mapped: Any, levels: Tensor, costs: Tensor, grad: Tensor, rounds: int) -> Any:
    return backward.op(*register.all_mapped_first(info, mapped, levels, costs, grad), rounds), (0, 0)


forward = register.Operator(
    "geodesic_dilation(Tensor levels, Tensor costs, int rounds) -> Tensor", _forward, _like, _forward_mapped
)
backward = register.Operator(
    "geodesic_dilation_backward(Tensor levels, Tensor costs, Tensor grad, int rounds) -> (Tensor, Tensor)",
    _backward, _two_like, _backward_mapped,
)  # fmt: skip
forward.differentiate_once(backward, "geodesic_dilation2d has no {}; use reverse-mode first derivatives")


def _check(input: Tensor, cost: Tensor, rounds: int) -> None:
    if not input.is_floating_point():
        raise TypeError(f"input must be floating point, not {input.dtype}; pass input.float()")
    if input.dim() not in (3, 4):
        raise ValueError(f"input must be [N, C, H, W] or [C, H, W], not {list(input.shape)}")
    if not isinstance(cost, Tensor):
        raise TypeError(f"cost must be a tensor, not {cost!r}; for one cost everywhere pass torch.tensor(cost)")
    sides = zip(reversed(cost.shape), reversed(input.shape), strict=False)
    if cost.dim() > input.dim() or any(own != 1 and own != needed for own, needed in sides):
        raise ValueError(f"cost must broadcast to the input's {list(input.shape)}, but is {list(cost.shape)}")
    if cost.dim() and cost.device != input.device:
        raise ValueError(f"input is on {input.device} but cost is on {cost.device}; move one with .to(device)")
    if not hasattr(type(rounds), "__index__") or rounds < 1:
        raise ValueError(f"rounds must be an integer of at least 1, not {rounds!r}")


@torch.fx.wrap  # a symbolic trace records the call, since it has no shapes to check
def geodesic_dilation(input: Tensor, cost: Tensor, rounds: int) -> Tensor:
    _check(input, cost, rounds)
    if input.dim() == 3:
        return geodesic_dilation(input[None], cost, rounds)[0]
    levels = input.to(compute_dtype(input.dtype))
    costs = cost.to(levels).expand_as(levels)
    if register.is_exporting_to_onnx():
        from . import onnx

        return onnx.geodesic_dilation(levels, costs, rounds).to(input.dtype)
    recorded = (levels.requires_grad or costs.requires_grad) and torch.is_grad_enabled()
    return forward(levels, costs, int(rounds), recorded=recorded).to(input.dtype)
