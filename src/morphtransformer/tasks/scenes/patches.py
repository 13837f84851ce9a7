"""From a cube to patches of a few bands."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...data.examples import Examples
from ...data.labels import class_numbers
from ...data.preprocessing import Preprocessing
from ...data.store import Stored
from ...errors import InputError
from ...run.config import Scene

COMPONENTS = 30
_FITTED_PIXELS = 50_000
_NOISE_FLOOR = 1e-5  # for bands that are constant, or copies of others


@dataclass(frozen=True)
class BandReduction:
    """The minimum noise fraction transform (Green et al., 1988): `(spectrum - mean) @ projection`.

    It keeps the directions that vary much across the scene and little between neighbouring pixels.
    """

    mean: np.ndarray
    projection: np.ndarray

    @classmethod
    def fitted_to(cls, cube: np.ndarray) -> "BandReduction":
        """Uses no labels. Values that are NaN or infinite are missing."""
        step = int(np.ceil(np.sqrt(cube.shape[0] * cube.shape[1] / _FITTED_PIXELS)))

        def spectra(rows: slice, columns: slice) -> np.ma.MaskedArray:
            chosen = np.ascontiguousarray(cube[rows, columns][::step, ::step], np.float64)
            return np.ma.masked_invalid(chosen.reshape(-1, cube.shape[2]))

        here, below, beside = spectra(*np.s_[:-1, :-1]), spectra(*np.s_[1:, :-1]), spectra(*np.s_[:-1, 1:])
        mean, deviation = here.mean(0).filled(0), here.std(0).filled(0)
        if not deviation.any():
            raise InputError("the cube is the same everywhere, or all NaN; there is nothing to learn from")
        scale = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 0)

        def covariance(differences: np.ma.MaskedArray) -> np.ndarray:
            standard = (differences * scale).filled(0)
            return standard.T @ standard / len(standard)

        noise = covariance(below - here) + covariance(beside - here) + _NOISE_FLOOR * np.eye(len(scale))
        variances, axes = np.linalg.eigh(noise)
        whitening = axes / np.sqrt(variances)
        ratios, axes = np.linalg.eigh(whitening.T @ covariance(here - mean) @ whitening)
        kept = np.flatnonzero(ratios > 1e-7 * ratios[-1])[::-1][:COMPONENTS]
        return cls(mean, scale[:, None] * whitening @ axes[:, kept])

    @classmethod
    def of(cls, scene: Scene) -> "BandReduction":
        return cls(np.array(scene.band_mean), np.array(scene.band_projection))

    def __call__(self, spectra: np.ndarray) -> np.ndarray:
        """A missing value counts as its band's mean."""
        return (np.nan_to_num(spectra - self.mean, nan=0, posinf=0, neginf=0) @ self.projection).astype(np.float32)


def has_data(cube: np.ndarray) -> np.ndarray:
    return np.stack([np.isfinite(row).any(1) for row in cube])


def _mirrored(span: range, radius: int, size: int) -> np.ndarray:
    return np.pad(np.arange(size), radius, mode="reflect")[span.start : span.stop + 2 * radius]


def patch_view(
    cube: np.ndarray, reduction: BandReduction, side: int, rows: range, columns: range
) -> tuple[np.ndarray, int]:
    """Every patch of a tile without a copy, and the pitch: pixel (r, c) of the tile is patch `r * pitch + c`."""
    across = _mirrored(columns, side // 2, cube.shape[1])
    tile = np.stack([reduction(cube[row][across]) for row in _mirrored(rows, side // 2, cube.shape[0])])
    count = (len(rows) - 1) * len(across) + len(columns)
    return as_strided(tile, (count, side, side, tile.shape[2]), (tile.strides[1], *tile.strides), writeable=False), len(
        across
    )


def labelled_patches(
    cube: np.ndarray,
    labels: np.ndarray,
    masks: list[np.ndarray],
    reduction: BandReduction,
    classes: tuple[str, ...],
    preprocessing: Preprocessing,
) -> list[Examples]:
    """A set for each mask. A patch's digest is its place and not its values, since the cube has a digest of its own."""
    view, pitch = patch_view(cube, reduction, preprocessing.height, range(cube.shape[0]), range(cube.shape[1]))
    stored = Stored(view, np.empty(0, np.uint64), [], lambda patch: "row {}, column {}".format(*divmod(patch, pitch)))
    sets = []
    for mask in masks:
        rows, columns = np.nonzero(mask)
        places = np.column_stack([np.zeros_like(rows), rows * pitch + columns])
        numbers = class_numbers([str(value) for value in labels[mask]], classes)
        pixels = np.flatnonzero(mask)
        sets.append(Examples((stored,), places, numbers, pixels.astype(np.uint64), pixels, classes, preprocessing))
    return sets
