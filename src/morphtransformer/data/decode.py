"""The one decoder: a file, its bytes, a PIL image or an array becomes upright `[H, W, C]` pixels."""

import hashlib
import io
import os
import re
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import InputError

MAX_PIXELS = 89_000_000
_MAX_VALUES = 4 * MAX_PIXELS  # of a file with many bands
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "JPEG2000", "AVIF")
_TIFF = rb"II[*+]\x00|MM\x00[*+]"
IMAGE_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM.{4}\x00{4}|RIFF.{4}WEBP|" + _TIFF, re.DOTALL)
_DEEP_PNG = re.compile(rb"\x89PNG.{20}\x10", re.DOTALL)

ImageLike = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | torch.Tensor


class Picture(NamedTuple):
    pixels: np.ndarray
    alpha: bool = False  # the last channel is opacity
    jpeg_digest: int | None = None  # of its bytes, since a JPEG's pixels depend on the scale that it is decoded at
    nodata: float | None = None  # the value that its file says is missing

    @property
    def colours(self) -> np.ndarray:
        return self.pixels[..., :-1] if self.alpha else self.pixels

    @property
    def digest(self) -> int:
        """The picture's identity. It is taken before any resizing, which rounds differently on each kind of CPU."""
        if self.jpeg_digest is not None:
            return self.jpeg_digest
        pixels = self.pixels.astype("<f4") if self.pixels.dtype.kind == "f" else self.pixels
        return short_digest(hashlib.sha256(np.ascontiguousarray(pixels).data), str(pixels.shape))


def short_digest(content: Any, more: str = "") -> int:
    content.update(more.encode())
    return int.from_bytes(content.digest()[:8], "little")


def _check_size(height: int, width: int, bands: int = 1) -> None:
    if height * width > MAX_PIXELS or height * width * bands > _MAX_VALUES:
        size = f"{width} x {height}" + (f" x {bands}" if bands > 4 else "")
        raise InputError(f"{size} is past the limit of {MAX_PIXELS:,} pixels or {_MAX_VALUES:,} values; shrink it")


def _upright(pixels: np.ndarray, orientation: object) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.atleast_3d(pixels)


def _from_pillow(image: Image.Image) -> Picture:
    _check_size(image.height, image.width)
    image.load()
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    if image.mode == "I":  # how Pillow holds 16-bit grey, unless the values say otherwise
        pixels = np.asarray(image)
        pixels = pixels.astype(np.uint16) if pixels.min() >= 0 and pixels.max() < 2**16 else pixels
        return Picture(_upright(pixels, orientation))
    if image.mode == "F" or image.mode.startswith("I;16"):
        return Picture(_upright(np.asarray(image), orientation))
    alpha = image.has_transparency_data
    mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + "A" * alpha
    return Picture(_upright(np.asarray(image if image.mode == mode else image.convert(mode)), orientation), alpha)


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


def _tiff_nodata(page: Any) -> float | None:
    try:
        return float(page.tags.valueof("GDAL_NODATA", ""))
    except ValueError:
        return None


def _deep_tiff(file: BinaryIO) -> Picture | None:
    """None for the palette, 1-bit and CMYK kinds, which Pillow turns into colours."""
    import tifffile

    kinds = tifffile.PHOTOMETRIC
    with tifffile.TiffFile(file) as tiff:
        series = tiff.series[0]
        page: Any = series.keyframe
        _check_size(page.imagelength, page.imagewidth, series.size // (page.imagelength * page.imagewidth))
        if page.bitspersample < 8 or page.photometric not in (kinds.MINISBLACK, kinds.MINISWHITE, kinds.RGB):
            return None
        pixels = _upright(_bands_last(series.asarray(maxworkers=1), series.axes), page.tags.valueof("Orientation"))
        if page.photometric == kinds.MINISWHITE and pixels.dtype.kind == "u":
            pixels = (2**page.bitspersample - 1) - pixels
        nodata = _tiff_nodata(page)
        if pixels.shape[2] not in (2, 4) or not any(page.extrasamples):
            return Picture(pixels, nodata=nodata)
        # Common writers call any fourth band alpha. Real opacity is mostly all or nothing, or even.
        last = pixels[..., -1]
        is_mask = np.mean((last == 0) | (last == last.max())) > 0.8
        return Picture(pixels, bool(is_mask), nodata=nodata)


def _from_file(file: BinaryIO, least_size: tuple[int, int] | None, with_digest: bool) -> Picture:
    head = file.read(32)
    file.seek(0)
    if not head:
        raise InputError("the file is empty")
    if re.match(_TIFF, head) and (picture := _deep_tiff(file)):
        return picture
    with Image.open(file, formats=_FORMATS) as image:
        _check_size(image.height, image.width)
        if _DEEP_PNG.match(head):  # Pillow would cut its colours to 8 bits
            import imagecodecs

            orientation = image.getexif().get(ExifTags.Base.Orientation)
            file.seek(0)
            pixels = _upright(imagecodecs.png_decode(file.read()), orientation)
            return Picture(pixels, pixels.shape[2] in (2, 4))
        if least_size:  # a JPEG decodes faster at 1/2, 1/4 or 1/8 of its size
            image.draft(None, (2 * max(least_size),) * 2)
        picture = _from_pillow(image)
        if not with_digest or image.format not in ("JPEG", "MPO"):
            return picture
        file.seek(0)
        return picture._replace(jpeg_digest=short_digest(hashlib.sha256(file.read())))


def channels_last(images: np.ndarray | torch.Tensor) -> np.ndarray:
    """An image or a batch with its channels last. Tensors keep them first, unless the shape rules that out."""
    first, middle, last = images.shape[-3:]
    if isinstance(images, torch.Tensor):
        has_channels_first = last > 4 or first <= 4
        images = as_array(images)
    else:
        has_channels_first = first <= 4 < min(middle, last)
    return np.moveaxis(images, -3, -1) if has_channels_first else images


def as_array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return values if np.ma.isMaskedArray(values) else np.asarray(values)


def decode(image: ImageLike, least_size: tuple[int, int] | None = None, with_digest: bool = False) -> Picture:
    """Raises `InputError` with the reason alone: the caller knows the image's name.

    A JPEG's `digest` is that of its bytes only `with_digest`, which reads the file again.
    """
    if isinstance(image, (np.ndarray, torch.Tensor)):
        if image.ndim not in (2, 3) or 0 in image.shape:
            raise InputError(f"an image must be [H, W] or [H, W, C], not {list(image.shape)}")
        return Picture(channels_last(image) if image.ndim == 3 else as_array(image)[..., None])
    if not isinstance(image, (str, os.PathLike, bytes, Image.Image)):
        raise InputError(f"a {type(image).__name__} is not an image; give a path, a PIL image or an array")
    try:
        if isinstance(image, Image.Image):
            return _from_pillow(image)
        with io.BytesIO(image) if isinstance(image, bytes) else open(image, "rb") as file:
            return _from_file(file, least_size, with_digest)
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise InputError(f"is past the limit of {MAX_PIXELS:,} pixels; shrink it") from None
    except UnidentifiedImageError:
        raise InputError("damaged, or not a JPEG, PNG, TIFF, WebP, BMP or GIF image") from None
    except Exception as error:  # decoders raise all kinds on damaged files
        raise InputError(getattr(error, "strerror", None) or f"damaged ({error})") from error
