"""JPEG files, decoded no larger than they are needed."""

import io
import math
import re
import struct
from collections.abc import Iterator

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from .picture import MAX_PHOTO_PIXELS, MAX_PIXELS, Picture, check_size, stretch, upright, white_of
from .pillow import from_pillow, orientation_in

_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")  # of those that have a length
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_TOO_SHORT_TO_BE_HUGE = MAX_PIXELS // 64 // 8  # bytes, at one bit for each block
_LOSSLESS = {0xC3, 0xC7, 0xCB, 0xCF}  # frames, which cannot be decoded smaller
_SCAN, _FIRST_METADATA = 0xDA, 0xE0
_COLOUR_SPACE = re.compile(rb"\xff\xe0..JFIF\x00.{9}|\xff\xee..Adobe.{7}", re.DOTALL)


def _segments(content: bytes) -> Iterator[bytes]:
    """The last one runs from the first scan to the end."""
    end = 2
    while found := _MARKER.search(content, end):
        start = found.start()
        is_scan = content[start + 1] == _SCAN
        end = len(content) if is_scan else start + 2 + int.from_bytes(content[start + 2 : start + 4])
        yield content[start:end]


def _from_plugin(image: JpegImageFile, least_side: float) -> Picture:
    if least_side <= min(image.size):
        image.draft(None, (int(least_side),) * 2)
    return from_pillow(image)


def _as_it_is(content: bytes, least_side: float) -> Picture | None:
    try:
        return _from_plugin(JpegImageFile(io.BytesIO(content)), least_side)
    except (SyntaxError, ValueError, OSError, Image.DecompressionBombError):  # as any odd segment makes Pillow raise
        return None


def _huge(content: bytes, height: int, width: int, channels: int, least_side: float) -> Picture:
    """Pillow's plug-in refuses a phone's largest photos from their header, so they go straight to its decoder."""
    scale = next((scale for scale in (8, 4) if min(height, width) // scale >= least_side), 2)
    mode, stored = {1: ("L", "L"), 3: ("RGB", "RGB"), 4: ("CMYK", "CMYK;I")}[channels]
    size = math.ceil(width / scale), math.ceil(height / scale)
    return from_pillow(Image.frombytes(mode, size, content, "jpeg", stored, "", scale, 0))


def read_jpeg(content: bytes, least_size: tuple[int, int] | None) -> Picture:
    """It decodes faster, and in less memory, at 1/2, 1/4 or 1/8 of its size."""
    least_side = 2 * max(least_size) if least_size else math.inf
    if len(content) < _TOO_SHORT_TO_BE_HUGE and (picture := _as_it_is(content, least_side)):
        return picture
    frame = next((each for each in _segments(content) if each[1] in _FRAMES), b"")
    if len(frame) < 10:
        raise ValueError("the file is cut off")
    bits, height, width, channels = struct.unpack_from(">BHHB", frame, 4)
    check_size(height, width, most=MAX_PHOTO_PIXELS if bits == 8 and frame[1] not in _LOSSLESS else MAX_PIXELS)
    is_huge = height * width > MAX_PIXELS
    if bits == 8 and not is_huge and (picture := _as_it_is(content, least_side)):
        return picture
    segments = list(_segments(content))
    if b"\xff\xd9" not in segments[-1]:
        raise ValueError("the file is cut off")
    orientation = orientation_in(next((each[4:] for each in segments if each[4:10] == b"Exif\0\0"), None))
    needed = (each for each in segments if each[1] < _FIRST_METADATA or _COLOUR_SPACE.match(each))
    bare = b"".join([content[:2], *needed])
    if is_huge:
        pixels = _huge(bare, height, width, channels, least_side).pixels
    elif bits == 8:
        pixels = _from_plugin(JpegImageFile(io.BytesIO(bare)), least_side).pixels
    else:
        import imagecodecs

        pixels = imagecodecs.jpeg8_decode(bare)
        stretch(pixels, white_of(bits, pixels.dtype))
    return Picture(upright(pixels, orientation))
