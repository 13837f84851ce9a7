"""Running a window's passes on whole tensors, for the back ends that do one pass at a time."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .passes import passes_of, reaches
from .window import Window, comparable, from_comparable, neutral, three_axes


class Table(NamedTuple):
    """Both are contiguous, and `[images, depth, rows, columns]`."""

    values: Tensor
    winners: Tensor | None


# `(source, offsets, target, sign, joins)`: `target[place]` becomes the best of `source[place + offset]`, and of
# itself if it `joins`. Places beyond the source are skipped. The winner of a neutral value does not matter.
RunPass = Callable[[Table, np.ndarray, Table, int, bool], None]


def _empty(like: Table, extent: np.ndarray) -> Table:
    size = (len(like.values), *extent.tolist())
    return Table(like.values.new_empty(size), None if like.winners is None else like.winners.new_empty(size))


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
    passes, start, end, joins = passes_of(window, most), np.zeros(3, np.int64), np.array(extent), False
    needs = reaches(passes)
    for number, (offsets, collects) in enumerate(passes):
        if collects:
            run_pass(table, offsets - start, result, sign, joins)
            joins = True
        else:  # only where the new table can hold a pixel, and a later pass will look
            low, high = needs[number + 1]
            new_start, end = np.maximum(start - offsets.max(0), low), np.minimum(end - offsets.min(0), high + extent)
            wider = _empty(table, np.maximum(end - new_start, 1))
            run_pass(table, offsets + new_start - start, wider, sign, False)
            table, start = wider, new_start
    if not in_place:
        output.copy_(from_comparable(result.values, output.dtype).view(output.shape))
    if winners is not None:
        winners.masked_fill_(output == neutral(output.dtype, sign), math.prod(extent))
