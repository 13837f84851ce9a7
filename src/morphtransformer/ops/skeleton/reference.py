"""The stages in plain torch, for the devices that have no kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from .stages import Field, Offset, Stage


def _field(images: Tensor) -> Field:
    def read(offset: Offset = (0, 0, 0), outside: float = 0.0) -> Tensor:
        if not any(offset):
            return images
        return functional.pad(images, [side for step in reversed(offset) for side in (-step, step)], value=outside)

    return read


def run(stage: Stage, ndim: int, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    for output, values in zip(outputs, stage(torch.where, ndim, *map(_field, inputs)), strict=True):
        output.copy_(values)
