"""Reconstruction in plain torch, for the devices that have no kernel.

A round spreads the levels all the way along each direction, in log2(length) passes. So the rounds number about as
many as the turns in the most winding path.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .neighbours import Step, regions, steps

# Few operations take the wider unsigned integers, so they are shifted into the signed ones.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_CHUNK_BYTES = 4 << 20  # a pass holds three tensors of this size, or of an eighth of the input

Sweep = Callable[[Tensor, Tensor, Step], None]


def _sweep(levels: Tensor, caps: Tensor, step: Step) -> None:
    """Each pass doubles how far a level has come. `caps` becomes the lowest cap over that distance."""
    length = min(size for size, move in zip(levels.shape[1:], step, strict=True) if move)
    caps = caps.clone()
    for power in range((length - 1).bit_length()):
        source, target = regions(step, 1 << power)
        offered = torch.minimum(levels[source], caps[target])
        torch.maximum(levels[target], offered, out=levels[target])
        caps[target] = torch.minimum(caps[source], caps[target], out=offered)


def _reversed(images: Tensor) -> Tensor:
    return images.neg_() if images.is_floating_point() else images.bitwise_not_()


def _start_from_border(levels: Tensor, caps: Tensor) -> None:
    levels.copy_(caps)
    inner = levels[(slice(None), *[slice(1, -1)] * (levels.dim() - 1))]
    inner.fill_(-math.inf if levels.is_floating_point() else torch.iinfo(levels.dtype).min)


def _settle(levels: Tensor, caps: Tensor, connectivity: int, sweep: Sweep, chunk: int) -> None:
    """An image larger than a chunk is taken in bands, each of which shares a row with the next."""
    rows = max(1, chunk // levels[:, 0].numel())
    bands = [slice(start, start + rows + 1) for start in range(0, max(1, levels.shape[1] - 1), rows)]
    changed = True
    while changed:
        changed = False
        for band in bands:
            before = levels[:, band].clone()
            for step in steps(levels.dim() - 1, connectivity):
                sweep(levels[:, band], caps[:, band], step)
            changed |= not torch.equal(before, levels[:, band])
        bands.reverse()


def _spread_chunk(
    seed: Tensor | None, mask: Tensor, levels: Tensor, connectivity: int, sweep: Sweep, chunk: int
) -> bool:
    axes, caps = tuple(range(1, mask.dim())), mask
    if seed is None:
        _start_from_border(levels, caps := _reversed(mask.clone()))
    else:
        levels.copy_(seed)
    holds_nan = levels.amax(axes, keepdim=True).isnan() | caps.amax(axes, keepdim=True).isnan()
    if holds_nan.any():  # it would never stop changing
        caps = caps.masked_fill(holds_nan, 0)
        levels.masked_fill_(holds_nan, 0)
    if (levels > caps).any():
        return False
    _settle(levels, caps, connectivity, sweep, chunk)
    if seed is None:
        _reversed(levels)
    if levels.is_floating_point():
        levels.masked_fill_(holds_nan, math.nan)
    return True


def spread(
    seed: Tensor | None, mask: Tensor, output: Tensor, ndim: int, connectivity: int, sweep: Sweep = _sweep
) -> bool:
    size, shifted = mask.shape[-ndim:], _SIGNED.get(mask.dtype)
    dtype = shifted or (torch.uint8 if mask.dtype == torch.bool else mask.dtype)
    chunk = max(_CHUNK_BYTES // dtype.itemsize, mask.numel() // 8)
    count = max(1, chunk // math.prod(size))

    def images_from(images: Tensor, start: int) -> Tensor:
        return images.view(dtype).view(-1, *size)[start : start + count]

    def ordered(images: Tensor) -> Tensor:
        return images ^ torch.iinfo(shifted).min if shifted else images

    for start in range(0, math.prod(mask.shape[:-ndim]), count):
        seeds, levels = None if seed is None else ordered(images_from(seed, start)), images_from(output, start)
        if not _spread_chunk(seeds, ordered(images_from(mask, start)), levels, connectivity, sweep, chunk):
            return False
        if shifted:
            levels.copy_(ordered(levels))
    return True
