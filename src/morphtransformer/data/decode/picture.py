"""Decoded pixels, and what the readers of all formats share."""

import hashlib
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError

MAX_PIXELS = 89_000_000
MAX_PHOTO_PIXELS = 250_000_000  # of a JPEG or a HEIC, since phones take 200 million
_MAX_VALUES = 4 * MAX_PIXELS  # of a file with many bands
STRIP_VALUES = 1 << 22


def short_digest(content: Any, more: str = "") -> int:
    content.update(more.encode())
    return int.from_bytes(content.digest()[:8], "little")


def strips(height: int, row_values: int) -> list[slice]:
    """Rows to work on at a time, so that no step copies a large picture whole."""
    step = max(1, STRIP_VALUES // row_values)
    return [slice(start, min(start + step, height)) for start in range(0, height, step)]


class Picture(NamedTuple):
    pixels: np.ndarray
    alpha: bool = False  # the last channel is opacity
    jpeg_digest: int | None = None  # of its bytes, since a JPEG's pixels depend on the scale that it is decoded at
    nodata: float | None = None  # the value that its file says is missing
    may_be_alpha: bool = False  # the last channel is opacity to a model that has no band for it

    @property
    def colours(self) -> np.ndarray:
        return self.pixels[..., :-1] if self.alpha else self.pixels

    @property
    def digest(self) -> int:
        """The picture's identity. It is taken before any resizing, which rounds differently on each kind of CPU."""
        if self.jpeg_digest is not None:
            return self.jpeg_digest
        content, pixels = hashlib.sha256(), self.pixels
        for rows in strips(len(pixels), pixels[0].size):
            content.update(np.ascontiguousarray(pixels[rows], "<f4" if pixels.dtype.kind == "f" else None).data)
        return short_digest(content, str(pixels.shape))


def check_size(height: int, width: int, bands: int = 1, most: int = MAX_PIXELS) -> None:
    if height * width > most:
        raise InputError(f"{width} x {height} is past the limit of {most:,} pixels; shrink it")
    if height * width * bands > _MAX_VALUES:
        raise InputError(f"{width} x {height} x {bands} is past the limit of {_MAX_VALUES:,} values; shrink it")


def upright(pixels: np.ndarray, orientation: object) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.atleast_3d(pixels)


def with_usual_channels(pixels: np.ndarray, orientation: object = None) -> Picture:
    """For formats in which a second or a fourth channel is opacity."""
    pixels = upright(pixels, orientation)
    return Picture(pixels, pixels.shape[2] in (2, 4))


def stretch(pixels: np.ndarray, white: int) -> np.ndarray:
    """In place, so that the value that a file declares as white becomes its type's maximum."""
    kind = np.iinfo(pixels.dtype)
    if white != kind.max:
        for rows in strips(len(pixels), pixels[0].size):
            pixels[rows] = np.rint(pixels[rows] / white * kind.max).clip(kind.min, kind.max)
    return pixels


def white_of(bits: int, dtype: np.dtype) -> int:
    return 2 ** (bits - (dtype.kind == "i")) - 1
