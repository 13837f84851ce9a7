"""The transform in plain torch, in about log2(length) passes an axis. It serves the devices that have no kernel."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

_CHUNK = 1 << 17  # elements; a pass holds about 60 bytes for each


def lower_envelope(heights: Tensor, weight: float) -> Tensor:
    """`min(heights[:, j] + weight * (i - j) ** 2 for j)`, for every `i`.

    Each pass solves the places halfway between those already solved. Those split the candidates between them,
    so each candidate is tried for one place only; each place also tries the winner of its left neighbour.
    """
    lines, length = heights.shape
    candidates = torch.arange(length, device=heights.device)
    # Place `i` is column `i + 1`, so that column 0 can stand left of them all.
    columns = 1 << length.bit_length()
    envelope, winners = heights.new_empty(lines, columns), candidates.new_zeros(lines, columns)
    gap = candidates.new_zeros(lines, length)  # the number of the place that each candidate is tried for
    for half in (columns >> level for level in range(1, length.bit_length() + 1)):
        places = torch.arange(half - 1, columns, 2 * half, device=heights.device)
        left = winners[:, :: 2 * half]
        left_cost = heights.gather(1, left) + weight * (places - left).to(heights.dtype).square_()
        cost = heights + weight * (places[gap] - candidates).to(heights.dtype).square_()
        best = left_cost.scatter_reduce(1, gap, cost, "amin")
        # Floats, because not every device takes the minimum of scattered integers.
        tied = torch.where(cost == best.gather(1, gap), candidates, length).to(heights.dtype)
        winner = torch.where(left_cost == best, left, length).to(heights.dtype).scatter_reduce_(1, gap, tied, "amin")
        envelope[:, half :: 2 * half], winners[:, half :: 2 * half] = best, winner
        gap = 2 * gap + (candidates > winner.gather(1, gap))
    return envelope[:, 1 : length + 1]


def _to_nearest_zero(heights: Tensor, weight: float) -> Tensor:
    """The lower envelope on the first axis, where every height is zero or infinite."""
    places = torch.arange(heights.shape[1], dtype=heights.dtype, device=heights.device)
    before, after = (places - (places - line).cummax(1).values for line in (heights, heights.flip(1)))
    return torch.minimum(before, after.flip(1)).square_().mul_(weight)


def _chunks(output: Tensor, axis: int, elements: int) -> Iterator[Tensor]:
    """Views of whole lines along `axis`, which comes last in each."""
    length = output.shape[axis]
    lines = output.view(math.prod(output.shape[:axis]), length, -1).mT
    for slab in lines.split(max(1, elements // (length * lines.shape[1]))):
        yield from slab.split(max(1, elements // length), 1)


def transform(
    mask: Tensor,
    output: Tensor,
    spacing: tuple[float, ...],
    signed: bool,
    envelope: Callable[[Tensor, float], Tensor] = lower_envelope,
    chunk: int = _CHUNK,
) -> None:
    output.fill_(-math.inf if signed else 0).masked_fill_(mask.bool(), math.inf)
    unit = min(spacing)  # keeps the squares in range
    for axis, step in enumerate(spacing, -len(spacing)):
        solve = _to_nearest_zero if axis == -len(spacing) else envelope
        for view in _chunks(output, axis, max(chunk, output.numel() // 64)):
            lines, weight = view.flatten(0, 1), (step / unit) ** 2
            found = solve(lines.clamp(min=0), weight)
            if signed:
                found = found - solve(lines.neg().clamp_(min=0), weight)
            if axis == -1:
                found = found.abs().sqrt_().mul_(unit).copysign_(found)
            view.copy_(found.unflatten(0, view.shape[:2]))
