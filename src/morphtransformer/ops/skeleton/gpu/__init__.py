"""The GPU back end: launches the Triton kernel that has a stage's name."""

from collections.abc import Sequence

from torch import Tensor

from ...triton_launch import cdiv, launch
from ..stages import Stage
from . import triton_kernels

LARGEST_SHORT_OFFSET = 2**30  # leaves room for the neighbours past a tensor's end
_BLOCK = 512


def run(stage: Stage, ndim: int, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    total = inputs[0].numel()
    launch(
        getattr(triton_kernels, stage.__name__), (cdiv(total, _BLOCK),), (*inputs, *outputs),
        total, tuple(inputs[0].shape[1:]), NDIM=ndim, LONG=total > LARGEST_SHORT_OFFSET, BLOCK=_BLOCK,
        enable_fp_fusion=False,  # a fused product would round differently, and move the kinks of the relus
    )  # fmt: skip
