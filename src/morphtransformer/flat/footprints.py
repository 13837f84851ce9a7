"""Making footprints, and reading the ways in which one can be given."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

Footprint = int | tuple[int, ...] | Tensor | np.ndarray | list[list[Any]]
Origin = int | Sequence[int]

_WAYS = "an integer for a square, a tuple of sizes, or an array or tensor"


def _offsets(radius: float, ndim: int) -> list[Tensor]:
    """Along each axis of a footprint, from its centre; they broadcast against each other."""
    if not 0 <= radius < math.inf:
        raise ValueError(f"radius must be a finite number of at least 0, not {radius!r}")
    if ndim not in (1, 2, 3):
        raise ValueError(f"ndim must be 1, 2 or 3, not {ndim!r}")
    steps = torch.arange(-int(radius), int(radius) + 1, device="cpu")
    return [steps.view(-1, *(1,) * later) for later in range(ndim)]


def ball(radius: float, ndim: int = 2) -> Tensor:
    """The pixels within a Euclidean `radius` of the centre: a disc, or with `ndim=3` a ball."""
    first, *others = (offset.square() for offset in _offsets(radius, ndim))
    return sum(others, first).double().sqrt() <= radius


def diamond(radius: float, ndim: int = 2) -> Tensor:
    """The pixels within `radius` steps of the centre, along the axes. A radius of 1 gives a cross."""
    first, *others = (offset.abs() for offset in _offsets(radius, ndim))
    return sum(others, first) <= int(radius)


def _integers(values: Any) -> tuple[int, ...] | None:
    try:
        return tuple([operator.index(value) for value in values])
    except TypeError:
        return None


def _is_row(item: Any) -> bool:
    return isinstance(item, (list, tuple, np.ndarray))


def mask_and_size(footprint: Any) -> tuple[Tensor | None, tuple[int, ...]]:
    """The mask is None for a box."""
    mask = None
    if isinstance(footprint, Tensor):
        mask = footprint if footprint.dtype == torch.bool else footprint != 0
    elif isinstance(footprint, np.ndarray) or (isinstance(footprint, list) and any(map(_is_row, footprint))):
        mask = torch.from_numpy(np.asarray(footprint).astype(bool))
    size = _integers(mask.shape if mask is not None else footprint if isinstance(footprint, tuple) else [footprint] * 2)
    if size is None:
        raise TypeError(f"footprint must be {_WAYS}, not {footprint!r}")
    if not 1 <= len(size) <= 3:
        raise ValueError(
            f"a footprint has 1 to 3 axes, not the {len(size)} of {list(size)}; leave out batch and channel axes,"
            " as in torch.ones(3, 3)"
        )
    if min(size) < 1:
        raise ValueError(f"the footprint is empty; each of its sizes {list(size)} must be at least 1")
    return mask, size


def origins(origin: Any, size: tuple[int, ...]) -> tuple[int, ...]:
    """One for each axis."""
    if type(origin) is int and origin == 0:
        return (0,) * len(size)
    shifts = _integers(origin if isinstance(origin, (tuple, list, np.ndarray)) else [origin] * len(size))
    if shifts is None or len(shifts) != len(size):
        raise ValueError(
            f"origin must be an integer, or one for each of the footprint's {len(size)} axes, not {origin!r}"
        )
    for shift, length in zip(shifts, size, strict=True):
        if not -(length // 2) <= shift <= (length - 1) // 2:
            raise ValueError(
                f"origin {origin!r} lies outside the footprint; on an axis of size {length} it must be"
                f" from {-(length // 2)} to {(length - 1) // 2}"
            )
    return shifts
