"""Which pixels of a scene train, and which test.

Neighbouring pixels share most of their patch and nearly always their label. A random split therefore tests
on what it trained on, and even a cube of noise scores well. The disjoint split keeps the two apart.
"""

import math

import numpy as np
from scipy import ndimage

LEAST_DISTANCE = 5


def near(mask: np.ndarray, distance: int) -> np.ndarray:
    return ndimage.maximum_filter(mask, 2 * distance + 1, mode="constant")


def _fields(labels: np.ndarray, value: int, generator: np.random.Generator) -> list[np.ndarray]:
    """A class's 4-connected fields, each as flat pixel numbers along its longer side, from a random end."""
    numbered, _ = ndimage.label(labels == value)
    fields = []
    for number, box in enumerate(ndimage.find_objects(numbered), 1):
        rows, columns = np.nonzero(numbered[box] == number)
        is_tall = box[0].stop - box[0].start >= box[1].stop - box[1].start
        order = np.lexsort((columns, rows) if is_tall else (rows, columns))
        pixels = (rows[order] + box[0].start) * labels.shape[1] + columns[order] + box[1].start
        fields.append(pixels[::-1] if generator.integers(2) else pixels)
    return fields


def disjoint_split(labels: np.ndarray, share: float, distance: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Trains on one end of every field, and tests on the pixels more than `distance` from all of those."""
    generator = np.random.default_rng(seed)
    by_class = [_fields(labels, value, generator) for value in np.unique(labels[labels > 0])]
    reserved, train = np.zeros((2, *labels.shape), bool)
    for fields in by_class:  # so that every class has a pixel to test
        reserved.flat[max(fields, key=len)[-1]] = True
    allowed = ~near(reserved, distance)
    for fields in by_class:
        for pixels in fields:
            train.flat[pixels[allowed.flat[pixels]][: math.ceil(round(share * len(pixels), 9))]] = True
        if not any(train.flat[pixels].any() for pixels in fields):  # too small for both: it must still be learnt
            largest = max(fields, key=len)
            train.flat[largest[: math.ceil(share * len(largest))]] = True
    return train, (labels > 0) & ~near(train, distance)


def random_split(labels: np.ndarray, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each class keeps a pixel for either side, if it has two."""
    labelled, test = labels > 0, np.zeros(labels.shape, bool)
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(labelled))
    for value in np.unique(labels[labelled]):
        pixels = shuffled[labels.flat[shuffled] == value]
        test.flat[pixels[: min(max(1, round((1 - share) * len(pixels))), len(pixels) - 1)]] = True
    return labelled & ~test, test
