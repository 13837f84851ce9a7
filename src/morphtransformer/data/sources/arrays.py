"""Sources that hold their pixels: `(X, y)`, `.npz` and `.mat` files, and torch Datasets."""

import shutil
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, Subset

from ...errors import InputError, listed
from ..cache import IN_MEMORY_BYTES, scratch_file
from ..collection import Collection, Labelled, Source, splits_named
from ..decode import as_array, channels_last
from ..labels import class_name
from .columns import Wanted, as_text, read_columns, with_groups

_IMAGE_KEYS = ("x", "images", "image", "imgs", "data", "arr_0")
_LABEL_KEYS = ("y", "labels", "label", "targets", "target", "arr_1")


def as_images(images: Any) -> Any:
    """An `[N, H, W, C]` array, or a list of separate images."""
    if not isinstance(images, (np.ndarray, torch.Tensor)) or (
        isinstance(images, np.ndarray) and images.dtype.kind in "OU"
    ):
        return [str(image) if isinstance(image, (str, Path)) else image for image in images]
    if images.ndim not in (3, 4) or 0 in images.shape[1:]:
        raise InputError(f"images must be [N, H, W] or [N, H, W, C], not {list(images.shape)}; reshape them")
    return channels_last(images) if images.ndim == 4 else as_array(images)[..., None]


def labelled_images(images: Any, labels: Any, origin: str = "X", names: Sequence[str] | None = None) -> Collection:
    values = as_array(labels).tolist() if isinstance(labels, (np.ndarray, torch.Tensor)) else list(labels)
    images = as_images(images)
    if len(images) != len(values) or not values:
        raise InputError(f"there are {len(images)} images and {len(values)} labels; give one label for each image")
    return Collection(images, [class_name(label, names) for label in values], origin)


def _is_known(name: str) -> bool:
    return name in ("classes", "class_names") or bool({name, *name.split("_")} & set(_LABEL_KEYS))


def _from_named_arrays(arrays: Mapping[str, np.ndarray], path: Path, wanted: Wanted) -> Source:
    arrays = {key.lower(): array for key, array in arrays.items()}
    names = next((arrays[key].tolist() for key in ("classes", "class_names") if key in arrays), None)

    def find(keys: tuple[str, ...], split: str) -> np.ndarray | None:
        spellings = (name for key in keys for name in ((f"{key}_{split}", f"{split}_{key}") if split else (key,)))
        return next((arrays[name] for name in spellings if name in arrays), None)

    parts = {}
    by_word = splits_named((word for key in arrays for word in key.split("_")), wanted.usual_splits)
    for split in ("", *sorted(by_word)):
        images, labels = find(_IMAGE_KEYS, split), find(_LABEL_KEYS, split)
        if images is None or labels is None:
            continue
        labels = labels.ravel() if labels.size in labels.shape else labels
        if images.shape == (32, 32, 3, len(labels)):  # SVHN's layout, in which 10 stands for the digit 0
            images, labels = (np.moveaxis(images, -1, 0), labels if 0 in labels else np.where(labels == 10, 0, labels))
        part = by_word.get(split, "train")
        parts[part] = labelled_images(images, labels, f"{path}:{part}", names)
    if not parts:
        raise InputError(
            f"{path} has the arrays {listed(arrays)}; name them 'images' and 'labels', or 'x_train' and 'y_train'."
            " For a hyperspectral scene, give its label map with --labels"
        )
    if len(parts) > 1:
        return with_groups(Source(parts), wanted)
    (whole,) = parts.values()
    beside = {name: array.ravel() for name, array in arrays.items() if array.size == len(whole) in array.shape}
    columns = {name: list(map(as_text, array)) for name, array in beside.items() if not _is_known(name)}
    splits = read_columns(whole, columns, wanted, lambda row: f"{path}, image {row}", is_split=wanted.usual_splits)
    return replace(whole, origin=str(path)).divided(splits) if splits else Source(parts)


def _member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(entry) as member:
        if entry.file_size <= IN_MEMORY_BYTES:
            return np.lib.format.read_array(member, allow_pickle=False)
        npy = np.lib.format
        read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(member)
        if dtype.hasobject:
            raise ValueError("it holds pickled objects")
        with scratch_file(entry.file_size) as file:
            shutil.copyfileobj(member, file)
            file.flush()
            return np.memmap(file, dtype, "r", shape=shape, order="F" if is_fortran else "C")


def read_npz(path: Path, wanted: Wanted) -> Source:
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = {entry.filename.removesuffix(".npy"): _member(archive, entry) for entry in archive.infolist()}
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        raise InputError(f"cannot read {path} ({error}); save arrays of numbers or text with numpy.savez") from None
    return _from_named_arrays(arrays, path, wanted)


def mat_arrays(path: Path) -> dict[str, np.ndarray]:
    from scipy.io import loadmat

    try:
        contents = loadmat(path)
    except NotImplementedError:
        raise InputError(f"{path} is in MATLAB's version 7.3 format; save it with -v7, or as NumPy arrays") from None
    except Exception as error:  # SciPy raises all kinds on damaged files
        raise InputError(f"cannot read {path} as a MATLAB file ({error})") from None
    return {
        key: value for key, value in contents.items() if isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    }


def read_mat(path: Path, wanted: Wanted) -> Source:
    return _from_named_arrays(mat_arrays(path), path, wanted)


class _DatasetItems:
    def __init__(self, dataset: Any, names: Sequence[str] | None) -> None:
        self._dataset, self._names = dataset, names

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Labelled:
        with torch.random.fork_rng(devices=[]):  # a random transform must give a resumed run the same images
            torch.default_generator.manual_seed(index)
            try:
                item = self._dataset[index]
            except OSError as error:
                raise InputError(str(error)) from error
        if isinstance(item, Mapping):
            item = [next((item[key] for key in keys if key in item), None) for keys in (_IMAGE_KEYS, _LABEL_KEYS)]
        if not isinstance(item, (tuple, list)) or len(item) < 2:
            raise InputError("a Dataset must give (image, label) pairs")
        return Labelled(item[0], class_name(item[1], self._names))


def read_dataset(dataset: Any) -> Source:
    whole = dataset
    while isinstance(whole, Subset):
        whole = whole.dataset
    # A target transform may renumber the classes, and then their names no longer fit.
    names = None if getattr(whole, "target_transform", None) else getattr(whole, "classes", None)
    items = _DatasetItems(list(dataset) if isinstance(dataset, IterableDataset) else dataset, names)
    if not len(items):
        raise InputError("the Dataset is empty")
    return Source({"train": Collection(items, origin="dataset")})
