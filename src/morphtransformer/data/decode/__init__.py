"""The one decoder: a file, its bytes, a PIL image or an array becomes upright `[H, W, C]` pixels."""

import hashlib
import io
import os
import re
from typing import Any, BinaryIO, Literal

import numpy as np
import torch
from PIL import Image, UnidentifiedImageError

from ...errors import InputError, one_line
from .deep import read_avif, read_heic, read_jpeg_2000, read_ppm
from .jpeg import read_jpeg
from .picture import MAX_PIXELS, Picture, short_digest
from .pillow import from_pillow
from .png import read_png

_BY_PILLOW = ("BMP", "GIF", "PPM", "WEBP", "TIFF", "JPEG2000", "AVIF")
_JPEG, _PNG, _TIFF = b"\xff\xd8\xff", b"\x89PNG", rb"II[*+]\x00|MM\x00[*+]"
IMAGE_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM.{4}\x00{4}|RIFF.{4}WEBP|" + _TIFF, re.DOTALL)
HEIC_SIGNATURE = re.compile(rb".{4}ftyphei[cx]", re.DOTALL)  # which format 1 did not take for an image
_DEEP = [
    (re.compile(signature, re.DOTALL), reader)
    for signature, reader in (
        (rb"\x00{3}\x0cjP  |\xff\x4f\xff\x51", read_jpeg_2000),
        (rb"P[2356]", read_ppm),
        (rb".{4}ftyp(avi[fs]|m[is]f1(.{4})*avi[fs])", read_avif),
        (rb".{4}ftyp(he[iv][cxms]|m[is]f1)", read_heic),
    )
]

ImageLike = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | torch.Tensor
# Runs of format 1 took no notice of a TIFF's declared depth, and their models expect that. To resume, they also need
# every file as they read it then.
Decoder = Literal["current", "undeclared depth", "format 1"]


def _from_file(file: BinaryIO, least_size: tuple[int, int] | None, with_digest: bool, decoder: Decoder) -> Picture:
    head, picture = file.read(32), None
    file.seek(0)
    if not head:
        raise InputError("the file is empty")
    if head.startswith(_JPEG):
        picture = read_jpeg(content := file.read(), least_size)
        return picture._replace(jpeg_digest=short_digest(hashlib.sha256(content))) if with_digest else picture
    if head.startswith(_PNG):
        return read_png(file, head)
    if re.match(_TIFF, head):
        from .tiff import read_tiff, read_tiff_as_format_1  # tifffile is slow to import

        picture = read_tiff_as_format_1(file) if decoder == "format 1" else read_tiff(file, decoder == "current")
    elif decoder != "format 1" and (reader := next((each for sign, each in _DEEP if sign.match(head)), None)):
        picture = reader(file)
    if picture:
        return picture
    with Image.open(file, formats=_BY_PILLOW) as image:
        return from_pillow(image)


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


def decode(
    image: ImageLike, least_size: tuple[int, int] | None = None, with_digest: bool = False, decoder: Decoder = "current"
) -> Picture:
    """Raises `InputError` with the reason alone: the caller knows the image's name.

    A JPEG's `digest` is that of its bytes only `with_digest`.
    """
    if isinstance(image, (np.ndarray, torch.Tensor)):
        if image.ndim not in (2, 3) or 0 in image.shape:
            raise InputError(f"an image must be [H, W] or [H, W, C], not {list(image.shape)}")
        return Picture(channels_last(image) if image.ndim == 3 else as_array(image)[..., None])
    if not isinstance(image, (str, os.PathLike, bytes, Image.Image)):
        raise InputError(f"a {type(image).__name__} is not an image; give a path, a PIL image or an array")
    try:
        if isinstance(image, Image.Image):
            return from_pillow(image)
        with io.BytesIO(image) if isinstance(image, bytes) else open(image, "rb") as file:
            return _from_file(file, least_size, with_digest, decoder)
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise InputError(f"is past the limit of {MAX_PIXELS:,} pixels; shrink it") from None
    except UnidentifiedImageError:
        raise InputError("damaged, or not a JPEG, HEIC, PNG, TIFF, WebP, BMP or GIF image") from None
    except Exception as error:  # decoders raise all kinds on damaged files
        raise InputError(getattr(error, "strerror", None) or f"damaged ({one_line(error)})") from error
