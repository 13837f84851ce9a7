"""Setting the loop up for a run, new or resumed."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from typing import cast

import numpy as np
import torch
from torch import nn

from ..data.splits import TrainingData
from ..devices import has_fast_bfloat16
from ..models import parameter_count
from ..ops.triton_probe import triton_obstacle
from ..progress import say
from ..run.config import RunConfig
from ..run.folder import Run
from ..run.recipe import Recipe
from .checkpoint import Checkpoint, state_of
from .loop import Lesson, Loop
from .optimisers import build_optimisers
from .ranks import Ranks
from .schedule import Position, Schedule
from .step import Step
from .summary import summary

_WIDEST_STRIDE = 64  # of a whole network
_COMPILE_FROM_STEPS, _COMPILE_FROM_SECONDS = 10_000, 600  # compiling takes about a minute


def announce(config: RunConfig, data: TrainingData, model: nn.Module, ranks: Ranks) -> None:
    recipe = config.recipe
    budget = f"{recipe.epochs} epochs" if recipe.epochs else f"{recipe.seconds:g} seconds"
    where = f"{ranks.count} x {ranks.device.type}" if ranks.count > 1 else ranks.device
    say(summary(config, data))
    say(f"Training {config.title} ({parameter_count(model):,} parameters) for {budget} on {where}.")


@torch.no_grad()
def _strides_past_its_input(lesson: Lesson) -> bool:
    """In bfloat16 on a CPU, torch gives wrong gradients for a convolution whose stride is wider than its input."""
    inputs, found = lesson.train.augmented(np.zeros(1, int), 0, 0.0).inputs, []
    strided = [layer for layer in lesson.learner.modules() if isinstance(layer, nn.Conv2d) and layer.stride[1] > 1]
    if strided and inputs.shape[-1] <= _WIDEST_STRIDE:
        with ExitStack() as hooks:
            for layer in strided:
                hooks.enter_context(
                    layer.register_forward_pre_hook(lambda c, x: found.append(x[0].shape[3] < c.stride[1]))
                )
            lesson.learner.eval()(inputs)
    return any(found)


def _precision(recipe: Recipe, lesson: Lesson, device: torch.device) -> torch.dtype:
    is_fast = recipe.mixed_precision and has_fast_bfloat16(device)
    return (
        torch.bfloat16 if is_fast and not (device.type == "cpu" and _strides_past_its_input(lesson)) else torch.float32
    )


def fit(
    run: Run, config: RunConfig, lesson: Lesson, start: Checkpoint | Callable[[], None], ranks: Ranks, began: float
) -> Position:
    """`start` is the checkpoint to go on from, or else what writes a new run's other files."""
    recipe = config.recipe
    precision = _precision(recipe, lesson, ranks.device)
    optimisers = build_optimisers(lesson.learner, recipe, precision)
    position = start.restore(optimisers) if isinstance(start, Checkpoint) else Position()

    def save() -> None:
        weights = lesson.model.state_dict()
        ranks.on_first(lambda: run.save(state_of(weights, optimisers), asdict(position), weights))

    save()  # after a kill, the weights and history may trail the checkpoint
    if callable(start):
        ranks.on_first(start)
    scored = config.split.held_out_count + len(lesson.watched)
    schedule = Schedule(recipe, position, ranks, len(lesson.train), scored, began)
    learner, steps = lesson.learner, (recipe.epochs or 0) * schedule.steps_per_epoch
    is_long = steps >= _COMPILE_FROM_STEPS or (recipe.seconds or 0) >= _COMPILE_FROM_SECONDS
    if ranks.device.type == "cuda" and is_long and not triton_obstacle():
        learner = cast(nn.Module, torch.compile(learner, dynamic=False))
    learn = Step(learner, lesson.judge, recipe.label_smoothing, optimisers, precision, ranks)
    Loop(lesson, config, learn, schedule).run(save)
    return position
