"""The operators: what they allocate, how they reach a back end, and their rules for `vmap`."""

from typing import Any

import torch
from torch import Tensor

from .. import register


def _like(images: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(images, memory_format=torch.contiguous_format)


def _spread(seed: Tensor | None, mask: Tensor, ndim: int, connectivity: int) -> Tensor:
    output = _like(mask)
    if mask.numel():
        kernels = register.backend(__package__, mask.device.type)
        if not kernels.spread(seed, mask.contiguous(), output, ndim, connectivity):
            raise ValueError("seed exceeds mask at some pixels; pass torch.minimum(seed, mask) as the seed")
    return output


def _reconstruct(seed: Tensor, mask: Tensor, ndim: int, connectivity: int) -> Tensor:
    # The kernels follow raw addresses, and this operator can be called without `flat`'s checks.
    if (seed.shape, seed.dtype, seed.device) != (mask.shape, mask.dtype, mask.device):
        raise ValueError("reconstruct got a seed that does not suit its mask; call flat.reconstruct")
    return _spread(seed.contiguous(), mask, ndim, connectivity)


def _fill_holes(images: Tensor, ndim: int, connectivity: int) -> Tensor:
    return _spread(None, images, ndim, connectivity)


def _reconstruct_mapped(info: Any, mapped: Any, seed: Tensor, mask: Tensor, *settings: int) -> tuple[Tensor, int]:
    return reconstruct.op(*register.all_mapped_first(info, mapped, seed, mask), *settings), 0


def _fill_holes_mapped(info: Any, mapped: Any, images: Tensor, *settings: int) -> tuple[Tensor, int]:
    return fill_holes.op(register.mapped_first(images, mapped[0], info.batch_size), *settings), 0


reconstruct = register.Operator(
    "reconstruct(Tensor seed, Tensor mask, int ndim, int connectivity) -> Tensor",
    _reconstruct, _like, _reconstruct_mapped,
)  # fmt: skip
fill_holes = register.Operator(
    "fill_holes(Tensor images, int ndim, int connectivity) -> Tensor", _fill_holes, _like, _fill_holes_mapped
)
