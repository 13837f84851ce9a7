"""The one label mapping. A class is its name: never a position in a sorted list of folders."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..errors import InputError, listed
from .decode import as_array

_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}|(-?\d+)\.0{4,}")  # 1,000 and 1.000 may be a thousand
_WITH_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE]\+0\d")  # as numpy.savetxt writes 1


def class_name(label: Any, names: Sequence[str] | None = None) -> str:
    """Empty for a missing label. `names` are a data set's own names for its class numbers."""
    if not isinstance(label, (str, bytes, int)):
        values = as_array(label)
        if values.size == 1:
            label = values.item()
        elif values.ndim == 1 and np.count_nonzero(values) == 1 and values.dtype.kind in "biuf" and values.max() == 1:
            label = int(values.argmax())  # one-hot
        else:
            raise InputError(f"each image needs one label, not {values.size}; give its class's name or number")
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if label is None or (not isinstance(label, str) and str(label) in ("nan", "<NA>", "NaT")):
        return ""
    if names is not None and isinstance(label, int):
        if label >= len(names):
            raise InputError(f"the label {label} is not one of the data set's {len(names)} classes")
        label = names[label] if label >= 0 else ""
    # macOS spells accented file names in decomposed form.
    return unicodedata.normalize("NFC", label.decode() if isinstance(label, bytes) else str(label))


def without_decimals(label: str) -> str:
    """`1` for `1.0`, which is how pandas saves a column of whole numbers that has a gap."""
    if _WITH_EXPONENT.fullmatch(label) and float(label).is_integer():
        return str(int(float(label)))
    whole = _WHOLE_NUMBER.fullmatch(label)
    return whole[1] or whole[2] if whole else label


def spelling_key(label: str) -> str:
    """The same for labels that a person would take for one class. Single letters do differ by their case."""
    label = without_decimals(label.strip())
    if len(label) < 2:
        return label
    folded = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
    return re.sub(r"(?<=[^\W\d])[\s_-]+(?=\w)", " ", folded) or label


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Puts 2 before 10."""
    return [int(part) if i % 2 else part.casefold() for i, part in enumerate(re.split(r"(\d{1,30})", name))], name


def training_classes(labels: Iterable[str], order: Sequence[str] = ()) -> tuple[str, ...]:
    """In the data set's own `order`, if it has one."""
    spellings: dict[str, str] = {}
    for label in sorted(set(labels), key=lambda label: (len(label), label)):
        other = spellings.setdefault(spelling_key(label), label)
        if without_decimals(other) != without_decimals(label):
            raise InputError(f"the data has the labels {other!r} and {label!r}; spell them alike, or clearly apart")
    present = set(spellings.values())
    classes = tuple(dict.fromkeys([name for name in order if name in present] + sorted(present, key=natural_order)))
    if len(classes) < 2:
        raise InputError(
            f"the data has only one class, {listed(classes)}; training needs two or more, each in its own folder"
        )
    return classes


def numbers_of(labels: Iterable[str], classes: Sequence[str]) -> dict[str, int]:
    """Of those labels that are classes, as they are spelt there or nearly."""
    exact = {name: number for number, name in enumerate(classes)}
    near: dict[str, list[int]] = {}
    for name, number in exact.items():
        near.setdefault(spelling_key(name), []).append(number)
    found = {label: [exact[label]] if label in exact else near.get(spelling_key(label), []) for label in set(labels)}
    return {label: numbers[0] for label, numbers in found.items() if len(numbers) == 1}


def class_numbers(labels: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    numbers = numbers_of(labels, classes)
    if unknown := sorted(set(labels) - set(numbers)):
        raise InputError(
            f"unknown class {listed(unknown)}: the training images have {listed(classes)}; rename it or leave it out"
        )
    return np.fromiter(map(numbers.__getitem__, labels), np.int64, len(labels))
