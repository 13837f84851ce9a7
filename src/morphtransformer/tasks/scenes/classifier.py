"""A trained model of a scene."""

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...errors import InputError
from ...inference.metrics import apart_from, counted, score
from ...outputs import result_file
from ...progress import progress_bar, say
from ...run.config import Scene
from ...run.folder import LABELS, SEEN, TEST_MASK, TRAIN_MASK, reading
from ...training.ranks import ALONE, Ranks
from ..classifier import Classifier
from .class_maps import SUFFIXES, check_writable, write_class_map
from .cubes import Cube, LabelMap, as_trained_on, labels_as_trained_on, read_cube, read_label_map
from .memory import trained_pixels
from .patches import BandReduction, has_data, labelled_patches, patch_view

_TILE = 128


def inside_patches(train: np.ndarray, side: int) -> np.ndarray:
    from .splits import near  # SciPy is slow to import

    return near(train, side // 2)


def scene_figures(metrics: dict[str, Any], inside: np.ndarray) -> dict[str, Any]:
    """Adds the field's name for balanced accuracy, and the share of test pixels inside a training pixel's patch."""
    return metrics | {"average_accuracy": metrics["balanced_accuracy"], "overlap": float(inside.mean())}


class SceneClassifier(Classifier):
    """Takes a cube, as an array or a file, in the place of images."""

    @property
    def _scene(self) -> Scene:
        assert self.config.scene
        return self.config.scene

    def _cube(self, source: Any, label_map: LabelMap | None = None) -> Cube:
        """In the layout of the training cube: a side as long as the spectrum would mislead a guess."""
        bands, bands_first = len(self._scene.band_mean), self._scene.bands_first
        cube = read_cube(source, self.config.preprocessing.nodata, bands_first, label_map)
        if cube.shape[2] != bands:
            layout = "[bands, H, W]" if cube.bands_first else "[H, W, bands]"
            raise InputError(
                f"the cube has {cube.shape[2]} bands, but the model was trained on {bands}; give them as {layout}"
            )
        return cube

    def _on_scale(self, cube: Cube) -> Cube:
        if scale := self.config.preprocessing.scale:
            scale.check_cube(cube)
        return cube

    def write_predictions(
        self, paths: Sequence[Path], out: Path | None, probabilities: bool = False, ranks: Ranks = ALONE
    ) -> None:
        """Writes the class map. Rank 0 makes all of it."""
        if not ranks.is_first:
            return
        if probabilities:
            raise InputError("--probabilities is for images; for a scene's, call predict_proba from Python")
        if out is None or len(paths) > 1:
            raise InputError("a run of a scene maps one cube at a time; give one, and --out MAP.png, .tif or .npy")
        with result_file(out, "predict", *SUFFIXES, inputs=paths) as draft:
            check_writable(out, max(map(int, self.classes)))
            cube = self._cube(paths[0])
            if not (classes := self._class_map(cube)).any():
                raise InputError(f"{paths[0]} has no data in any pixel; give another cube")
            write_class_map(classes, draft, cube.place)
        print(f"Wrote {out}")

    def _tiles(self, cube: Cube) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
        """Each tile's place and probabilities, which are 0 where the cube has no data."""
        reduction, side = BandReduction.of(self._scene), self.config.preprocessing.height
        spans = [[range(size)[start : start + _TILE] for start in range(0, size, _TILE)] for size in cube.shape[:2]]
        with progress_bar() as bar:
            for rows, columns in bar.track(list(itertools.product(*spans)), description="Mapping"):
                view, pitch = patch_view(cube, reduction, side, rows, columns)
                lines = (view[row * pitch : row * pitch + len(columns)].copy() for row in range(len(rows)))
                probabilities = np.stack([self.predictor.probabilities(torch.from_numpy(line)) for line in lines])
                place = slice(rows.start, rows.stop), slice(columns.start, columns.stop)
                yield place, probabilities * has_data(cube[place])[..., None]

    def predict_proba(self, images: Any) -> np.ndarray:
        """`[H, W, classes]`."""
        cube = self._on_scale(self._cube(images))
        probabilities = np.empty((*cube.shape[:2], len(self.classes)), np.float32)
        for place, tile in self._tiles(cube):
            probabilities[place] = tile
        return probabilities

    def predict(self, images: Any) -> Any:
        """The class map: `[H, W]` of the label map's own values, and 0 where no band has data."""
        return self._class_map(self._cube(images))

    def _class_map(self, cube: Cube) -> np.ndarray:
        values = np.array(self.classes, np.int64)
        classes = np.empty(cube.shape[:2], np.min_scalar_type(values.max()))
        for place, tile in self._tiles(self._on_scale(cube)):
            classes[place] = values[tile.argmax(2)] * tile.any(2)
        return classes

    def _labelled(self, data: Any, labels: Any) -> tuple[Cube, np.ndarray, bool]:
        """The cube, its labels, and whether this is the run's own ground."""
        scene, nodata = self._scene, self.config.settings.get("nodata")
        label_map = None if labels is None else read_label_map(labels, nodata, self.classes)
        cube = self._cube(data, label_map)
        own_cube = as_trained_on(cube, scene.cube)
        if label_map is None:
            if own_cube is None:
                raise InputError("this is not the cube that the run was trained on; give its label map with --labels")
            return own_cube, self.folder.array(LABELS), True
        own_labels = labels_as_trained_on(label_map, scene.label_map)
        is_own = own_cube is not None or own_labels is not None
        return own_cube or self._on_scale(cube), label_map.labels if own_labels is None else own_labels, is_own

    def evaluate(self, data: Any, labels: Any = None, ranks: Ranks = ALONE) -> dict[str, Any]:
        """Scores the test pixels of the run's own cube, or all labelled pixels of another."""
        reduction, preprocessing = BandReduction.of(self._scene), self.config.preprocessing
        cube, label_map, is_own = self._labelled(data, labels)
        train, test = np.zeros(label_map.shape, bool), (label_map > 0) & has_data(cube)
        if is_own:
            train, test = self.folder.array(TRAIN_MASK), test & self.folder.array(TEST_MASK)
            if not test.any():  # a separate map of test pixels, or a run that held nothing out
                test = (label_map > 0) & has_data(cube) & ~train
        elif self.folder.has(SEEN):
            with reading(self.run / SEEN):
                train = trained_pixels(cube, self.folder.array(SEEN))
        if not test.any():
            raise InputError("there are no labelled pixels that the run did not train on; give others with --labels")
        (patches,) = labelled_patches(cube, label_map, [test], reduction, self.config.classes, preprocessing)
        predicted, seen = self.verdicts(patches, ranks)["predicted"], int(train[test].sum())
        metrics = score(patches, predicted) | {"part": "test" if is_own else "all", "trained_on": seen}
        inside = inside_patches(train, preprocessing.height)[test]
        if not is_own and inside.any():
            say(f"This cube shares ground with the run's, and the model was trained on {seen:,} of these pixels.")
            metrics |= apart_from(inside, patches, predicted)
        return scene_figures(metrics, inside)

    def figures(self, metrics: dict[str, Any]) -> list[str]:
        """Neighbouring pixels are not independent draws, so there is no interval."""
        others = metrics.get("without_twins")
        apart = f"; on the other {others['count']:,} the accuracy is {others['accuracy']:.2%}" if others else ""
        return [
            f"Overall accuracy {metrics['accuracy']:.2%} on {counted(metrics, 'pixels')}.",
            f"Average accuracy {metrics['average_accuracy']:.2%}, kappa {metrics['kappa'] or 0:.4f}.",
            f"Overlap: {metrics['overlap']:.1%} of these pixels lie inside a training pixel's patch{apart}.",
        ]

    def input_notes(self) -> dict[str, str]:
        return {"resize": "none: the input is a patch of reduced bands", "scene": json.dumps(asdict(self._scene))}
