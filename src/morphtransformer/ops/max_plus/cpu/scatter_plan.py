"""The order in which the hard maximum's backward pass visits the outputs."""

import itertools
import math

import numpy as np

from ...runtime.threads import Record
from ..window import Window

SCATTER = np.dtype([(name, np.int64) for name in ("loops", "tap_offsets", "run_step", "copy_step", "halves")])
_SHORT_LOOP = 8

Sizes = tuple[int, ...]


def _nested(loops: list[list[int]]) -> list[list[int]]:
    """Order loops of (count, steps...) as the winners lie in memory, with a long one innermost."""
    merged: list[list[int]] = []
    for loop in sorted((loop for loop in loops if loop[0] > 1), key=lambda loop: loop[2]):
        if merged and loop[1:] == [merged[-1][0] * step for step in merged[-1][1:]]:
            merged[-1][0] *= loop[0]
        else:
            merged.append(list(loop))
    longer = next((i for i, loop in enumerate(merged) if loop[0] >= _SHORT_LOOP), 0)
    merged = merged[longer : longer + 1] + merged[:longer] + merged[longer + 1 :]
    return [[1, 0, 0, 0, 0]] * (5 - len(merged)) + merged[::-1]


def scatter_plan(
    output_size: Sizes,
    weight_size: Sizes,
    strides: tuple[Sizes, Sizes, Sizes],
    window: Window,
    parts: int,
    halves: bool,
    copies: int,
) -> Record:
    """`strides` are those of the output's gradient, the winners and the input's gradient.

    The weight's gradient is summed in `copies` copies, so that neighbouring pixels do not wait for each other.
    """
    grad, winners, pixels = strides
    taps, outputs = math.prod(weight_size[1:]), weight_size[0] // window.groups
    by_group = [grad[1] * outputs, winners[1] * outputs, pixels[1] * weight_size[1], taps * outputs]
    steps, befores, _, gaps = np.array(window.axes(len(output_size) - 2)).T * pixels[2:]
    spatial = [[*loop, 0] for loop in zip(output_size[2:], grad[2:], winners[2:], steps, strict=True)]
    table = []
    for first, end in itertools.pairwise(window.groups * part // parts for part in range(parts + 1)):
        start = [0, *(first * step for step in by_group)]
        start[3] -= befores.sum()
        table.append([start, *_nested([[end - first, *by_group], [outputs, grad[1], winners[1], 0, taps], *spatial])])
    return Record(
        SCATTER,
        loops=np.array(table),
        tap_offsets=np.tensordot([pixels[1], *gaps], np.indices(weight_size[1:]), 1),
        halves=halves,
        run_step=copies * math.prod(weight_size),
        copy_step=math.prod(weight_size) if copies > 1 else 0,
    )
