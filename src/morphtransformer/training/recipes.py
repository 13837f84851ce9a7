"""Choosing a model and a recipe. The defaults follow from the data and never from the clock, so runs repeat."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..data.splits import TrainingData
from ..models import PRESETS, ModelSpec, choose_model
from ..run.recipe import Recipe
from ..settings import DEFAULT_MODEL, Settings

FAST = Recipe()
PAPER = Recipe(
    name="paper", optimiser="adamw", lr=5e-4, element_lr_scale=1.0, beta2=0.999, weight_decay=0.01, batch_size=22,
    epochs=50, warmup=None, label_smoothing=0.0, mixed_precision=False, shift=0.0,
)  # fmt: skip
_PAPER_ELEMENTS = {"element_std": 1.0, "element_dome": 0.0}
_LEAST_STEPS, _MOST_EPOCHS = 1500, 100
_LEAST_EPOCHS, _LEAST_EPOCHS_IF_SMALL, _LARGE_PIXELS = 10, 12, 56 * 56  # small images get a lighter network


def model_for(settings: Settings, shape: tuple[int, int, int], usual: dict[str, Any] | None = None) -> ModelSpec:
    """`usual` are a task's own changes to the default model."""
    name = settings.model or DEFAULT_MODEL
    changes = dict(usual or {}) if name == DEFAULT_MODEL else {}
    changes |= _PAPER_ELEMENTS if settings.recipe == "paper" and name in PRESETS else {}
    changes |= ({"mixer": settings.mixer} if settings.mixer else {}) | (settings.architecture or {})
    return choose_model(name, shape[:2], shape[2], changes, settings.backbone)


def _fast(settings: Settings, data: TrainingData) -> Recipe:
    count, (height, width, _) = len(data.train), data.train.preprocessing.shape
    batch_size = min(FAST.batch_size, max(16, 2 ** round(math.log2(math.sqrt(count)))))
    batch_size = min(batch_size, max(16, 2 ** int(math.log2(2**21 / (height * width)))))  # bounds memory
    batch_size = min(settings.batch_size or batch_size, max(2, count))
    steps = _LEAST_STEPS if height * width > 100 else _LEAST_STEPS // 3
    least = _LEAST_EPOCHS if height * width >= _LARGE_PIXELS else _LEAST_EPOCHS_IF_SMALL
    epochs = min(_MOST_EPOCHS, max(least, math.ceil(steps / math.ceil(count / batch_size))))
    lr = FAST.lr * math.sqrt(batch_size / FAST.batch_size)
    return replace(FAST, batch_size=batch_size, epochs=epochs, lr=lr, flips=data.flips)


def choose_recipe(settings: Settings, data: TrainingData, tuned: Callable[[Recipe], Recipe]) -> Recipe:
    """`tuned` suits the fast recipe to a task. The user's settings have the last word."""
    recipe = PAPER if settings.recipe == "paper" else tuned(_fast(settings, data))
    return replace(
        recipe,
        epochs=None if settings.time else settings.epochs or recipe.epochs,
        seconds=settings.time,
        batch_size=min(settings.batch_size or recipe.batch_size, max(2, len(data.train))),
        lr=settings.lr or recipe.lr,
        flips=recipe.flips if settings.flips is None else settings.flips,
    )
