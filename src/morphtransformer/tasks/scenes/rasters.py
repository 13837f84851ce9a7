"""GeoTIFF and ENVI, through GDAL. It gets one driver a file, since others follow what a file says to files and URLs."""

import math
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ...data.cache import scratch_array
from ...errors import InputError, listed
from .layers import Layers, check_size, extra

_TIFF = re.compile(rb"II[*+]\x00|MM\x00[*+]")
_ENVI_SUFFIXES = ("", ".img", ".dat", ".raw", ".bsq", ".bil", ".bip", ".bin", ".envi", ".cube", ".hyspex")
# A .msk or .ovr file beside a raster is opened with any driver. Only asking for masks or overviews does that.
_ALONE = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}


@contextmanager
def _opened(path: Path, driver: str, **options: Any) -> Iterator[Any]:
    rasterio = extra("rasterio", str(path))
    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.Env(GDAL_CACHEMAX=64 << 20, **options),
        rasterio.open(path.absolute(), driver=driver) as raster,
    ):
        yield raster


def _place(raster: Any) -> dict[str, Any]:
    points, system = raster.gcps
    grid = {} if raster.transform.is_identity or raster.transform.is_degenerate else {"transform": raster.transform}
    place = {"gcps": points, "crs": system} if points and not grid else {"crs": raster.crs, **grid}
    return {name: value for name, value in (place | {"rpcs": raster.rpcs}).items() if value}


def _layers(raster: Any, path: Path) -> Layers:
    check_size(path, (*raster.shape, raster.count))
    bands = raster.read(out=scratch_array((raster.count, *raster.shape), raster.dtypes[0]))
    return Layers(np.moveaxis(bands, 0, -1), raster.nodata, True, _place(raster))


def _pages(path: Path) -> np.ndarray | None:
    """A band a page, or an array as tifffile saves it. GDAL would give the first page alone."""
    import tifffile

    from ...data.decode.tiff_pixels import whole_pixels

    with tifffile.TiffFile(path, is_ome=False, is_mmstack=False, is_ndtiff=False) as tiff:
        series = tiff.series[0]
        if len(series.pages) == 1 and series.size == series.keyframe.size:
            pages: list[Any] = [
                each for each in tiff.series if each.shape == series.shape and each.keyframe.dtype != bool
            ]
            if len(pages) == 1 or series.ndim != 2:
                return None
            check_size(path, (len(pages), *series.shape))
            return np.stack([whole_pixels(page) for page in pages])
        check_size(path, series.shape)
        return whole_pixels(series)


def _read_tiff(path: Path) -> Layers:
    pages = _pages(path)
    with _opened(path, "GTiff") as raster:
        if pages is not None:
            return Layers(pages, raster.nodata, False, _place(raster))
        layers = _layers(raster, path)
    with _opened(path, "GTiff", **_ALONE) as raster:
        values, flags = layers.values, {flag.name for flag in raster.mask_flag_enums[0]}
        last = values[..., -1]
        # Common writers call any fourth band alpha. Real opacity is all or nothing.
        if raster.colorinterp[-1].name == "alpha" and raster.count > 1 and ((last == 0) | (last == last.max())).all():
            values, hidden = values[..., :-1], last == 0
        elif flags == {"per_dataset"}:
            hidden = raster.read_masks(1) == 0
        else:
            return layers
    return layers._replace(values=np.ma.masked_array(values, np.broadcast_to(hidden[..., None], values.shape)))


def _read_envi(path: Path) -> Layers:
    with _opened(path, "ENVI") as raster:
        header = raster.tags(ns="ENVI")
        size = math.prod((raster.count, *raster.shape)) * np.dtype(raster.dtypes[0]).itemsize
        size += int(header.get("header_offset", 0))
        if header.get("file_compression") != "1" and (found := path.stat().st_size) < size:  # GDAL would add zeros
            raise InputError(f"{path} has {found:,} bytes, but its header describes {size:,}; copy it again")
        return _layers(raster, path)


def _envi_data(header: Path) -> Path:
    beside = [header.with_name(name) for name in os.listdir(header.parent) if name.startswith(header.stem)]
    found = [path for path in beside if path.name[len(header.stem) :].lower() in _ENVI_SUFFIXES and path.is_file()]
    if len(found) != 1:
        cause = f"could describe {listed([path.name for path in found])}" if found else "has no data file beside it"
        raise InputError(f"the header {header} {cause}; give the data file itself, such as {header.stem}.img")
    return found[0]


def read(path: Path) -> Layers | None:
    """None if it is neither kind."""
    if path.suffix.lower() == ".hdr":
        return _read_envi(_envi_data(path))
    with path.open("rb") as file:
        if _TIFF.match(file.read(4)):
            return _read_tiff(path)
    headers = (path.with_name(name + suffix) for name in (path.name, path.stem) for suffix in (".hdr", ".HDR"))
    is_picture = path.suffix.lower() in (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")  # a preview of the cube
    return _read_envi(path) if not is_picture and any(header.is_file() for header in headers) else None
