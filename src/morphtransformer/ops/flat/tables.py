"""Running a window's passes on whole tensors, for the back ends that do one pass at a time."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .passes import passes_of, reaches
from .window import Triple, Window, comparable, from_comparable, neutral, three_axes


class Table(NamedTuple):
    """Both are contiguous, and `[images, depth, rows, columns]`."""

    values: Tensor
    winners: Tensor | None


# `(source, offsets, target, sign, joins)`: `target[place]` becomes the best of `source[place + offset]`, and of
# itself if it `joins`. Places beyond the source are skipped. The winner of a neutral value does not matter.
RunPass = Callable[[Table, np.ndarray, Table, int, bool], None]


def _empty(like: Table, extent: Triple) -> Table:
    size = (len(like.values), *extent)
    return Table(like.values.new_empty(size), None if like.winners is None else like.winners.new_empty(size))


@functools.lru_cache(maxsize=128)
def _plan(window: Window, most: int, extent: Triple) -> list[tuple[np.ndarray, Triple | None]]:
    """Each pass's offsets into the latest table, and the extent of the one it makes; None if it adds to the result."""
    passes, start, end = passes_of(window, most), np.zeros(3, np.int64), np.array(extent)
    needs = reaches(passes)
    plan: list[tuple[np.ndarray, Triple | None]] = []
    for number, (offsets, collects) in enumerate(passes):
        if collects:
            plan.append((offsets - start, None))
        else:  # only where the new table can hold a pixel, and a later pass will look
            low, high = needs[number + 1]
            new_start, end = np.maximum(start - offsets.max(0), low), np.minimum(end - offsets.min(0), high + extent)
            plan.append((offsets + new_start - start, tuple(np.maximum(end - new_start, 1).tolist())))
            start = new_start
    return plan


def forward(
    run_pass: RunPass, most: int, input: Tensor, output: Tensor, winners: Tensor | None, window: Window, sign: int
) -> None:
    """`most` is the number of offsets in a pass that suits the back end."""
    extent = three_axes(input.shape[-window.ndim :])
    table = Table(comparable(input).reshape(-1, *extent).contiguous(), None)
    if winners is not None:
        places = torch.arange(math.prod(extent), dtype=winners.dtype, device=input.device)
        table = Table(table.values, places.view(extent).expand_as(table.values).contiguous())
    in_place = output.is_contiguous() and output.dtype == table.values.dtype
    result = Table(
        output.view_as(table.values) if in_place else torch.empty_like(table.values),
        None if winners is None else winners.view_as(table.values),
    )
    joins = False
    for offsets, new_extent in _plan(window, most, extent):
        if new_extent is None:
            run_pass(table, offsets, result, sign, joins)
            joins = True
        else:
            wider = _empty(table, new_extent)
            run_pass(table, offsets, wider, sign, False)
            table = wider
    if not in_place:
        output.copy_(from_comparable(result.values, output.dtype).view(output.shape))
    if winners is not None:
        winners.masked_fill_(output == neutral(output.dtype, sign), math.prod(extent))
