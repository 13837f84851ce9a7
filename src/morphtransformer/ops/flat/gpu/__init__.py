"""The GPU back end: one Triton kernel, launched for each pass."""

import functools

import numpy as np
import torch
from torch import Tensor

from ...triton_launch import cdiv, launch, next_power_of_2
from .. import tables
from ..tables import Table
from ..window import neutral
from . import triton_kernels

LARGEST_SHORT_OFFSET = 2**31 - 2**20  # leaves room for the lanes past a tensor's end
_TILE, _TILE_ROWS = 1024, 8  # pixels a program; and its rows, where the image has as many
_OFFSETS_A_PASS = 9  # neighbouring loads come from the cache, while each pass goes through memory


@functools.lru_cache(maxsize=1024)
def _on_device(offsets: bytes, device: torch.device) -> Tensor:
    """A copy to the GPU waits for it, so each list is sent once."""
    return torch.tensor(np.frombuffer(offsets, np.int64), dtype=torch.int32, device=device)


def _run_pass(source: Table, offsets: np.ndarray, target: Table, sign: int, joins: bool) -> None:
    reads, writes = (t.view(torch.uint8) if t.dtype == torch.bool else t for t in (source.values, target.values))
    images, depth, height, width = writes.shape
    columns = min(next_power_of_2(width), _TILE // min(next_power_of_2(height), _TILE_ROWS))
    rows = min(next_power_of_2(height), _TILE // columns)
    launch(
        triton_kernels.best_at_offsets, (images * depth * cdiv(height, rows) * cdiv(width, columns),),
        (reads, source.winners, writes, target.winners, _on_device(offsets.tobytes(), reads.device)), len(offsets),
        *reads.shape[1:], depth, height, width,
        SIGN=sign, NEUTRAL=+neutral(target.values.dtype, sign), JOINS=joins, TRACK=target.winners is not None,
        LONG=max(reads.numel(), writes.numel()) > LARGEST_SHORT_OFFSET, ROWS=rows, COLUMNS=columns,
    )  # fmt: skip


forward = functools.partial(tables.forward, _run_pass, _OFFSETS_A_PASS)
