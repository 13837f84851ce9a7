"""Holding images out of training."""

from dataclasses import dataclass

import numpy as np

from ..checks import Checked, Count, Share
from ..errors import InputError
from .examples import Examples

DEFAULT_HOLDOUT = 0.2


@dataclass(frozen=True)
class Split(Checked):
    parts: tuple[str, ...]  # of the source
    part: str | None  # the one that holds the held-out images
    fraction: Share | None  # of the training part, if the split is ours
    train_count: Count
    held_out_count: Count
    fingerprint: str  # of all pixels and labels


@dataclass(frozen=True)
class TrainingData:
    train: Examples
    held_out: Examples
    classes: tuple[str, ...]
    part: str | None
    fraction: float | None = None
    flips: bool = False
    parts: tuple[str, ...] = ("train",)

    @property
    def split(self) -> Split:
        fingerprint = f"{self.train.fingerprint()}-{self.held_out.fingerprint()}"
        return Split(self.parts, self.part, self.fraction, len(self.train), len(self.held_out), fingerprint)

    def check_is(self, saved: Split, name: str) -> None:
        if self.split.fingerprint != saved.fingerprint:
            raise other_data(name)


def other_data(name: str) -> InputError:
    return InputError(
        f"the data differs from what the run was started on ({name}); restore it, or choose another --out"
    )


def stratified_holdout(labels: np.ndarray, digests: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """A mask of about `fraction` of each class. Copies stay together, and each class keeps one to train on."""
    _, firsts, copy_of = np.unique(digests, return_index=True, return_inverse=True)
    shuffled = np.random.default_rng(seed).permutation(len(firsts))
    held = np.zeros(len(firsts), bool)
    by_class = shuffled[np.argsort(labels[firsts[shuffled]], kind="stable")]
    for members in np.split(by_class, np.cumsum(np.bincount(labels[firsts]))[:-1]):
        held[members[: min(max(1, round(fraction * len(members))), len(members) - 1)]] = True
    return held[copy_of]
