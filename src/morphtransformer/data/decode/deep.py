"""JPEG 2000, PPM, AVIF and HEIC, whose colours Pillow would cut to 8 bits."""

import io
import math
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from PIL import Image

from .picture import MAX_PHOTO_PIXELS, Picture, check_size, stretch, upright, white_of, with_usual_channels
from .pillow import from_pillow, orientation_of

_CODESTREAM = b"\xff\x4f\xff\x51"
_PPM_HEADER = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*+)++(\d+)" * 3 + rb"\s")


def _boxes(content: bytes | memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """The parts of a JPEG 2000 or an AVIF file, or of one of its parts."""
    rest = memoryview(content)
    while len(rest) >= 8:
        length, kind = struct.unpack_from(">I4s", rest)
        start, length = (16, int.from_bytes(rest[8:16])) if length == 1 else (8, length or len(rest))
        yield kind, rest[start:length]
        rest = rest[max(start, length) :]


def _inside(content: bytes | memoryview, kind: bytes) -> memoryview:
    return next((body for found, body in _boxes(content) if found == kind), memoryview(b""))


def read_jpeg_2000(file: BinaryIO) -> Picture:
    content = file.read()
    stream = memoryview(content) if content.startswith(_CODESTREAM) else _inside(content, b"jp2c")
    right, bottom, left, top, bands, depth = struct.unpack_from(">8x4I16xHB", stream)
    check_size(bottom - top, right - left, bands)
    bits = (depth & 0x7F) + 1
    if (bits <= 8 and bands <= 4) or (9 < bits <= 16 and bands == 1):
        try:
            return from_pillow(Image.open(io.BytesIO(content), formats=["JPEG2000"]))
        except (OSError, ValueError):
            if _inside(_inside(content, b"jp2h"), b"pclr"):  # the palette is not in the stream
                raise
            return from_pillow(Image.open(io.BytesIO(stream), formats=["JPEG2000"]))
    import imagecodecs

    pixels = imagecodecs.jpeg2k_decode(content, planar=False)
    pixels = stretch(pixels, white_of(bits, pixels.dtype))
    has_channel_roles = _inside(_inside(content, b"jp2h"), b"cdef")  # without them, a fourth band is data
    return with_usual_channels(pixels) if has_channel_roles else Picture(np.atleast_3d(pixels))


def read_ppm(file: BinaryIO) -> Picture | None:
    """None leaves the file to Pillow."""
    header = _PPM_HEADER.match(file.read(1 << 16))
    if not header or not 255 < int(header[4]) < 2**16:
        return None
    kind, width, height, white = map(int, header.groups())
    check_size(height, width)
    shape = height, width, 3 if kind in (3, 6) else 1
    file.seek(header.end())
    if kind in (2, 3):
        values = np.fromstring(re.sub(rb"#.*", b"", file.read()), np.uint16, sep=" ")
    else:
        values = np.frombuffer(file.read(2 * math.prod(shape)), ">u2").astype(np.uint16)
    return Picture(stretch(values[: math.prod(shape)].reshape(shape), white))


def read_avif(file: BinaryIO) -> Picture:
    content = file.read()
    properties = list(_boxes(_inside(_inside(_inside(content, b"meta")[4:], b"iprp"), b"ipco")))
    flags = next((body[2] for kind, body in properties if kind == b"av1C"), 0)
    bits = 8 if not flags & 0x40 else 12 if flags & 0x20 else 10
    # Pillow gives up on odd EXIF, which has no say here: the turns are properties of the picture.
    meta = bytes(_inside(content, b"meta"))
    bare = content.replace(meta, re.sub(rb"(infe.{8})Exif", rb"\1skip", meta, flags=re.DOTALL), 1)
    with Image.open(io.BytesIO(bare), formats=["AVIF"]) as image:
        if bits == 8 or getattr(image, "is_animated", False):
            return from_pillow(image)
        check_size(image.height, image.width)
        import imagecodecs

        return with_usual_channels(stretch(imagecodecs.avif_decode(bare), 2**bits - 1), orientation_of(image))


def read_heic(file: BinaryIO) -> Picture:
    """The primary picture, which the library turns upright. It is not registered with the program's Pillow."""
    import pillow_heif

    heif = pillow_heif.open_heif(file, convert_hdr_to_8bit=False)
    check_size(heif.size[1], heif.size[0], most=MAX_PHOTO_PIXELS)
    pixels = np.array(heif[heif.primary_index])  # a copy, since older releases free the memory with the file
    return Picture(upright(pixels, None), heif.has_alpha)
