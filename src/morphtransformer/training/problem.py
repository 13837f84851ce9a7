"""What a run is asked to learn: the data, the model that suits it, and the recipe."""

import dataclasses
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..data.prepare import TrainingData, training_data, with_preprocessing
from ..errors import InputError
from ..inference.run_folder import RunConfig, read_config
from ..models import ModelSpec, choose_model
from ..models.from_timm import pretraining
from .recipes import Recipe, choose_recipe
from .settings import Settings

LARGEST_DEFAULT_SIDE = 128  # from scratch; it keeps fine texture, and a laptop still trains in minutes


@dataclass(frozen=True)
class Problem:
    data: TrainingData
    model: ModelSpec
    recipe: Recipe
    name: str
    scene: dict[str, Any] | None = None
    files: dict[str, bytes] = field(default_factory=dict)  # to keep in the run
    metrics: dict[str, Any] = field(default_factory=dict)


def name_of(data: Any) -> str:
    return os.fspath(data) if isinstance(data, (str, os.PathLike)) else f"a {type(data).__name__} from Python"


def _model_for(settings: Settings, shape: tuple[int, int, int]) -> ModelSpec:
    return choose_model(settings.model, shape[:2], shape[2], settings.changes(), settings.backbone)


def image_problem(source: Any, settings: Settings, resumed: RunConfig | None) -> Problem:
    earlier = resumed or (read_config(Path(settings.init)) if settings.init else None)
    if earlier and earlier.scene:
        raise InputError("that run is of a hyperspectral scene; resume it with --labels, or start without --init")
    size = (settings.image_size, settings.image_size) if settings.image_size else None
    known: dict[str, Any] = {}  # what the weights that training starts from expect of their input
    if earlier:
        size, known = size or earlier.preprocessing.shape[:2], dataclasses.asdict(earlier.preprocessing)
    elif (model := _model_for(settings, (32, 32, 3))).backbone or settings.pretrained:  # checks the names early
        known = pretraining(model.backbone or model.name)
        size = size or (known["height"], known["width"])
    data = training_data(
        source,
        holdout=settings.holdout,
        seed=settings.seed or 0,
        size=size,
        largest_side=LARGEST_DEFAULT_SIDE,
        channels=known.get("channels"),
    )
    preprocessing = data.train.preprocessing
    if known and preprocessing.channels != known["channels"] and not resumed:
        if not settings.pretrained:
            raise InputError(
                f"the images have {preprocessing.channels} channels, but {settings.init or settings.backbone} takes"
                f" {known['channels']}; train from scratch"
            )
    elif known and (
        resumed or preprocessing.dtype == known.get("dtype", "uint8") == "uint8"
    ):  # deeper data may fill any part of its range
        data = with_preprocessing(data, dataclasses.replace(preprocessing, mean=known["mean"], std=known["std"]))
    model = earlier.model if earlier else _model_for(settings, preprocessing.shape)
    return Problem(data, model, choose_recipe(settings, data, model), name_of(source))
