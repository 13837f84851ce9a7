"""Dilation and erosion by a fixed footprint, and their compositions.

A footprint's rank picks the last axes of `x`, and all others are batch. `origin` moves its centre, as in SciPy.
Outside the image nothing wins, unless `border` gives a value.
"""

import numbers
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..ops.flat.composition import BLACK_HAT, CLOSING, DILATION, EROSION, GRADIENT, OPENING, TOP_HAT, Composition
from ..ops.flat.library import at_once, extreme
from ..ops.flat.window import comparable, limits
from .footprints import Footprint, Origin, mask_and_size, origins
from .images import check_images


def _checked_border(border: Any, dtype: torch.dtype) -> float:
    if not isinstance(border, (numbers.Real, np.bool_)):
        raise TypeError(f"border must be a Python number or None, not {type(border).__name__}")
    value: Any = border
    if dtype.is_floating_point:
        return float(value)
    low, high = limits(dtype)
    if not (low <= value <= high and value == int(value)):
        raise ValueError(f"border must be a whole number from {low:d} to {high:d} for {dtype}, not {border!r}")
    return int(value)


def _difference(high: Tensor, low: Tensor, signed: bool) -> Tensor:
    """Stops at the ends of an integer's range where it would wrap round, and at 0 unless it is `signed`."""
    if high.dtype == torch.bool:
        return high > low
    if high.is_floating_point():
        rise = high - low
        return rise if signed else rise.masked_fill_(rise < 0, 0)  # a clamp would also stop the gradient at 0
    dtype, high, low = high.dtype, comparable(high), comparable(low)
    if not dtype.is_signed:
        rise = torch.maximum(high, low).sub_(low)
        del high, low  # copies, for the wide types
        return rise.to(dtype)
    least, most = limits(dtype)
    high = low.clamp(max=0).add_(most).clamp_max_(high)  # now within the dtype's range of `low`
    return high.clamp_min_(low.clamp(min=0).add_(least) if signed else low).sub_(low)


def _filtered(
    x: Tensor, footprint: Footprint, origin: Origin, border: float | None, composition: Composition
) -> Tensor:
    size: tuple[int, ...]
    if type(footprint) is int and footprint > 0:  # the usual case, where reading it would cost a small image's time
        mask, size = None, (footprint, footprint)
    else:
        mask, size = mask_and_size(footprint)
    if isinstance(x, Tensor) and x.dim() < len(size):
        raise ValueError(
            f"the footprint {list(size)} has more axes than x {list(x.shape)}; give one of lower rank, such as (3,)"
        )
    check_images("x", x, len(size))
    if mask is not None and mask.is_meta and not x.is_meta:
        raise ValueError("the footprint is on the meta device, which holds no values; make it with device='cpu'")
    shifts = origins(origin, size)
    if border is not None:
        border = _checked_border(border, x.dtype)
    track = x.requires_grad and torch.is_grad_enabled()
    if border is None and not track and (result := at_once(x, mask, size, shifts, composition)) is not None:
        return result

    def side(signs: tuple[int, ...]) -> Tensor:
        image = x
        for sign in signs:
            image = extreme(image, mask, size, shifts, sign, border, track, recorded=track)[0]
        return image

    if composition.subtracted is None:
        return side(composition.signs)
    # Without a border a hat of floats cannot be negative, so it need not be stopped at 0.
    signed = composition is GRADIENT or (border is None and x.is_floating_point())
    return _difference(side(composition.signs), side(composition.subtracted), signed)


def dilate(x: Tensor, footprint: Footprint = 3, *, origin: Origin = 0, border: float | None = None) -> Tensor:
    """The maximum under the mirrored footprint: each pixel spreads over the footprint's shape."""
    return _filtered(x, footprint, origin, border, DILATION)


def erode(x: Tensor, footprint: Footprint = 3, *, origin: Origin = 0, border: float | None = None) -> Tensor:
    """The minimum under the footprint."""
    return _filtered(x, footprint, origin, border, EROSION)


def opening(x: Tensor, footprint: Footprint = 3, *, origin: Origin = 0, border: float | None = None) -> Tensor:
    """Erosion, then dilation: removes bright detail that the footprint does not fit into."""
    return _filtered(x, footprint, origin, border, OPENING)


def closing(x: Tensor, footprint: Footprint = 3, *, origin: Origin = 0, border: float | None = None) -> Tensor:
    """Dilation, then erosion: fills dark detail that the footprint does not fit into."""
    return _filtered(x, footprint, origin, border, CLOSING)


def gradient(x: Tensor, footprint: Footprint = 3, *, origin: Origin = 0, border: float | None = None) -> Tensor:
    """Dilation minus erosion: the strength of edges, or a mask's boundary."""
    return _filtered(x, footprint, origin, border, GRADIENT)


def top_hat(x: Tensor, footprint: Footprint = 3, *, origin: Origin = 0, border: float | None = None) -> Tensor:
    """`x` minus its opening: the bright detail alone. Never negative."""
    return _filtered(x, footprint, origin, border, TOP_HAT)


def black_hat(x: Tensor, footprint: Footprint = 3, *, origin: Origin = 0, border: float | None = None) -> Tensor:
    """The closing minus `x`: the dark detail alone. Never negative."""
    return _filtered(x, footprint, origin, border, BLACK_HAT)
