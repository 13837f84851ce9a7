"""The operator: what it allocates, how it reaches a back end, and its rule for `vmap`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import register

_LONGEST_IN_FLOAT32 = 1 << 24  # past this it cannot tell neighbouring places apart


def _results(mask: Tensor, spacing: Sequence[float], signed: bool) -> Tensor:
    dtype = torch.float64 if mask.dtype == torch.float64 else torch.float32
    return torch.empty(mask.shape, dtype=dtype, device=mask.device)


def _transform(mask: Tensor, spacing: Sequence[float], signed: bool) -> Tensor:
    # The kernels follow raw addresses, and this operator can be called without `flat`'s checks.
    if not 1 <= len(spacing) <= min(mask.dim(), 3):
        raise ValueError("distance got a spacing that does not suit its mask; call flat.distance_transform")
    output = _results(mask, spacing, signed)
    if not mask.numel():
        return output
    kernels = register.backend(__package__, mask.device.type)
    inside = (mask if mask.dtype in (torch.bool, torch.uint8) else mask.bool()).contiguous()
    if max(mask.shape[-len(spacing) :]) < _LONGEST_IN_FLOAT32:
        kernels.transform(inside, output, tuple(spacing), signed)
        return output
    precise = output.double()
    kernels.transform(inside, precise, tuple(spacing), signed)
    return output.copy_(precise)


def _mapped(info: Any, mapped: Any, mask: Tensor, spacing: Sequence[float], signed: bool) -> tuple[Tensor, int]:
    return distance.op(register.mapped_first(mask, mapped[0], info.batch_size), spacing, signed), 0


distance = register.Operator(
    "distance(Tensor mask, float[] spacing, bool signed) -> Tensor", _transform, _results, _mapped
)
