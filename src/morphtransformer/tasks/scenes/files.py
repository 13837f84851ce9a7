"""Reading a scene's arrays, whatever holds them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...data.decode import as_array
from ...data.sources.arrays import mat_arrays
from ...errors import InputError, listed, one_line
from . import rasters
from .layers import Layers, check_size, extra

_ARCHIVES = (".zip", ".gz", ".tar", ".tgz", ".7z", ".rar")
_HDF5 = b"\x89HDF\r\n\x1a\n"


@contextmanager
def _reading(path: Path, remedy: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # readers raise all kinds on damaged files
        raise InputError(f"cannot read {path} ({one_line(error.__cause__ or error)}); {remedy}") from None


def _suits(array: Any, dimensions: int) -> bool:
    return len(array.shape) == dimensions and min(array.shape[:2]) > 1 and array.dtype.kind in "biuf"


def _chosen(arrays: dict[str, Any], path: Path, variable: str | None, dimensions: int, what: str) -> Any:
    found = {name: array for name, array in arrays.items() if _suits(array, dimensions) and variable in (None, name)}
    if len(found) > 1:
        raise InputError(
            f"{path} has several arrays that could be the {what}, {listed(found)}; choose one, as {path}:{min(found)}"
        )
    if not found:
        named = f" named {variable!r}" if variable else ""
        raise InputError(f"{path} has no array{named} of {dimensions} dimensions to be the {what}")
    return found.popitem()[1]


def _from_mat(path: Path, variable: str | None, dimensions: int, what: str) -> np.ndarray:
    with path.open("rb") as file:
        head = file.read(520)
    if _HDF5 not in (head[:8], head[512:]):
        return _chosen(mat_arrays(path), path, variable, dimensions, what)
    h5py = extra("h5py", f"{path}, in MATLAB's version 7.3 format,")
    with _reading(path, "save it again"), h5py.File(path, "r", locking=False) as contents:
        # The other kinds of link and storage lead into other files.
        own = {name: contents[name] for name in contents if type(contents.get(name, getlink=True)) is h5py.HardLink}
        arrays = {
            name: item
            for name, item in own.items()
            if isinstance(item, h5py.Dataset) and item.shape and not (item.is_virtual or item.external)
            if item.attrs.get("MATLAB_class") not in (b"char", "char")
        }
        array = _chosen(arrays, path, variable, dimensions, what)
        check_size(path, array.shape)
        return array[()].T  # MATLAB stores the axes in reverse


def _from_png(path: Path) -> np.ndarray:
    """A palette's indices, or grey levels. Transparent pixels are masked."""
    with _reading(path, "save it again"), Image.open(path, formats=["PNG"]) as image:
        values = np.atleast_3d(np.asarray(image))
        has_alpha = image.has_transparency_data and not image.mode.startswith("I")
        hidden = np.asarray(image.convert("RGBA").getchannel("A")) == 0 if has_alpha else np.False_
    if values.shape[2] > 2 and (np.ptp(values[..., :3], 2).astype(bool) & ~hidden).any():
        raise InputError(f"{path} holds colours, not class numbers; save the label map as a grey or palette PNG")
    return np.ma.masked_array(values[..., 0], hidden)


def _from_file(path: Path, dimensions: int, what: str) -> Layers:
    variable = None
    if not path.exists() and ".mat:" in path.name.lower():
        name, _, variable = path.name.rpartition(":")
        path = path.with_name(name)
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"the {what} {path} is {'a folder' if path.exists() else 'missing'}; give one file")
    if suffix in _ARCHIVES:
        raise InputError(f"{path} is an archive; unpack it, and give the {what} inside")
    if suffix == ".mat":
        return Layers(_from_mat(path, variable, dimensions, what))
    if suffix == ".npy":
        with _reading(path, "save an array of numbers with numpy.save"):
            return Layers(np.load(path, mmap_mode="r", allow_pickle=False))
    if suffix == ".png" and dimensions == 2:
        return Layers(_from_png(path))
    with _reading(path, "copy or save it again"):
        if layers := rasters.read(path):
            return layers
    kinds = ".npy, .mat, TIFF" + ", PNG" * (dimensions == 2)
    raise InputError(f"the {what} {path} is not {kinds}, or ENVI with its .hdr beside it; save it as one of these")


def read_layers(source: Any, dimensions: int, what: str) -> Layers:
    """From a path, an array or a tensor."""
    if isinstance(source, (str, os.PathLike)):
        layers = _from_file(Path(source).expanduser(), dimensions, what)
    else:
        layers, source = Layers(as_array(source)), f"the {what}"
    values = layers.values
    if values.ndim == 3 and dimensions == 2 and 1 in (values.shape[0], values.shape[2]):
        values = values[..., 0] if values.shape[2] == 1 else values[0]
    elif dimensions == 2 and values.shape[2:] == (3,) and (values == values[..., :1]).all():  # grey, saved as colour
        values = values[..., 0]
    if not _suits(values, dimensions):
        raise InputError(
            f"{source} is {values.dtype} {list(values.shape)}; a {what} has numbers in {dimensions} dimensions"
        )
    return layers._replace(values=values)
