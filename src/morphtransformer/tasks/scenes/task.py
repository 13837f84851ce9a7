"""Planning and scoring a run of a scene."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from torch import nn

from ...data.labels import training_classes
from ...data.preprocessing import Preprocessing
from ...data.scale import Scale, spectra_levels
from ...data.splits import TrainingData, other_data
from ...errors import InputError, listed
from ...progress import say
from ...run.config import RunConfig, Scene
from ...run.folder import LABELS, SEEN, TEST_MASK, TRAIN_MASK, Listing, Run
from ...run.recipe import Recipe
from ...settings import Settings, flag
from ...training.recipes import choose_recipe, model_for
from ..task import Task
from .classifier import inside_patches, scene_figures
from .cubes import array_digest, as_trained_on, labels_as_trained_on, read_cube, read_label_map
from .memory import remember
from .patches import BandReduction, has_data, labelled_patches
from .splits import LEAST_DISTANCE, disjoint_split, random_split

_PATCH_SIDE = 11
_TRAINING_SHARE = 0.1
# A patch is small, and its class is that of its centre, so the default networks keep every pixel.
_FLAT = {"widths": (64,), "strides": 1, "attention": False, "stem": "none"}
_FLAT |= {"pass_through": True, "element_std": 0.3, "element_dome": 0}
_NETWORKS = {
    # Far from the training pixels their surroundings mislead: this one sees little, and the patch's pixels vote.
    "disjoint": _FLAT | {"depths": 1, "entry_kernel": 1, "kernel_sizes": 5, "pool": "vote"},
    "random": _FLAT | {"depths": 3, "pool": "centre"},
}


def _masks(labels: np.ndarray, settings: Settings, side: int) -> tuple[np.ndarray, np.ndarray]:
    share, seed = _TRAINING_SHARE if settings.holdout is None else 1 - settings.holdout, settings.seed or 0
    if share == 1:
        return labels > 0, np.zeros(labels.shape, bool)
    if settings.split == "random":
        return random_split(labels, share, seed)
    train, test = disjoint_split(labels, share, max(LEAST_DISTANCE, side // 2), seed)
    if not test.any():
        raise InputError("the labelled fields are too small for a disjoint split; use --split random, or --holdout 0")
    if untested := np.setdiff1d(labels[train], labels[test]).tolist():
        say(f"The fields of class {listed(untested)} are too small to test apart from their training pixels.")
    return train, test


def _tuned(recipe: Recipe, settings: Settings) -> Recipe:
    if settings.split != "random":  # a closer fit carries over less well to new ground
        recipe = replace(recipe, epochs=max(5, (recipe.epochs or 0) // 3), label_smoothing=0.3, cuts=4)
    # A shift would move the pixel that the label belongs to. The ground has no up or left.
    return replace(recipe, shift=0, flips=True, turns=settings.flips is not False)


class SceneTask(Task):
    name = "scene"

    @classmethod
    def plan(cls, source: Any, settings: Settings) -> Self:
        side, split = settings.image_size or _PATCH_SIDE, settings.split or "disjoint"
        for name in ("backbone", "pretrained", "init", "groups"):
            if getattr(settings, name) is not None:
                raise InputError(f"{flag(name)} is for images, not for hyperspectral scenes; drop it")
        if side % 2 == 0 or side > 63:
            raise InputError(f"a scene's --image-size is the side of a patch, an odd number up to 63, not {side}")
        label_map = read_label_map(settings.labels, settings.nodata)
        cube = read_cube(source, settings.nodata, None, label_map)
        labels = label_map.labels * has_data(cube)
        if empty := np.count_nonzero(label_map.labels - labels):
            say(f"{empty:,} labelled pixels have no data in any band, and are left out.")
        if not labels.any():
            raise InputError("the label map has no labelled pixels; 0 means unlabelled, so number the classes from 1")
        classes = training_classes(map(str, np.unique(labels[labels > 0])))
        train, test = _masks(labels, settings, side)
        reduction = BandReduction.fitted_to(cube)
        digests = array_digest(cube), array_digest(label_map.labels)
        scene = Scene(*digests, split, cube.bands_first, *reduction.as_tuples())
        # The components are in units of their noise, so the weak ones are left weak.
        components = reduction.projection.shape[1]
        preprocessing = Preprocessing(side, side, components, "float32", (0.0,) * components, (1.0,) * components)
        preprocessing = replace(preprocessing, scale=Scale.measured(spectra_levels(cube)), nodata=cube.nodata)
        trained, tested = labelled_patches(cube, labels, [train, test], reduction, classes, preprocessing)
        data = TrainingData(trained, tested, "test", np.zeros(len(tested), bool))
        spec = model_for(settings, preprocessing.shape, _NETWORKS[split])
        recipe = choose_recipe(settings, data, lambda fast: _tuned(fast, settings))
        config = cls.configure(source, settings, data, spec, recipe, scene)
        arrays = {TRAIN_MASK: train, TEST_MASK: test, LABELS: labels, SEEN: remember(cube, train)}
        return cls(config, data, cls.new_model(spec, data, settings), arrays)

    @classmethod
    def resume(cls, source: Any, settings: Settings, config: RunConfig, listing: Listing, model: nn.Module) -> Self:
        if settings.labels is None:
            raise InputError("that run is of a hyperspectral scene; resume it with --labels")
        if not (scene := config.scene):
            raise other_data(config.data)
        label_map = read_label_map(settings.labels, config.settings.get("nodata"), config.classes)
        cube = as_trained_on(read_cube(source, config.preprocessing.nodata, None, label_map), scene.cube)
        labels = labels_as_trained_on(label_map, scene.label_map)
        if cube is None or labels is None:
            raise other_data(config.data)
        pixels = np.arange(labels.size, dtype=np.uint64).reshape(labels.shape)  # a patch's digest is its place
        train, test = (np.isin(pixels, listing.digests[side]) for side in (~listing.is_held, listing.is_held))
        reduction, classes = BandReduction.of(scene), config.classes
        trained, tested = labelled_patches(cube, labels, [train, test], reduction, classes, config.preprocessing)
        return cls(
            config,
            TrainingData(trained, tested, "test", np.zeros(len(tested), bool)),
            model,
            {TRAIN_MASK: train, TEST_MASK: test},
        )

    @classmethod
    def data_identity(cls, run: Run) -> object:
        return run.config.scene and (run.config.scene.cube, run.config.scene.label_map)

    def scores(self, predicted: np.ndarray) -> dict[str, Any]:
        inside = inside_patches(self.arrays[TRAIN_MASK], self.config.preprocessing.height)
        return scene_figures(super().scores(predicted), inside[self.arrays[TEST_MASK]])
