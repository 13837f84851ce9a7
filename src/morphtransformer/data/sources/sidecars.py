"""Label tables that lie in a folder of images, such as `metadata.csv`. They may know better than the folders' names."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError, listed
from ...progress import console, say
from ..collection import Collection, Source, plain, say_left_out, split_in, splits_named
from ..labels import spelling_key
from .columns import Wanted, with_groups
from .folders import read_folder
from .headers import LABEL_HEADERS, LIKELY_LABEL_HEADERS, PATH_HEADERS, Table
from .listing import below
from .locating import Locator
from .table_text import parsed_table
from .tables import from_table

_USUAL_NAME = re.compile(r"(?i)metadata|label|class|annot|truth|^(train|val|test)")
_OF_LABELS = re.compile(r"(?i)label|class|truth")
_OF_GUESSES = re.compile(r"(?i)submission|predict")
_NOT_A_CLASS = re.compile(r".*(batch|chunk|shard|fold|folder|session|imagespart)\d+|(images?|imgs?|photos|data)\d*")
_CHOOSE = "give the table itself to use its labels, or move it away to use the folders"
_MOST_TABLES = 12  # in a folder; more are one for each image
_LARGEST = 1 << 28  # bytes


class _Sidecar(NamedTuple):
    path: Path
    table: Table
    locator: Locator
    labels: dict[str, str]  # by the absolute path of the image

    @property
    def is_surely_of_labels(self) -> bool:
        """A column such as `category` or `breed` may only describe the images of the class folders."""
        return bool(_OF_LABELS.search(self.path.stem) or self.table.column([*LABEL_HEADERS[:4], "target"]) is not None)


def _tables_among(root: str, files: list[str]) -> list[Path]:
    found = []
    for file in files:
        if (
            file.lower().endswith((".csv", ".tsv", ".jsonl", ".txt", "metadata.parquet"))
            and below(root, file).count(os.sep) < 2
        ):
            path, is_on_top = Path(file), os.sep not in below(root, file)
            is_likely = _USUAL_NAME.search(path.stem) or (is_on_top and path.suffix.lower() != ".txt")
            if is_likely and not _OF_GUESSES.search(path.stem) and path.is_file() and path.stat().st_size < _LARGEST:
                found.append(path)
    crowding = Counter(path.parent for path in found)
    return [path for path in found if crowding[path.parent] <= _MOST_TABLES]


def _by_image(parts: Iterable[Collection]) -> dict[str, str]:
    return {
        os.path.abspath(path): label for part in parts for path, label in zip(part.images, part.labels, strict=True)
    }


def _names_other_classes(table: Table, folders: set[str]) -> bool:
    if not {*map(plain, table.headers)} & {*PATH_HEADERS} or "label" not in table.headers:
        return False
    labels = set(table.columns[table.headers.index("label")])
    return not (all(map(str.isdigit, labels)) or {*map(spelling_key, labels)} & {*map(spelling_key, folders)})


def _sidecar(path: Path, table: Table, locator: Locator, images: set[str]) -> _Sidecar | None:
    """None if the table is about something else."""
    if table.is_of_predictions or "digest" in table.headers:  # our own, and a run's split.csv
        return None
    with console.capture():
        parts = from_table(table, locator, "", Wanted()).parts.values()
    labels = {image: label for image, label in _by_image(parts).items() if image in images}
    return _Sidecar(path, table, locator, labels) if labels else None


def _folder_classes(root: str, images: list[str]) -> dict[str, str]:
    """What the folders would call each image. Empty if they are plainly not classes."""
    try:
        with console.capture():
            parts = read_folder(root, images).parts.values()
    except InputError:
        return {}
    classes = _by_image(parts)
    names = set(classes.values())
    return {} if len(names) < 2 or all(_NOT_A_CLASS.fullmatch(plain(name)) for name in names) else classes


def _overrules(sidecars: list[_Sidecar], of_folders: dict[str, str]) -> bool:
    """Whether the tables give the labels, where there are folders that could."""
    labels = {image: label for sidecar in sidecars for image, label in sidecar.labels.items() if image in of_folders}
    if 2 * len(labels) < len(of_folders) or 2 * len(set(labels.values())) > len(labels):
        return False
    pairs = {(of_folders[image], label): image for image, label in labels.items()}
    is_finer = len(pairs) == len({label for _, label in pairs})
    if is_finer and len(pairs) == len({folder for folder, _ in pairs}):
        return False  # the same classes, by their numbers or by other names
    first = sidecars[0]
    if not first.is_surely_of_labels:
        column = first.table.column(LABEL_HEADERS + LIKELY_LABEL_HEADERS)
        if column is None or is_finer or len(pairs) == len({folder for folder, _ in pairs}):
            return False
    # The labels of `quality.csv` may be about something else.
    if not (first.is_surely_of_labels and _USUAL_NAME.search(first.path.stem)):
        raise InputError(f"the classes could be the folders, or the labels of {first.path}; {_CHOOSE}")
    if {spelling_key(label) for _, label in pairs} <= {spelling_key(folder) for folder, _ in pairs}:
        label, image = next((b, image) for (a, b), image in pairs.items() if spelling_key(a) != spelling_key(b))
        raise InputError(f"{first.path} calls {image} {label!r}, but its folder does not; {_CHOOSE}")
    return True


def _merged(root: str, sidecars: list[_Sidecar], wanted: Wanted) -> Source:
    """Where a table states no split, the folder of its images may, or else its own name."""
    by_column = wanted if isinstance(wanted.groups, str) else wanted._replace(groups=None)
    whole, splits = Collection([], [], os.path.realpath(root)), []
    for path, table, locator, _ in sidecars:
        parts = from_table(table, locator, "", by_column).parts
        own = split_in(os.path.relpath(path, root)) if len(sidecars) > 1 else None
        for split, part in parts.items():
            whole.images += part.images
            whole.labels += part.labels
            whole.groups += part.groups or [""] * len(part)
            folders = [os.path.relpath(image, root).partition(os.sep)[0] for image in part.images]
            named = splits_named(folders)
            splits += [split if len(parts) > 1 else own or named.get(folder, split) for folder in folders]
    if len(set(splits)) > 1 and "train" not in splits:
        splits = ["train"] * len(splits)
    source = whole.divided(splits)
    return source if by_column.groups is wanted.groups else with_groups(source, wanted)


def read_sidecars(root: str, files: list[str], images: list[str], wanted: Wanted) -> Source | None:
    """None if the folder's own layout gives the classes."""
    if not (tables := _tables_among(root, files)):
        return None
    everything, of_folders = set(map(os.path.abspath, images)), _folder_classes(root, images)
    sidecars: list[_Sidecar] = []
    faults = []
    for path in tables:
        locator, table = Locator(path.parent, str(path)), None
        try:
            table = parsed_table(path, locator)
            sidecars += filter(None, [_sidecar(path, table, locator, everything)])
        except InputError as error:
            if table and of_folders and _names_other_classes(table, set(of_folders.values())):
                raise
            faults.append((path, error))
    # A table that should have given the labels is never passed over. A test table seldom has any.
    if not of_folders:
        for path, fault in faults:
            is_needed = not sidecars or path.name in {sidecar.path.name for sidecar in sidecars}
            if (is_needed or split_in(path.stem)) and split_in(os.path.relpath(path, root)) != "test":
                raise fault
    if any(sidecar.is_surely_of_labels for sidecar in sidecars):
        sidecars = [sidecar for sidecar in sidecars if sidecar.is_surely_of_labels]
    names = [sidecar.path for sidecar in sidecars]
    if not sidecars or (of_folders and not _overrules(sidecars, of_folders)):
        if unused := names + [path for path, _ in faults if path.suffix != ".txt" and _USUAL_NAME.search(path.stem)]:
            say(f"The classes are the folders. To use {listed(unused, 3)} instead, give it as the data.")
        return None
    covered = Counter(image for sidecar in sidecars for image in sidecar.labels)
    if max(covered.values()) > 1:
        raise InputError(f"{listed(names)} label the same images; give the one to use as the data")
    say(f"The labels are those of {listed(names)}.")
    source = _merged(root, sidecars, wanted)
    if others := everything - covered.keys():
        say_left_out(len(others), "image", f"that no table labels, such as {os.path.relpath(min(others), root)}")
    return source
