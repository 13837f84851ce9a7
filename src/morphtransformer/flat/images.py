"""The check shared by the operations that take `ndim`."""

import numpy as np
import torch
from torch import Tensor

_DTYPES = {
    *(torch.bool, torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(getattr(torch, f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
}


def check_images(name: str, images: Tensor, ndim: int) -> int:
    """Returns `ndim` as Python's integer."""
    if not isinstance(images, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(images).__name__}; convert it with torch.as_tensor")
    if images.dtype not in _DTYPES:
        raise TypeError(
            f"{name} must be bool, integer or real of 16 bits or more, not {images.dtype}; convert it first"
        )
    if not isinstance(ndim, (int, np.integer)) or ndim not in (1, 2, 3):
        raise ValueError(f"ndim must be 1, 2 or 3, the number of last axes that make one image, not {ndim!r}")
    if images.dim() < ndim:
        raise ValueError(f"{name} {list(images.shape)} has fewer than {ndim=} axes; lower ndim")
    return int(ndim)
