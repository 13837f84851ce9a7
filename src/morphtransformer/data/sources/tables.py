"""Label tables: a CSV or TSV with a column of image paths and a column of labels."""

import csv
import io
import os
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError
from ..collection import Collection, Source, plain
from ..labels import class_name
from .columns import Wanted, read_columns

_PATH_HEADERS = ("path", "filepath", "imagepath", "imgpath", "filename", "file", "image", "img", "imagename")
_LABEL_HEADERS = ("label", "labels", "class", "classname", "category", "target")
_TITLE_ROWS = 50
_HAS_SUFFIX = re.compile(r"\.[A-Za-z]\w{1,3}$")


class _Layout(NamedTuple):
    delimiter: str
    header_line: int  # 0 if there is no header
    header: list[str]
    path: int
    label: int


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
    names = list(map(plain, cells))
    header = next((header for header in headers if header in names), None)
    if header and names.count(header) > 1:
        raise InputError(f"{table} has two columns named {header!r}; rename one")
    return names.index(header) if header else None


def _layout(text: str, table: Path) -> _Layout:
    openings = {
        delimiter: [row for _, row in zip(range(_TITLE_ROWS), _rows(text, delimiter), strict=False)]
        for delimiter in ",;\t|"
    }
    for delimiter, rows in openings.items():
        for line, cells in rows:
            path, label = _column(cells, _PATH_HEADERS, table), _column(cells, _LABEL_HEADERS, table)
            if path is not None and label is not None:
                return _Layout(delimiter, line, cells, path, label)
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


def read_table(table: Path, wanted: Wanted) -> Source:
    try:
        text = table.read_text(encoding="utf-8-sig")
        return _read_rows(text, _layout(text, table), table, wanted)
    except UnicodeDecodeError:
        raise InputError(f"{table} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except csv.Error as error:
        raise InputError(f"{table} is not a valid table ({error}); check its quotation marks") from None


def _refuse_respellings(labels: set[str], table: Path) -> None:
    """A typed 'Cat' beside 'cat' would quietly be a class of its own. Single letters do differ by their case."""
    spellings: dict[str, str] = {}
    for label in sorted(labels):
        folded = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if len(folded) > 1 and (other := spellings.setdefault(folded, label)) != label:
            raise InputError(f"{table} has the labels {other!r} and {label!r}; spell them alike, or clearly apart")


def _read_rows(text: str, layout: _Layout, table: Path, wanted: Wanted) -> Source:
    width = max(len(layout.header), layout.path + 1, layout.label + 1)
    lines: list[int] = []
    table_columns: list[list[str]] = [[] for _ in range(width)]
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
        lines.append(line)
        for kept, cell in zip(table_columns, cells, strict=False):
            kept.append(sys.intern(cell))  # one object for each value, however many rows
    if not lines:
        raise InputError(f"{table} has no rows below its header")
    paths, labels = table_columns[layout.path], [class_name(cell) for cell in table_columns[layout.label]]
    _refuse_respellings(set(labels), table)
    images = Collection([_located(path, table) for path in paths], labels, str(table.resolve()))
    headers = [header or f"column {number}" for number, header in enumerate(layout.header, 1)]
    for name in ("split", "group"):
        _column(headers, (name,), table)  # refuses two of them
    known = [header for number, header in enumerate(headers) if number in (layout.path, layout.label)]
    columns = dict(zip(headers, table_columns, strict=False))
    splits = read_columns(images, columns, wanted, lambda row: f"{table}, line {lines[row]}", known)
    firsts: dict[str, int] = {}
    for row, path in enumerate(images.images):
        first = firsts.setdefault(path, row)
        if any(values[first] != values[row] for values in (labels, splits, images.groups) if values):
            raise InputError(
                f"{table}, line {lines[row]} gives {paths[row]!r} a second label, split or group; keep one"
            )
    # By path, because sorting the table in a spreadsheet must not change the run.
    return images.divided(splits, [firsts[path] for path in sorted(firsts)])
