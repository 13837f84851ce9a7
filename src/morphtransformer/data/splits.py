"""Holding images out of training."""

from dataclasses import dataclass

import numpy as np

DEFAULT_HOLDOUT = 0.2


@dataclass(frozen=True)
class Split:
    parts: tuple[str, ...]  # of the source
    part: str | None  # the one that holds the held-out images
    fraction: float | None  # of the training part, if the split is ours
    train_count: int
    held_out_count: int
    fingerprint: str  # of all pixels and labels


def stratified_holdout(labels: np.ndarray, digests: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """A mask of about `fraction` of each class. Copies stay together, and each class keeps one to train on."""
    _, firsts, copy_of = np.unique(digests, return_index=True, return_inverse=True)
    shuffled = np.random.default_rng(seed).permutation(len(firsts))
    held = np.zeros(len(firsts), bool)
    by_class = shuffled[np.argsort(labels[firsts[shuffled]], kind="stable")]
    for members in np.split(by_class, np.cumsum(np.bincount(labels[firsts]))[:-1]):
        held[members[: min(max(1, round(fraction * len(members))), len(members) - 1)]] = True
    return held[copy_of]
