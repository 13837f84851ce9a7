"""Ridge regression onto classes, with the exact answers that it would give each group if it had not seen it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)  # where the variances of all features sum to 1
_SCALES = np.geomspace(1, 64, 19).tolist()
_INTERCEPT = 10.0  # the value of a constant feature, which is large so that its weight is hardly penalised
_LARGEST_GROUP = 256  # larger ones are left out a piece at a time


class Probe(NamedTuple):
    weight: Tensor
    bias: Tensor
    left_out: Tensor  # each example's logits, from the examples outside its group
    loss: float


def class_weights(targets: Tensor, power: float = 1.0) -> Tensor:
    """For each example, with a mean of 1. At a power of 1, every class weighs the same."""
    weights = torch.bincount(targets)[targets].double() ** -power
    return weights / weights.mean()


def _pieces_by_size(groups: np.ndarray) -> list[Tensor]:
    """For each size, `[groups, size]` examples."""
    order = np.argsort(groups, kind="stable")
    by_size: dict[int, list[np.ndarray]] = {}
    for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        for start in range(0, len(members), _LARGEST_GROUP):
            piece = members[start : start + _LARGEST_GROUP]
            by_size.setdefault(len(piece), []).append(piece)
    return [torch.from_numpy(np.stack(pieces)) for pieces in by_size.values()]


def _singular(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The left singular vectors and the squared values, through the smaller of the two Gram matrices."""
    is_wide = rows.shape[1] > len(rows)
    squares, vectors = torch.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    kept = squares > 1e-12 * squares[-1]
    squares, vectors = squares[kept], vectors[:, kept]
    return vectors if is_wide else rows @ vectors / squares.sqrt(), squares


def _left_out_residuals(residuals: Tensor, shrunk: Tensor, pieces: list[Tensor]) -> Tensor:
    """`shrunk @ shrunk.T` is the hat matrix."""
    found = torch.empty_like(residuals)
    for members in pieces:
        leverage = shrunk[members] @ shrunk[members].mT
        found[members] = torch.linalg.solve(torch.eye(members.shape[1]) - leverage, residuals[members])
    return found


def solve_probe(
    features: Tensor,
    targets: Tensor,
    groups: np.ndarray,
    classes: int,
    emphasis: Tensor | float = 1.0,
    penalties: Sequence[float] = _PENALTIES,
) -> Probe:
    """Every class weighs the same. The left-out answers choose the penalty, and the scale that makes them logits."""
    deviation, mean = torch.std_mean(features.double(), 0, correction=0)
    scale = emphasis / (deviation + 0.1 * deviation.mean() + 1e-12)
    scale /= (scale * deviation).norm() + 1e-12
    weights, pieces = class_weights(targets), _pieces_by_size(groups)
    roots, wanted = weights.sqrt()[:, None], functional.one_hot(targets, classes).double()
    rows = functional.pad((features - mean) * scale, (0, 1), value=_INTERCEPT) * roots
    vectors, squares = _singular(rows)
    components = vectors.T @ (wanted * roots)

    def loss_of(logits: Tensor) -> float:
        return float(functional.cross_entropy(logits, targets, label_smoothing=0.01, reduction="none") @ weights)

    def with_penalty(penalty: float) -> Probe:
        kept = squares / (squares + penalty)
        residuals = wanted * roots - vectors @ (components * kept[:, None])
        left_out = wanted - _left_out_residuals(residuals, vectors * kept.sqrt(), pieces) / roots
        loss, sharpness = min((loss_of(left_out * each), each) for each in _SCALES)
        solution = sharpness * rows.T @ (vectors @ (components / (squares + penalty)[:, None]))
        weight = solution[:-1].T * scale
        return Probe(weight, _INTERCEPT * solution[-1] - weight @ mean, left_out * sharpness, loss)

    return min(map(with_penalty, penalties), key=lambda probe: probe.loss)
