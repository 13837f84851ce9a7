"""Filling the gaps in images. A missing value becomes the mean of the rest of its band, in the same image."""

from collections.abc import Sequence

import numpy as np

from ..errors import InputError
from .decode import Picture
from .missing import blocks, fill_values, is_missing, may_have_fills


def _may_have_gaps(images: np.ndarray) -> bool:
    """A quick look at `[N, H, W, C]`, which clears nearly all ordinary data."""
    if images.dtype.kind not in "biuf":
        return False
    if np.ma.is_masked(images):
        return True
    return images.dtype.itemsize > 1 and may_have_fills(np.asarray(images))


def _gaps(pixels: np.ndarray, fills: Sequence[float]) -> np.ndarray:
    found = is_missing(pixels, fills)
    if pixels.dtype.itemsize == 1:  # in 8 bits a pure colour holds 0 and 255 too
        found &= found.all(2, keepdims=True) | np.ma.getmask(pixels)
    return found


def has_gaps(images: np.ndarray, nodata: float | None) -> bool:
    """Whether any of `[N, H, W, C]` has."""
    named = [] if nodata is None else [nodata]
    suspects = (image for block in blocks(images) if named or _may_have_gaps(block) for image in block)
    return any(
        _gaps(image, fill_values(image, named)).any() for image in suspects if named or _may_have_gaps(image[None])
    )


def without_gaps(picture: Picture, nodata: float | None) -> tuple[Picture, list[int]]:
    """Also returns the bands that have no data at all, which it leaves at 0."""
    colours, named = picture.colours, [value for value in (picture.nodata, nodata) if value is not None]
    if not named and not _may_have_gaps(colours[None]):
        return picture._replace(pixels=np.asarray(picture.pixels)), []
    fills, pixels, bands = fill_values(colours, named), np.array(picture.pixels), colours.shape[2]
    sums, counts = np.zeros((2, bands))
    for block in blocks(colours):
        present = ~_gaps(block, fills)
        sums += np.asarray(block).sum((0, 1), np.float64, where=present)
        counts += present.sum((0, 1))
    if not counts.any():
        raise InputError("holds only NaN or other no-data values")
    means = sums / counts.clip(1)
    means = (means if pixels.dtype.kind == "f" else means.round()).astype(pixels.dtype)
    for block, filled in zip(blocks(colours), blocks(pixels[..., :bands]), strict=True):
        np.copyto(filled, means, where=_gaps(block, fills))
    return picture._replace(pixels=pixels), np.flatnonzero(counts == 0).tolist()


def with_all_bands(stored: np.ndarray, mean: Sequence[float]) -> np.ndarray:
    """A band that an image lacks is stored as NaN, since a store serves many runs. It becomes the run's `mean`.

    While that is still being measured, the other images give it.
    """
    if stored.dtype.kind != "f" or not np.isnan(stored[:, 0, 0]).any():
        return stored
    usual = mean or np.ma.masked_invalid(stored.mean((1, 2))).mean(0).filled(0)
    return np.where(np.isnan(stored), np.asarray(usual, stored.dtype), stored)
