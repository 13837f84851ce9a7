"""Decoding many images in parallel, in order, holding only a few chunks at a time."""

import math
import multiprocessing
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from ..errors import InputError
from .collection import Collection, Labelled
from .decode import Picture, decode
from .preprocessing import Preprocessing, is_deep

_CHUNK_VALUES = 2 << 20
_WORTH_FORKING = 500  # images


class Unreadable(NamedTuple):
    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


class Chunk(NamedTuple):
    indices: list[int]  # of the images that could be read
    pixels: np.ndarray
    labels: list[str]  # of Labelled images
    digests: list[int]  # if they were asked for
    failures: list[Unreadable]
    lossless: Preprocessing  # what would have kept these images' colour and depth


class UnreadableError(InputError):
    """Names every file, so that all of them can be mended in one go."""

    def __init__(self, failures: list[Unreadable]) -> None:
        super().__init__(failures)
        self.failures = failures

    def __str__(self) -> str:
        if len(self.failures) == 1:
            return f"cannot read {self.failures[0]}; mend or remove it"
        return "\n  ".join([f"cannot read {len(self.failures)} images; mend or remove them:", *map(str, self.failures)])


def read_picture(
    collection: Collection, index: int, least_size: tuple[int, int] | None, with_digest: bool = False
) -> tuple[Picture, str | None]:
    item = collection.images[index]
    if isinstance(collection.images, np.ndarray):
        return Picture(item), None
    image, label = item if isinstance(item, Labelled) else (item, None)
    return decode(image, least_size, with_digest), label


@dataclass
class _Chunks(Dataset[Chunk]):
    collection: Collection
    preprocessing: Preprocessing
    size: int
    with_digests: bool

    def __len__(self) -> int:
        return math.ceil(len(self.collection) / self.size)

    def __getitem__(self, number: int) -> Chunk:
        wanted = range(number * self.size, min((number + 1) * self.size, len(self.collection)))
        pixels = np.empty((len(wanted), *self.preprocessing.shape), self.preprocessing.dtype)
        indices: list[int] = []
        labels, digests, failures, kinds = [], [], [], set()
        for index in wanted:
            try:
                picture, label = read_picture(self.collection, index, self.preprocessing.shape[:2], self.with_digests)
                kinds.add((picture.pixels.shape[2] - picture.alpha, picture.pixels.dtype))
                pixels[len(indices)] = self.preprocessing.conform(picture)
            except InputError as error:
                failures.append(Unreadable(self.collection.name(index), str(error)))
                continue
            indices.append(index)
            if self.with_digests:
                digests.append(picture.digest)
            if label is not None:
                labels.append(label)
        lossless = self.preprocessing
        for channels, dtype in kinds:
            lossless = lossless.widened(channels, is_deep(dtype))
        return Chunk(indices, pixels[: len(indices)], labels, digests, failures, lossless)


def _in_threads(chunks: _Chunks, workers: int) -> Iterator[Chunk]:
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[Chunk]] = deque()
        for number in range(len(chunks)):
            pending.append(pool.submit(chunks.__getitem__, number))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def read_chunks(
    collection: Collection,
    preprocessing: Preprocessing,
    then: Callable[[Any], Any] = lambda chunk: chunk,
    with_digests: bool = False,
) -> Iterator[Any]:
    """Yields `then` of each chunk. It may run in a forked process, so it must not use a GPU."""
    workers, count = torch.get_num_threads(), len(collection)
    size = min(256, _CHUNK_VALUES // math.prod(preprocessing.shape), max(16, count // workers))
    chunks = _Chunks(collection, preprocessing, max(1, size), with_digests)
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
