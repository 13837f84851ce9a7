"""Decoding many images in parallel, in order, holding only a few chunks at a time."""

import contextlib
import functools
import math
import multiprocessing
import os
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from ..errors import InputError
from .collection import Collection, Labelled
from .decode import Decoder, ImageLike, Picture, decode
from .gaps import with_all_bands, without_gaps
from .preprocessing import Preprocessing, is_deep
from .scale import LEVELS, levels_of, off_scale, type_code

_CHUNK_VALUES = 2 << 20
_WORTH_FORKING = 500  # images
_LISTED = 10  # files in an error


class Unreadable(NamedTuple):
    name: str
    reason: str
    is_off_scale: bool = False

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


class Chunk(NamedTuple):
    indices: list[int]  # of the images that could be read
    pixels: np.ndarray  # with digests they are for a store, and a band without data is NaN
    labels: list[str]  # of Labelled images
    digests: list[int]  # if they were asked for
    levels: np.ndarray
    failures: list[Unreadable]
    lossless: Preprocessing  # what would have kept these images' colour and depth


class Screened(NamedTuple):
    indices: list[int]  # of the images that have `levels`
    levels: np.ndarray
    result: Any


class UnreadableError(InputError):
    """Names the first few files. `failures` has them all."""

    def __init__(self, failures: list[Unreadable]) -> None:
        super().__init__(failures)
        self.failures = failures

    def __str__(self) -> str:
        first, count = self.failures[0], len(self.failures)
        if all(failure.is_off_scale for failure in self.failures):
            return str(off_scale(first.name, count, first.reason))
        if count == 1:
            return f"cannot read {first}; mend or remove it"
        rest = [f"and {count - _LISTED:,} more"] * (count > _LISTED)
        heading = f"cannot read {count:,} images; mend or remove them:"
        return "\n  ".join([heading, *map(str, self.failures[:_LISTED]), *rest])


def read_picture(
    collection: Collection,
    index: int,
    least_size: tuple[int, int] | None,
    with_digest: bool = False,
    decoder: Decoder = "current",
) -> tuple[Picture, str | None]:
    item = collection.images[index]
    if isinstance(collection.images, np.ndarray):
        return Picture(item), None
    image, label = item if isinstance(item, Labelled) else (item, None)
    return decode(image, least_size, with_digest, decoder), label


class _Read(NamedTuple):
    pixels: np.ndarray  # conformed
    channels: int  # as it came
    dtype: np.dtype
    label: str | None
    digest: int | None


@dataclass
class _Chunks(Dataset[Chunk]):
    collection: Collection
    preprocessing: Preprocessing
    spans: list[range]
    with_digests: bool

    def __len__(self) -> int:
        return len(self.spans)

    def _conformed(self, picture: Picture) -> tuple[Picture, np.ndarray]:
        """The picture with its gaps filled, and its pixels as they are stored."""
        wanted = self.preprocessing
        picture, absent = (picture, []) if wanted.literal else without_gaps(picture, wanted.nodata)
        pixels = wanted.conform(picture)
        if absent:
            if wanted.dtype == "uint8" or picture.colours.shape[2] != wanted.channels:
                raise InputError(f"has no data in band {absent[0] + 1}")
            pixels[..., absent] = np.nan
        return picture, pixels

    def _decoded(self, index: int) -> tuple[Picture, str | None]:
        wanted = self.preprocessing
        read = functools.partial(read_picture, self.collection, index, wanted.shape[:2], self.with_digests)
        for decoder in wanted.decoders if len(wanted.decoders) > 1 else ():
            with contextlib.suppress(InputError):
                picture, label = read(decoder)
                if wanted.takes_channels(picture.colours.shape[2]) or picture.pixels.shape[2] == wanted.channels:
                    return picture, label
        return read("current")

    def _read(self, index: int, levels: np.ndarray) -> _Read:
        """Fills in `levels` for an 8-bit model. The picture, which may be large, is gone when this returns."""
        picture, label = self._decoded(index)
        if picture.may_be_alpha and picture.pixels.shape[2] != self.preprocessing.channels:
            picture = picture._replace(alpha=True)
        (whole, pixels), dtype = self._conformed(picture), picture.pixels.dtype
        if self.preprocessing.dtype == "uint8" and is_deep(dtype):
            levels[:] = self.preprocessing.levels(whole.colours[None])
        digest = picture.digest if self.with_digests else None
        return _Read(pixels, picture.pixels.shape[2] - picture.alpha, dtype, label, digest)

    def _is_as_stored(self) -> bool:
        """An 8-bit array of the model's own shape needs no look at each image."""
        images, wanted = self.collection.images, self.preprocessing
        is_plain = type(images) is np.ndarray and wanted.nodata is None and not self.with_digests
        return is_plain and images.dtype == wanted.dtype == "uint8" and images.shape[1:] == wanted.shape

    def __getitem__(self, number: int) -> Chunk:
        wanted = self.spans[number]
        levels = np.zeros(len(wanted), LEVELS)
        if self._is_as_stored():
            pixels = np.array(self.collection.images[wanted.start : wanted.stop], order="C")
            return Chunk(list(wanted), pixels, [], [], levels, [], self.preprocessing)
        pixels = np.empty((len(wanted), *self.preprocessing.shape), self.preprocessing.dtype)
        indices: list[int] = []
        labels, digests, failures, kinds = [], [], [], []
        for index in wanted:
            row = len(indices)
            try:
                pixels[row], channels, dtype, label, digest = self._read(index, levels[row : row + 1])
            except InputError as error:
                failures.append(Unreadable(self.collection.name(index), str(error)))
                continue
            indices.append(index)
            kinds.append((channels, dtype))
            if digest is not None:
                digests.append(digest)
            if label is not None:
                labels.append(label)
        lossless, pixels, levels = self.preprocessing, pixels[: len(indices)], levels[: len(indices)]
        for channels, dtype in set(kinds):
            lossless = lossless.widened(channels, is_deep(dtype))
        complete = with_all_bands(pixels, self.preprocessing.mean)
        if self.preprocessing.dtype != "uint8":
            levels = levels_of(complete, [type_code(dtype) for _, dtype in kinds])
        return Chunk(indices, pixels if self.with_digests else complete, labels, digests, levels, failures, lossless)


def _in_threads(chunks: _Chunks, workers: int) -> Iterator[Chunk]:
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[Chunk]] = deque()
        for number in range(len(chunks)):
            pending.append(pool.submit(chunks.__getitem__, number))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def chunk_spans(collection: Collection, preprocessing: Preprocessing) -> list[range]:
    """The images of each chunk."""
    workers, count = torch.get_num_threads(), len(collection)
    size = max(1, min(256, _CHUNK_VALUES // math.prod(preprocessing.shape), max(16, count // workers)))
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def read_chunks(
    collection: Collection,
    preprocessing: Preprocessing,
    then: Callable[[Any], Any] = lambda chunk: chunk,
    with_digests: bool = False,
    spans: list[range] | None = None,
) -> Iterator[Any]:
    """Yields `then` of each chunk, or of those in `spans`. It may run in a forked process, so it must not use a GPU."""
    spans = chunk_spans(collection, preprocessing) if spans is None else spans
    workers, count = torch.get_num_threads(), sum(map(len, spans))
    chunks = _Chunks(collection, preprocessing, spans, with_digests)
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    if workers == 1 or len(chunks) == 1 or isinstance(collection.images, np.ndarray):
        return (then(chunks[number]) for number in range(len(chunks)))
    if not can_fork or count < _WORTH_FORKING:
        # A user's Dataset need not be safe to read from several threads.
        return map(then, _in_threads(chunks, workers if isinstance(collection.images, list) else 1))
    # Threads would queue for the interpreter on small images.
    with warnings.catch_warnings(action="ignore"):
        return iter(
            DataLoader(
                chunks,
                None,
                num_workers=workers,
                collate_fn=then,
                multiprocessing_context="fork",
                generator=torch.Generator(),
            )
        )


def read_screened(
    collection: Collection,
    preprocessing: Preprocessing,
    then: Callable[[Chunk], Any] = lambda chunk: chunk,
    spans: list[range] | None = None,
) -> Iterator[Screened]:
    """`read_chunks` for a trained model. An image that is plainly on another scale becomes a failure."""
    scale = preprocessing.training_scale

    def screened(chunk: Chunk) -> Screened:
        indices, levels = chunk.indices, chunk.levels
        if not levels["level"].any():
            return Screened([], levels[:0], then(chunk))
        if (is_off := scale.plainly_off(levels)).any():
            off = [
                Unreadable(collection.name(indices[i]), scale.reason(levels[[i]]), True) for i in is_off.nonzero()[0]
            ]
            kept = np.array(indices)[~is_off].tolist()
            chunk = chunk._replace(indices=kept, pixels=chunk.pixels[~is_off], failures=chunk.failures + off)
        return Screened(indices, levels, then(chunk))

    return read_chunks(collection, preprocessing, screened, spans=spans)


def on_scale(chunks: Iterable[Screened], collection: Collection, preprocessing: Preprocessing) -> Iterator[Any]:
    """The results. Raises if the images are on another scale as a whole, and yields none while that seems likely."""
    scale = preprocessing.training_scale
    measured, levels, held, is_cleared = [], [np.zeros(0, LEVELS)], [], False

    for indices, found, result in chunks:
        measured += indices
        levels.append(found)
        held.append(result)
        is_telling = len(found) >= len(levels[1])  # a short last chunk may have too few images to look wrong
        if is_cleared := is_cleared or (is_telling and not scale.refusal(found, str)):
            yield from held
            held.clear()
    if error := scale.refusal(np.concatenate(levels), lambda row: collection.name(measured[row])):
        raise error
    yield from held


def read_on_scale(collection: Collection, preprocessing: Preprocessing) -> Iterator[Chunk]:
    return on_scale(read_screened(collection, preprocessing), collection, preprocessing)


def read_one(image: ImageLike, preprocessing: Preprocessing) -> np.ndarray:
    (chunk,) = read_on_scale(Collection([str(image) if isinstance(image, os.PathLike) else image]), preprocessing)
    if chunk.failures:
        raise UnreadableError(chunk.failures)
    return chunk.pixels[0]
