"""Finding the files that a table names by a path, a bare file name or an id."""

import functools
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError, listed
from ...progress import say
from ..collection import split_in, split_named
from ..labels import spelling_key, without_decimals
from .listing import IMAGE_SUFFIXES, below, files_under
from .masks import masks_among

_FOLDER_OF_TABLES = re.compile(r"(?i)(annot(ation)?|label|meta(data)?|csv|split|list|table|ground.?truth)s?")
_FROM_OUTSIDE = re.compile(r"/|[A-Za-z]:/|\.\./")


class Entry(NamedTuple):
    """A row of a table, with what may tell two files of one name apart."""

    cell: str
    label: str
    split: str | None


class _Match(NamedTuple):
    home: str  # the folder that the cell is relative to, if it names this file
    path: str


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def _key(name: str) -> str:
    """A spreadsheet makes 12 of the id 0012."""
    stem = without_decimals(_folded(_stem(name)))
    return stem.lstrip("0") if stem.isdigit() else stem


def joined(folder: str | Path, cell: str) -> str:
    path = os.path.join(folder, cell.replace("\\", "/"))
    spellings = (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
    return os.path.normpath(path if path.isascii() else next(filter(os.path.exists, spellings), path))


@functools.lru_cache(1 << 16)
def _is_class_folder(home: str, label: str) -> bool:
    return spelling_key(label) in map(spelling_key, home.split(os.sep))


def _preferred(matches: list[_Match], better: Iterable[bool]) -> list[_Match]:
    return [match for match, is_better in zip(matches, better, strict=True) if is_better] or matches


class Locator:
    """The rows of a table are looked for together, so that a missing file is never replaced by its namesake."""

    def __init__(self, folder: Path, table: str) -> None:
        self.folder, self._table = folder, table

    @functools.cached_property
    def _root(self) -> str:
        """Where to search. `annotations/train.csv` is about the images in a folder beside its own."""
        is_apart = _FOLDER_OF_TABLES.fullmatch(self.folder.resolve().name) and not any(self._images(str(self.folder)))
        return os.path.normpath(self.folder / "..") if is_apart else str(self.folder)

    @staticmethod
    def _images(folder: str) -> Iterable[str]:
        return (path for path in files_under(folder) if path.lower().endswith(IMAGE_SUFFIXES))

    @functools.cached_property
    def _by_key(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self._images(self._root):
            found.setdefault(_key(os.path.basename(path)), []).append(path)
        return found

    @functools.cached_property
    def _masks(self) -> set[str]:
        return masks_among(self._root, sorted(path for paths in self._by_key.values() for path in paths))

    def is_file(self, cell: str) -> bool:
        return os.path.isfile(joined(self.folder, cell))

    def knows(self, cell: str) -> bool:
        return bool(cell) and bool(self._matches(cell))

    def _matches(self, cell: str, depth: int | None = None) -> list[_Match]:
        """The images whose paths end as the cell does, or as its name and its last `depth` folders do."""
        *folders, name = [part for part in cell.replace("\\", "/").split("/") if part not in ("", ".")] or [""]
        if depth is not None:
            dropped, folders = folders[:-depth], folders[-depth:]
            if dropped and split_named(dropped[-1]):  # test/cat/1.png is not train/cat/1.png
                return []
        ending, found = list(map(_folded, folders)), []
        for path in self._by_key.get(_key(name), ()):
            *above, file = below(self._root, path).split(os.sep)
            cut = len(above) - len(ending)
            is_same_type = _stem(name) == name or _folded(name) == _folded(file)
            if is_same_type and cut >= 0 and list(map(_folded, above[cut:])) == ending:
                found.append(_Match(os.path.join("", *above[:cut]), path))
        return found

    def _candidates(self, entries: Sequence[Entry]) -> list[list[_Match]]:
        depths: Sequence[int | None] = [None]
        if all(_FROM_OUTSIDE.match(entry.cell.replace("\\", "/")) for entry in entries):  # as on another machine
            depths = range(4, 0, -1)
        tries = ([self._matches(entry.cell, depth) for entry in entries] for depth in depths)
        found = max(tries, key=lambda matches: sum(map(bool, matches)))
        for row, (entry, matches) in enumerate(zip(entries, found, strict=True)):
            if len(matches) > 1:
                if entry.split:
                    matches = _preferred(matches, (split_in(match.home) == entry.split for match in matches))
                matches = _preferred(matches, (_is_class_folder(match.home, entry.label) for match in matches))
                stem = _stem(entry.cell.replace("\\", "/").rpartition("/")[2])
                matches = _preferred(matches, (_stem(os.path.basename(match.path)) == stem for match in matches))
            if len(matches) > 1:
                matches = _preferred(matches, (match.path not in self._masks for match in matches))
            found[row] = matches
        return found

    def _searched(self, entries: Sequence[Entry]) -> list[_Match | None]:
        candidates = self._candidates(entries)
        votes = Counter(match.home for matches in candidates for match in matches)
        rivals = set()  # for a split, the folders that use its names for other pictures
        for entry, matches in zip(entries, candidates, strict=True):
            matches.sort(key=lambda match: -votes[match.home])
            if len(matches) > 1 and votes[matches[0].home] == votes[matches[1].home]:
                raise InputError(
                    f"{entry.cell!r} in {self._table} could be {matches[0].path} or {matches[1].path};"
                    " give each image's path with its folder and extension"
                )
            if matches:
                beaten = {match.home for match in self._matches(entry.cell)} - {matches[0].home}
                rivals |= {(home, entry.split) for home in beaten}

        def is_sound(entry: Entry, match: _Match) -> bool:
            return (match.home, entry.split) not in rivals or _is_class_folder(match.home, entry.label)

        pairs = zip(entries, candidates, strict=True)
        return [matches[0] if matches and is_sound(entry, matches[0]) else None for entry, matches in pairs]

    def _start(self, cells: Sequence[str], nearest: bool) -> Path | None:
        """The folder that most paths start in."""
        sample = cells[:: len(cells) // 200 + 1]

        def has_most(folder: Path) -> bool:
            return 2 * sum(os.path.isfile(joined(folder, cell)) for cell in sample) > len(sample)

        if has_most(self.folder):
            return self.folder
        folders = {folder.resolve(): folder for folder in (*self.folder.resolve().parents, Path())}
        starts = list(filter(has_most, folders.values()))
        if not nearest and len({os.path.realpath(joined(start, sample[0])) for start in starts}) > 1:
            raise InputError(
                f"the paths in {self._table} could start in {listed([start.resolve() for start in starts])};"
                " move it to the folder that they start in"
            )
        return starts[0] if starts else None

    def paths(self, entries: Sequence[Entry], nearest: bool = False) -> list[str]:
        """A file that is not found keeps the path that it should have, and is reported with the unreadable ones.

        With `nearest`, the first folder upwards that has the paths is the right one, as `predict` makes sure.
        """
        start = self._start([entry.cell for entry in entries], nearest)
        paths = [joined(start or self.folder, entry.cell) for entry in entries]
        missing = [row for row, path in enumerate(paths) if not os.path.isfile(path)]
        if start not in (None, self.folder):
            say(f"The paths in {self._table} start in {os.path.abspath(start or '')}.")
        if not missing or start not in (None, self.folder):
            return paths
        # Where most paths are right as they stand, only a split that has none of those may lie elsewhere.
        settled = {entries[row].split for row in set(range(len(paths))) - set(missing)} if start else set()
        if len(missing) == len(paths) and not any(self._candidates(entries[:: len(entries) // 200 + 1])):
            entries = [entry._replace(cell=_stem(entry.cell)) for entry in entries]  # they may have been converted
        homes = set()
        for row, match in zip(missing, self._searched([entries[row] for row in missing]), strict=True):
            if match and not (match.home and entries[row].split in settled):
                paths[row] = os.path.normpath(match.path)
                homes.add(os.path.normpath(os.path.join(self._root, match.home)))
        if len(missing) == len(paths) and not homes and not paths[0].lower().endswith(IMAGE_SUFFIXES):
            raise InputError(
                f"none of the ids in {self._table}, such as {entries[0].cell!r}, names an image in or under"
                f" {os.path.abspath(self.folder)}; put the table beside them, or give their full paths"
            )
        if homes - {os.path.normpath(self.folder)}:
            say(f"The images of {self._table} are in {listed(sorted(homes), 3)}.")
        return paths
