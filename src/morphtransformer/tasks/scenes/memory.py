"""Recognising a run's training pixels in another cube, such as a crop, a flip or a mosaic of its own."""

import numpy as np

from .cubes import Cube

MEMORY = np.dtype([("spectrum", "<u8"), ("surroundings", "<u8")])


def _marks(cube: Cube) -> np.ndarray:
    """Hashes of each pixel's spectrum, and of it with its eight neighbours in any order; 0 at an edge or if flat."""
    # Runs store these, and NumPy promises never to change this generator's numbers.
    factors = np.array(np.random.RandomState(0).randint(2**62, size=cube.shape[2], dtype=np.int64) * 2 + 1, np.uint64)
    spectra = np.stack([np.nan_to_num(row.astype("<f4") + np.float32(0)).view("<u4") @ factors for row in cube])
    spectra = (spectra ^ (spectra >> np.uint64(31))) * factors[0]
    marks = np.zeros(spectra.shape, MEMORY)
    marks["spectrum"] = spectra
    if min(spectra.shape) >= 3:
        windows = np.lib.stride_tricks.sliding_window_view(spectra, (3, 3))
        centres, totals = spectra[1:-1, 1:-1], windows.sum((2, 3))
        marks["surroundings"][1:-1, 1:-1] = np.where(totals == centres * np.uint64(9), 0, totals + centres)
    return marks


def remember(cube: Cube, train: np.ndarray) -> np.ndarray:
    return _marks(cube)[train]


def trained_pixels(cube: Cube, memory: np.ndarray) -> np.ndarray:
    """A mask. A spectrum alone can recur by chance, so it counts only where there are no surroundings to compare."""
    marks = _marks(cube)
    has_surroundings, lone = marks["surroundings"] != 0, memory["surroundings"] == 0
    found = has_surroundings & np.isin(marks["surroundings"], memory["surroundings"])
    if found.any():
        found |= np.isin(marks["spectrum"], memory["spectrum"][lone])
        found |= ~has_surroundings & np.isin(marks["spectrum"], memory["spectrum"])
    return found
