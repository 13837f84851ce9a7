"""The GPU back end: the sweeps of the plain-torch one, with a single launch for each."""

from typing import Any

from torch import Tensor

from ...triton_launch import launch, next_power_of_2
from .. import reference
from . import triton_kernels

LONGEST_ROW = 8192  # that a program holds in its registers
_WARP = 32


def _launch(kernel: Any, tensors: tuple[Tensor | None, ...], backwards: bool) -> None:
    """The tensors are alike in their strides."""
    assert tensors[0] is not None
    (planes, rows, columns), (plane_step, row_step, column_step) = tensors[0].shape, tensors[0].stride()
    first, step = ((rows - 1) * row_step, -row_step) if backwards else (0, row_step)
    block = max(_WARP, next_power_of_2(columns))
    launch(
        kernel, (planes,), tensors, rows, columns, plane_step, first, step, column_step, BLOCK=block,
        num_warps=min(16, max(1, block // (8 * _WARP))),  # never two threads on a pixel, since they work in place
    )  # fmt: skip


def _sweep(levels: Tensor, costs: Tensor, winners: Tensor | None, backwards: bool) -> None:
    if levels.shape[2] > LONGEST_ROW:
        return reference.sweep(levels, costs, winners, backwards)
    _launch(triton_kernels.geodesic_sweep, (levels, costs, winners), backwards)


def _gather(flows: Tensor, winners: Tensor, backwards: bool) -> None:
    if flows.shape[2] > LONGEST_ROW:
        return reference.gather(flows, winners, backwards)
    _launch(triton_kernels.geodesic_gather, (flows, winners), not backwards)


def forward(levels: Tensor, costs: Tensor, rounds: int) -> Tensor:
    return reference.forward(levels, costs, rounds, _sweep)


def backward(levels: Tensor, costs: Tensor, grad: Tensor, rounds: int) -> tuple[Tensor, Tensor]:
    return reference.backward(levels, costs, grad, rounds, _sweep, _gather)
