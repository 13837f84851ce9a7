"""Labelled images that are ready for a model."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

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
    targets: np.ndarray  # class numbers
    digests: np.ndarray
    preprocessing: Preprocessing

    @classmethod
    def of(cls, stores: Sequence[Stored], classes: Sequence[str], preprocessing: Preprocessing) -> "Examples":
        places = [np.column_stack(np.broadcast_arrays(i, np.arange(len(s.digests)))) for i, s in enumerate(stores)]
        labels = [class_numbers(stored.labels, classes) for stored in stores]
        digests = [stored.digests for stored in stores]
        return cls(
            tuple(stores), np.concatenate(places), np.concatenate(labels), np.concatenate(digests), preprocessing
        )

    def __len__(self) -> int:
        return len(self.targets)

    def subset(self, chosen: np.ndarray | slice) -> "Examples":
        return replace(self, places=self.places[chosen], targets=self.targets[chosen], digests=self.digests[chosen])

    def sample(self, most: int) -> "Examples":
        """The same images every time, from all over the set."""
        if len(self) <= most:
            return self
        return self.subset(np.sort(np.random.default_rng(0).choice(len(self), most, replace=False)))

    def name(self, index: int) -> str:
        store, row = self.places[index]
        return self.stores[store].name(int(row))

    def take(self, chosen: np.ndarray | slice) -> Tensor:
        """`[n, H, W, C]`, as the preprocessing stores them."""
        which, rows = self.places[chosen].T
        pixels = np.empty((len(rows), *self.preprocessing.shape), self.preprocessing.dtype)
        for number, stored in enumerate(self.stores):
            if (here := which == number).any():
                pixels[here] = self.preprocessing.conform_batch(stored.pixels[rows[here]])
        return torch.from_numpy(pixels)

    def fingerprint(self) -> str:
        return hashlib.sha256(self.digests.tobytes() + self.targets.astype("<i8").tobytes()).hexdigest()[:32]
