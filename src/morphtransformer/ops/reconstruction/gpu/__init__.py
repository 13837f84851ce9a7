"""The GPU back end: the rounds of the plain-torch one, with a single launch for each direction."""

from torch import Tensor

from ...triton_launch import cdiv, launch, next_power_of_2
from .. import reference
from ..neighbours import Step
from . import triton_kernels

_BLOCK = 32  # pixels of a line that are spread through at once
_TILE = 1024  # pixels that a program holds


def _sweep(levels: Tensor, caps: Tensor, step: Step) -> None:
    lead = next(axis for axis, move in enumerate(step) if move)
    axes = list(zip(levels.shape[1:], levels.stride()[1:], step, strict=True))
    along = axes.pop(lead)
    outer, inner = [(1, 0, 0)] * (2 - len(axes)) + axes
    lines, block = levels.numel() // along[0], min(_BLOCK, next_power_of_2(max(along[0], 2)))
    launch(
        triton_kernels.sweep, (cdiv(lines, _TILE // block),), (levels, caps), lines, levels.stride(0),
        *along, *outer, *inner, LINES=_TILE // block, BLOCK=block, PASSES=block.bit_length() - 1,
    )  # fmt: skip


def spread(seed: Tensor | None, mask: Tensor, output: Tensor, ndim: int, connectivity: int) -> bool:
    return reference.spread(seed, mask, output, ndim, connectivity, _sweep)
