"""Cubes and label maps, with what is missing from them."""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...data.missing import fill_values, fills_pixels_or_bands, is_missing
from ...errors import InputError
from ...progress import say
from .files import read_layers

_LABEL_FILLS = (255, 999, 9999, 32767, 65535, 2**31 - 1, 2**32 - 1)
_FAR_BELOW_LABELS, _FAR_ABOVE_LABELS = -99, 1e19


@dataclass(frozen=True)
class Cube:
    """Indexed as an `[H, W, bands]` array with NaN for what is missing. The values may stay in their file."""

    values: np.ndarray
    fills: tuple[float, ...] = ()
    bands_first: bool = False  # in its source
    place: dict[str, Any] | None = None
    nodata: float | None = None  # the user's, if it applies

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __getitem__(self, where: Any) -> np.ndarray:
        part = self.values[where]
        if not self.fills and not np.ma.isMaskedArray(part):
            return part
        floats = np.ma.getdata(part).astype(np.result_type(part.dtype, np.float32))
        floats[is_missing(part, self.fills) & np.isfinite(floats)] = np.nan
        return floats

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self.values)))

    @property
    def literal(self) -> "Cube":
        """With every value as data, which is how runs of format 1 read it."""
        return replace(self, values=np.ma.getdata(self.values), fills=())


class LabelMap(NamedTuple):
    labels: np.ndarray  # 0 is unlabelled
    literal: np.ndarray  # as a cube's
    place: dict[str, Any] | None


def _numbers(values: list[float]) -> str:
    return ", ".join(f"{value:g}" for value in values)


def _label_fills(values: np.ndarray, classes: Collection[str]) -> list[float]:
    """Among the sorted values of a map. Beside -1, a 0 may well be a class, so that is not guessed."""
    fills = [v for v in values.tolist() if v <= _FAR_BELOW_LABELS or v >= _FAR_ABOVE_LABELS]
    fills += [-1] * (0 not in values)
    rest = [value for value in values.tolist() if 0 < value < _FAR_ABOVE_LABELS]
    known = [int(name) for name in classes]
    while rest and rest[-1] in _LABEL_FILLS:
        others = known or rest[:-1]
        if len(others) < 2 or rest[-1] <= 2 * max(others):
            break
        fills.append(rest.pop())
    return [fill for fill in fills if fill in values]


def read_label_map(source: Any, nodata: float | None = None, classes: Collection[str] = ()) -> LabelMap:
    """`classes` are those of the run, if there is one yet."""
    layers = read_layers(source, 2, "label map")
    named, values = [v for v in (layers.nodata, nodata) if v is not None], np.ma.getdata(layers.values)
    fills = _label_fills(np.unique(values[~is_missing(layers.values, named)]), classes)
    labels = np.where(is_missing(layers.values, named + fills), 0, values)
    if len(odd := labels[(labels < 0) | (labels != np.floor(labels))]):
        raise InputError(
            f"the label map holds {odd[0]:g}, but classes are whole numbers from 1 up and 0 is unlabelled;"
            " renumber it, or name an unlabelled value with --nodata"
        )
    if any(unlabelled := [value for value in dict.fromkeys([0, *named, *fills]) if value in values]):
        say(f"Unlabelled in the label map: {_numbers(unlabelled)}.")
    return LabelMap(np.ascontiguousarray(labels, np.int64), np.nan_to_num(values), layers.place)


def _check_same_ground(one: dict[str, Any] | None, other: dict[str, Any] | None, size: tuple[int, ...]) -> None:
    if one and other and "transform" in one and "transform" in other and one.get("crs", 0) == other.get("crs", 1):
        grid, other_grid = (np.reshape(tuple(place["transform"]), (3, 3)) for place in (one, other))
        corners = np.array([[0, size[1]], [0, size[0]], [1, 1]])
        if (shift := np.abs(np.linalg.solve(grid, other_grid @ corners) - corners).max()) > 1.5:
            raise InputError(f"the label map lies {shift:,.0f} pixels off the cube; resample it to the cube's grid")


def read_cube(
    source: Any, nodata: float | None = None, bands_first: bool | None = None, label_map: LabelMap | None = None
) -> Cube:
    """If neither the file nor `bands_first` gives the layout, the label map's size does."""
    layers = read_layers(source, 3, "cube")
    values, size = layers.values, label_map and label_map.labels.shape
    if layers.bands_last or bands_first is None:
        bands_first = not layers.bands_last and values.shape[:2] != size and values.shape[1:] == size
    layout = np.moveaxis(values, 0, -1) if bands_first else values
    if label_map:
        if (size := label_map.labels.shape) != layout.shape[:2]:
            raise InputError(
                f"the cube is {list(values.shape)} but the label map is {list(size)}; their sizes must match"
            )
        _check_same_ground(layers.place, label_map.place, size)
        if nodata and (label_map.literal == nodata).any() and not fills_pixels_or_bands(layout, nodata):
            nodata = None  # it was meant for the map, and is an ordinary value in the cube
    named = [value for value in (layers.nodata, nodata) if value is not None and np.isfinite(value)]
    fills = fill_values(layout, named)
    if found := fills[len(named) :]:
        say(f"No data in the cube: {_numbers(found)}.")
    return Cube(layout, tuple(fills), bands_first, layers.place, nodata)


def array_digest(rows: Cube | np.ndarray) -> str:
    digest = hashlib.sha256()
    with np.errstate(over="ignore"):
        for row in rows:
            digest.update(row.astype("<f4").tobytes())
    return digest.hexdigest()[:32]


def as_trained_on(cube: Cube, digest: str) -> Cube | None:
    """The reading of it that has this digest."""
    return next((each for each in (cube, cube.literal) if array_digest(each) == digest), None)


def labels_as_trained_on(label_map: LabelMap, digest: str) -> np.ndarray | None:
    return next((each.astype(np.int64) for each in label_map[:2] if array_digest(each) == digest), None)
