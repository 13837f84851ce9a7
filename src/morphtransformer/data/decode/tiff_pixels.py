"""All of a TIFF's pixels, or an error. tifffile fills in what a damaged file lacks, and only logs that it did."""

import contextvars
import logging
from typing import Any

import numpy as np
import tifffile

_is_ours = contextvars.ContextVar("is_ours", default=False)  # others in this process may use tifffile too


class _Remarks(logging.Handler):
    """Also keeps tifffile's remarks on metadata off the terminal."""

    def emit(self, record: logging.LogRecord) -> None:
        if _is_ours.get() and record.getMessage().endswith("samples) padded"):
            raise ValueError("pixels are missing")


logging.getLogger("tifffile").addHandler(_Remarks())


def _is_in_the_file(page: Any) -> bool:
    if page is None:
        return False
    ends = [start + size for start, size in zip(page.dataoffsets, page.databytecounts, strict=False) if size]
    return max(ends, default=0) <= page.parent.filehandle.size


def whole_pixels(source: Any) -> np.ndarray:
    """Of a page or a series. The sizes are checked as well as the log, which a program may have switched off."""
    pages: Any
    if isinstance(source, tifffile.TiffPageSeries):
        pages, is_one_read = source, source.dataoffset is not None
    else:
        pages, is_one_read = [source], source.keyframe.is_contiguous
    # One read fails by itself if it falls short, and some writers overstate its size.
    if not is_one_read and not all(map(_is_in_the_file, pages)):
        raise ValueError("the file is cut off")
    outside = _is_ours.set(True)
    try:
        return source.asarray(maxworkers=1)
    finally:
        _is_ours.reset(outside)
