"""From a cube to patches of a few bands."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...data.examples import Examples
from ...data.labels import class_numbers
from ...data.preprocessing import Preprocessing
from ...data.store import Stored
from ...errors import InputError
from ...run.config import Scene
from .cubes import Cube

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
    loadings: np.ndarray | None = None  # how each band follows the components, and last what it has of its own

    @classmethod
    def fitted_to(cls, cube: Cube) -> "BandReduction":
        """Uses no labels. Values that are NaN or infinite are missing."""
        step = int(np.ceil(np.sqrt(cube.shape[0] * cube.shape[1] / _FITTED_PIXELS)))

        firsts, seconds = slice(None, -1, step), slice(1, None, step)
        places = (firsts, firsts), (seconds, firsts), (firsts, seconds)
        samples = [np.ascontiguousarray(cube[place], np.float64).reshape(-1, cube.shape[2]) for place in places]
        reduction, present = cls._fitted(*map(np.ma.masked_invalid, samples)), np.isfinite(samples[0])
        if present[np.ix_(present.any(1), present.any(0))].all():
            return reduction

        def completed(spectra: np.ndarray) -> np.ma.MaskedArray:
            is_void = ~np.isfinite(spectra).any(1, keepdims=True) | ~present.any(0)
            return np.ma.masked_array(reduction._centred(spectra) + reduction.mean, is_void)

        return cls._fitted(*map(completed, samples))  # since scattered gaps passed for signal

    @classmethod
    def _fitted(cls, here: np.ma.MaskedArray, below: np.ma.MaskedArray, beside: np.ma.MaskedArray) -> "BandReduction":
        """To some spectra and their neighbours."""
        mean, deviation = here.mean(0).filled(0), here.std(0).filled(0)
        if not deviation.any():
            raise InputError("the cube is the same everywhere, or has no data; there is nothing to learn from")
        scale = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 0)

        def covariance(differences: np.ma.MaskedArray) -> np.ndarray:
            standard = (differences * scale).filled(0)
            return standard.T @ standard / max(1, np.count_nonzero(differences.count(1)))

        noise = covariance(below - here) + covariance(beside - here) + _NOISE_FLOOR * np.eye(len(scale))
        variances, axes = np.linalg.eigh(noise)
        whitening = axes / np.sqrt(variances)
        signal = covariance(here - mean)
        ratios, axes = np.linalg.eigh(whitening.T @ signal @ whitening)
        kept = np.flatnonzero(ratios > 1e-7 * ratios[-1])[::-1][:COMPONENTS]
        shared = signal @ whitening @ axes[:, kept] / np.sqrt(ratios[kept])
        own = np.sqrt(np.maximum(signal.diagonal() - (shared**2).sum(1), _NOISE_FLOOR))
        loadings = np.column_stack([shared, own]) * deviation[:, None]
        return cls(mean, scale[:, None] * whitening @ axes[:, kept], loadings)

    @classmethod
    def of(cls, scene: Scene) -> "BandReduction":
        loadings = None if scene.band_loadings is None else np.array(scene.band_loadings)
        return cls(np.array(scene.band_mean), np.array(scene.band_projection), loadings)

    def as_tuples(self) -> tuple[Any, Any, Any]:
        """The fields of a `Scene`."""
        loadings = None if self.loadings is None else tuple(map(tuple, self.loadings.tolist()))
        return tuple(self.mean.tolist()), tuple(map(tuple, self.projection.tolist())), loadings

    def _estimate(self, centred: np.ndarray, present: np.ndarray, loadings: np.ndarray) -> None:
        """Fills in the bands that spectra lack with their expectation, given the others, under a factor model."""
        shared, own = loadings[:, :-1], loadings[:, -1]
        lacking = np.flatnonzero(present.any(1) & (~present & (own > 0)).any(1))
        patterns: dict[bytes, list[int]] = {}
        for row in lacking.tolist():
            patterns.setdefault(present[row].tobytes(), []).append(row)
        for rows in patterns.values():
            known, unknown = present[rows[0]] & (own > 0), ~present[rows[0]]
            weighted = shared[known] / own[known, None] ** 2
            precision = np.eye(shared.shape[1]) + weighted.T @ shared[known]
            factors = np.linalg.solve(precision, (centred[np.ix_(rows, known)] @ weighted).T)
            centred[np.ix_(rows, unknown)] = (shared[unknown] @ factors).T

    def _centred(self, spectra: np.ndarray) -> np.ndarray:
        """Of `[N, bands]`. A band's mean would do badly for a missing value: among its neighbours it is loud noise."""
        centred = spectra - self.mean
        if not (present := np.isfinite(centred)).all():
            centred[~present] = 0
            if self.loadings is not None:
                self._estimate(centred, present, self.loadings)
        return centred

    def __call__(self, spectra: np.ndarray) -> np.ndarray:
        return (self._centred(spectra) @ self.projection).astype(np.float32)


def has_data(cube: Cube | np.ndarray) -> np.ndarray:
    return np.stack([np.isfinite(row).any(1) for row in cube])


def _mirrored(span: range, radius: int, size: int) -> np.ndarray:
    return np.pad(np.arange(size), radius, mode="reflect")[span.start : span.stop + 2 * radius]


def patch_view(cube: Cube, reduction: BandReduction, side: int, rows: range, columns: range) -> tuple[np.ndarray, int]:
    """Every patch of a tile without a copy, and the pitch: pixel (r, c) of the tile is patch `r * pitch + c`."""
    across = _mirrored(columns, side // 2, cube.shape[1])
    tile = np.stack([reduction(cube[row, across]) for row in _mirrored(rows, side // 2, cube.shape[0])])
    count = (len(rows) - 1) * len(across) + len(columns)
    return as_strided(tile, (count, side, side, tile.shape[2]), (tile.strides[1], *tile.strides), writeable=False), len(
        across
    )


def labelled_patches(
    cube: Cube,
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
