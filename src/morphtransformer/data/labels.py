"""The one label mapping. A class is its name: never a position in a sorted list of folders."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..errors import InputError, listed
from .decode import as_array


def class_name(label: Any, names: Sequence[str] | None = None) -> str:
    """`names` are a data set's own names for its class numbers."""
    if not isinstance(label, (str, bytes, int)):
        values = as_array(label)
        if values.size != 1:
            raise InputError(
                f"each image needs one label, not {values.size}; turn one-hot labels into numbers with argmax"
            )
        label = values.item()
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if label is None or label != label or label == "":
        raise InputError("an image has no label; give it one or leave it out")
    if names is not None and isinstance(label, int):
        if not 0 <= label < len(names):
            raise InputError(f"the label {label} is not one of the data set's {len(names)} classes")
        label = names[label]
    # macOS spells accented file names in decomposed form.
    return unicodedata.normalize("NFC", label.decode() if isinstance(label, bytes) else str(label))


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Puts 2 before 10."""
    return [int(part) if i % 2 else part.casefold() for i, part in enumerate(re.split(r"(\d{1,30})", name))], name


def training_classes(labels: Iterable[str], order: Sequence[str] = ()) -> tuple[str, ...]:
    """In the data set's own `order`, if it has one."""
    present = set(labels)
    classes = tuple(dict.fromkeys([name for name in order if name in present] + sorted(present, key=natural_order)))
    if len(classes) < 2:
        raise InputError(
            f"the data has only one class, {listed(classes)}; training needs two or more, each in its own folder"
        )
    return classes


def class_numbers(labels: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    numbers = {name: number for number, name in enumerate(classes)}
    if unknown := sorted(set(labels) - set(numbers)):
        raise InputError(
            f"unknown class {listed(unknown)}: the training images have {listed(classes)}; rename it or leave it out"
        )
    return np.fromiter(map(numbers.__getitem__, labels), np.int64, len(labels))
