"""From a table's text to its columns: the delimiter, the header and the rows."""

import csv
import io
import itertools
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError
from ..collection import plain, split_named
from .columns import as_text
from .headers import ID_HEADERS, LABEL_HEADERS, LIKELY_LABEL_HEADERS, PATH_HEADERS, Table
from .listing import IMAGE_SUFFIXES
from .locating import Locator
from .parquet import parquet_table

_TITLE_ROWS = 50
_HAS_SUFFIX = re.compile(r"\.[A-Za-z]\w{1,3}$")
_PATH_FIRST = re.compile(rf"(?i)\"?(.+?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))\"?(\s.*|$)")
_ESCAPED = re.compile(r"'\s*[=+@-]")  # as our own CSV files keep a name from being a formula
_Rows = list[tuple[int, list[str]]]


class _Layout(NamedTuple):
    delimiter: str
    header_line: int  # 0 if there is no header
    header: list[str]
    path: int | None = None  # the column, if it was told by its cells


def _words(line: str) -> list[str]:
    """A path may hold spaces, so it reaches to its extension."""
    if line.lower().endswith(IMAGE_SUFFIXES) and " " in line and not re.search(r"[/\\]", line.split()[0]):
        return line.split(maxsplit=1)
    found = _PATH_FIRST.fullmatch(line)
    return [found[1], *found[2].split()] if found else line.split()


def _spaced_rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Of a list such as `a.jpg 3`. The words after the path are one label, unless they are plainly columns."""

    def rows() -> Iterator[tuple[int, list[str]]]:
        lines = enumerate(map(str.strip, io.StringIO(text, newline=None)), 1)
        return ((number, _words(line)) for number, line in lines if line and not line.startswith("# "))

    opening = [words for _, words in itertools.islice(rows(), _TITLE_ROWS)]
    has_header = any(len(words) > 2 and set(map(plain, words)) & set(LABEL_HEADERS) for words in opening[:1])
    are_columns = has_header or all(
        len(words) > 2 and (split_named(words[-1]) or "".join(words[1:]).isdigit()) for words in opening[1:]
    )
    for number, words in rows():
        yield number, words if are_columns or len(words) < 2 else [words[0], " ".join(words[1:]).strip('"')]


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    if delimiter == " ":
        yield from _spaced_rows(text)
        return
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _by_header(openings: dict[str, _Rows], *kinds: Iterable[str]) -> _Layout | None:
    for delimiter, rows in openings.items():
        for line, cells in rows:
            if len(cells) > 1 and all(set(map(plain, cells)).intersection(kind) for kind in kinds):
                return _Layout(delimiter, line, cells)
    return None


def _by_files(openings: dict[str, _Rows], is_file: Callable[[str], object], least: float) -> _Layout | None:
    """With other headers or none, the rows begin where a column begins to name files."""
    for delimiter, rows in openings.items():
        rows = [(line, cells) for line, cells in rows if len(cells) > 1]
        columns = list(itertools.zip_longest(*(cells for _, cells in rows), fillvalue=""))
        votes = [sum(bool(is_file(cell)) for cell in set(column)) for column in columns]
        if not any(votes) or max(votes) < least * len(rows):
            continue
        path = votes.index(max(votes))
        first = next(row for row, name in enumerate(columns[path]) if is_file(name) or _HAS_SUFFIX.search(name))
        while (
            first
            and columns[path].count(columns[path][first - 1]) == 1
            and all(cells[first - 1] in cells[first:] for cells in columns if cells is not columns[path])
        ):
            first -= 1  # a row like the others, whose file is missing
        return _Layout(delimiter, *(rows[first - 1] if first else (0, [])), path)
    return None


def _layout(text: str, locator: Locator, name: str) -> _Layout:
    marked = {delimiter: list(itertools.islice(_rows(text, delimiter), _TITLE_ROWS)) for delimiter in ",;\t|"}
    spaced = {" ": list(itertools.islice(_rows(text, " "), _TITLE_ROWS))}
    layout = (
        _by_header(marked, PATH_HEADERS, LABEL_HEADERS)
        or _by_files(marked, locator.is_file, 0.5)
        or _by_header(marked, PATH_HEADERS + ID_HEADERS, LABEL_HEADERS + LIKELY_LABEL_HEADERS)
        or _by_files(spaced, locator.is_file, 0.5)
        or _by_files(marked, _HAS_SUFFIX.search, 0.5)
        or _by_files(spaced, lambda cell: cell.lower().endswith(IMAGE_SUFFIXES), 0.5)
        or _by_files(marked | spaced, locator.knows, 0.5)
        or _by_header(marked, PATH_HEADERS + ID_HEADERS)
        or _by_files(marked, locator.is_file, 0)
    )
    if not layout:
        raise InputError(
            f"{name} has no columns of paths and labels that can be told apart; name them 'path' and 'label'"
        )
    return layout


def _delimited(text: str, locator: Locator, name: str, format_1: bool) -> Table:
    layout = _layout(text, locator, name)
    lines: list[int] = []
    columns: list[list[str]] = [[] for _ in layout.header]
    for line, cells in _rows(text, layout.delimiter):
        if line <= layout.header_line or cells == layout.header:
            continue
        if not lines and not layout.header:
            if len(cells) < 2 and not _HAS_SUFFIX.search(cells[0]):  # a title
                continue
            columns = [[] for _ in range(max(2, len(cells)))]
        if any(cells[len(columns) :]):
            raise InputError(
                f"{name}, line {line} has more cells than the table has columns;"
                f" quote text that holds {layout.delimiter!r}"
            )
        lines.append(line)
        for kept, cell in zip(columns, itertools.chain(cells, itertools.repeat("")), strict=False):
            is_escaped = cell[:1] == "'" and not format_1 and _ESCAPED.match(cell)
            kept.append(sys.intern(cell[1:] if is_escaped else cell))  # one object for each value, however many rows
    headers = layout.header or [""] * len(columns)
    return Table(name, headers, columns, lambda row: f"{name}, line {lines[row]}", layout.path)


def _json_lines(text: str, name: str) -> Table:
    rows = [json.loads(line) for line in text.split("\n") if line.strip()]
    if not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{name} is not a table; give one object a line, with 'file_name' and 'label'")
    headers = list(dict.fromkeys(key for row in rows for key in row))
    columns = [[as_text(row.get(header)) for row in rows] for header in headers]
    return Table(name, headers, columns, lambda row: f"{name}, row {row + 1}")


def parsed_table(path: Path, locator: Locator, format_1: bool = False) -> Table:
    if path.suffix.lower() == ".parquet":
        return parquet_table(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".jsonl":
            return _json_lines(text, str(path))
        return _delimited(text, locator, str(path), format_1)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except (csv.Error, json.JSONDecodeError) as error:
        raise InputError(f"{path} is not a valid table ({error}); check its quotation marks") from None
