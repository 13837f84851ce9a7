"""Distances to the edge of a mask."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ..ops.distance.library import distance
from .images import check_images

_MOST_UNEVEN = 1e9  # squared distances must fit in float32


def _steps(spacing: float | Sequence[float] | None, ndim: int) -> tuple[float, ...]:
    if spacing is None:
        return (1.0,) * ndim
    given: Any = spacing.tolist() if hasattr(spacing, "tolist") else spacing
    steps = tuple(given) if isinstance(given, (tuple, list)) else (given,) * ndim
    if len(steps) != ndim or not all(
        isinstance(step, (int, float, np.number)) and 0 < step < math.inf for step in steps
    ):
        raise ValueError(f"spacing must be a positive number, or {ndim} of them for {ndim=}, not {given!r}")
    if max(steps) > _MOST_UNEVEN * min(steps):
        raise ValueError(f"the largest spacing must be within {_MOST_UNEVEN:g} times the smallest, not {given!r}")
    return tuple(map(float, steps))


def distance_transform(
    mask: Tensor, *, ndim: int = 2, spacing: float | Sequence[float] | None = None, signed: bool = False
) -> Tensor:
    """The exact Euclidean distance from each nonzero pixel to the nearest zero one, over the last `ndim` axes.

    `spacing` is the size of a pixel along those axes. With `signed`, each zero pixel gets minus its distance to the
    nearest nonzero one. Where there is no such pixel the distance is infinite. The result is float32, or float64
    for a float64 mask, and has no gradient.
    """
    ndim = check_images("mask", mask, ndim)
    return distance(mask.detach() if mask.is_floating_point() else mask, _steps(spacing, ndim), bool(signed))
