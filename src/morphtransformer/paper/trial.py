"""One of the paper's runs. It has a process of its own, so that its peak memory is its own and it can be stopped."""

import gc
import json
import statistics
import sys
from dataclasses import asdict
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import numpy as np
import torch

from .. import api
from ..data.collection import Collection, Source
from ..data.sources import open_source
from ..devices import choose_device, keep_freed_memory, peak_memory_mb, reset_peak_memory
from ..errors import InputError, printable
from ..exiting import skip_last_sweep
from ..files import write_json
from ..models import create_model, parameter_count
from ..run.folder import CONFIG, Run
from ..training.checkpoint import Checkpoint
from ..training.recipes import PAPER
from .budget import Pace, Size, Slot, size_for
from .figures import PUBLISHED, Result

RESULT = "result.json"
NO_TIME = 75  # the exit status when not even one step fits
_SAVED_PARAMETERS_A_SECOND = 1e7  # each is written four times: twice as a weight, and as AdamW's two moments
_SAVE_SECONDS = 0.05


class Trial(NamedTuple):
    folder: str
    name: str
    seed: int
    data: str
    epochs: int
    device: str | None
    slot: tuple[float, float] | None


def _thinned(part: Collection, count: int, at_least_one_of_each: bool) -> Collection:
    order = np.random.default_rng(0).permutation(len(part))
    if at_least_one_of_each:
        firsts = order[np.unique(np.array(part.labels)[order], return_index=True)[1]]
        order, count = np.concatenate([firsts, order[~np.isin(order, firsts)]]), max(count, len(firsts))
    return part.chosen(np.sort(order[:count]), f"part of {part.origin}")


def _pace(name: str, device: torch.device) -> Pace:
    published, batch = PUBLISHED[name], PAPER.batch_size
    keep_freed_memory()
    model = create_model(published.model, img_size=published.image_size)
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)

    def seconds(count: int) -> float:
        start = monotonic()
        images = torch.randn(count, published.image_size, published.image_size, 3, device=device)
        loss = model(images.permute(0, 3, 1, 2)).sum()
        loss.backward()
        optimiser.step()
        loss.item()  # waits for a GPU
        return monotonic() - start

    seconds(2)  # compiles
    pair = seconds(2)
    # Whole batches of a slow model would use up the time that is being shared out.
    step = pair * batch / 2 if pair > 0.5 else statistics.median(seconds(batch) for _ in range(3 if pair < 0.1 else 1))
    return Pace(step, _SAVE_SECONDS + parameter_count(model) / _SAVED_PARAMETERS_A_SECOND)


def _size(trial: Trial, whole: Size, device: torch.device) -> Size | None:
    if (run := Run(trial.folder)).has(CONFIG):
        split, recipe = run.config.split, run.config.recipe
        return Size(split.train_count, split.held_out_count, recipe.epochs or 0, recipe.seconds)
    if not trial.slot:
        return whole
    pace = _pace(trial.name, device)
    gc.collect()  # or the model that was timed would count towards the run's memory
    return size_for(whole, pace, monotonic(), Slot(*trial.slot))


def carry_out(trial: Trial) -> bool:
    """Whether there was time to."""
    source, device, published = open_source(trial.data), choose_device(trial.device), PUBLISHED[trial.name]
    if "test" not in source.parts:
        raise InputError(f"reproduce needs data with a test split, such as cifar10 or svhn, not {trial.data}")
    whole = Size(len(source.parts["train"]), len(source.parts["test"]), trial.epochs)
    if not (size := _size(trial, whole, device)):
        return False
    train = _thinned(source.parts["train"], size.train_images, True)
    test = _thinned(source.parts["test"], size.test_images, False)
    size, run = size._replace(train_images=len(train)), Run(trial.folder)
    reset_peak_memory(device)
    classifier = api.train(
        Source({"train": train, "test": test}, source.class_order), run.path, model=published.model,
        image_size=published.image_size, recipe="paper", epochs=None if size.seconds else size.epochs,
        time=size.seconds, seed=trial.seed, resume=run.has(CONFIG), device=device,
    )  # fmt: skip
    memory = peak_memory_mb(device)
    epochs = Checkpoint.of(run).position.step / size.steps_per_epoch if size.seconds else size.epochs
    result = Result(
        trial.name,
        trial.seed,
        len(train),
        len(test),
        len(train) == whole.train_images,
        epochs < whole.epochs or len(train) < whole.train_images or len(test) < whole.test_images,
        memory,
        str(device),
        classifier.metrics["accuracy"],
        run.history(),
        epochs % 1,
    )
    write_json(Path(trial.folder, RESULT), asdict(result))
    return True


if __name__ == "__main__":
    own = Trial(*json.loads(sys.argv[1]))
    if own.name == "Morph32":  # oneDNN takes longer to set up such small convolutions than torch takes to run them
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    try:
        sys.exit(0 if carry_out(own) else NO_TIME)
    except (InputError, OSError, KeyboardInterrupt) as error:
        sys.exit(printable(str(error)) or 130)
    finally:
        skip_last_sweep()
