"""The GPU back end: plain torch lays the lines out, and Triton finds their envelopes."""

import torch
from torch import Tensor

from ...triton_launch import cdiv, launch, next_power_of_2
from .. import reference
from . import triton_kernels

_CHUNK = 1 << 23  # elements; about 30 bytes are held for each
_BLOCK = 64  # places that share their candidates
_TILE = 1024  # outputs a program
_LONGEST = 1 << 14  # each block scans its whole line, so past this log2(length) passes do less work


def _lower_envelope(heights: Tensor, weight: float) -> Tensor:
    lines, length = heights.shape
    if length > _LONGEST:
        return reference.lower_envelope(heights, weight)
    heights = heights.contiguous()
    envelope, block = torch.empty_like(heights), min(_BLOCK, next_power_of_2(length))
    launch(
        triton_kernels.lower_envelope, (cdiv(lines, _TILE // block), cdiv(length, block)),
        (heights, envelope, heights.new_full((1,), weight)), lines, length, LINES=_TILE // block, BLOCK=block,
    )  # fmt: skip
    return envelope


def transform(mask: Tensor, output: Tensor, spacing: tuple[float, ...], signed: bool) -> None:
    reference.transform(mask, output, spacing, signed, _lower_envelope, _CHUNK)
