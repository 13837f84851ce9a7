"""Keeping rare classes from being lost to common ones."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from ...data.examples import Examples
from ...inference.metrics import IMBALANCED
from ...models import classifier_layers
from ...run.recipe import Recipe
from ...settings import Settings

_MARGIN, _WIDEST_MARGIN = 12.0, 2.5
_LARGE_SIDE, _FEW_IMAGES = 56, 500
_MIRRORED_UNTIL, OVERLAY = 0.85, 0.7


def _sizes(train: Examples) -> np.ndarray:
    return np.unique(train.targets, return_counts=True)[1]


def has_rare_classes(train: Examples) -> bool:
    sizes = _sizes(train)
    return bool(sizes.max() >= IMBALANCED * sizes.min())


def varied_for_rare_classes(recipe: Recipe, settings: Settings, train: Examples) -> Recipe:
    """From scratch, a few large images that are shown over and over would be known by their backgrounds."""
    is_large = min(train.preprocessing.shape[:2]) >= _LARGE_SIDE
    if not (recipe.balance and is_large and _sizes(train).min() < _FEW_IMAGES):
        return recipe
    mirrored_until = 0 if settings.flips is False else _MIRRORED_UNTIL
    return replace(recipe, mirrored_until=mirrored_until, overlay=OVERLAY, shift=1 / 16, shrunk_until=0)


@torch.no_grad()
def favour_rare_classes(model: nn.Module, train: Examples) -> None:
    """Balanced batches are not enough: a network learns a few images by heart, and then misses new ones of their class.

    So each class's logit rises by a margin that shrinks as the root of its size.
    """
    sizes = torch.from_numpy(np.bincount(train.targets, minlength=len(train.classes)))
    margins = (_MARGIN / sizes.sqrt()).clamp(max=_WIDEST_MARGIN) * (sizes > 0)
    margins *= min(1, math.log(1 + 9 * len(sizes)) / 4)  # smoothed labels leave a narrower gap among few classes
    for layer in classifier_layers(model):
        if isinstance(layer.bias, nn.Parameter):
            layer.bias.add_(margins.to(layer.bias))
