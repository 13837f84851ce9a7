"""Pixels from Pillow, which reads most files."""

import numpy as np
from PIL import ExifTags, Image

from .picture import MAX_PHOTO_PIXELS, MAX_PIXELS, STRIP_VALUES, Picture, check_size, strips, upright


def orientation_of(image: Image.Image) -> object:
    """From the metadata that has been read so far. Metadata that cannot be understood turns nothing."""
    try:
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation)  # a PNG's own method would decode it
    except Exception:
        return None


def orientation_in(exif: bytes | None) -> object:
    carrier = Image.Image()
    carrier.info["exif"] = exif
    return orientation_of(carrier)


def _pixels(image: Image.Image, mode: str) -> np.ndarray:
    def converted(part: Image.Image) -> np.ndarray:
        return np.asarray(part if part.mode == mode else part.convert(mode))

    if image.height * image.width <= STRIP_VALUES:
        return converted(image)
    corner = converted(image.crop((0, 0, 1, 1)))
    pixels = np.empty((image.height, image.width, *corner.shape[2:]), corner.dtype)
    for rows in strips(image.height, 4 * image.width):
        pixels[rows] = converted(image.crop((0, rows.start, image.width, rows.stop)))
    return pixels


def from_pillow(image: Image.Image) -> Picture:
    is_photo = image.format in ("JPEG", "MPO", "HEIF")
    check_size(image.height, image.width, most=MAX_PHOTO_PIXELS if is_photo else MAX_PIXELS)
    image.load()
    orientation = orientation_of(image)
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        pixels = _pixels(image, image.mode)
        if image.mode == "I" and pixels.min() >= 0 and pixels.max() < 2**16:  # how Pillow holds 16-bit grey
            pixels = pixels.astype(np.uint16)
        return Picture(upright(pixels, orientation))
    alpha = image.has_transparency_data
    mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + "A" * alpha
    return Picture(upright(_pixels(image, mode), orientation), alpha)
