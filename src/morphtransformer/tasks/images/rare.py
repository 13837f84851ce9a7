"""Keeping rare classes from being lost to common ones."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from ...data.examples import Examples
from ...inference.metrics import IMBALANCED
from ...models import classifier_layers
from ...progress import say
from ...run.recipe import Recipe
from ...settings import Settings

_MARGIN, _WIDEST_MARGIN = 7.0, 1.5
_LEAST_STEPS, _LEAST_SECONDS = 300, 30  # a shorter run has no time to learn through the variety
_LARGE_SIDE, _FEW_IMAGES, _MOST_MIRRORED = 56, 500, 2000
_MIRRORED_UNTIL, OVERLAY = 0.85, 0.7


def _sizes(train: Examples) -> np.ndarray:
    return np.unique(train.targets, return_counts=True)[1]


def has_rare_classes(train: Examples) -> bool:
    sizes = _sizes(train)
    return bool(sizes.max() >= IMBALANCED * sizes.min())


def varied_for_rare_classes(recipe: Recipe, settings: Settings, train: Examples) -> Recipe:
    """From scratch, a few large images that are shown over and over would be known by their backgrounds."""
    is_large = min(train.preprocessing.shape[:2]) >= _LARGE_SIDE
    steps = (settings.epochs or recipe.epochs or 0) * math.ceil(len(train) / recipe.batch_size)
    is_long = settings.time >= _LEAST_SECONDS if settings.time else steps >= _LEAST_STEPS
    if not (recipe.balance and is_large and is_long and _sizes(train).min() < _FEW_IMAGES):
        return recipe
    return _mirrored(replace(recipe, overlay=OVERLAY, shift=1 / 16, shrunk_until=0), settings)


def mirrored_for_a_head(recipe: Recipe, settings: Settings, train: Examples) -> Recipe:
    """Mirror images take the backbone three times as long, so only small sets with no deadline get them."""
    is_worth_it = recipe.balance and len(train) <= _MOST_MIRRORED and not settings.time
    return _mirrored(recipe, settings) if is_worth_it else recipe


def _mirrored(recipe: Recipe, settings: Settings) -> Recipe:
    if settings.flips is False:
        return recipe
    say("To find the rare classes, some training images are mirrored; --no-flips turns that off.")
    return replace(recipe, mirrored_until=_MIRRORED_UNTIL)


def margins_for(train: Examples) -> tuple[float, ...]:
    """Balanced batches are not enough: a network learns a few images by heart, and then misses new ones of their class.

    So each class's logit rises by a margin that shrinks as the root of its size.
    """
    sizes = np.bincount(train.targets, minlength=len(train.classes))
    margins = np.minimum(_MARGIN / np.sqrt(sizes.clip(1)), _WIDEST_MARGIN) * (sizes > 0)
    return tuple(margins.tolist())


@torch.no_grad()
def raise_logits(model: nn.Module, margins: Sequence[float]) -> None:
    for layer in classifier_layers(model):
        if margins and isinstance(layer.bias, nn.Parameter):
            layer.bias.add_(torch.tensor(margins).to(layer.bias))
