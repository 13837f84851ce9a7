"""Which column of a table names the images, and which give their labels."""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...errors import InputError, listed
from ..collection import plain, split_named
from ..labels import class_name, without_decimals
from .columns import TRUTH, Wanted, is_about_groups, is_about_splits
from .listing import IMAGE_SUFFIXES
from .locating import Locator

PATH_HEADERS = ("path", "filepath", "imagepath", "imgpath", "filename", "file", "image", "img", "imagename")
ID_HEADERS = (
    "paths", "filepaths", "filenames", "files", "images", "fname", "imgname", "imagefile", "imageid", "imgid", "fileid",
    "isicid", "idcode", "id", "name",
)  # fmt: skip
LABEL_HEADERS = ("label", "labels", "class", "classname", "category", "target")
LIKELY_LABEL_HEADERS = (
    "labelname", "classlabel", "classes", "categoryname", "diagnosis", "dx", "species", "breed", "finelabel",
    "classid", "classidx", "classindex", "labelid", "categoryid",
)  # fmt: skip
_DUMMY_PREFIX = re.compile(rf"(?i)({'|'.join(LABEL_HEADERS + LIKELY_LABEL_HEADERS)})_")  # of pandas.get_dummies


class Table(NamedTuple):
    name: str
    headers: list[str]
    columns: list[list[str]]
    where: Callable[[int], str]  # names a row
    path: int | None = None  # the column, if it is known already

    def column(self, names: Sequence[str]) -> int | None:
        """The one with the first of these names."""
        headers = list(map(plain, self.headers))
        name = next((name for name in names if name in headers), None)
        if name and headers.count(name) > 1:
            raise InputError(f"{self.name} has two columns named {name!r}; rename one")
        return headers.index(name) if name else None

    @property
    def is_of_predictions(self) -> bool:
        return self.headers[:3] == ["path", "label", "confidence"]

    def unclear(self) -> InputError:
        having = f" among {listed(self.headers)}" if any(self.headers) else ""
        return InputError(
            f"{self.name} has no columns of paths and labels that can be told apart{having};"
            " name them 'path' and 'label'"
        )


def path_column(table: Table, locator: Locator) -> int:
    for found in (table.column(PATH_HEADERS), table.path):
        if found is not None:
            return found
    samples = [set(column[:50]) for column in table.columns]
    # A column that only counts the rows matches files that are numbered, so an extension is the better sign.
    votes = [sum(cell.lower().endswith(IMAGE_SUFFIXES) for cell in sample) for sample in samples]
    if not any(votes):
        votes = [sum(map(locator.knows, sample)) for sample in samples]
    ranks = [ID_HEADERS.index(name) if name in ID_HEADERS else len(ID_HEADERS) for name in map(plain, table.headers)]
    best = min(range(len(votes)), key=lambda number: (2 * votes[number] < max(votes), ranks[number], -votes[number]))
    if not votes[best] and ranks[best] == len(ID_HEADERS):
        raise table.unclear()
    return best


def _one_hot(table: Table, numbers: list[int]) -> tuple[list[str], list[int]]:
    """A column for each class. One of them may be called "train", so it states a split only if it overlaps others."""

    def marked(numbers: list[int]) -> list[list[int]]:
        rows = zip(*(table.columns[number] for number in numbers), strict=True)
        return [[n for n, cell in zip(numbers, row, strict=True) if cell and _truth(cell)] for row in rows]

    rows = marked(numbers)
    if any(len(row) > 1 for row in rows):
        numbers = [number for number in numbers if not is_about_splits(table.headers[number], ())] or numbers
        rows = marked(numbers)
    for row, found in enumerate(rows):
        if len(found) > 1:
            raise InputError(
                f"{table.where(row)} is marked as {listed([table.headers[number] for number in found])}, but an image"
                " has one class; keep one, or give a column 'label'"
            )
    # A few rows of zeros have not been labelled yet. Many are the class that has no column, such as "healthy".
    zeros = [
        row
        for row, found in enumerate(rows)
        if not found and table.columns[numbers[0]][row] and "test" not in (split_named(c[row]) for c in table.columns)
    ]
    if 4 * len(zeros) > len(rows):
        raise InputError(
            f"{len(zeros):,} rows, such as {table.where(zeros[0])}, are in none of the classes"
            f" {listed([table.headers[number] for number in numbers])}; add a column for their class, or remove them"
        )
    prefixes = {start[0] if (start := _DUMMY_PREFIX.match(table.headers[number])) else "" for number in numbers}
    prefix = prefixes.pop() if len(prefixes) == 1 else ""
    names = {number: class_name(table.headers[number].removeprefix(prefix)) for number in numbers}
    return [names[found[0]] if found else "" for found in rows], numbers


@functools.lru_cache(64)
def _truth(cell: str) -> bool | None:
    with contextlib.suppress(ValueError):
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    return TRUTH.get(cell.lower())


def _refuse_spoilt(table: Table, numbers: list[int]) -> None:
    """One bad cell must not make its class's column pass for something else."""
    for number in numbers:
        cells = table.columns[number]
        bad = [row for row, cell in enumerate(cells) if _truth(cell) is None]
        if bad and 4 * len(bad) < sum(map(bool, cells)):
            raise InputError(f"{table.where(bad[0])} has {cells[bad[0]]!r} in {table.headers[number]!r}; use 0 or 1")


def _counts_rows(header: str, cells: list[str]) -> bool:
    is_named_so = re.fullmatch(r"|unnamed\d+|index|idx|id|no|row", plain(header))
    return bool(is_named_so) and all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)


def _only_classes(table: Table, numbers: list[int]) -> int | None:
    """The one column that could be classes, beside sizes, scores or ids. Of a class's number and name, the name."""
    counts = {number: len(set(table.columns[number])) for number in numbers}
    could = [number for number in numbers if 1 < counts[number] <= 0.9 * len(table.columns[number])]
    together = set(zip(*(table.columns[number] for number in could), strict=True))
    if any(counts[number] != len(together) for number in could):
        return None
    return min(could, key=lambda number: table.columns[number][0].isdigit(), default=None)


def _label_columns(table: Table, path: int, wanted: Wanted) -> list[int]:
    """One column of labels, or several that are one-hot."""
    others = [number for number, cells in enumerate(table.columns) if number != path and any(cells)]
    if (named := table.column(LABEL_HEADERS)) is not None and named != path:
        rows = zip(*(table.columns[number] for number in others), strict=True)
        is_a_class = len(others) > 2 and all(set(row) == {"0", "1"} and row.count("1") == 1 for row in rows)
        return others if is_a_class and not wanted.format_1 else [named]  # one of the classes may be "label"
    full = [number for number in others if 2 * sum(map(bool, table.columns[number][:50])) > len(table.columns[0][:50])]
    if len(others) == 1 or (wanted.format_1 and len(full) == 1):
        return full or others
    binary = [n for n in others if table.headers[n] and None not in map(_truth, set(table.columns[n]))]
    flags = [number for number in binary if is_about_splits(table.headers[number], ())]
    is_one_hot = len(binary) > 1 and (len(binary) - len(flags) > 1 or binary == others)
    likely = table.column(LIKELY_LABEL_HEADERS)
    if likely in others and not (is_one_hot and likely in binary):
        return [likely or 0]
    if len(binary) > len(flags):
        _refuse_spoilt(table, others)
    rest = [
        number
        for number in others
        for header, cells in [(table.headers[number], table.columns[number])]
        if not (is_about_splits(header, cells) or is_about_groups(header, wanted) or _counts_rows(header, cells))
    ]
    # `bus,train` are two classes, but `has_cactus,is_valid` are a label and a split.
    if len(rest) == 1 and (not is_one_hot or any(plain(table.headers[number]).startswith("is") for number in flags)):
        return rest
    if is_one_hot:
        return binary
    if len(full := [number for number in rest if number in full]) == 1:  # beside a column of remarks
        return full
    if not any(table.headers) and (alone := _only_classes(table, rest)) is not None:
        return [alone]
    raise table.unclear()


def labels_of(table: Table, path: int, wanted: Wanted) -> tuple[list[str], list[int]]:
    """Each row's label, which may be empty, and the columns that it came from."""
    numbers = _label_columns(table, path, wanted)
    if len(numbers) > 1:
        return _one_hot(table, numbers)
    cells = table.columns[numbers[0]]
    names = {cell: class_name(cell) for cell in set(cells)}
    if not wanted.format_1 and all(without_decimals(name) != name for name in names.values() if name):
        names = {cell: without_decimals(name) for cell, name in names.items()}
    return [names[cell] for cell in cells], numbers
