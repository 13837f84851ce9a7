"""Telling what kind of data the user means."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ...errors import InputError
from ..collection import Collection, Source
from .arrays import as_images, labelled_images, read_dataset, read_mat, read_npz
from .columns import Wanted, with_groups
from .folders import images_under, read_folder
from .named import NAMES, read_named
from .parquet import read_parquet
from .tables import read_table

_READERS: dict[str, Callable[[Path, Wanted], Source]] = {
    ".csv": read_table,
    ".tsv": read_table,
    ".txt": read_table,
    ".npz": read_npz,
    ".mat": read_mat,
    ".parquet": lambda path, wanted: read_parquet(path.parent, [path], wanted),
}


def _read_path(path: Path, wanted: Wanted) -> Source:
    if path.is_dir():
        if not any(images_under(path)):
            visible = (
                shard
                for shard in path.rglob("*.parquet")
                if not any(p[0] == "." for p in shard.relative_to(path).parts)
            )
            if shards := list(visible):
                return read_parquet(path, shards, wanted)
        return with_groups(read_folder(path, wanted.usual_splits), wanted)
    if not path.exists():
        raise InputError(f"{path} is not a folder, a file or the name of a data set; the names are {', '.join(NAMES)}")
    if path.suffix.lower() not in _READERS:
        raise InputError(
            f"cannot learn labels from {path}; give a folder of class folders, a file of type {', '.join(_READERS)},"
            " or a hyperspectral cube with --labels"
        )
    return _READERS[path.suffix.lower()](path, wanted)


def open_source(data: Any, wanted: Wanted | None = None) -> Source:
    wanted = wanted or Wanted()
    if isinstance(data, Source):
        source = data
    elif isinstance(data, str) and data.lower() in NAMES and not (os.path.isdir(data) and any(images_under(data))):
        source = with_groups(read_named(data.lower()), wanted)
    elif isinstance(data, (str, os.PathLike)):
        source = _read_path(Path(data).expanduser(), wanted)
    elif (
        isinstance(data, (tuple, list))
        and len(data) == 2
        and (isinstance(data, tuple) or not isinstance(data[0], tuple))
    ):
        source = with_groups(Source({"train": labelled_images(*data)}), wanted)
    elif hasattr(data, "__getitem__") and not isinstance(data, (np.ndarray, torch.Tensor, dict)):
        source = with_groups(read_dataset(data), wanted)
    else:
        raise InputError(f"data must be a name, a path, (X, y) or a torch Dataset, not a {type(data).__name__}")
    if len(source.parts) == 1:  # one part alone is simply the data, whatever it is called
        return Source({"train": next(iter(source.parts.values()))}, source.class_order, source.flips)
    return source


def unlabelled_images(images: Any, channels: int) -> Collection:
    """Images to classify. A folder stands for all the images under it."""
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
            found.append(image)
        elif inside := list(images_under(image)):
            found += inside
        else:
            raise InputError(f"the folder {image} has no images")
    return Collection(found)
