"""A trained model of a scene."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import InputError
from ..inference import run_folder
from ..inference.classifier import Classifier
from ..inference.metrics import score
from ..inference.run_folder import LABELS, TEST_MASK, TRAIN_MASK
from ..progress import progress_bar
from .files import array_digest, read_cube, read_label_map, write_class_map
from .patches import BandReduction, has_data, labelled_patches, patch_view

_TILE = 128


def overlap(train: np.ndarray, test: np.ndarray, side: int) -> float:
    """The share of test pixels that lie inside a training pixel's patch."""
    from .splits import near  # SciPy is slow to import

    return float(near(train, side // 2)[test].mean()) if test.any() else 0.0


class SceneClassifier(Classifier):
    """Takes a cube, as an array or as a `.mat` or `.npy` file, where a `Classifier` takes images."""

    @property
    def _scene(self) -> dict[str, Any]:
        return self.config.scene or {}

    @property
    def _reduction(self) -> BandReduction:
        with run_folder.reading(self.run / run_folder.CONFIG):
            return BandReduction.from_config(self._scene)

    def _cube(self, source: Any, size: tuple[int, ...] | None = None) -> np.ndarray:
        """In the layout of the training cube: a side as long as the spectrum would mislead a guess."""
        bands, bands_first = len(self._reduction.mean), self._scene["bands_first"]
        cube, _ = read_cube(source, bands_first, size)
        if cube.shape[2] != bands:
            layout = "[bands, H, W]" if bands_first else "[H, W, bands]"
            raise InputError(
                f"the cube has {cube.shape[2]} bands, but the model was trained on {bands}; give them as {layout}"
            )
        return cube

    def _is_own_map(self, labels: np.ndarray | None) -> bool:
        return labels is not None and array_digest(labels) == self._scene["label_map"]

    def write_map(self, cube: Any, path: Path) -> None:
        """Writes the class map as `.png` or `.npy`, but never over the label map that the run learnt from."""
        existing = None
        with contextlib.suppress(InputError):  # it is new, or no label map
            existing = read_label_map(path)
        if self._is_own_map(existing):
            raise InputError(f"{path} is the label map that the run was trained on; choose another name")
        write_class_map(self.predict(cube), path)

    def _kept(self, name: str) -> np.ndarray:
        with run_folder.reading(self.run / name):
            return np.load(self.run / name, allow_pickle=False)

    def _tiles(self, cube: np.ndarray) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
        """Each tile's place and probabilities, which are 0 where the cube has no data."""
        reduction, side = self._reduction, self.config.preprocessing.height
        spans = [[range(size)[start : start + _TILE] for start in range(0, size, _TILE)] for size in cube.shape[:2]]
        with progress_bar() as bar:
            for rows, columns in bar.track(list(itertools.product(*spans)), description="Mapping"):
                view, pitch = patch_view(cube, reduction, side, rows, columns)
                lines = (view[row * pitch : row * pitch + len(columns)].copy() for row in range(len(rows)))
                probabilities = np.stack([self.logits(torch.from_numpy(line)).softmax(1).numpy() for line in lines])
                place = slice(rows.start, rows.stop), slice(columns.start, columns.stop)
                yield place, probabilities * has_data(cube[place])[..., None]

    def predict_proba(self, images: Any) -> np.ndarray:
        """`[H, W, classes]`."""
        cube = self._cube(images)
        probabilities = np.empty((*cube.shape[:2], len(self.classes)), np.float32)
        for place, tile in self._tiles(cube):
            probabilities[place] = tile
        return probabilities

    def predict(self, images: Any) -> Any:
        """The class map: `[H, W]` of the label map's own values, and 0 where every band is NaN."""
        cube, values = self._cube(images), np.array(self.classes, np.int64)
        classes = np.empty(cube.shape[:2], np.min_scalar_type(values.max()))
        for place, tile in self._tiles(cube):
            classes[place] = values[tile.argmax(2)] * tile.any(2)
        return classes

    def evaluate(self, data: Any, labels: Any = None) -> dict[str, Any]:
        """Scores the test pixels of the run's own cube, or all labelled pixels of another."""
        reduction, preprocessing = self._reduction, self.config.preprocessing
        label_map = None if labels is None else read_label_map(labels)
        cube = self._cube(data, None if label_map is None else label_map.shape)
        is_own = array_digest(cube) == self._scene["cube"] or self._is_own_map(label_map)
        if label_map is None and not is_own:
            raise InputError("this is not the cube that the run was trained on; give its label map with --labels")
        label_map = self._kept(LABELS) if label_map is None else label_map
        train, test = np.zeros(label_map.shape, bool), (label_map > 0) & has_data(cube)
        if is_own:
            train, test = self._kept(TRAIN_MASK), test & self._kept(TEST_MASK)
            if not test.any():  # a separate map of test pixels, or a run that held nothing out
                test = (label_map > 0) & has_data(cube) & ~train
        if not test.any():
            raise InputError("there are no labelled pixels that the run did not train on; give others with --labels")
        (patches,) = labelled_patches(cube, label_map, [test], reduction, self.config.classes, preprocessing)
        metrics = score(patches.labels, self.verdicts(patches)["predicted"], self.classes)
        extras = {
            "average_accuracy": metrics["balanced_accuracy"],
            "overlap": overlap(train, test, preprocessing.height),
        }
        return metrics | extras | {"part": "test" if is_own else "all"}
