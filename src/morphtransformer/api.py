"""`train` and `load`. Data flows once: settings, a task's plan, the run's config and folder, fit, score, report."""

import functools
import os
from contextlib import ExitStack
from importlib import import_module
from time import monotonic
from typing import TYPE_CHECKING, Any

import torch

from . import devices
from .errors import InputError, is_out_of_memory
from .progress import say
from .run.folder import METRICS, Run
from .settings import Settings, spell_out_options
from .tasks.classifier import Classifier
from .training.ranks import OTHER_DATA, Ranks, joined_ranks

if TYPE_CHECKING:
    from .tasks.task import Task
    from .training.checkpoint import Checkpoint

# Each task's package and the start of its classes' names. Importing on use keeps training out of `predict`'s start.
_TASKS = {"images": ("images", "Image"), "scene": ("scenes", "Scene")}
_SOME_WEIGHTS = "only some of the machines could get pretrained weights; name --backbone or --model"


def _of_task(task: str, role: str) -> Any:
    package, prefix = _TASKS[task]
    return getattr(import_module(f".tasks.{package}.{role.lower()}", __package__), prefix + role)


def load(
    run: str | os.PathLike[str], device: str | torch.device | None = "cpu", nodata: float | None = None
) -> Classifier:
    """Open a run folder. `device="auto"` chooses as the commands do. `nodata` takes the place of the run's own."""
    folder, chosen = Run(run), devices.choose_device(device)
    if (nodata := Settings.of({"nodata": nodata}).nodata) is not None:
        folder.config = folder.config.with_nodata(nodata)
    classifier = _of_task(folder.config.task, "Classifier")(folder, folder.config, folder.model(), chosen)
    if folder.has(METRICS):
        classifier.load_confidence()
    else:
        say(f"{folder} has not finished training, so its model may be poor; train --resume finishes it.")
    return classifier


def data_identity(run: Run) -> object:
    return _of_task(run.config.task, "Task").data_identity(run)


def _planned(data: Any, run: Run, settings: Settings) -> "Task":
    if settings.resume:
        say(f"{run} holds nothing to resume, so training starts afresh.")
    return _of_task("images" if settings.labels is None else "scene", "Task").plan(data, settings)


def _resumed(data: Any, run: Run, settings: Settings, ranks: Ranks) -> tuple["Task", "Checkpoint"]:
    from .training.checkpoint import Checkpoint

    # Only the first rank need see the folder.
    run.config, listing, checkpoint = ranks.on_first(lambda: (run.config, run.listing, Checkpoint.of(run)))
    if conflict := run.config.conflict(settings):
        raise InputError(f"{run} was started {conflict}; resume with its settings, or choose another --out")
    kind = _of_task(run.config.task, "Task")
    return kind.resume(data, settings, run.config, listing, run.model(checkpoint.weights)), checkpoint


def train(data: Any, out: str | os.PathLike[str], **options: Any) -> Classifier:
    """Train on `data` and save the run in the new folder `out`. Returns the classifier, on the CPU.

    `data` is the name of a data set, a path, `(X, y)` or a torch Dataset; with `labels` it is a hyperspectral
    cube. The options are the fields of `Settings`: the command line's flags, with `architecture` for `--set`.
    """
    began, run = monotonic(), Run(out)
    from .training.fit import announce, fit

    devices.keep_freed_memory()
    with joined_ranks(options.get("device")) as ranks, ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([ranks.device.index] if ranks.device.type == "cuda" else []))
        stack.enter_context(torch.enable_grad())
        with ranks.together():
            settings = Settings.of(options)
            stack.enter_context(devices.threads(settings.threads))
            is_new = not ranks.on_first(lambda: run.check_free(bool(settings.resume)))
            start: Any
            if is_new:
                task = _planned(data, run, settings)
                start = functools.partial(run.begin, task.config, task.data, task.arrays)
                ranks.check_same(task.config.split, OTHER_DATA)
                ranks.check_same(task.config.backbone, _SOME_WEIGHTS)
            ranks.on_first(lambda: stack.enter_context(run.claimed(is_new)))
            if not is_new:
                task, start = _resumed(data, run, settings, ranks)
        config, classifier = task.config, _of_task(task.name, "Classifier")
        try:
            announce(config, task.data, task.model, ranks)
            task.model.to(ranks.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            position = fit(run, config, task.lesson(ranks, is_new), start, ranks, began)
            trained = classifier(run, config, task.model, ranks.device)
            task.conclude(trained, position, ranks)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise InputError(
                f"out of memory on {ranks.device}: train again with a --batch-size below {config.recipe.batch_size}"
                f" or an --image-size below {max(config.preprocessing.shape[:2])}; {run} keeps its last checkpoint"
            ) from None
    trained.predictor.cpu()
    return trained


spell_out_options(train, lambda option: option.type)
