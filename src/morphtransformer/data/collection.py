"""What every source turns into: images that are not read yet, and their labels."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..progress import say
from .decode import ImageLike

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_RARER_NAMES = {
    "trn": "train",
    **dict.fromkeys(("validate", "eval", "evaluation", "publictest"), "validation"),
    **dict.fromkeys(("tst", "holdout", "heldout", "privatetest"), "test"),
}


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def split_named(name: str) -> str | None:
    """The split that a name such as `Valid` or `training_set` stands for."""
    word = re.sub(r"(dataset|set|data|split|images)$", "", plain(name))
    return SPLIT_NAMES.get(word) or _RARER_NAMES.get(word)


def splits_named(names: Iterable[str], usual_only: bool = False) -> dict[str, str]:
    """For files and folders. Beside two splits with the usual names, one with a rarer name is something else."""
    names = set(names)
    usual = {name: SPLIT_NAMES[name.lower()] for name in names if name.lower() in SPLIT_NAMES}
    if usual_only or len(set(usual.values())) > 1:
        return usual
    found = {name: split for name in names if (split := split_named(name))}
    # Names such as `seg_train` and `seg_test`, or `train2017` and `val2017`, differ in that word alone.
    by_rest: dict[tuple[str, ...], dict[str, str]] = {}
    for name in names:
        words = re.split(r"([a-z]+)", name.lower())
        for word in SPLIT_NAMES.keys() & words:
            by_rest.setdefault(tuple(other for other in words if other != word), {})[name] = SPLIT_NAMES[word]
    for alike in by_rest.values():
        if "train" in alike.values() and len(set(alike.values())) > 1:
            found |= alike
    return found


def split_in(text: str) -> str | None:
    """The split that the last such word of a path or a name stands for, as in `data/train_images` or `valLabels`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", text)
    return next((SPLIT_NAMES[word.lower()] for word in reversed(words) if word.lower() in SPLIT_NAMES), None)


def say_left_out(count: int, thing: str, why: str) -> None:
    if count:
        say(f"Left out: {count:,} {thing}{'s' * (count > 1)} {why}.")


class Labelled(NamedTuple):
    """An item of a torch Dataset, whose label is known only once it is read."""

    image: ImageLike
    label: str


@dataclass
class Collection:
    images: Any  # an [N, H, W, C] array, or a sequence of ImageLike or Labelled
    labels: list[str] = field(default_factory=list)
    origin: str = "image"  # where it came from: names images that have no path, and the cache of those that do
    groups: list[str] = field(default_factory=list)  # the user's, if any; an image with an empty one has none

    def __len__(self) -> int:
        return len(self.images)

    def name(self, index: int) -> str:
        is_path = isinstance(self.images, list) and isinstance(self.images[index], str)
        return self.images[index] if is_path else f"{self.origin}[{index}]"

    def chosen(self, rows: Sequence[int] | np.ndarray, origin: str) -> "Collection":
        images = [self.images[row] for row in rows] if isinstance(self.images, list) else self.images[np.array(rows)]
        labels, groups = ([values[row] for row in rows] if values else [] for values in (self.labels, self.groups))
        return Collection(images, labels, origin, groups)

    def divided(self, splits: Sequence[str] | None, rows: Sequence[int] | None = None) -> "Source":
        """By each image's split. `rows` are the images to keep, in order."""
        by_split: dict[str, list[int]] = {}
        for row in range(len(self)) if rows is None else rows:
            by_split.setdefault(splits[row] if splits else "train", []).append(row)
        return Source({split: self.chosen(rows, f"{self.origin}:{split}") for split, rows in by_split.items()})


@dataclass
class Source:
    parts: dict[str, Collection]  # by "train", "validation" and "test"; unsplit data is all "train"
    class_order: tuple[str, ...] = ()
    flips: bool = False  # known to keep its class in a mirror
    is_of_folders: bool = False  # the user has made a folder of each class, so they are meant as classes
