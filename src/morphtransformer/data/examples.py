"""Labelled images that are ready for a model."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .decode import short_digest
from .gaps import with_all_bands
from .labels import class_numbers
from .preprocessing import Preprocessing
from .store import Stored


class Batch(NamedTuple):
    inputs: Tensor
    targets: Tensor


@dataclass(frozen=True)
class Examples:
    """Chosen rows of one or more stores. Choosing and joining copy no pixels."""

    stores: tuple[Stored, ...]
    places: np.ndarray  # [N, 2]: a store, and a row of it
    targets: np.ndarray  # numbers of the classes
    digests: np.ndarray
    groups: np.ndarray  # equal for examples that are not independent of each other
    classes: tuple[str, ...]
    preprocessing: Preprocessing

    @classmethod
    def of(cls, stores: Sequence[Stored], classes: tuple[str, ...], preprocessing: Preprocessing) -> "Examples":
        """Each in a group of its own."""
        places = [np.column_stack(np.broadcast_arrays(i, np.arange(len(s.digests)))) for i, s in enumerate(stores)]
        targets = np.concatenate([class_numbers(stored.labels, classes) for stored in stores])
        digests, groups = np.concatenate([stored.digests for stored in stores]), np.arange(len(targets))
        return cls(tuple(stores), np.concatenate(places), targets, digests, groups, classes, preprocessing)

    def __len__(self) -> int:
        return len(self.targets)

    def subset(self, chosen: np.ndarray | slice) -> "Examples":
        return replace(
            self, **{name: getattr(self, name)[chosen] for name in ("places", "targets", "digests", "groups")}
        )

    def sample(self, most: int) -> "Examples":
        """The same images every time, from all over the set."""
        if len(self) <= most:
            return self
        return self.subset(np.sort(np.random.default_rng(0).choice(len(self), most, replace=False)))

    def from_every_class(self, most: int) -> np.ndarray:
        """The numbers of a sample that takes from each class in turn, so that a rare one is not missed."""
        order = np.random.default_rng(0).permutation(len(self))
        order = order[np.argsort(self.targets[order], kind="stable")]
        places_in_class = np.arange(len(self)) - np.searchsorted(self.targets[order], self.targets[order])
        return np.sort(order[np.argsort(places_in_class, kind="stable")[:most]])

    @property
    def numbers(self) -> np.ndarray:
        """Each one's place among all the rows of the stores."""
        return np.cumsum([0, *(len(stored.pixels) for stored in self.stores)])[self.places[:, 0]] + self.places[:, 1]

    @property
    def levels(self) -> np.ndarray:
        return np.concatenate([stored.levels for stored in self.stores])[self.numbers]

    def check_scale(self) -> None:
        """Against that of the images that the preprocessing was measured on."""
        self.preprocessing.training_scale.check(self.levels, self.name)

    def name(self, index: int) -> str:
        store, row = self.places[index]
        return self.stores[store].name(int(row))

    def take(self, chosen: np.ndarray | slice) -> Tensor:
        """`[n, H, W, C]`, as the preprocessing stores them."""
        which, rows = self.places[chosen].T
        pixels = np.empty((len(rows), *self.preprocessing.shape), self.preprocessing.dtype)
        for number, stored in enumerate(self.stores):
            if (here := which == number).any():
                complete = with_all_bands(stored.pixels[rows[here]], self.preprocessing.mean)
                pixels[here] = self.preprocessing.conform_batch(complete)
        return torch.from_numpy(pixels)

    def digests_of_stored(self) -> np.ndarray:
        """How runs of format 1 know their images."""
        batches = (self.take(slice(start, start + 64)).numpy() for start in range(0, len(self), 64))
        return np.fromiter((short_digest(hashlib.sha256(each.data)) for batch in batches for each in batch), "<u8")

    def fingerprint(self) -> str:
        return hashlib.sha256(self.digests.tobytes() + self.targets.astype("<i8").tobytes()).hexdigest()[:32]
