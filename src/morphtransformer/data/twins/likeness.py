"""What a picture looks like whatever its exposure, size or compression: its local contrast, at three scales."""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..cache import scratch_array
from ..examples import Examples

SIDE = 32  # of the grey thumbnail that all three come from
SIGNATURE_BYTES = 32
_CHUNK_VALUES, _CHUNK_THUMBNAILS = 1 << 19, 256
_FEATURELESS = 1e-5
_PEAK = 127


class _Band(NamedTuple):
    side: int
    keeps: float  # the detail between two Gaussian blurs, in pixels
    drops: float
    evens: float  # the blur of the local contrast, which it is divided by
    floor: float  # the share of the picture's mean contrast below which detail is not magnified
    dark: float  # of the mean brightness: added before the logarithm, which would magnify the noise in shadows


_COARSE = _Band(10, 0.5, 2, 2, floor=0.3, dark=0.06)
_MIDDLE = _Band(16, 0.5, 2, 2, floor=0.6, dark=1.0)
_FINE = _Band(SIDE, 0.3, 1, 2, floor=0.05, dark=0.06)


class Likeness(NamedTuple):
    """Each is int8 `[N, side, side]`, and 0 for a blank picture."""

    coarse: np.ndarray  # survives a crop, so it finds candidates
    middle: np.ndarray  # lines them up
    fine: np.ndarray  # tells a twin from a look-alike
    resolution: float  # the share of `SIDE` that the pictures really have

    def signatures(self) -> np.ndarray:
        """Bits whose share of disagreement is the angle between two pictures, over pi (Charikar, 2002)."""
        # Runs store these, and NumPy promises never to change this generator's numbers.
        planes = torch.from_numpy(np.random.RandomState(0).normal(size=(_MIDDLE.side**2, 8 * SIGNATURE_BYTES))).float()
        parts = (unit(self.middle[start : start + 4096]) for start in range(0, len(self.middle), 4096))
        return np.concatenate([np.packbits((part @ planes > 0).numpy(), axis=1) for part in parts])


def unit(patterns: np.ndarray) -> Tensor:
    """As rows of length 1, whose products are cosines."""
    rows = torch.from_numpy(patterns).flatten(1).float()
    return rows.div_(torch.linalg.vector_norm(rows, dim=1, keepdim=True).clamp_(min=1e-9))


def _averaging(weights: Tensor) -> Tensor:
    return weights / weights.sum(1, keepdim=True)


@functools.cache
def _resizing(old: int, new: int) -> Tensor:
    distances = (torch.arange(new)[:, None] + 0.5) * (old / new) - (torch.arange(old) + 0.5)
    return _averaging((1 - distances.abs() / max(1, old / new)).clamp(min=0))


@functools.cache
def _blurring(side: int, deviation: float) -> Tensor:
    weights = torch.exp(-0.5 * ((torch.arange(side)[:, None] - torch.arange(side)) / deviation) ** 2)
    return _averaging(weights * (weights > 1e-4))  # subnormal products are slow


def _blurred(images: Tensor, deviation: float) -> Tensor:
    matrix = _blurring(images.shape[1], deviation)
    return matrix @ (images @ matrix.T)


def _resized(images: Tensor, side: int) -> Tensor:
    height, width = images.shape[1:]
    return images if height == width == side else _resizing(height, side) @ (images @ _resizing(width, side).T)


def _thumbnails(stored: Tensor) -> Tensor:
    _, height, width, channels = stored.shape
    across = (_resizing(width, SIDE).T / channels).repeat_interleave(channels, 0)  # also averages the channels
    grey = _resizing(height, SIDE) @ (stored.flatten(2).float() @ across)
    grey = grey - grey.amin((1, 2), keepdim=True).clamp(max=0)
    return grey / grey.mean((1, 2), keepdim=True).clamp(min=1e-30)


def _contrast(thumbnails: Tensor, band: _Band) -> Tensor:
    logs = _resized(thumbnails, band.side).add(band.dark).log_()
    detail = _blurred(logs, band.keeps) - _blurred(logs, band.drops)
    local = _blurred(detail.square(), band.evens).sqrt_()
    overall = local.mean((1, 2), keepdim=True)
    detail /= local.add_(band.floor * overall + 1e-30)
    detail -= detail.mean((1, 2), keepdim=True)
    if band == _COARSE:  # a crop moves the middle least
        window = torch.sin((torch.arange(band.side) + 0.5) * (math.pi / band.side)).sqrt()
        detail *= window[:, None] * window
    return detail.mul_((overall > _FEATURELESS) * (_PEAK / 4)).clamp_(-_PEAK, _PEAK).round_()


def coverage(fine: np.ndarray) -> np.ndarray:
    """About the share of a picture that has detail: 0.7 for a photo, and 0.4 for a silhouette."""
    return (np.square(fine, dtype=np.float32).mean((1, 2)) / (_PEAK / 4) ** 2).clip(max=1)


def likeness_of(images: Examples, side: float) -> Likeness:
    """`side` is that of the typical picture, before any resizing."""
    bands, shape = (_COARSE, _MIDDLE, _FINE), images.preprocessing.shape
    found = [scratch_array((len(images), band.side, band.side), np.int8) for band in bands]
    step = max(1, _CHUNK_VALUES // math.prod(shape))
    for start in range(0, len(images), _CHUNK_THUMBNAILS):
        chunk = images.subset(slice(start, start + _CHUNK_THUMBNAILS))
        thumbnails = torch.cat([_thumbnails(chunk.take(slice(i, i + step))) for i in range(0, len(chunk), step)])
        for patterns, band in zip(found, bands, strict=True):
            patterns[start : start + len(chunk)] = _contrast(thumbnails, band)
    return Likeness(found[0], found[1], found[2], min(1, side / SIDE))
