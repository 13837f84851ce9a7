"""One run from start to finish: claim the folder, build or restore the model, train, score and report."""

import dataclasses
import json
import math
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import torch
from torch import nn

from ..devices import has_fast_bfloat16, has_triton, keep_freed_memory
from ..errors import InputError, is_out_of_memory
from ..files import write_atomically, write_json
from ..inference import run_folder
from ..inference.classifier import Classifier
from ..inference.metrics import score
from ..inference.run_folder import RunConfig
from ..models.backbone import BackboneNetwork
from ..progress import say
from ..report.run_report import write_report
from . import checkpoint, claim
from .checkpoint import Position
from .feeds import Feed, ImageFeed
from .frozen import frozen_feeds
from .loop import Loop
from .optimisers import build_optimisers
from .problem import Problem
from .ranks import Ranks, joined_ranks
from .recipes import Recipe
from .settings import Settings, flag
from .start import starting_model, suited_to_model

_COMPILE_FROM_STEPS, _COMPILE_FROM_SECONDS = 10_000, 600  # compiling takes about a minute
_LEAST_WATCHED = 100
_DEFAULTS = {"seed": 0, "recipe": "fast", "split": "disjoint"}


def _resumed_settings(asked: Settings, config: RunConfig, run: Path) -> Settings:
    """A setting that is left out is the run's. One that is given must match it."""
    recipe, preprocessing = config.recipe, config.preprocessing
    resolved = {name: recipe[name] for name in ("epochs", "batch_size", "lr", "flips")}
    resolved |= {"model": config.model.name, "holdout": config.split.fraction}
    resolved |= {"image_size": preprocessing.height} if preprocessing.height == preprocessing.width else {}
    for name, value in json.loads(json.dumps(asked.given())).items():
        if value != (used := json.loads(json.dumps((_DEFAULTS | resolved | config.settings).get(name)))):
            started = f"without {flag(name)}" if used is None else f"with {flag(name)} {used}"
            raise InputError(
                f"{run} was started {started}, not {value}; resume with its settings, or choose another --out"
            )
    return Settings(**config.settings)


def _config_for(problem: Problem, settings: Settings, resumed: RunConfig | None, run: Path) -> RunConfig:
    data = problem.data
    if resumed is None:
        recipe = dataclasses.asdict(problem.recipe)
        return RunConfig(
            problem.model,
            data.classes,
            data.train.preprocessing,
            data.split,
            settings.seed or 0,
            recipe,
            settings.given(),
            problem.name,
            problem.scene,
        )
    if (data.split, data.classes) != (resumed.split, resumed.classes):
        raise InputError(
            f"the data differs from what {run} was started on ({resumed.data}); restore it, or choose another --out"
        )
    return resumed


def _announce(config: RunConfig, recipe: Recipe, model: nn.Module, ranks: Ranks) -> None:
    height, width, channels = config.preprocessing.shape
    name = config.model.name + (f" on {config.model.backbone}" if config.model.backbone else "")
    budget = f"{recipe.epochs} epochs" if recipe.epochs else f"{recipe.seconds:g} seconds"
    where = f"{ranks.count} x {ranks.device.type}" if ranks.count > 1 else ranks.device
    say(
        f"{config.split.train_count:,} training and {config.split.held_out_count:,} held-out images,"
        f" {len(config.classes)} classes, at {width} x {height} x {channels}."
    )
    say(f"Training {name} ({_parameters(model):,} parameters) for {budget} on {where}.")


def _parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def _fit(
    problem: Problem,
    config: RunConfig,
    model: nn.Module,
    saved: checkpoint.Saved | None,
    run: Path,
    ranks: Ranks,
    began: float,
) -> Position:
    recipe, device, data = Recipe(**config.recipe), ranks.device, problem.data
    position = saved[1] if saved else Position()
    # With few training images, scoring a large held-out set after each epoch would take most of the time.
    watched = data.held_out.sample(max(_LEAST_WATCHED, len(data.train) // 2))
    feed: Feed
    watched_feed: Feed
    if isinstance(model, BackboneNetwork):
        learner: nn.Module = model.head
        feed, watched_feed = frozen_feeds(model, data.train, watched, ranks, fit_probe=saved is None)
    else:
        learner = model
        feed, watched_feed = (ImageFeed(images, recipe, device) for images in (data.train, watched))
    mixed = recipe.mixed_precision and has_fast_bfloat16(device)
    optimisers = build_optimisers(learner, recipe, torch.bfloat16 if mixed else torch.float32)
    if saved:
        checkpoint.restore_optimisers(saved[0], optimisers)

    def save() -> None:
        checkpoint.save(run, model, optimisers, position)

    def start() -> None:
        save()
        for name, content in problem.files.items():
            write_atomically(run / name, content)
        run_folder.write_split(run, data.train, data.held_out, data.classes)
        run_folder.write_config(run, config)
        claim.mark_started(run)

    ranks.on_first(save if saved else start)  # after a kill, the weights and history may trail the checkpoint
    steps = (recipe.epochs or 0) * math.ceil(len(data.train) / recipe.batch_size)
    is_long = steps >= _COMPILE_FROM_STEPS or (recipe.seconds or 0) >= _COMPILE_FROM_SECONDS
    forward = torch.compile(learner, dynamic=False) if device.type == "cuda" and is_long and has_triton() else learner
    origin = monotonic() - position.seconds if position.step else began
    Loop(
        learner,
        forward,
        optimisers,
        feed,
        watched_feed,
        recipe,
        config.seed,
        ranks,
        mixed,
        position,
        origin,
        save,
        len(data.held_out),
    ).run()
    return position


def _conclude(classifier: Classifier, problem: Problem, position: Position, ranks: Ranks) -> None:
    """Scores the saved model as `evaluate` would, each image on one rank."""
    held_out, train = problem.data.held_out, problem.data.train
    shares = np.array_split(np.arange(len(held_out)), ranks.count)
    verdicts = np.concatenate(ranks.gathered(classifier.verdicts(held_out.subset(shares[ranks.rank]))))
    metrics: dict[str, Any] = {"accuracy": None, "count": 0}
    if len(held_out):
        metrics = score(held_out.labels, verdicts["predicted"], classifier.classes)
        metrics["part"] = "held-out" if problem.data.part == "train" else problem.data.part
        metrics |= {"average_accuracy": metrics["balanced_accuracy"]} if problem.scene else {}
    counts = np.bincount(train.labels)
    metrics |= problem.metrics | {
        "training_imbalance": float(counts.max() / max(1, counts.min())),
        "epochs": len(position.history),
        "train_seconds": round(position.seconds - position.started, 3),
        "parameters": _parameters(classifier.model),
    }

    def write() -> None:
        write_report(classifier, metrics, held_out, verdicts)
        write_json(classifier.run / run_folder.METRICS, metrics)  # last: it says that the run is finished

    ranks.on_first(write)


def run_training(
    pose: Callable[[Settings, RunConfig | None], Problem],
    run: Path,
    settings: Settings,
    resume: bool,
    device: str | torch.device | None,
    began: float,
) -> Classifier:
    keep_freed_memory()
    with ExitStack() as stack:
        ranks = stack.enter_context(joined_ranks(device))
        stack.enter_context(torch.random.fork_rng([ranks.device.index] if ranks.device.type == "cuda" else []))
        stack.enter_context(torch.enable_grad())
        ranks.on_first(lambda: claim.check_free(run, resume))
        resumed = ranks.on_first(lambda: run_folder.read_config(run) if (run / run_folder.CONFIG).exists() else None)
        if resumed:
            settings = _resumed_settings(settings, resumed, run)
        elif resume:
            say(f"{run} holds nothing to resume, so training starts afresh.")
        problem = pose(settings, resumed)
        config = _config_for(problem, settings, resumed, run)
        if len(set(ranks.gathered(config.split))) > 1:
            raise InputError("the machines see different data; give each the same files")
        torch.default_generator.manual_seed(config.seed)
        try:
            model = config.build_model() if resumed else starting_model(config, settings)
            config = config if resumed else suited_to_model(config, model)
            ranks.on_first(lambda: stack.enter_context(claim.claimed(run, is_new=not resumed)))
            saved = ranks.on_first(lambda: checkpoint.read(run)) if resumed else None
            if saved:
                checkpoint.restore_model(saved[0], model)
            _announce(config, Recipe(**config.recipe), model, ranks)
            model.to(ranks.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            position = _fit(problem, config, model, saved, run, ranks, began)
            classifier = Classifier(run, config, model, ranks.device)
            _conclude(classifier, problem, position, ranks)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise InputError(
                f"out of memory on {ranks.device}: train again with a --batch-size below {config.recipe['batch_size']}"
                f" or an --image-size below {max(config.preprocessing.shape[:2])}; {run} keeps its last checkpoint"
            ) from None
        return classifier
