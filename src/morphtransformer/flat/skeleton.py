"""The soft skeleton of the clDice loss (Shit and others, 2021)."""

import operator

import torch
from torch import Tensor

from ..ops.flat.window import limits
from ..ops.skeleton.library import forward
from .filters import dilate, erode
from .footprints import diamond
from .images import check_images


def _of_mask(mask: Tensor, iterations: int, ndim: int) -> Tensor:
    """The same steps in a byte a pixel, where floats would take four."""
    skeleton, cross = torch.zeros_like(mask), diamond(1, ndim)
    for _ in range(iterations + 1):
        eroded = erode(mask, cross)
        skeleton |= dilate(eroded, (3,) * ndim).logical_not_().logical_and_(mask)
        mask = eroded
    return skeleton


def soft_skeleton(x: Tensor, iterations: int, *, ndim: int = 2) -> Tensor:
    """The centre lines of the bright shapes in `x`, whose values are from 0 to 1, along its last `ndim` axes.

    Each iteration peels off one layer of pixels, so `iterations` should reach the radius of the thickest shape.
    """
    ndim = check_images("x", x, ndim)
    if not hasattr(type(iterations), "__index__") or iterations < 0:
        raise ValueError(f"iterations must be an integer of at least 0, not {iterations!r}")
    if x.dtype == torch.bool:
        return _of_mask(x, operator.index(iterations), ndim)
    exact = x.to(torch.float32 if x.dtype == torch.float32 or x.itemsize < 4 else torch.float64)
    skeleton = forward(exact, operator.index(iterations), ndim, recorded=x.requires_grad and torch.is_grad_enabled())
    if x.dtype.is_signed and not x.is_floating_point():  # a difference of two can be too large for the dtype
        skeleton = skeleton.clamp(max=limits(x.dtype)[1])
    return skeleton.to(x.dtype)
