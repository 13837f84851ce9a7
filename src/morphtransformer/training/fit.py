"""Setting the loop up for a run, new or resumed."""

from collections.abc import Callable
from dataclasses import asdict

import torch
from torch import nn

from ..devices import has_fast_bfloat16, has_triton
from ..models import parameter_count
from ..progress import say
from ..run.config import RunConfig
from ..run.folder import Run
from .checkpoint import Checkpoint, state_of
from .loop import Lesson, Loop
from .optimisers import build_optimisers
from .ranks import Ranks
from .schedule import Position, Schedule

_COMPILE_FROM_STEPS, _COMPILE_FROM_SECONDS = 10_000, 600  # compiling takes about a minute


def announce(config: RunConfig, model: nn.Module, ranks: Ranks) -> None:
    (height, width, channels), recipe = config.preprocessing.shape, config.recipe
    budget = f"{recipe.epochs} epochs" if recipe.epochs else f"{recipe.seconds:g} seconds"
    where = f"{ranks.count} x {ranks.device.type}" if ranks.count > 1 else ranks.device
    say(
        f"{config.split.train_count:,} training and {config.split.held_out_count:,} held-out images,"
        f" {len(config.classes)} classes, at {width} x {height} x {channels}."
    )
    say(f"Training {config.title} ({parameter_count(model):,} parameters) for {budget} on {where}.")


def fit(
    run: Run, config: RunConfig, lesson: Lesson, start: Checkpoint | Callable[[], None], ranks: Ranks, began: float
) -> Position:
    """`start` is the checkpoint to go on from, or else what writes a new run's other files."""
    recipe = config.recipe
    precision = torch.bfloat16 if recipe.mixed_precision and has_fast_bfloat16(ranks.device) else torch.float32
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
    loop = Loop(lesson, config, optimisers, precision, schedule, ranks)
    steps = (recipe.epochs or 0) * schedule.steps_per_epoch
    is_long = steps >= _COMPILE_FROM_STEPS or (recipe.seconds or 0) >= _COMPILE_FROM_SECONDS
    if ranks.device.type == "cuda" and is_long and has_triton():
        loop.forward = torch.compile(lesson.learner, dynamic=False)
    loop.run(save)
    return position
