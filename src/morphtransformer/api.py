"""`train` and `load`, for folders of images and for hyperspectral scenes alike."""

import functools
import os
from pathlib import Path
from time import monotonic
from typing import Any

import torch

from . import devices
from .errors import InputError
from .inference.classifier import Classifier, open_run
from .scenes.classifier import SceneClassifier


def load(run: str | os.PathLike[str], device: str | torch.device | None = "cpu") -> Classifier:
    """Open a run folder. `device="auto"` takes a GPU if there is one."""
    folder, config, model, chosen = open_run(run, device)
    return (SceneClassifier if config.scene else Classifier)(folder, config, model, chosen)


def train(
    data: Any,
    out: str | os.PathLike[str],
    *,
    model: str | None = None,
    epochs: int | None = None,
    time: str | float | None = None,
    image_size: int | None = None,
    seed: int | None = None,
    recipe: str | None = None,
    mixer: str | None = None,
    architecture: dict[str, Any] | None = None,
    pretrained: bool = False,
    backbone: str | None = None,
    init: str | os.PathLike[str] | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    holdout: float | None = None,
    flips: bool | None = None,
    labels: Any = None,
    split: str | None = None,
    resume: bool = False,
    device: str | torch.device | None = None,
    threads: int | None = None,
) -> Classifier:
    """Train on `data` and save the run in the new folder `out`. Returns the classifier, on the CPU.

    `data` is the name of a data set, a path, `(X, y)` or a torch Dataset; with `labels` it is a hyperspectral
    cube. The arguments are the command line's, and `architecture` is its `--set`. What is `None` follows from
    the data or, with `resume`, from the run.
    """
    began = monotonic()
    # Imported here to keep them out of the time that `predict` takes to start.
    from .scenes.problem import scene_problem
    from .training.problem import image_problem
    from .training.run import run_training
    from .training.settings import Settings, parse_time

    if split is not None and labels is None:
        raise InputError("--split is for hyperspectral scenes, which need --labels; for images use --holdout")
    settings = Settings(
        model=model,
        epochs=epochs,
        time=None if time is None else parse_time(time),
        image_size=image_size,
        seed=seed,
        recipe=recipe,
        mixer=mixer,
        architecture=architecture or None,
        pretrained=pretrained or None,
        backbone=backbone,
        init=None if init is None else str(Path(init).expanduser().resolve()),
        batch_size=batch_size,
        lr=lr,
        holdout=holdout,
        flips=flips,
        split=split,
    )
    pose = functools.partial(image_problem, data) if labels is None else functools.partial(scene_problem, data, labels)
    with devices.threads(threads):
        trained = run_training(pose, Path(out).expanduser(), settings, resume, device, began)
    kind = SceneClassifier if trained.config.scene else Classifier
    return kind(trained.run, trained.config, trained.model, torch.device("cpu"))
