"""Telling what kind of data the user means."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...errors import InputError
from ...progress import say
from ..collection import Collection, Source, say_left_out
from .arrays import as_images, labelled_images, read_mat, read_npz
from .columns import Wanted, with_groups
from .datasets import read_dataset
from .doubts import refuse_non_classes, refuse_one_class_to_learn, without_unlabelled
from .folders import read_folder
from .listing import below, files_under, images_under, is_image
from .masks import without_masks
from .named import NAMES, read_named
from .parquet import holds_images, read_parquet
from .sidecars import read_sidecars
from .tables import read_frame, read_table

_READERS: dict[str, Callable[[Path, Wanted], Source]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".jsonl"), read_table),
    ".npz": read_npz,
    ".mat": read_mat,
    ".parquet": lambda path, wanted: (
        read_parquet(path.parent, [path], wanted) if holds_images(path) else read_table(path, wanted)
    ),
}
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_FEW_PICTURES = 10
_HUB_SHARD = re.compile(r"-\d+-of-\d+")


def _refuse_packed(path: str | Path) -> None:
    if str(path).lower().endswith(_ARCHIVES):
        raise InputError(f"{path} is an archive; unpack it, and give the folder or file that comes out")
    if str(path).lower().endswith(_SPREADSHEETS):
        raise InputError(f"{path} is a spreadsheet; save its sheet of paths and labels as 'CSV UTF-8', and give that")


def _shards(root: str, files: list[str], images: list[str], wanted: Wanted) -> list[Path]:
    """The Parquet files, if they are the data. A data set's card often has a picture or two beside them."""
    shards = [Path(file) for file in files if file.endswith(".parquet")]
    if not shards or not images:
        return shards
    could_be_classes = len(images) > _FEW_PICTURES and len(set(map(os.path.dirname, images))) > 1
    if wanted.format_1 or (could_be_classes and not any(_HUB_SHARD.search(shard.name) for shard in shards)):
        return []
    if shards := list(filter(holds_images, shards)):
        say_left_out(len(images), "image", f"beside the Parquet files, such as {images[0]}")
    return shards


def _read_directory(root: str, wanted: Wanted) -> Source:
    files = list(files_under(root))
    images = [file for file in files if is_image(file, wanted.format_1)]
    if shards := _shards(root, files, images, wanted):
        return read_parquet(Path(root), shards, wanted)
    if wanted.format_1:
        return with_groups(read_folder(root, images, format_1=True), wanted)
    images = without_masks(root, images)
    if images and (source := read_sidecars(root, files, images, wanted)):
        return source
    on_top = [file for file in files if os.sep not in below(root, file)]
    sheets = [file for file in on_top if file.lower().endswith(_SPREADSHEETS)]
    try:
        source = read_folder(root, images)
    except InputError:
        for file in sheets if images else on_top:
            _refuse_packed(file)
        raise
    if sheets:
        say(f"The classes are the folders. If {sheets[0]} has the labels, save it as 'CSV UTF-8', and give that.")
    return with_groups(replace(source, is_of_folders=True), wanted)


def _read_path(path: Path, wanted: Wanted) -> Source:
    if not path.exists():
        raise InputError(f"{path} is not a folder, a file or the name of a data set; the names are {', '.join(NAMES)}")
    if path.is_dir():
        return _read_directory(str(path), wanted)
    _refuse_packed(path)
    if path.suffix.lower() not in _READERS:
        raise InputError(
            f"cannot learn labels from {path}; give a folder of class folders, a file of type {', '.join(_READERS)},"
            " or a hyperspectral cube with --labels"
        )
    return _READERS[path.suffix.lower()](path, wanted)


def _read(data: Any, wanted: Wanted) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, str) and data.lower() in NAMES and not (os.path.isdir(data) and any(images_under(data))):
        return with_groups(read_named(data.lower()), wanted)
    if isinstance(data, (str, os.PathLike)):
        return _read_path(Path(data).expanduser(), wanted)
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return read_frame(data, wanted)
    if (
        isinstance(data, (tuple, list))
        and len(data) == 2
        and (isinstance(data, tuple) or not isinstance(data[0], tuple))
    ):
        return with_groups(Source({"train": labelled_images(*data)}), wanted)
    if hasattr(data, "__getitem__") and not isinstance(data, (np.ndarray, torch.Tensor, dict)):
        return with_groups(read_dataset(data, wanted), wanted)
    raise InputError(
        f"data must be a name, a path, (X, y), a DataFrame or a torch Dataset, not a {type(data).__name__}"
    )


def open_source(data: Any, wanted: Wanted | None = None) -> Source:
    wanted = wanted or Wanted()
    source = _read(data, wanted)
    source = without_unlabelled(source, wanted.classes)
    if not wanted.classes:
        refuse_one_class_to_learn(source)
    if not wanted.classes and not source.is_of_folders:
        refuse_non_classes(label for part in source.parts.values() for label in part.labels)
    if len(source.parts) == 1:  # one part alone is simply the data, whatever it is called
        return replace(source, parts={"train": next(iter(source.parts.values()))})
    return source


def unlabelled_images(images: Any, channels: int) -> Collection:
    """Images to classify. A folder stands for all the images under it, but for their masks."""
    if isinstance(images, (str, os.PathLike, bytes, Image.Image)):
        images = [images]
    if getattr(images, "ndim", 0) == 3 and channels > 1 and channels in (images.shape[0], images.shape[2]):
        raise InputError(f"{list(images.shape)} could be one image or several grey ones; give [N, H, W, C], or a list")
    images = as_images(images)
    if not isinstance(images, list):
        return Collection(images)
    found: list[Any] = []
    for image in images:
        if not (isinstance(image, str) and os.path.isdir(image)):
            if isinstance(image, str) and len(images) == 1:
                _refuse_packed(image)
            found.append(image)
        elif inside := list(images_under(image)):
            found += without_masks(image, inside)
        else:
            raise InputError(f"the folder {image} has no images")
    return Collection(found)
