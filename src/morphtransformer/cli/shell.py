"""Making up for what shells and terminals differ in."""

import glob
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

from ..errors import printable


def expanded(paths: Iterable[Path]) -> list[Path]:
    """Windows leaves `*` and `?` to the program. A name that exists is no pattern, and neither are brackets."""
    found: list[Path] = []
    for path in map(os.path.expanduser, paths):
        matches = [] if os.path.lexists(path) else sorted(glob.glob(path.replace("[", "[[]"), recursive=True))
        found += map(Path, matches or [path])
    return found


class _Printable:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(printable(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def safe_output() -> Iterator[None]:
    """Redirected output is UTF-8, as our files are. Even a pipe may end at a terminal, so results hold no escapes."""
    streams: list[Any] = [sys.stdout, sys.stderr]
    for stream in streams:
        stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    with redirect_stdout(_Printable(sys.stdout)):
        yield
    sys.stdout.flush()
