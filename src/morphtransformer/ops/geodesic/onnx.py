"""The operator in standard ONNX operators: a `Scan` over the rows for each sweep."""

import math

import torch
from torch import Tensor
from torch._higher_order_ops.scan import scan
from torch.nn import functional


def _next_row(last: Tensor, row: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    levels, costs = row
    levels = torch.maximum(levels, functional.max_pool1d(last, 3, 1, 1) - costs)
    return levels, levels.clone()


def geodesic_dilation(levels: Tensor, costs: Tensor, rounds: int) -> Tensor:
    """Of `[N, C, H, W]`. A quarter turn after each sweep makes the next one go down too."""
    levels, costs = levels.permute(2, 0, 1, 3), costs.permute(2, 0, 1, 3)
    for _ in range(4 * rounds):
        outside = torch.full_like(levels[0], -math.inf, memory_format=torch.contiguous_format)
        _, levels = scan(_next_row, outside, (levels, costs))
        levels, costs = (each.transpose(0, 3).flip(3) for each in (levels, costs))
    return levels.permute(1, 2, 0, 3)
