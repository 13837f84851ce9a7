"""TIFF files. The picture is in the file's own pages, and a description of them counts only if it fits."""

import contextlib
import math
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image
from tifffile import PHOTOMETRIC

from ...errors import InputError
from .picture import Picture, check_size, stretch, upright, white_of
from .pillow import from_pillow
from .tiff_pixels import whole_pixels

_PLAIN = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
_ORIENTATION, _GDAL_NODATA = 274, 42113  # tags, which are slow to find by name
_IN_SEVERAL_FILES: dict[str, Any] = {"_multifile": False, "is_mmstack": False, "is_ndtiff": False}
_UNDESCRIBED: dict[str, Any] = {
    f"is_{kind}": False
    for kind in ("shaped", "ome", "imagej", "lsm", "stk", "fluoview", "sis", "svs", "scanimage", "nih", "uniform")
}


def _largest(tiff: tifffile.TiffFile) -> Any:
    """The first series, unless that is a thumbnail of another."""

    def area(series: Any) -> int:
        return series.keyframe.imagelength * series.keyframe.imagewidth

    every = [level for series in tiff.series for level in series.levels]
    first, largest = tiff.series[0], max(every, key=area)
    return largest if first.keyframe.is_reduced or area(largest) > 2 * area(first) else first


def _fits(series: Any) -> bool:
    """A description outlives a crop or a turn, and may tell of pages in other files."""
    page, whole = ([side for side in shape if side > 1] for shape in (series.keyframe.shape, series.shape))
    has_page_shape = whole[len(whole) - len(page) :] == page or (series.kind != "shaped" and set(page) <= set(whole))
    if series.dataoffset is not None:  # such a stack may list only its first page
        return has_page_shape and series.dataoffset + series.nbytes <= series.parent.filehandle.size
    return has_page_shape and all(each is not None for each in series) and len(series) * math.prod(page) == series.size


def _is_cut_off(tiff: tifffile.TiffFile) -> bool:
    """Whether pages of a stack are missing. Some writers leave a stray link after a lone page."""
    if not (count := len(tiff.pages)):
        return True
    first = tiff.pages.first
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    has_more = any(tiff.filehandle.read(tiff.tiff.offsetsize))
    if not has_more:
        return False
    tag_count = ((tiff.pages.next_page_offset or 0) - first.offset) // tiff.tiff.tagsize
    lost_description = len(first.tags) < tag_count  # OME's is often at the end of the file
    is_stack = count > 1 or first.is_shaped or first.is_imagej or first.is_ome or lost_description
    return is_stack and first.samplesperpixel == 1


def _series(file: BinaryIO) -> Any:
    """Or a lone page, which serves as one and is found sooner."""
    with contextlib.suppress(Exception):  # a description can be wrong in any way
        tiff = tifffile.TiffFile(file, **_IN_SEVERAL_FILES)
        first = tiff.pages.first
        has_room_for_more = first.subifds or tiff.filehandle.size >= 2 * first.nbytes
        if not has_room_for_more and len(tiff.pages) == 1 and not _is_cut_off(tiff):
            return first
        series = _largest(tiff)
        if _fits(series) and (len(series.shape) > 2 or not _is_cut_off(tiff)):
            return series
    file.seek(0)
    tiff = tifffile.TiffFile(file, **_IN_SEVERAL_FILES, **_UNDESCRIBED)
    if _is_cut_off(tiff) or '"truncated": true' in tiff.pages.first.description:  # one page stood for the stack
        raise ValueError("the file is cut off")
    return _largest(tiff)


def _bands_last(pixels: np.ndarray, axes: str) -> np.ndarray:
    if "S" in axes:  # pages of colour pictures are frames, and the first is the picture
        pixels = np.moveaxis(pixels, axes.index("S"), -1)
        return pixels[(0,) * (pixels.ndim - 3)]
    if pixels.ndim > 3:
        raise InputError(f"has {pixels.ndim} dimensions; save one picture a file, as rows, columns and bands")
    if pixels.ndim == 2:
        return pixels
    # tifffile saves an [H, W, bands] array as H pages, and marks the first axis Q for unknown.
    first, middle, last = pixels.shape
    saved_bands_last = axes[0] == "Q" and middle != last and (first == middle or last < first)
    return pixels if saved_bands_last else np.moveaxis(pixels, 0, -1)


def _is_for_pillow(page: Any) -> bool:
    """It turns the palette, 1-bit and CMYK kinds into colours."""
    return page.bitspersample < 8 or page.photometric not in _PLAIN


def _nodata(page: Any) -> float | None:
    try:
        return float(page.tags.valueof(_GDAL_NODATA)) if _GDAL_NODATA in page.tags else None
    except (TypeError, ValueError):
        return None


def _picture(pixels: np.ndarray, page: Any, at_declared_depth: bool) -> Picture:
    if page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
        np.subtract(2**page.bitspersample - 1, pixels, out=pixels)
    nodata = _nodata(page)
    if at_declared_depth and pixels.dtype.kind in "iu" and isinstance(page.bitspersample, int):
        stretch(pixels, white := white_of(page.bitspersample, pixels.dtype))
        nodata = nodata and float(np.rint(nodata / white * np.iinfo(pixels.dtype).max))
    pixels = upright(pixels, page.tags.valueof(_ORIENTATION))
    if pixels.shape[2] not in (2, 4) or not any(page.extrasamples):
        return Picture(pixels, nodata=nodata)
    # Common writers call any fourth band alpha. Real opacity is mostly all or nothing, or even.
    last = pixels[..., -1]
    is_mask = sum(np.count_nonzero(last == end) for end in {0, last.max()}) > 0.8 * last.size
    is_of_science = page.is_shaped or page.is_geotiff or page.is_ome or pixels.dtype.kind != "u"
    return Picture(pixels, bool(is_mask), nodata=nodata, may_be_alpha=not is_of_science)


def _in_colours(file: BinaryIO, page: Any) -> Picture:
    if not page.is_subifd:
        with contextlib.suppress(Exception), Image.open(file, formats=["TIFF"]) as image:  # odd tags stop Pillow
            image.seek(page.index)
            return from_pillow(image)
    pixels, white = _bands_last(whole_pixels(page), page.axes), 2**page.bitspersample - 1
    if page.photometric == PHOTOMETRIC.PALETTE:
        pixels = (page.colormap.T >> 8).astype(np.uint8)[pixels]
    elif page.photometric == PHOTOMETRIC.SEPARATED and pixels.dtype == np.uint8:
        pixels = from_pillow(Image.frombytes("CMYK", pixels.shape[1::-1], pixels[..., :4].tobytes())).pixels
    elif page.photometric in _PLAIN:
        pixels = stretch(pixels.astype(np.uint8), white)
        pixels = ~pixels if page.photometric == PHOTOMETRIC.MINISWHITE else pixels
    elif (page.photometric, page.compression) != (PHOTOMETRIC.YCBCR, tifffile.COMPRESSION.JPEG):  # which comes as RGB
        raise InputError("has colours of an unusual kind; save it as grey or RGB")
    return Picture(upright(pixels, page.tags.valueof(_ORIENTATION)))


def read_tiff(file: BinaryIO, at_declared_depth: bool) -> Picture:
    series = _series(file)
    page = series.keyframe
    if page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW):
        raise InputError("is a camera's raw file; export it as a JPEG or a TIFF")
    is_one_page = "S" in page.axes or _is_for_pillow(page)
    source = page if is_one_page else series
    check_size(page.imagelength, page.imagewidth, source.size // (page.imagelength * page.imagewidth))
    if _is_for_pillow(page):
        return _in_colours(file, page)
    kept = [i for i, axis in enumerate(source.axes) if axis in "YX" or source.shape[i] > 1]
    pixels = whole_pixels(source).reshape([source.shape[i] for i in kept])
    return _picture(_bands_last(pixels, "".join(source.axes[i] for i in kept)), page, at_declared_depth)


def read_tiff_as_format_1(file: BinaryIO) -> Picture | None:
    """The first series, whatever it is. None leaves the file to Pillow."""
    series = tifffile.TiffFile(file).series[0]
    page: Any = series.keyframe
    check_size(page.imagelength, page.imagewidth, series.size // (page.imagelength * page.imagewidth))
    return None if _is_for_pillow(page) else _picture(_bands_last(whole_pixels(series), series.axes), page, False)
