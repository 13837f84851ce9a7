"""Growing a seed within a mask, and filling holes."""

import numpy as np
import torch
from torch import Tensor

from ..ops.reconstruction import autograd
from .images import check_images


def _check_connectivity(connectivity: int, ndim: int) -> None:
    if not isinstance(connectivity, (int, np.integer)) or not 1 <= connectivity <= ndim:
        raise ValueError(
            f"connectivity must be from 1 (neighbours share a face) to {ndim=} (or a corner), not {connectivity!r}"
        )


def reconstruct(seed: Tensor, mask: Tensor, *, ndim: int = 2, connectivity: int = 1) -> Tensor:
    """Dilate `seed` under `mask` until it stops changing, over the last `ndim` axes.

    For bool tensors that keeps the connected parts of `mask` that hold a pixel of `seed`. Neighbours differ by one
    step along at most `connectivity` axes. `seed` must not exceed `mask`. An image with a NaN becomes all NaN.
    """
    check_images("seed", seed, ndim)
    ndim = check_images("mask", mask, ndim)
    _check_connectivity(connectivity, ndim)
    if seed.shape != mask.shape:
        raise ValueError(f"seed is {list(seed.shape)} but mask is {list(mask.shape)}; give both the same shape")
    if seed.device != mask.device:
        raise ValueError(f"seed is on {seed.device} but mask is on {mask.device}; move one with .to(device)")
    if seed.dtype != mask.dtype:
        dtype = torch.promote_types(seed.dtype, mask.dtype)
        seed, mask = seed.to(dtype), mask.to(dtype)
    return autograd.reconstruct(seed, mask, ndim, int(connectivity))


def fill_holes(x: Tensor, *, ndim: int = 2, connectivity: int = 1) -> Tensor:
    """Fill the background that is not connected to the border, over the last `ndim` axes.

    In a grey image each basin rises to the level at which it would drain to the border. `connectivity` is the
    background's: its neighbours differ by one step along at most that many axes. An image with a NaN becomes all NaN.
    """
    ndim = check_images("x", x, ndim)
    _check_connectivity(connectivity, ndim)
    return autograd.fill_holes(x, ndim, int(connectivity))
