"""Writing a class map. In every format the pixels' values are the labels."""

import colorsys
import warnings
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from ...errors import InputError
from ...files import atomic_file
from .layers import extra

SUFFIXES = (".png", ".npy", ".tif", ".tiff")
_TIFF = SUFFIXES[2:]


def check_writable(path: Path, highest: int) -> None:
    """Before the work."""
    if path.suffix.lower() == ".png" and highest >= 2**16:
        raise InputError("labels over 65,535 do not fit a PNG; write the map as .npy or .tif")
    if path.suffix.lower() in _TIFF:
        extra("rasterio", "a class map in TIFF")


def _colours(highest: int) -> list[tuple[int, ...]]:
    """Steps of the golden ratio keep neighbouring labels' hues apart."""
    hues = ((n * 0.618034 % 1, 0.9 - 0.45 * (n // 8 % 2), 1 - 0.15 * (n % 3)) for n in range(1, highest + 1))
    return [(0, 0, 0), *(tuple(round(255 * part) for part in colorsys.hsv_to_rgb(*hue)) for hue in hues)]


def _write_png(classes: np.ndarray, file: BinaryIO) -> None:
    image = Image.fromarray(classes.astype(np.uint8 if classes.max() < 256 else np.uint16))
    if image.mode == "L":
        image.putpalette([part for colour in _colours(int(classes.max())) for part in colour])
    image.save(file, "PNG", bits=8)


def _write_tiff(classes: np.ndarray, file: BinaryIO, place: dict[str, Any]) -> None:
    import rasterio

    size = {"height": classes.shape[0], "width": classes.shape[1], "count": 1, "dtype": classes.dtype}
    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.open(file, "w", driver="GTiff", nodata=0, compress="deflate", **size, **place) as raster,
    ):
        if classes.dtype == np.uint8:
            raster.write_colormap(1, dict(enumerate(_colours(int(classes.max())))))
        raster.write(classes, 1)


def write_class_map(classes: np.ndarray, path: Path, place: dict[str, Any] | None = None) -> None:
    with atomic_file(path) as file:
        if path.suffix.lower() == ".npy":
            np.save(file, classes)
        elif path.suffix.lower() in _TIFF:
            _write_tiff(classes, file, place or {})
        else:
            _write_png(classes, file)
