"""Planning and feeding a run of images."""

from dataclasses import asdict
from typing import Any, Self

import numpy as np
from torch import nn

from ...errors import InputError
from ...inference.metrics import apart_from
from ...models import BackboneNetwork
from ...models.from_timm import pretraining
from ...run.config import RunConfig
from ...run.folder import SEEN, Listing, Run
from ...settings import Settings
from ...training.loop import Lesson
from ...training.ranks import Ranks
from ...training.recipes import choose_recipe, model_for
from ..task import Task
from .frozen import frozen_feeds
from .prepare import training_data
from .saved import resumed_data
from .start import take_over, takes, tuned_for_start


class ImageTask(Task):
    name = "images"

    @classmethod
    def plan(cls, source: Any, settings: Settings) -> Self:
        if settings.split:
            raise InputError("--split is for hyperspectral scenes, which need --labels; for images use --holdout")
        earlier = Run(settings.init) if settings.init else None
        expected: dict[str, Any] = {}  # of their input, by the weights that training starts from
        if earlier and earlier.config.task != cls.name:
            raise InputError(f"{earlier} is not a run of images; start without --init")
        if earlier:
            expected = asdict(earlier.config.preprocessing)
        elif (named := model_for(settings, (32, 32, 3))).backbone or settings.pretrained:  # checks the names early
            expected = pretraining(named.backbone or named.model)
        data, memory = training_data(source, settings, expected)
        shape = data.train.preprocessing.shape
        spec = earlier.config if earlier else model_for(settings, shape)
        model = cls.new_model(spec, data, settings)
        if not takes(model, shape):
            raise InputError(f"{spec.model} cannot take {shape[1]} x {shape[0]} pixels; try --image-size 224")
        if earlier:
            take_over(model, data.classes, earlier)
        recipe = choose_recipe(settings, data, lambda fast: tuned_for_start(fast, settings, data, model))
        return cls(cls.configure(source, settings, data, spec, recipe), data, model, {SEEN: memory})

    @classmethod
    def resume(cls, source: Any, settings: Settings, config: RunConfig, listing: Listing, model: nn.Module) -> Self:
        if settings.labels is not None:
            raise InputError("--labels is for hyperspectral scenes, and this run is of images; drop it")
        return cls(config, resumed_data(source, config, listing), model)

    def scores(self, predicted: np.ndarray) -> dict[str, Any]:
        return super().scores(predicted) | apart_from(self.data.twins, self.data.held_out, predicted)

    def lesson(self, ranks: Ranks, is_new: bool) -> Lesson:
        if not isinstance(self.model, BackboneNetwork):
            return super().lesson(ranks, is_new)
        feeds = frozen_feeds(self.model, self.data.train, self.watched, ranks, fit_probe=is_new)
        return Lesson(self.model, self.model.head, *feeds, self.judge)
