"""The files of decoded images that outlast a run: checked whenever they are opened, and kept under a cap."""

import contextlib
import hashlib
import os
import re
import time
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from filelock import FileLock

from ..errors import InputError
from ..files import atomic_file
from .cache import decoded_folder

CAP_VARIABLE, _DEFAULT_CAP_GB = "MORPHTRANSFORMER_CACHE_GB", 20
_ENTRY = re.compile(r"\.?(?P<content>[0-9a-f]{32})\.(?P<source>[0-9a-f]{32})\.[a-z]+(?P<unfinished>\..*partial)?")
_FIRST_RELEASE = re.compile(r"[0-9a-f]{32}/\.?[0-9a-f]{32}\.\d+\.(lossless|pixels)(\..*partial)?")
_CHECKSUM_BYTES = 4

Writer = Callable[[Callable[[bytes | memoryview], object]], object]

_in_use: weakref.WeakValueDictionary[tuple[str, int], np.ndarray] = weakref.WeakValueDictionary()


def keep_while(pixels: np.ndarray, file: IO[bytes]) -> None:
    """So that one part of a large data set does not push out another, which the run's other processes will open."""
    _in_use[Path(file.name).name, id(pixels)] = pixels


def _cap() -> float:
    given = os.environ.get(CAP_VARIABLE) or _DEFAULT_CAP_GB
    with contextlib.suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise InputError(f"{CAP_VARIABLE} is {given!r}; set it to a number of gigabytes, such as {_DEFAULT_CAP_GB}")


def _lock(content: str) -> FileLock:
    """One of a fixed few, since a lock's file cannot safely be removed."""
    return FileLock(decoded_folder() / f"{content[:2]}.lock")


def _drop_first_release(folder: Path) -> None:
    """It kept a folder for each source, which nothing reads now."""
    for path in folder.glob("*/*"):
        if _FIRST_RELEASE.fullmatch(f"{path.parent.name}/{path.name}"):
            with contextlib.suppress(OSError), FileLock(path.parent.with_suffix(".lock"), timeout=0):
                path.unlink()
                path.parent.rmdir()


class Entry(NamedTuple):
    content: str  # a hash of what it holds, so a folder that has moved finds it again
    source: str  # a hash of where that came from, so it gives way when the files there change

    @classmethod
    def of(cls, source: str, content: str) -> "Entry":
        return cls(*(hashlib.sha256(text.encode()).hexdigest()[:32] for text in (content, source)))

    def _is_sound(self, path: Path, size: int) -> bool:
        checksum = zlib.crc32(self.content.encode())
        with contextlib.suppress(OSError), path.open("rb") as file:
            for start in range(0, size, 1 << 20):
                checksum = zlib.crc32(file.read(min(1 << 20, size - start)), checksum)
            return file.read(_CHECKSUM_BYTES + 1) == checksum.to_bytes(_CHECKSUM_BYTES)
        return False

    def _write(self, path: Path, writer: Writer) -> None:
        checksum = zlib.crc32(self.content.encode())

        def write(content: bytes | memoryview) -> None:
            nonlocal checksum
            checksum = zlib.crc32(content, checksum)
            file.write(content)

        with atomic_file(path) as file:
            writer(write)
            file.write(checksum.to_bytes(_CHECKSUM_BYTES))

    def _make_room(self, size: int, spared: Path | None = None) -> None:
        """Drops the outdated, the abandoned, and then the least recently used. A run keeps what it has mapped."""
        found = []
        for path in decoded_folder().iterdir():
            if name := _ENTRY.fullmatch(path.name):
                with contextlib.suppress(OSError):  # another run has just dropped it
                    status, is_wanted = path.stat(), not name["unfinished"] and name["source"] != self.source
                    found.append((is_wanted, status.st_mtime_ns, status.st_size, path, name["content"]))
        excess, used = size + sum(each[2] for each in found) - _cap(), {name for name, _ in list(_in_use)}
        for is_wanted, _, taken, path, content in sorted(found):
            if path == spared or (is_wanted and (excess <= 0 or path.name in used)):
                continue
            is_held = content[:2] == self.content[:2]
            # It stays if another run is writing or opening it, or on Windows has it mapped.
            with contextlib.suppress(OSError), contextlib.nullcontext() if is_held else _lock(content).acquire(0):
                path.unlink()
                excess -= taken

    @contextlib.contextmanager
    def opened(self, kinds: Sequence[str], size: int, writer: Writer) -> Iterator[IO[bytes]]:
        """A sound file of any of these kinds, or else a new one of the last. `writer` gives its `size` bytes."""
        folder = decoded_folder()
        with _lock(self.content):
            for path in (path for kind in kinds for path in folder.glob(f"{self.content}.*.{kind}")):
                if self._is_sound(path, size):
                    break
                with contextlib.suppress(OSError):
                    path.unlink()
            else:
                _drop_first_release(folder)
                self._make_room(size)
                self._write(path := folder / f"{self.content}.{self.source}.{kinds[-1]}", writer)
            with contextlib.suppress(OSError):
                os.utime(path, ns=(time.time_ns(),) * 2)
            self._make_room(0, spared=path)  # other runs may have written meanwhile, or the cap be lower
            with path.open("rb") as file:
                yield file
