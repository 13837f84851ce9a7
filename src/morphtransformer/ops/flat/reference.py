"""The operator in plain torch, for the devices that have no kernels."""

import functools

import numpy as np
import torch

from . import tables
from .tables import Table
from .window import neutral


def _run_pass(source: Table, offsets: np.ndarray, target: Table, sign: int, joins: bool) -> None:
    if not joins:
        target.values.fill_(neutral(target.values.dtype, sign))
    best_of, beats = (torch.maximum, torch.gt) if sign > 0 else (torch.minimum, torch.lt)
    starts = np.maximum(0, -offsets)
    ends = np.minimum(target.values.shape[1:], source.values.shape[1:] - offsets)
    for offset, start, end in zip(offsets, starts, ends, strict=True):
        if (start >= end).any():
            continue
        reads = (slice(None), *map(slice, start + offset, end + offset))
        writes = (slice(None), *map(slice, start, end))
        new, best = source.values[reads], target.values[writes]
        if source.winners is not None and target.winners is not None:
            place, best_place = source.winners[reads], target.winners[writes]
            earlier = place < best_place
            wins = torch.where(new.isnan(), earlier | ~best.isnan(), beats(new, best) | (new == best) & earlier)
            best_place.copy_(torch.where(wins, place, best_place))
        best_of(best, new, out=best)


forward = functools.partial(tables.forward, _run_pass, 2)
