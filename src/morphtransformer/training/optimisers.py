"""Muon for the matrices of a network, and AdamW for everything else."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ..models import classifier_layers, last_layer
from ..nn import Morphology2d
from ..run.recipe import Recipe

_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315  # Jordan et al., 2024: pushes singular values towards 1 fastest
_ITERATIONS = 3


def _orthogonalised(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT, dtype).mT
    a, b, c = _NEWTON_SCHULZ
    x = (matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _as_matrix(weight: Tensor) -> Tensor:
    """A view if the weight is channels-last. The order of the columns does not matter to Muon."""
    return weight.movedim(1, -1).flatten(1)


class Muon(torch.optim.Optimizer):
    """Momentum whose steps are orthogonalised. Unlike torch's, it takes convolutions and can use float32."""

    def __init__(self, parameters: Iterable[Tensor], recipe: Recipe, dtype: torch.dtype) -> None:
        super().__init__(
            parameters, {"lr": recipe.lr, "momentum": recipe.momentum, "weight_decay": recipe.weight_decay}
        )
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape.setdefault(weight.shape, []).append(weight)
        for weights in by_shape.values():
            grads = torch.stack([_as_matrix(weight.grad) for weight in weights])  # type: ignore[arg-type]
            state = self.state[weights[0]]  # one buffer for all weights of a shape
            if not state:
                state["momentum"] = torch.zeros_like(grads)
            momentum = state["momentum"].lerp_(grads, 1 - group["momentum"])
            steps = _orthogonalised(grads.lerp_(momentum, group["momentum"]), self._dtype)
            rate = group["lr"] * max(1, grads.shape[1] / grads.shape[2]) ** 0.5
            for weight, step in zip(weights, steps, strict=True):
                columns_last = weight.movedim(1, -1).mul_(1 - group["lr"] * group["weight_decay"])
                columns_last.sub_(step.reshape(columns_last.shape), alpha=rate)


def build_optimisers(model: nn.Module, recipe: Recipe, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
    """Each group keeps its full rate as `peak_lr`, for the schedule to scale."""
    heads = classifier_layers(model) if recipe.adamw_heads == "all" else [last_layer(model)]
    matrices: list[Tensor] = []
    elements: list[Tensor] = []
    others: list[Tensor] = []
    for module in model.modules():
        is_dense = (
            isinstance(module, (nn.Linear, nn.Conv2d)) and getattr(module, "groups", 1) == 1 and module not in heads
        )
        for name, parameter in module.named_parameters(recurse=False):
            if not parameter.requires_grad:
                continue
            if recipe.optimiser == "muon" and is_dense and name == "weight":
                matrices.append(parameter)
            else:
                (elements if isinstance(module, Morphology2d) else others).append(parameter)
    rate = recipe.lr * (recipe.adamw_share if matrices else 1)
    groups: list[dict[str, Any]] = [{"params": others}, {"params": elements, "lr": rate * recipe.element_lr_scale}]
    optimisers: list[torch.optim.Optimizer] = [
        torch.optim.AdamW(
            groups, rate, (0.9, recipe.beta2), weight_decay=0 if matrices else recipe.weight_decay, fused=True
        )
    ]
    if matrices:
        optimisers.append(Muon(matrices, recipe, dtype))
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["peak_lr"] = group["lr"]
    return optimisers
