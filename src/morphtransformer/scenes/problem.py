"""A scene as a training problem."""

import io
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.labels import training_classes
from ..data.prepare import TrainingData
from ..data.preprocessing import Preprocessing
from ..errors import InputError, listed
from ..inference.run_folder import LABELS, TEST_MASK, TRAIN_MASK, RunConfig
from ..models import DEFAULT_MODEL, ModelSpec, choose_model
from ..progress import say
from ..training.problem import Problem, name_of
from ..training.recipes import Recipe, choose_recipe
from ..training.settings import Settings, flag
from .classifier import overlap
from .files import array_digest, read_cube, read_label_map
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


def _npy(array: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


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


def _model(settings: Settings, side: int, channels: int) -> ModelSpec:
    network = _NETWORKS[settings.split or "disjoint"] if settings.model in (None, DEFAULT_MODEL) else {}
    return choose_model(settings.model, (side, side), channels, network | settings.changes())


def _recipe(settings: Settings, data: TrainingData, model: ModelSpec) -> Recipe:
    recipe = choose_recipe(settings, data, model)
    if recipe.name == "fast" and settings.split != "random":  # a closer fit carries over less well to new ground
        epochs = settings.epochs or (recipe.epochs and max(5, recipe.epochs // 3))
        recipe = replace(recipe, epochs=epochs, label_smoothing=0.3, cuts=4)
    # A shift would move the pixel that the label belongs to. The ground has no up or left.
    turns = recipe.name == "fast" and settings.flips is not False
    return replace(recipe, shift=0, light=0, erase=0, shrunk_until=0, flips=turns or recipe.flips, turns=turns)


def scene_problem(source: Any, label_source: Any, settings: Settings, resumed: RunConfig | None) -> Problem:
    side = settings.image_size or _PATCH_SIDE
    for name in ("backbone", "pretrained", "init"):
        if getattr(settings, name):
            raise InputError(f"{flag(name)} is for images, not for hyperspectral scenes; drop it")
    if side % 2 == 0 or side > 63:
        raise InputError(f"a scene's --image-size is the side of a patch, an odd number up to 63, not {side}")
    if settings.split not in (None, *_NETWORKS):
        raise InputError(f"unknown split {settings.split!r}; use disjoint or random")
    labels = read_label_map(label_source)
    cube, bands_first = read_cube(source, None, labels.shape)
    digest, present = array_digest(cube), has_data(cube)
    if resumed and (resumed.scene or {}).get("cube") != digest:
        raise InputError(f"the cube differs from what the run was started on ({resumed.data}); restore it")
    if empty := int(labels[~present].astype(bool).sum()):
        say(f"{empty:,} labelled pixels are NaN in every band, and are left out.")
    scene = {
        "cube": digest,
        "label_map": array_digest(labels),
        "split": settings.split or "disjoint",
        "bands_first": bands_first,
    }
    labels = labels * present
    if not labels.any():
        raise InputError("the label map has no labelled pixels; 0 means unlabelled, so number the classes from 1")
    classes = training_classes(map(str, np.unique(labels[labels > 0])))
    train, test = _masks(labels, settings, side)
    reduction = BandReduction.from_config(resumed.scene) if resumed and resumed.scene else BandReduction.fitted_to(cube)
    # The components are in units of their noise, so the weak ones are left weak.
    components = reduction.projection.shape[1]
    preprocessing = Preprocessing(side, side, components, "float32", (0.0,) * components, (1.0,) * components)
    trained, tested = labelled_patches(cube, labels, [train, test], reduction, classes, preprocessing)
    data = TrainingData(trained, tested, classes, "test", None, flips=True)
    model = _model(settings, side, preprocessing.channels)
    return Problem(
        data,
        model,
        _recipe(settings, data, model),
        name_of(source),
        scene=scene | reduction.as_config(),
        files={TRAIN_MASK: _npy(train), TEST_MASK: _npy(test), LABELS: _npy(labels)},
        metrics={"overlap": overlap(train, test, side)},
    )
