"""Suiting a preset to what large images hold."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from ...data.examples import Examples
from ...models import PRESETS, ModelSpec
from ...settings import Settings
from ...training.recipes import model_for
from .rare import has_rare_classes

_SAMPLE = 32
_NEAR_GROUND = 0.05  # of the pixel that is furthest from it
_LEAST_GROUND = 0.7  # of an image's pixels
_FAINT_COLOUR = 0.02  # of the variation in brightness
_TRACES = 2


def _are_drawings(images: Tensor) -> bool:
    """Whether a typical one is mostly a plain ground."""
    grey = images.mean(3).flatten(1)
    away = (grey - grey.median(1, keepdim=True).values).abs()
    ground = (away < _NEAR_GROUND * away.amax(1, keepdim=True)).float().mean(1)
    return bool(ground.median() >= _LEAST_GROUND)


def _are_grey(images: Tensor) -> bool:
    """Grey images are often saved with three channels."""
    grey = images.mean(3, keepdim=True)
    return bool((images - grey).std() <= _FAINT_COLOUR * grey.std())


def suited_model(settings: Settings, train: Examples) -> ModelSpec:
    """Grey images may hold faint, small defects. A rare class is likely to be one, and a maximum keeps it.

    Ordinary colour photos gain nothing from residues, and only drawings gain from traces. Both take time.
    """
    shape = train.preprocessing.shape
    spec = model_for(settings, shape)
    is_large = spec.model in PRESETS and spec.architecture and spec.architecture.stem == "strided"
    if not is_large or shape[2] not in (1, 3):
        return spec
    images = train.sample(_SAMPLE).take(slice(None)).float()
    changes: dict[str, Any] = {}
    if _are_drawings(images):
        changes = {"traces": _TRACES}
    elif _are_grey(images):
        changes = {"residues": True, "grey": True}
    if has_rare_classes(train):
        changes |= {"residues": True, "pool": "max"}
    return model_for(replace(settings, architecture=changes | (settings.architecture or {})), shape)
