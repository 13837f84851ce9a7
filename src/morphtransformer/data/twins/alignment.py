"""Lining up pairs of pictures by a shift and a zoom along each axis (Lucas and Kanade, 1981)."""

import numpy as np
import torch
from torch import Tensor

from .likeness import Likeness

_MOST = torch.tensor([0.15, 0.3])  # shift and zoom, as shares of a side
_DAMPING = 0.5
_ROUGH_STEPS = 3
_HOPELESS = 0.4  # a distance, once they are roughly lined up


def _places(side: int) -> Tensor:
    return (torch.arange(side) + 0.5) / side - 0.5


def _halfway(pairs: Tensor, moves: Tensor) -> tuple[Tensor, Tensor]:
    """Moves each of `[2, N, side, side]` half of the way, so that both are blurred alike. Also gives their overlap."""
    side = pairs.shape[2]
    shift, zoom = torch.stack([moves, -moves]).div_(2).unsqueeze(3).unbind(4)  # [2, N, axis, 1]
    sources = (_places(side) * (1 + zoom) + shift + 0.5) * side - 0.5
    weights = (sources.clamp(0, side - 1).unsqueeze(4) - torch.arange(side)).abs_().neg_().add_(1).relu_()
    inside = ((sources > -0.5) & (sources < side - 0.5)).all(0).float()
    overlap = inside[:, 0, :, None] * inside[:, 1, None]
    moved = weights[:, :, 0] @ pairs @ weights[:, :, 1].mT
    return moved.div_(torch.linalg.vector_norm(moved * overlap, dim=(2, 3), keepdim=True) + 1e-6), overlap


def _improved(pairs: Tensor, moves: Tensor) -> Tensor:
    (one, other), overlap = _halfway(pairs, moves)
    side = one.shape[1]
    down, across = (slope.mul_(overlap) for slope in torch.gradient((one + other) * (side / 2), dim=(1, 2)))
    effects = torch.stack([down, down * _places(side)[:, None], across, across * _places(side), other - one], 1)
    products = effects.flatten(2)[:, :4] @ effects.flatten(2).mT
    step = torch.linalg.solve(products[..., :4] + _DAMPING * torch.eye(4), products[..., 4])
    return (moves + step.view(-1, 2, 2)).clamp(-_MOST, _MOST)


def _distances(pairs: Tensor, moves: Tensor) -> Tensor:
    (one, other), overlap = _halfway(pairs, moves)
    return 1 - (one * other * overlap).sum((1, 2))


def aligned_distances(likeness: Likeness, pairs: np.ndarray) -> np.ndarray:
    """The cosine distance between the fine detail of `[2, N]` pictures, or infinity if they do not line up."""
    middle, moves = torch.from_numpy(likeness.middle[pairs]).float(), torch.zeros(pairs.shape[1], 2, 2)
    for _ in range(_ROUGH_STEPS):
        moves = _improved(middle, moves)
    found, hopeful = np.full(len(moves), np.inf, np.float32), (_distances(middle, moves) < _HOPELESS).numpy()
    if hopeful.any():
        fine = torch.from_numpy(likeness.fine[pairs[:, hopeful]]).float()
        found[hopeful] = _distances(fine, _improved(fine, moves[hopeful]))
    return found
