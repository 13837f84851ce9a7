"""The files under a folder, and which of them are images."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..decode import HEIC_SIGNATURE, IMAGE_SIGNATURE

# Some of these cannot be read. They are images all the same, so they are reported and not passed over.
IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".pgm", ".ppm", ".pbm",
    ".jp2", ".avif", ".heic", ".heif", ".jxl",
)  # fmt: skip
_SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"}


def files_under(folder: str | Path, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Sorted, with a folder's own files first. Hidden ones are passed over."""
    real = os.path.realpath(folder)
    if real in above:  # a link back up would never end
        return
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_NAMES:
                (folders if entry.is_dir() else files).append(entry.path)
    yield from sorted(files)
    for inner in sorted(folders):
        yield from files_under(inner, (*above, real))


def is_image(path: str, format_1: bool = False) -> bool:
    if path.lower().endswith(IMAGE_SUFFIXES):
        return True
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        head = file.read(16)
    return bool(IMAGE_SIGNATURE.match(head) or (not format_1 and HEIC_SIGNATURE.match(head)))


def images_under(folder: str | Path) -> Iterator[str]:
    return filter(is_image, files_under(folder))


def below(root: str | Path, path: str) -> str:
    """The rest of a path that was found under `root`. `os.path.relpath` takes fifty times as long."""
    return path[len(os.fspath(root)) :].lstrip(os.sep)


def by_folder(root: str | Path, paths: list[str]) -> dict[str, list[str]]:
    """By the name of the folder in `root` that holds them, which is empty for those directly in it."""
    found: dict[str, list[str]] = {}
    for path in paths:
        name, is_deeper, _ = below(root, path).partition(os.sep)
        found.setdefault(name if is_deeper else "", []).append(path)
    return found
