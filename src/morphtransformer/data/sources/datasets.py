"""torch Datasets, and the names of their classes."""

import bisect
import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from ...errors import InputError, listed
from ...progress import say
from ..collection import Collection, Labelled, Source, plain
from ..decode import as_array
from ..labels import class_name
from .arrays import IMAGE_KEYS, LABEL_KEYS
from .columns import Wanted

_IMAGE_KEYS = (*IMAGE_KEYS, "img", "pixel_values", "jpg", "png", "input", "path", "file_name", "image_path")
_LABEL_KEYS = (*LABEL_KEYS, "fine_label", "class", "cls", "category", "class_id", "class_name")
_COMPARED = 32  # items


def _key(row: Mapping[Any, Any], keys: Sequence[str]) -> Any:
    spellings = {plain(str(key)): key for key in row}
    return next((key if key in row else spellings[plain(key)] for key in keys if plain(key) in spellings), None)


def _item(dataset: Any, index: int) -> tuple[Any, Any]:
    with torch.random.fork_rng(devices=[]):  # a random transform must give a resumed run the same images
        torch.default_generator.manual_seed(index)
        try:
            item = dataset[index]
        except OSError as error:
            raise InputError(str(error)) from error
    if isinstance(item, Mapping):
        image, label = _key(item, _IMAGE_KEYS), _key(item, _LABEL_KEYS)
        if image is None or label is None:
            raise InputError(f"the Dataset's rows have the keys {listed(item)}; name two of them 'image' and 'label'")
        picture = item[image]
        return picture.get("bytes") or picture.get("path") if isinstance(picture, Mapping) else picture, item[label]
    if not isinstance(item, (tuple, list)) or len(item) < 2:
        raise InputError("a Dataset must give (image, label) pairs")
    return item[0], item[1]


def _leaves(dataset: Any) -> Iterator[Any]:
    if isinstance(dataset, Subset):
        yield from _leaves(dataset.dataset)
    elif isinstance(dataset, ConcatDataset):
        yield from itertools.chain.from_iterable(map(_leaves, dataset.datasets))
    else:
        yield dataset


def _leaf_of(dataset: Any, index: int) -> Any:
    if isinstance(dataset, Subset):
        return _leaf_of(dataset.dataset, int(dataset.indices[index]))
    if isinstance(dataset, ConcatDataset):
        index %= len(dataset)
        number = bisect.bisect_right(dataset.cumulative_sizes, index)
        return _leaf_of(dataset.datasets[number], index - [0, *dataset.cumulative_sizes][number])
    return dataset


def _declared_names(dataset: Any) -> list[str] | None:
    features = getattr(dataset, "features", None)  # of the Hugging Face library
    if isinstance(features, Mapping):
        return getattr(features.get(_key(features, _LABEL_KEYS)), "names", None)
    names: Any = getattr(dataset, "classes", None)
    if isinstance(names, Mapping):
        names = [names[number] for number in range(len(names))] if set(names) == set(range(len(names))) else None
    return list(map(class_name, names)) if hasattr(names, "__len__") and len(names) else None


def _stated_targets(dataset: Any, count: int) -> np.ndarray | None:
    """The class numbers that a Dataset keeps beside its `count` classes, as torchvision's do."""
    targets = [each[-1] for each in _files(dataset)] or getattr(dataset, "targets", None)
    with contextlib.suppress(ValueError, TypeError):
        numbers = as_array(targets)
        if (
            numbers.shape == (len(dataset),)
            and numbers.dtype.kind in "iu"
            and 0 <= numbers.min() <= numbers.max() < count
        ):
            return numbers
    return None


def _files(dataset: Any) -> list[tuple[Any, ...]]:
    files = getattr(dataset, "samples", None)
    return files if isinstance(files, list) and all(isinstance(each, tuple) and each for each in files) else []


def _some_labels(dataset: Any, most: int) -> Iterator[tuple[int, str]]:
    """From all over it."""
    for index in np.random.default_rng(0).permutation(len(dataset))[:most].tolist():
        with contextlib.suppress(InputError):  # reported with all the others, if it is used at all
            yield index, class_name(_item(dataset, index)[1])


def _names_fit(dataset: Any, names: list[str], run_classes: Sequence[str]) -> bool:
    """`.classes` outlives a change of the targets, such as from 37 breeds to cat and dog."""
    if isinstance(getattr(dataset, "features", None), Mapping):
        return True
    if (targets := _stated_targets(dataset, len(names))) is not None:
        if any(label != str(targets[index]) for index, label in _some_labels(dataset, _COMPARED)):
            return False
        seen = set(targets.tolist())
    elif getattr(dataset, "target_transform", None):
        return False
    else:
        seen = set()
        for count, (_, label) in enumerate(_some_labels(dataset, 1000 + 50 * len(names))):
            seen |= {int(label)} if label.isdecimal() else set()
            if count >= _COMPARED and (not seen or max(seen) >= len(names) - 1):
                break
    if max(seen, default=0) >= len(names):
        return False
    # The first few numbers alone are what any other numbering gives, too.
    if not seen or len(seen) == len(names) or max(seen) >= len(seen):
        return True
    if any(name in run_classes and not name.isdecimal() for name in names):
        return True
    files = _files(dataset) if targets is not None else []
    return bool(files) and all(names[each[-1]] in Path(str(each[0])).parts for each in files)


def _class_names(dataset: Any, wanted: Wanted) -> dict[int, list[str] | None]:
    """By the `id` of each Dataset that it is made of. Each of those numbers its own classes."""
    leaves = {id(leaf): leaf for leaf in _leaves(dataset)}
    if wanted.format_1:
        while isinstance(dataset, Subset):
            dataset = dataset.dataset
        is_renumbered = getattr(dataset, "target_transform", None)
        return dict.fromkeys(leaves, None if is_renumbered else getattr(dataset, "classes", None))
    found = {key: _declared_names(leaf) for key, leaf in leaves.items()}
    for key, names in found.items():
        is_checkable = not isinstance(leaves[key], IterableDataset)
        if names and is_checkable and not _names_fit(leaves[key], names, wanted.classes):
            say(f"The Dataset's labels do not fit its classes, {listed(names, 3)}, so the labels are used as they are.")
            found[key] = None
    if None not in found.values():
        return found
    if len({tuple(names) for names in found.values() if names}) > 1:
        raise InputError("the joined Datasets number different classes, and not all name them; give each its .classes")
    return dict.fromkeys(found)


class _Items:
    def __init__(self, dataset: Any, wanted: Wanted) -> None:
        self._whole, self._names = dataset, _class_names(dataset, wanted)
        self._dataset = list(dataset) if isinstance(dataset, IterableDataset) else dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Labelled:
        image, label = _item(self._dataset, index)
        if not (name := class_name(label, self._names[id(_leaf_of(self._whole, index))])):
            raise InputError("it has no label")
        return Labelled(image, name)


def read_dataset(dataset: Any, wanted: Wanted) -> Source:
    if not len(items := _Items(dataset, wanted)):
        raise InputError("the Dataset is empty")
    return Source({"train": Collection(items, origin="dataset")})
