"""Labelled images that are ready for a model."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from .labels import class_numbers
from .preprocessing import Preprocessing
from .store import Stored


@dataclass(frozen=True)
class ImageSet:
    """Chosen rows of one or more stores. Choosing and joining copy no pixels."""

    stores: tuple[Stored, ...]
    places: np.ndarray  # [N, 2]: a store, and a row of it
    labels: np.ndarray  # class numbers
    digests: np.ndarray
    preprocessing: Preprocessing

    @classmethod
    def of(cls, stores: Sequence[Stored], classes: Sequence[str], preprocessing: Preprocessing) -> "ImageSet":
        places = [np.column_stack(np.broadcast_arrays(i, np.arange(len(s.digests)))) for i, s in enumerate(stores)]
        labels = [class_numbers(stored.labels, classes) for stored in stores]
        digests = [stored.digests for stored in stores]
        return cls(
            tuple(stores), np.concatenate(places), np.concatenate(labels), np.concatenate(digests), preprocessing
        )

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, chosen: np.ndarray | slice) -> "ImageSet":
        return replace(self, places=self.places[chosen], labels=self.labels[chosen], digests=self.digests[chosen])

    def sample(self, most: int) -> "ImageSet":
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
        return hashlib.sha256(self.digests.tobytes() + self.labels.astype("<i8").tobytes()).hexdigest()[:32]
