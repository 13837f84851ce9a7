"""Winograd's shorter convolution, down the image alone. It works on whole rows, so it suits any number of channels.

A filter of `taps` rows and 6 rows of the image are polynomials, whose product is known from its values at 0, 1, -1, 2,
-2 and infinity. So 6 products of rows give a band of `7 - taps` rows of the map: half the work, for 3 taps.
At a step of 2 the even rows and the odd rows are two such filters, or phases, whose products add up.

Every factor is whole until the last, so small whole numbers still give exact sums.
"""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...runtime.compiler import helper
from ...runtime.lines import lanes_of, load_within, store_within
from ...runtime.simd import load, shifted, splat, store
from ...runtime.sizes import ceil_div

_FINITE_POINTS = 0, 1, -1, 2, -2
POINTS = len(_FINITE_POINTS) + 1
_DENOMINATOR = 24


@functools.cache
def _mixture(rows: int, step: int) -> Tensor:
    """`[points * phases, rows]`: how much of each of a filter's rows goes into each product."""
    taps = ceil_div(rows, step)
    mixture = np.zeros((POINTS, min(rows, step), rows))
    for row in range(rows):
        tap, phase = divmod(row, step)
        for number, point in enumerate(_FINITE_POINTS):
            distances = math.prod(point - other for other in _FINITE_POINTS if other != point)
            mixture[number, phase, row] = _DENOMINATOR // distances * point**tap
        mixture[-1, phase, row] = _DENOMINATOR * (tap == taps - 1)
    return torch.from_numpy(mixture.reshape(-1, rows))


def mixed_filters(blocks: Tensor, step: int) -> Tensor:
    """From `[blocks, rows, ...]` to `[blocks, points * phases, rest]`."""
    # No setting of torch lowers the precision of a product of doubles.
    rows = blocks.to(torch.float64, memory_format=torch.contiguous_format).flatten(2)
    return torch.bmm(_mixture(blocks.shape[1], step).expand(len(rows), -1, -1), rows).float()


@helper
def _times(factor: float, values: Any) -> Any:
    return splat(np.float32(factor)) * values


@helper
def mix_rows(rows: Any, length: int, target: Any, apart: int) -> None:
    """From six `rows` of the image to one for each point."""
    x = 0
    while x < length:
        a, b, c = load_within(rows[0], x, length), load_within(rows[1], x, length), load_within(rows[2], x, length)
        d, e, f = load_within(rows[3], x, length), load_within(rows[4], x, length), load_within(rows[5], x, length)
        even_at_1, odd_at_1, even_at_2, odd_at_2 = e - _times(4, c), d - _times(4, b), e - c, _times(2, d - b)
        store_within(target, x, length, _times(4, a - c) + even_at_2)
        store_within(shifted(target, apart), x, length, even_at_1 + odd_at_1)
        store_within(shifted(target, 2 * apart), x, length, even_at_1 - odd_at_1)
        store_within(shifted(target, 3 * apart), x, length, even_at_2 + odd_at_2)
        store_within(shifted(target, 4 * apart), x, length, even_at_2 - odd_at_2)
        store_within(shifted(target, 5 * apart), x, length, f - d - _times(2, odd_at_2))
        x += lanes_of(rows[0])


@helper
def unmix(products: Any, apart: int, band: Any, pitch: int, rows: int) -> Any:
    """From a register of each point's `products` to one of each of the band's `rows`. Returns their sum."""
    at_1, at_minus_1 = load(products, apart), load(products, 2 * apart)
    at_2, at_minus_2 = load(products, 3 * apart), load(products, 4 * apart)
    near, far = at_1 + at_minus_1, at_2 + at_minus_2  # the sums serve even rows, and the differences odd ones
    next_near, next_far = at_1 - at_minus_1, _times(2, at_2 - at_minus_2)
    value, total = load(products, 0) + near + far, splat(np.float32(0))
    at, last = 0, (rows - 1) * pitch
    while at < last:
        store(band, at, _times(1 / _DENOMINATOR, value))
        near, far, next_near, next_far = next_near, next_far, near, _times(4, far)
        value, total, at = near + far, total + value, at + pitch
    value = value + load(products, 5 * apart)
    store(band, last, _times(1 / _DENOMINATOR, value))
    return total + value
