"""Decoding a collection once. Large collections of files stay on disk, for this run and the next."""

import hashlib
import json
import math
import os
from collections.abc import Callable
from typing import IO, NamedTuple

import numpy as np

from ..errors import InputError
from ..progress import progress_bar
from .cache import IN_MEMORY_BYTES, scratch_file
from .collection import Collection
from .decode import Picture
from .entries import Entry, keep_while
from .gaps import has_gaps
from .preprocessing import Preprocessing, is_deep
from .reading import Unreadable, UnreadableError, read_chunks
from .scale import LEVELS

_DECODER_VERSION = 5  # raise it whenever the same file would decode to other pixels, or another digest


class Stored(NamedTuple):
    pixels: np.ndarray  # [N, H, W, C]; a source's own array is kept as it is, and conformed a batch at a time
    digests: np.ndarray  # a uint64 for each image, equal for identical images
    labels: list[str]
    name: Callable[[int], str]
    levels: np.ndarray = np.zeros(0, LEVELS)


class TooNarrowError(Exception):
    """An image has colour or depth that the preprocessing would lose."""

    def __init__(self, wider: Preprocessing) -> None:
        self.wider = wider


def _stored_array(collection: Collection, preprocessing: Preprocessing) -> Stored:
    """Also checks that every image can be conformed."""
    pixels, levels = np.ma.getdata(collection.images), []
    step = max(1, IN_MEMORY_BYTES // 4 // max(pixels[0].size, math.prod(preprocessing.shape)))
    try:
        for start in range(0, len(pixels), step):
            if preprocessing.dtype == "uint8":  # the levels of others are taken from conformed pixels
                preprocessing.conform_values(pixels[start : start + step])
            levels.append(preprocessing.levels(pixels[start : start + step]))
    except InputError as error:
        raise InputError(f"{collection.origin} {error}") from None
    digests = np.fromiter((Picture(image).digest for image in pixels), "<u8", len(pixels))
    return Stored(pixels, digests, collection.labels, collection.name, np.concatenate(levels))


def _decode_into(
    write: Callable[[bytes | memoryview], object], collection: Collection, preprocessing: Preprocessing, lossless: bool
) -> list[str]:
    """Writes the pixels, the digests, then the levels. Returns the labels that came with the images."""
    failures: list[Unreadable] = []
    digests, levels, labels = [], [], []
    with progress_bar() as bar:
        task = bar.add_task(f"Reading {len(collection):,} images", total=len(collection))
        for chunk in read_chunks(collection, preprocessing, with_digests=True):
            if lossless and chunk.lossless != preprocessing:
                raise TooNarrowError(chunk.lossless)
            failures += chunk.failures
            labels += chunk.labels
            digests.append(np.array(chunk.digests, "<u8"))
            levels.append(chunk.levels)
            write(chunk.pixels.data)
            bar.advance(task, len(chunk.indices) + len(chunk.failures))
    if failures:
        raise UnreadableError(failures)
    write(np.concatenate(digests).data)
    write(np.concatenate(levels).tobytes())
    return labels


def _files_key(paths: list[str]) -> str:
    """Changes when any file does. The change time catches a replacement that kept the modification time."""
    key = hashlib.sha256()
    for path in paths:
        try:
            status = os.stat(path)
            times = status.st_mtime_ns, status.st_ctime_ns
            key.update(f"{status.st_dev} {status.st_ino} {status.st_size} {times}\0".encode())
        except OSError:
            key.update(b"missing\0")
        key.update(os.fsencode(os.path.basename(path)))
    return key.hexdigest()[:32]


def store(collection: Collection, preprocessing: Preprocessing, lossless: bool = False) -> Stored:
    """With `lossless`, raises `TooNarrowError` where an image would otherwise lose its colour or depth."""
    if isinstance(collection.images, np.ndarray):
        wider = preprocessing.widened(collection.images.shape[3], is_deep(collection.images.dtype))
        if lossless and wider != preprocessing:
            raise TooNarrowError(wider)
        if preprocessing.literal or not has_gaps(collection.images, preprocessing.nodata):
            return _stored_array(collection, preprocessing)
    shape = len(collection), *preprocessing.shape
    size = math.prod(shape) * np.dtype(preprocessing.dtype).itemsize

    def mapped(file: IO[bytes], labels: list[str]) -> Stored:
        digests = np.array(np.memmap(file, "<u8", "r", offset=size, shape=len(collection)))
        levels = np.array(np.memmap(file, LEVELS, "r", offset=size + digests.nbytes, shape=len(collection)))
        return Stored(np.memmap(file, preprocessing.dtype, "r", shape=shape), digests, labels, collection.name, levels)

    are_files = isinstance(collection.images, list) and all(isinstance(image, str) for image in collection.images)
    if size <= IN_MEMORY_BYTES or not are_files or not os.path.isabs(collection.origin):
        with scratch_file(size) as file:
            labels = _decode_into(file.write, collection, preprocessing, lossless)
            file.flush()
            return mapped(file, labels or collection.labels)
    form = [preprocessing.shape, preprocessing.dtype, preprocessing.nodata, preprocessing.decoders, _DECODER_VERSION]
    entry = Entry.of(json.dumps([collection.origin, form]), json.dumps([_files_key(collection.images), form]))
    # What was checked to lose nothing also serves those who do not mind.
    kinds = ("lossless",) if lossless else ("lossless", "pixels")
    whole = size + (8 + LEVELS.itemsize) * len(collection)
    with entry.opened(kinds, whole, lambda write: _decode_into(write, collection, preprocessing, lossless)) as file:
        stored = mapped(file, collection.labels)
        keep_while(stored.pixels, file)
        return stored
