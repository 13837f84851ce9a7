"""Dividing the training examples for cross-validation."""

import numpy as np


def dealt_groups(targets: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Each example's fold. Whole groups are dealt out class by class, and a group counts as its rarest class.

    A class's only group gets -1: no fold could do without it.
    """
    _, group_of = np.unique(groups, return_inverse=True)
    by_rarity = np.argsort(np.bincount(targets)[targets], kind="stable")
    classes = targets[by_rarity[np.unique(group_of[by_rarity], return_index=True)[1]]]
    order = np.lexsort((np.random.default_rng(0).random(len(classes)), classes))
    folds = np.empty(len(classes), np.int64)
    folds[order] = np.arange(len(classes)) % count
    return np.where(np.bincount(classes)[classes] > 1, folds, -1)[group_of]
