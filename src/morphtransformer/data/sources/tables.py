"""Label tables: a file or a DataFrame with a row for each image."""

import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...errors import InputError, listed
from ...progress import say
from ..collection import Collection, Source, say_left_out, split_in, split_named
from .columns import Wanted, as_text, given_groups, is_about_splits, read_columns
from .headers import LABEL_HEADERS, PATH_HEADERS, Table, labels_of, path_column
from .locating import Entry, Locator, joined
from .table_text import parsed_table

_PROBABILITY = re.compile(r"[01][.,]\d+|\d([.,]\d+)?[eE]-\d+")


def _splits_in_words(table: Table, used: Sequence[int]) -> list[str | None]:
    """What each row says of its split, as a hint. `read_columns` has the last word."""
    for number, (header, cells) in enumerate(zip(table.headers, table.columns, strict=True)):
        if number not in used and is_about_splits(header, cells):
            return list(map(functools.cache(split_named), cells))
    return [None] * len(table.columns[0])


def _labelled_rows(table: Table, cells: list[str], labels: list[str], splits: list[str | None]) -> list[int]:
    is_slip = labels.count("") == 1
    for row, (cell, label) in enumerate(zip(cells, labels, strict=True)):
        if "\n" in cell or "\n" in label:
            raise InputError(
                f"{table.where(row)} ends a cell of several lines; close the quotation mark that begins it"
            )
        if not cell:
            raise InputError(f"{table.where(row)} has no path; fill it in or remove the row")
        if not label and (splits[row] == "train" or (is_slip and splits[row] is None)):
            raise InputError(f"{table.where(row)} has no label; fill it in or remove the row")
    rows = [row for row, label in enumerate(labels) if label]
    if not rows:
        raise InputError(f"no row of {table.name} has a label; to classify its images, use predict")
    if count := len(labels) - len(rows):
        say_left_out(count, "row", f"without a label, from {table.where(labels.index(''))} on")
    return rows


def _without_scores(table: Table) -> Table:
    """Of the columns that `predict` wrote. A class's probabilities may be headed "group" or "label"."""
    scores = [
        number > 1 and (header == "unfamiliar" or all(map(_PROBABILITY.fullmatch, cells)))
        for number, (header, cells) in enumerate(zip(table.headers, table.columns, strict=True))
    ]
    kept = [number for number, is_score in enumerate(scores) if not is_score]
    return table._replace(headers=[table.headers[n] for n in kept], columns=[table.columns[n] for n in kept])


def from_table(table: Table, locator: Locator, origin: str, wanted: Wanted, pictures: Any = None) -> Source:
    """`pictures` are the rows' images, where the table holds those and not their paths."""
    if not table.columns or not table.columns[0]:
        raise InputError(f"{table.name} has no rows below its header")
    is_of_predictions = table.is_of_predictions
    table = _without_scores(table) if is_of_predictions else table
    path = table.path if pictures is not None and table.path is not None else path_column(table, locator)
    labels, label_columns = labels_of(table, path, wanted)
    if not wanted.format_1 and table.column(LABEL_HEADERS) is None and (any(table.headers) or len(table.headers) > 2):
        names = [table.headers[number] or number + 1 for number in label_columns]
        say(f"The labels are those of the column{'s' * (len(names) > 1)} {listed(names)}.")
    cells, hints = table.columns[path], _splits_in_words(table, [path, *label_columns])
    rows = _labelled_rows(table, cells, labels, hints)
    if pictures is not None:
        found = [pictures[row] for row in rows]
    elif wanted.format_1:
        found = [joined(locator.folder, cells[row]) for row in rows]
    else:
        own_split = split_in(os.path.basename(table.name))
        entries = [Entry(cells[row], labels[row], hints[row] or own_split) for row in rows]
        found = locator.paths(entries, is_of_predictions)
    images = Collection(found, [labels[row] for row in rows], origin)

    if not (wanted.groups is None or isinstance(wanted.groups, str) or callable(wanted.groups)):
        groups = given_groups(wanted.groups, Collection(cells))  # they follow all the rows
        wanted = wanted._replace(groups=[groups[row] for row in rows])
    for name in ("split", "group"):
        table.column((name,))  # refuses two of them
    headers = [header or f"column {number}" for number, header in enumerate(table.headers, 1)]
    known = [headers[number] for number in (path, *label_columns)]
    columns = {header: [column[row] for row in rows] for header, column in zip(headers, table.columns, strict=True)}
    splits = read_columns(images, columns, wanted, lambda row: table.where(rows[row]), known)
    if pictures is not None:
        return images.divided(splits)
    firsts: dict[str, int] = {}
    for row, file in enumerate(found):
        first = firsts.setdefault(file, row)
        if any(values[first] != values[row] for values in (images.labels, splits, images.groups) if values):
            raise InputError(
                f"{table.where(rows[row])} gives {cells[rows[row]]!r} a second label, split or group; keep one"
            )
    # By path, because sorting the table in a spreadsheet must not change the run.
    return images.divided(splits, [firsts[file] for file in sorted(firsts)])


def read_table(path: Path, wanted: Wanted) -> Source:
    locator = Locator(path.parent, str(path))
    return from_table(parsed_table(path, locator, wanted.format_1), locator, str(path.resolve()), wanted)


def _is_picture(value: Any) -> bool:
    return isinstance(value, (bytes, dict)) or hasattr(value, "getbands") or getattr(value, "ndim", 0) > 1


def read_frame(frame: Any, wanted: Wanted) -> Source:
    """A pandas DataFrame. Its paths start in the working folder."""
    if frame.index.dtype.kind not in "iu" or frame.index.name is not None:  # it may hold the ids
        frame = frame.reset_index(allow_duplicates=True)
    name, headers = "the DataFrame", list(map(str, frame.columns))
    values = [frame.iloc[:, number].tolist() for number in range(len(headers))]
    holding = [number for number, column in enumerate(values) if column and _is_picture(column[0])]
    columns = [
        [str(row) if number in holding else as_text(value).strip() for row, value in enumerate(column)]
        for number, column in enumerate(values)
    ]
    table = Table(name, headers, columns, lambda row: f"row {row} of {name}")
    if not holding:
        return from_table(table, Locator(Path(), name), "DataFrame", wanted)
    path = table.column(PATH_HEADERS)
    path = path if path is not None and path in holding else holding[0]
    # A frame from the hub's Parquet files holds {"bytes": ..., "path": ...}.
    pictures = [value.get("bytes") or value.get("path") if isinstance(value, dict) else value for value in values[path]]
    return from_table(table._replace(path=path), Locator(Path(), name), "DataFrame", wanted, pictures)
