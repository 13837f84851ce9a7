"""Label tables: a CSV or TSV with a column of image paths and a column of labels."""

import csv
import io
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError, listed
from ..collection import SPLIT_NAMES, Collection, Source
from ..labels import class_name

_PATH_HEADERS = ("path", "filepath", "imagepath", "imgpath", "filename", "file", "image", "img", "imagename")
_LABEL_HEADERS = ("label", "labels", "class", "classname", "category", "target")
_SPLIT_HEADERS = ("split", "set", "subset")
_TITLE_ROWS = 50
_HAS_SUFFIX = re.compile(r"\.[A-Za-z]\w{1,3}$")


class _Layout(NamedTuple):
    delimiter: str
    header_line: int  # 0 if there is no header
    header: list[str]
    path: int
    label: int
    split: int | None = None


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _located(cell: str, table: Path) -> str:
    path = os.path.join(table.parent, cell.replace("\\", "/"))
    spellings = (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
    return os.path.normpath(path if path.isascii() else next(filter(os.path.exists, spellings), path))


def _column(cells: list[str], headers: tuple[str, ...], table: Path) -> int | None:
    plain = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
    header = next((header for header in headers if header in plain), None)
    if header and plain.count(header) > 1:
        raise InputError(f"{table} has two columns named {header!r}; rename one")
    return plain.index(header) if header else None


def _layout(text: str, table: Path) -> _Layout:
    openings = {
        delimiter: [row for _, row in zip(range(_TITLE_ROWS), _rows(text, delimiter), strict=False)]
        for delimiter in ",;\t|"
    }
    for delimiter, rows in openings.items():
        for line, cells in rows:
            path, label = _column(cells, _PATH_HEADERS, table), _column(cells, _LABEL_HEADERS, table)
            if path is not None and label is not None:
                return _Layout(delimiter, line, cells, path, label, _column(cells, _SPLIT_HEADERS, table))
    # With other headers or none, two columns are still clear: one names files, and the other is the label.
    for looks_like_file in (lambda cell: os.path.isfile(_located(cell, table)), _HAS_SUFFIX.search):
        for delimiter, rows in openings.items():
            votes = Counter(column for _, cells in rows for column, cell in enumerate(cells) if looks_like_file(cell))
            for path, _ in votes.most_common(1):
                names = ["".join(cells[path : path + 1]) for _, cells in rows]
                first = next(
                    i
                    for i, name in enumerate(names)
                    if looks_like_file(name) or (len(rows[i][1]) > 1 and _HAS_SUFFIX.search(name))
                )
                filled = Counter(
                    tuple(column for column, cell in enumerate(cells) if cell) for _, cells in rows[first:]
                )
                if len(others := set(filled.most_common(1)[0][0]) - {path}) == 1:
                    line, header = rows[first - 1] if first else (0, [])
                    return _Layout(delimiter, line, header, path, others.pop())
    raise InputError(f"{table} has no columns of paths and labels that can be told apart; name them 'path' and 'label'")


def read_table(table: Path) -> Source:
    try:
        text = table.read_text(encoding="utf-8-sig")
        return _read_rows(text, _layout(text, table), table)
    except UnicodeDecodeError:
        raise InputError(f"{table} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except csv.Error as error:
        raise InputError(f"{table} is not a valid table ({error}); check its quotation marks") from None


def _refuse_respellings(labels: set[str], table: Path) -> None:
    """A typed 'Cat' beside 'cat' would quietly be a class of its own. Single letters do differ by their case."""
    spellings: dict[str, str] = {}
    for label in sorted(labels):
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if len(plain) > 1 and (other := spellings.setdefault(plain, label)) != label:
            raise InputError(f"{table} has the labels {other!r} and {label!r}; spell them alike, or clearly apart")


def _read_rows(text: str, layout: _Layout, table: Path) -> Source:
    entries: dict[str, tuple[str, str]] = {}
    kinds: dict[tuple[str, str], tuple[str, str]] = {}  # one object for each label, however many rows
    width = max(len(layout.header), layout.path + 1, layout.label + 1)
    for line, cells in _rows(text, layout.delimiter):
        if line <= layout.header_line or cells == layout.header:
            continue
        where = f"{table}, line {line}"
        if any(cells[width:]):
            raise InputError(
                f"{where} has more cells than the table has columns; quote text that holds {layout.delimiter!r}"
            )
        cells += [""] * (width - len(cells))
        for name, column in (("path", layout.path), ("label", layout.label)):
            if "\n" in cells[column]:
                raise InputError(f"{where} ends a {name} of several lines; close the quotation mark that begins it")
            if not cells[column]:
                raise InputError(f"{where} has no {name}; fill it in or remove the row")
        split = "train" if layout.split is None else SPLIT_NAMES.get(cells[layout.split].lower())
        if split is None:
            raise InputError(
                f"{where} has the split {cells[layout.split or 0]!r}; use {listed(('train', 'val', 'test'))}"
            )
        entry = split, class_name(cells[layout.label])
        if entries.setdefault(_located(cells[layout.path], table), kinds.setdefault(entry, entry)) != entry:
            raise InputError(f"{where} gives {cells[layout.path]!r} a second label or split; keep one")
    if not entries:
        raise InputError(f"{table} has no rows below its header")
    _refuse_respellings({label for _, label in kinds}, table)
    parts: dict[str, Collection] = {}
    for path in sorted(entries):  # sorting the table in a spreadsheet must not change the run
        split, label = entries[path]
        if split not in parts:
            parts[split] = Collection([], [], f"{table.resolve()}:{split}")
        parts[split].images.append(path)
        parts[split].labels.append(label)
    return Source(parts)
