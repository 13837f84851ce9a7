"""How to train. The defaults follow from the data and never from the clock, so that a run can be repeated."""

import math
from dataclasses import dataclass, replace

from ..data.augment import SHRUNK_SIDE
from ..data.prepare import TrainingData
from ..models import ModelSpec
from .settings import Settings


@dataclass(frozen=True)
class Recipe:
    """A run stores every field. The defaults are the paper's, or off."""

    name: str = "paper"
    optimiser: str = "adamw"
    lr: float = 5e-4
    adamw_share: float = 1.0  # beside Muon, AdamW's rate as a share of `lr`
    element_lr_scale: float = 1.0  # structuring elements are added to pixels, so they need larger steps
    beta2: float = 0.999
    weight_decay: float = 0.01
    batch_size: int = 22
    epochs: int | None = 50
    seconds: float | None = None
    closing_seconds: float = 1.5  # that a timed run keeps for its report
    warmup: float | None = None  # a share of the schedule, after which the rate falls to 0; None holds it constant
    hold: float = 0.0  # the share of the schedule at which that fall begins, if later
    momentum: float = 0.9  # Muon's
    label_smoothing: float = 0.0
    mixed_precision: bool = False
    shift: float = 0.0  # as a share of the image's side
    flips: bool = False
    turns: bool = False
    light: float = 0.0
    erase: float = 0.0
    shrunk_until: float = 0.0  # the share of the schedule that trains on smaller images
    cuts: int = 0  # for scenes, whose label belongs to the centre alone

    def rate_at(self, done: float) -> float:
        if self.warmup is None:
            return 1.0
        return min(0.05 + 0.95 * done / self.warmup, 1, (1 - done) / (1 - max(self.warmup, self.hold)))

    def work_at(self, done: float) -> float:
        """The share of the work behind that much of the schedule, given that shrunk images cost less."""
        saved = 0 if self.seconds else 1 - SHRUNK_SIDE**2
        return (done - saved * min(done, self.shrunk_until)) / (1 - saved * self.shrunk_until)


FAST = Recipe(
    name="fast",
    optimiser="muon",
    lr=0.07,
    adamw_share=0.12,
    element_lr_scale=1.5,
    beta2=0.99,
    weight_decay=0.04,
    batch_size=256,
    warmup=0.05,
    hold=0.3,
    momentum=0.8,
    label_smoothing=0.1,
    mixed_precision=True,
    shift=1 / 16,
)

_LEAST_STEPS, _LEAST_EPOCHS, _MOST_EPOCHS = 1500, 10, 100
_FROZEN_EPOCHS = 5
_SHRUNK_UNTIL, _LEAST_SIDE_TO_SHRINK = 0.6, 32
_LONG_RUN_EPOCHS, _LONG_RUN_SECONDS = 25, 900


def _fast(settings: Settings, data: TrainingData, model: ModelSpec) -> Recipe:
    count, (height, width, _) = len(data.train), data.train.preprocessing.shape
    batch_size = min(FAST.batch_size, max(16, 2 ** round(math.log2(math.sqrt(count)))))
    batch_size = min(batch_size, max(16, 2 ** int(math.log2(2**21 / (height * width)))))  # bounds memory
    batch_size = min(settings.batch_size or batch_size, max(2, count))
    steps = _LEAST_STEPS if height * width > 100 else _LEAST_STEPS // 3
    epochs = min(_MOST_EPOCHS, max(_LEAST_EPOCHS, math.ceil(steps / math.ceil(count / batch_size))))
    lr = FAST.lr * math.sqrt(batch_size / FAST.batch_size)
    recipe = replace(FAST, batch_size=batch_size, epochs=epochs, lr=lr, flips=data.flips)
    if model.backbone:
        return replace(recipe, epochs=_FROZEN_EPOCHS, lr=lr / 4, label_smoothing=0, shift=0, flips=False)
    if settings.pretrained:
        return replace(recipe, optimiser="adamw", lr=lr / 100, epochs=max(_LEAST_EPOCHS // 2, epochs // 4))
    if settings.init:
        recipe = replace(recipe, lr=lr / 2, epochs=max(_LEAST_EPOCHS // 2, epochs // 2))
    elif min(height, width) >= _LEAST_SIDE_TO_SHRINK:  # coarse shapes are learnt first, and cost about half as much
        recipe = replace(recipe, shrunk_until=_SHRUNK_UNTIL)
    is_long = settings.time >= _LONG_RUN_SECONDS if settings.time else (settings.epochs or epochs) >= _LONG_RUN_EPOCHS
    if is_long and min(height, width) >= 16:  # many passes over the same images need more variety
        # Erasing suits photos. In unknown data it might hide the one small defect that the label is about.
        recipe = replace(recipe, shift=1 / 8, light=0.2, erase=0.3 if data.flips else 0)
    return recipe


def with_settings(recipe: Recipe, settings: Settings, count: int) -> Recipe:
    return replace(
        recipe,
        epochs=None if settings.time else settings.epochs or recipe.epochs,
        seconds=settings.time,
        batch_size=min(settings.batch_size or recipe.batch_size, max(2, count)),
        lr=settings.lr or recipe.lr,
        flips=recipe.flips if settings.flips is None else settings.flips,
    )


def choose_recipe(settings: Settings, data: TrainingData, model: ModelSpec) -> Recipe:
    return with_settings(
        Recipe() if settings.recipe == "paper" else _fast(settings, data, model), settings, len(data.train)
    )
