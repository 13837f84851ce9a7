"""PNG files."""

import contextlib
import io
import struct
from collections.abc import Iterator
from typing import BinaryIO

from PIL.PngImagePlugin import PngImageFile

from .picture import STRIP_VALUES, Picture, check_size, upright, with_usual_channels
from .pillow import from_pillow, orientation_in, orientation_of

_OF_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_TRUE_COLOUR = (2, 6)


def _chunks(content: bytes) -> Iterator[tuple[bytes, memoryview]]:
    start, view = 8, memoryview(content)
    while start + 12 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, start)
        yield kind, view[start : start + length + 12]
        start = len(content) if kind == b"IEND" else start + length + 12


def _without_metadata(file: BinaryIO) -> tuple[bytes, object]:
    """Also gives the orientation that the metadata held."""
    file.seek(0)
    chunks = list(_chunks(content := file.read()))
    orientation = orientation_in(next((bytes(chunk[8:-4]) for kind, chunk in chunks if kind == b"eXIf"), None))
    with contextlib.suppress(Exception):  # it may be in a text chunk
        orientation = orientation or orientation_of(PngImageFile(io.BytesIO(content)))
    return b"".join([content[:8], *(chunk for kind, chunk in chunks if kind in _OF_PIXELS)]), orientation


def read_png(file: BinaryIO, head: bytes) -> Picture:
    if head[12:16] != b"IHDR":
        raise ValueError("it has no header")
    width, height, bits, colour_type = struct.unpack_from(">IIBB", head, 16)
    check_size(height, width)
    # Pillow would cut 16-bit colours to 8 bits, and hold a second copy of a large picture.
    is_for_pillow = bits < 16 and not (colour_type in _TRUE_COLOUR and height * width > 4 * STRIP_VALUES)
    if is_for_pillow:
        with contextlib.suppress(SyntaxError, ValueError, OSError, IndexError, struct.error):  # as odd metadata raises
            return from_pillow(PngImageFile(file))
    bare, orientation = _without_metadata(file)
    if is_for_pillow:
        picture = from_pillow(PngImageFile(io.BytesIO(bare)))
        return picture._replace(pixels=upright(picture.pixels, orientation))
    import imagecodecs

    return with_usual_channels(imagecodecs.png_decode(bare), orientation)
