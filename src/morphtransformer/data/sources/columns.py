"""What a source's other columns say: which split an image is in, and which group."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ...errors import InputError, listed
from ...progress import say
from ...settings import NO_GROUPS
from ..collection import Collection, Source, plain, split_named
from ..decode import as_array

Columns = Mapping[str, Sequence[str]]
_SPLIT_HEADERS = ("split", "set", "subset")
_GROUP_HEADERS = ("group", "groups", "groupid")
_FLAG_HEADER = re.compile(r"(is[\W_]*|(?:in|for|use[\W_]*for|use)[\W_]+)?(.+?)[\W_]*(image|img|flag)?")
TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", ""), False),
}
_IN_COLUMNS = {"trainval": "train", "public": "validation", "private": "test"}
_NUMBERED = {"0": "train", "1": "validation", "2": "test"}  # as in CelebA's `partition`


class Wanted(NamedTuple):
    """What the data is read for."""

    groups: Any = None  # a column's name, values, a function, or None for the usual column
    classes: tuple[str, ...] = ()  # of the run that exists already, if one does
    format_1: bool = False  # read as the release of format 1 did, so that its runs find their data


def as_text(value: Any) -> str:
    """A value from Python or Parquet as a table would hold it. A missing one is empty."""
    value = value.item() if hasattr(value, "item") else value
    if value is None or str(value) in ("nan", "<NA>", "NaT"):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _by_words(header: str, cells: Sequence[str], where: Callable[[int], str]) -> list[str] | None:
    counts = Counter(cells)
    splits = {cell: split_named(cell) or _IN_COLUMNS.get(plain(cell)) for cell in counts}
    if "" in counts and set(map(plain, counts)) <= {"", "val", "validation", "test"}:  # only the others are marked
        splits[""] = "train"
    if plain(header) in ("partition", "split") and "0" in counts and counts.keys() <= _NUMBERED.keys():
        # Folds are numbered too, but they are of one size.
        splits = dict(_NUMBERED) if counts["0"] > 0.55 * len(cells) else splits
    named = sum(count for cell, count in counts.items() if splits[cell])
    kinds = set(splits.values()) - {None}
    looks_like_one = len(kinds) > 1 and "train" in kinds and named > len(cells) / 2
    if not looks_like_one and plain(header) not in _SPLIT_HEADERS:
        return None
    for row, cell in enumerate(cells):
        if not splits[cell]:
            raise InputError(f"{where(row)} has the split {cell!r} in {header!r}; use 'train', 'val' or 'test'")
    return [splits[cell] or "" for cell in cells]


def _flag_words(header: str) -> re.Match[str] | None:
    return _FLAG_HEADER.fullmatch(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", header).lower())


def _by_flag(header: str, cells: Sequence[str], where: Callable[[int], str]) -> tuple[str, list[bool]] | None:
    """For a column such as `is_valid`: its split, and which rows are in it."""
    found = _flag_words(header)
    if not found or not (split := split_named(found[2])):
        return None
    flags = [TRUTH.get(cell.lower()) for cell in cells]
    if None in flags and found[1]:
        row = flags.index(None)
        raise InputError(f"{where(row)} has {cells[row]!r} in {header!r}; use true or false")
    if None in flags or len(set(flags)) < 2:
        return None
    if flags.count(split == "train") < len(flags) / 2:  # few would train: this may be a tag, or a check of quality
        if not found[1]:
            return None
        if split == "validation":
            raise InputError(
                f"{header!r} is mostly true, so it may not be a split; rename it, or give a 'split' of train and val"
            )
    return split, [bool(flag) for flag in flags]


def is_about_splits(header: str, cells: Sequence[str]) -> bool:
    is_flag = (found := _flag_words(header)) is not None and split_named(found[2]) is not None
    named = {cell: split_named(cell) for cell in set(cells[:: len(cells) // 1000 + 1]) if cell}
    return is_flag or plain(header) in _SPLIT_HEADERS or (all(named.values()) and "train" in named.values())


def is_about_groups(header: str, wanted: Wanted) -> bool:
    return plain(header) in _GROUP_HEADERS or (isinstance(wanted.groups, str) and plain(header) == plain(wanted.groups))


def _stated(columns: Columns, where: Callable[[int], str]) -> tuple[list[str] | None, list[str]]:
    """Each row's split, if the columns state one, and the columns that do."""
    headers = [header for header in columns if plain(header) in _SPLIT_HEADERS]
    for candidates in (sorted(headers, key=lambda header: _SPLIT_HEADERS.index(plain(header)))[:1], columns):
        worded = {header: splits for header in candidates if (splits := _by_words(header, columns[header], where))}
        if len({tuple(splits) for splits in worded.values()}) > 1:
            raise InputError(f"the columns {listed(worded)} state different splits; name the one to use 'split'")
        if worded:
            return next(iter(worded.values())), list(worded)
    flagged = {header: found for header, cells in columns.items() if (found := _by_flag(header, cells, where))}
    if not flagged:
        return None, []
    names = [split for split, _ in flagged.values()]
    rest = next((split for split in ("train", "test", "validation") if split not in names), "")
    stated = []
    for row, flags in enumerate(zip(*(flags for _, flags in flagged.values()), strict=True)):
        marked = {name for name, flag in zip(names, flags, strict=True) if flag} or {rest}
        if len(marked) > 1 or "" in marked:
            raise InputError(f"{where(row)} must be in one split, by the columns {listed(flagged)}; mend it")
        stated.append(marked.pop())
    return stated, list(flagged)


def given_groups(groups: Any, images: Collection) -> list[str]:
    """From Python: a value for each image, or a function of its path."""
    if callable(groups):
        return [as_text(groups(images.name(index))) for index in range(len(images))]
    if isinstance(groups, (Mapping, os.PathLike)) or not hasattr(groups, "__len__"):
        raise InputError("groups must be a column's name, a value for each image, or a function of an image's path")
    values = groups if isinstance(groups, (list, tuple)) else as_array(groups).ravel()
    if len(values) != len(images):
        raise InputError(f"there are {len(images):,} images and {len(values):,} groups; give one for each image")
    return list(map(as_text, values))


def read_columns(
    images: Collection,
    columns: Columns,
    wanted: Wanted,
    where: Callable[[int], str],
    known: Sequence[str] = (),
    is_split: bool = False,
) -> list[str] | None:
    """Gives the images their groups, and returns their splits if the columns state them.

    `known` are the columns that are in use already. They may still be named as the groups. With `is_split`, the
    images have their splits already.
    """
    others = {header: cells for header, cells in columns.items() if header not in known}
    usual = {header: cells for header, cells in others.items() if plain(header) in _SPLIT_HEADERS}
    splits, used = (None, []) if is_split else _stated(usual if wanted.format_1 else others, where)
    if splits and len(set(splits)) > 1:
        say(f"The split is that of the column {listed(used)}.")
    groups = wanted.groups
    if not isinstance(groups, str) and groups is not None:
        images.groups = given_groups(groups, images)
    elif groups != NO_GROUPS:
        named = [header for header in columns if groups is not None and plain(header) == plain(groups)]
        named.sort(key=lambda header: header != groups)
        if groups is not None and not named and not wanted.classes:  # a run's column need not be in other data
            having = f"its columns are {listed(columns, 40)}" if columns else "give a table of paths, labels and groups"
            raise InputError(f"the data has no column {groups!r} for --groups; {having}")
        named = named or [header for header in others if plain(header) in _GROUP_HEADERS]
        images.groups, used = list(columns[named[0]]) if named else [], used + named[:1]
    if unused := [header for header in others if header not in used and any(others[header])]:
        hint = "" if images.groups else "; if one names the patient, part or batch, give it as --groups"
        say(f"Columns not used: {listed(unused)}{hint}.")
    return splits


def with_groups(source: Source, wanted: Wanted) -> Source:
    """For a source without columns. Values follow its images: training, validation and then test."""
    if wanted.groups is None:
        return source
    parts = [source.parts[name] for name in ("train", "validation", "test") if name in source.parts]
    whole = Collection([part.name(index) for part in parts for index in range(len(part))])
    read_columns(whole, {}, wanted, str)
    remaining = iter(whole.groups)
    for part in parts:
        part.groups = list(itertools.islice(remaining, len(part)))
    return source
