"""Sources that hold their pixels: `(X, y)`, and `.npz` and `.mat` files."""

import shutil
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...errors import InputError, listed
from ..cache import IN_MEMORY_BYTES, scratch_file
from ..collection import Collection, Source, plain, splits_named
from ..decode import as_array, channels_last
from ..labels import class_name
from .columns import Wanted, as_text, read_columns, with_groups

IMAGE_KEYS = ("x", "images", "image", "imgs", "data", "arr_0")
LABEL_KEYS = ("y", "labels", "label", "targets", "target", "arr_1")
_NAME_KEYS = (
    "classes",
    "classnames",
    "labelnames",
    "targetnames",
    "categories",
    "categorynames",
    "classlabels",
    "names",
)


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
    values = as_array(labels).tolist() if hasattr(labels, "ndim") else list(labels)
    images = as_images(images)
    if len(images) != len(values) or not values:
        raise InputError(f"there are {len(images)} images and {len(values)} labels; give one label for each image")
    return Collection(images, [class_name(label, names) for label in values], origin)


def _is_known(name: str) -> bool:
    return plain(name) in _NAME_KEYS or bool({name, *name.split("_")} & set(LABEL_KEYS))


def _class_names(arrays: Mapping[str, np.ndarray], labels: list[np.ndarray], path: Path) -> list[Any] | None:
    """With a place for 0 first, if the labels count from 1 as MATLAB's do."""
    named = {plain(key): array for key, array in arrays.items()}
    counts = {*map(len, labels), sum(map(len, labels))}
    # An array as long as the labels is about the images.
    key = next((k for k in _NAME_KEYS if k in named and (k in _NAME_KEYS[:2] or named[k].size not in counts)), None)
    if key is None or not labels or any(each.ndim > 1 or each.dtype.kind not in "iuf" for each in labels):
        return named[key].ravel().tolist() if key else None
    names, numbers = named[key].ravel().tolist(), np.concatenate(labels)
    if 0 in numbers:
        return names
    if len(names) in numbers:
        return ["", *names]
    if path.suffix.lower() == ".mat":
        raise InputError(
            f"the labels in {path} could count its {len(names)} class names from 0 or from 1; store names as the labels"
        )
    return names


def _from_named_arrays(arrays: Mapping[str, np.ndarray], path: Path, wanted: Wanted) -> Source:
    arrays = {key.lower(): array for key, array in arrays.items()}

    def find(keys: tuple[str, ...], split: str) -> np.ndarray | None:
        spellings = (name for key in keys for name in ((f"{key}_{split}", f"{split}_{key}") if split else (key,)))
        return next((arrays[name] for name in spellings if name in arrays), None)

    found = {}
    by_word = splits_named((word for key in arrays for word in key.split("_")), wanted.format_1)
    for split in ("", *sorted(by_word)):
        images, labels = find(IMAGE_KEYS, split), find(LABEL_KEYS, split)
        if images is not None and labels is not None:
            found[by_word.get(split, "train")] = images, labels.ravel() if labels.size in labels.shape else labels
    if wanted.format_1:
        names = next((arrays[key].tolist() for key in ("classes", "class_names") if key in arrays), None)
    else:
        names = _class_names(arrays, [labels for _, labels in found.values()], path)
    parts = {}
    for part, (images, labels) in found.items():
        is_svhn = images.shape == (32, 32, 3, len(labels))
        if is_svhn and (wanted.format_1 or not names) and labels.dtype.kind in "iuf" and 0 not in labels:
            labels = np.where(labels == 10, 0, labels)  # its 10 stands for the digit 0
        if is_svhn or (images.ndim > 2 and len(images) != len(labels) == images.shape[-1]):  # MATLAB's order
            images = np.moveaxis(images, -1, 0)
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
    splits = read_columns(whole, columns, wanted, lambda row: f"{path}, image {row}", is_split=wanted.format_1)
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


def _as_words(array: np.ndarray) -> np.ndarray | None:
    """MATLAB keeps text as a cell array, or as rows that are padded with spaces."""
    cells = [np.ravel(cell) for cell in array.ravel()] if array.dtype.kind in "OU" else []
    if not cells or any(cell.dtype.kind != "U" or cell.size > 1 for cell in cells):
        return None
    return np.array(["".join(cell).strip() for cell in cells])


def mat_arrays(path: Path, with_text: bool = False) -> dict[str, np.ndarray]:
    from scipy.io import loadmat

    try:
        contents = loadmat(path)
    except NotImplementedError:
        raise InputError(f"{path} is in MATLAB's version 7.3 format; save it with -v7, or as NumPy arrays") from None
    except Exception as error:  # SciPy raises all kinds on damaged files
        raise InputError(f"cannot read {path} as a MATLAB file ({error})") from None
    arrays = {key: value for key, value in contents.items() if isinstance(value, np.ndarray)}
    texts = {key: words for key, array in arrays.items() if with_text and (words := _as_words(array)) is not None}
    return {key: array for key, array in arrays.items() if array.dtype.kind in "biuf"} | texts


def read_mat(path: Path, wanted: Wanted) -> Source:
    return _from_named_arrays(mat_arrays(path, with_text=not wanted.format_1), path, wanted)
