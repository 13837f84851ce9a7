"""Cubes and label maps, as `.mat` files, `.npy` files or arrays."""

import colorsys
import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...data.decode import as_array
from ...data.sources.arrays import mat_arrays
from ...errors import InputError, listed
from ...files import atomic_file


def _array(source: Any, dimensions: int, what: str) -> np.ndarray:
    def suits(array: np.ndarray) -> bool:
        return array.ndim == dimensions and min(array.shape[:2]) > 1 and array.dtype.kind in "biuf"

    if not isinstance(source, (str, os.PathLike)):
        array, source = as_array(source), f"the {what}"
    else:
        path, variable = Path(source).expanduser(), None
        if not path.exists() and ".mat:" in path.name.lower():
            name, _, variable = path.name.rpartition(":")
            path = path.with_name(name)
        if not path.is_file() or path.suffix.lower() not in (".mat", ".npy"):
            raise InputError(
                f"the {what} {path} is {'not a .mat or .npy file' if path.exists() else 'missing'}; give one"
            )
        if path.suffix.lower() == ".mat":
            found = {
                name: array for name, array in mat_arrays(path).items() if suits(array) and variable in (None, name)
            }
            if len(found) > 1:
                raise InputError(
                    f"{path} has several arrays that could be the {what}, {listed(found)};"
                    f" choose one, as {path}:{min(found)}"
                )
            if not found:
                raise InputError(f"{source} has no array of {dimensions} dimensions to be the {what}")
            (array,) = found.values()
        else:
            try:
                array = np.load(path, mmap_mode="r", allow_pickle=False)
            except (ValueError, EOFError) as error:
                raise InputError(f"cannot read {path} ({error}); save an array of numbers with numpy.save") from None
    array = array[..., 0] if array.ndim == 3 and dimensions == 2 and array.shape[2] == 1 else array
    if not suits(array):
        raise InputError(
            f"{source} is {array.dtype} {list(array.shape)}; a {what} has numbers in {dimensions} dimensions"
        )
    return array


def read_cube(source: Any, bands_first: bool | None, size: tuple[int, ...] | None = None) -> tuple[np.ndarray, bool]:
    """`[H, W, bands]`, and whether the source has its bands first. If that is not known, the `size` tells."""
    cube = _array(source, 3, "cube")
    if bands_first is None:
        bands_first = cube.shape[:2] != size and cube.shape[1:] == size
    layout = np.moveaxis(cube, 0, -1) if bands_first else cube
    if size not in (None, layout.shape[:2]):
        raise InputError(f"the cube is {list(cube.shape)} but the label map is {list(size)}; their sizes must match")
    return layout, bands_first


def read_label_map(source: Any) -> np.ndarray:
    """0 and NaN are unlabelled."""
    values = np.nan_to_num(_array(source, 2, "label map"), nan=0, posinf=-1)
    if (values < 0).any() or (values != np.floor(values)).any():
        raise InputError(
            "a label map holds whole numbers from 1 up, and 0 where there is no label; this one has others"
        )
    return np.ascontiguousarray(values, np.int64)


def array_digest(cube: np.ndarray) -> str:
    digest = hashlib.sha256()
    for row in cube:
        digest.update(row.astype("<f4").tobytes())
    return digest.hexdigest()[:32]


def write_class_map(classes: np.ndarray, path: Path) -> None:
    """A PNG's pixel values are the labels too: indices into a palette, or 16-bit grey past 255."""
    if path.suffix.lower() == ".png" and classes.max() >= 2**16:
        raise InputError("labels over 65,535 do not fit a PNG; write the map as .npy")
    with atomic_file(path) as file:
        if path.suffix.lower() == ".npy":
            np.save(file, classes)
            return
        image = Image.fromarray(classes.astype(np.uint8 if classes.max() < 256 else np.uint16))
        if image.mode == "L":  # steps of the golden ratio keep neighbouring labels' hues apart
            colours = (
                colorsys.hsv_to_rgb(n * 0.618034 % 1, 0.9 - 0.45 * (n // 8 % 2), 1 - 0.15 * (n % 3))
                for n in range(1, min(int(classes.max()) + 1, 256))
            )
            image.putpalette([0, 0, 0, *(round(255 * part) for colour in colours for part in colour)])
        image.save(file, "PNG", bits=8)
