"""The paper's experiments, and its figures 2 to 5 beside the published numbers.

Each run has a process of its own, so that its peak memory is its own.
"""

import json
import statistics
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import torch

from .. import api
from ..data.collection import Collection, Source
from ..data.sources import open_source
from ..devices import choose_device, peak_memory_mb, reset_peak_memory
from ..errors import InputError, listed, printable
from ..files import write_json
from ..models import create_model
from ..outputs import check_replaceable
from ..progress import say
from ..run.folder import CONFIG, Run, reading
from ..settings import parse_time
from ..training.recipes import PAPER
from .figures import FILES, PUBLISHED, Result, write_figures

_PLAN, _RESULT = "plan.json", "result.json"
_START_SECONDS = 8.0  # of a run's process, which imports torch and reads the data
_SHORT_EPOCHS = 5  # a shortened run keeps this many points for its curves, if it can


@dataclass(frozen=True)
class Plan:
    data: str
    epochs: int
    seconds: float | None


def _thinned(part: Collection, count: int, at_least_one_of_each: bool) -> Collection:
    order = np.random.default_rng(0).permutation(len(part))
    if at_least_one_of_each:
        firsts = order[np.unique(np.array(part.labels)[order], return_index=True)[1]]
        order, count = np.concatenate([firsts, order[~np.isin(order, firsts)]]), max(count, len(firsts))
    return part.chosen(np.sort(order[:count]), f"part of {part.origin}")


def _step_seconds(name: str, device: torch.device) -> float:
    """Only to size a shortened run. It is never reported."""
    published, batch = PUBLISHED[name], PAPER.batch_size
    model = create_model(published.model, img_size=published.image_size).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)

    def seconds(count: int) -> float:
        start = monotonic()
        loss = model(torch.randn(count, 3, published.image_size, published.image_size, device=device)).sum()
        loss.backward()
        optimiser.step()
        loss.item()
        return monotonic() - start

    seconds(2)  # compiles
    if (pair := seconds(2)) > 0.5:  # whole batches would use up the time that is being shared out
        return pair * batch / 2
    return statistics.median(seconds(batch) for _ in range(3))


def _train_one(folder: Path, name: str, seed: int, plan: Plan, seconds: float | None, device: str | None) -> None:
    deadline, source, batch = monotonic() + (seconds or 0), open_source(plan.data), PAPER.batch_size
    if "test" not in source.parts:
        raise InputError(f"reproduce needs data with a test split, such as cifar10 or svhn, not {plan.data}")
    train, test = source.parts["train"], source.parts["test"]
    sizes = {"epochs": plan.epochs, "train_images": len(train), "test_images": len(test)}
    if (folder / CONFIG).exists():
        config = Run(folder).config
        counts = config.recipe.epochs or 1, config.split.train_count, config.split.held_out_count
        sizes = dict(zip(sizes, counts, strict=True))
    elif seconds is not None:
        step = _step_seconds(name, choose_device(device))
        steps = max(1, int((deadline - monotonic()) / step / 1.8))  # the rest is for scoring and checkpoints
        epochs = min(plan.epochs, max(min(_SHORT_EPOCHS, 1 + steps // 20), steps * batch // len(train)))
        counts = (epochs, min(len(train), steps // epochs * batch), min(len(test), max(batch, steps * batch // 2)))
        sizes = dict(zip(sizes, counts, strict=True))
    parts = {"train": _thinned(train, sizes["train_images"], True), "test": _thinned(test, sizes["test_images"], False)}
    published = PUBLISHED[name]
    reset_peak_memory(choose_device(device))
    classifier = api.train(
        Source(parts, source.class_order), folder, model=published.model, image_size=published.image_size,
        recipe="paper", epochs=sizes["epochs"], seed=seed, resume=(folder / CONFIG).exists(), device=device,
    )  # fmt: skip
    result = Result(
        name,
        seed,
        len(parts["train"]),
        len(parts["test"]),
        len(parts["train"]) == len(train),
        sizes["epochs"] < plan.epochs or len(parts["train"]) < len(train) or len(parts["test"]) < len(test),
        peak_memory_mb(choose_device(device)),
        str(choose_device(device)),
        classifier.metrics["accuracy"],
        Run(folder).history(),
    )
    write_json(folder / _RESULT, asdict(result))


def _agree_on(plan: Plan, out: Path) -> None:
    if (out / _PLAN).exists():
        with reading(out / _PLAN):
            earlier = Plan(**json.loads((out / _PLAN).read_bytes()))
        if (earlier.data, earlier.epochs, earlier.seconds is None) != (plan.data, plan.epochs, plan.seconds is None):
            raise InputError(
                f"{out} was started with other --data, --epochs or --time; repeat them, or choose another --out"
            )
    elif out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty; choose a new folder for --out")
    else:
        open_source(plan.data)  # downloads, or fails, before the folder is made
        out.mkdir(parents=True, exist_ok=True)
        write_json(out / _PLAN, asdict(plan))


def reproduce(
    out: Path,
    time: str | None = None,
    data: str = "cifar10",
    seeds: int | None = None,
    epochs: int = 50,
    models: list[str] | None = None,
    device: str | None = None,
) -> str:
    """Runs what `out` does not hold yet, writes the figures after each run, and returns them as a table."""
    began, plan = monotonic(), Plan(data, epochs, None if time is None else parse_time(time))
    if unknown := [name for name in models or () if name not in PUBLISHED]:
        raise InputError(f"the paper has no {listed(unknown)}; choose from {', '.join(PUBLISHED)}")
    if epochs < 1 or (seeds is not None and seeds < 1):
        raise InputError("--epochs and --seeds must be at least 1")
    choose_device(device)
    _agree_on(plan, out)
    for name in FILES:
        check_replaceable(out / name, "reproduce")
    folders = {
        out / f"{name.replace('/', '')}-seed{seed}": (name, seed)
        for seed in range(seeds or (1 if time else 3))
        for name in models or PUBLISHED
    }

    def figures() -> str:
        results = [Result(**json.loads(path.read_bytes())) for path in sorted(out.glob(f"*/{_RESULT}"))]
        return write_figures(out, plan.data, results)

    waiting = [folder for folder in folders if not (folder / _RESULT).exists()]
    waiting.sort(key=lambda folder: (folders[folder][1], not folders[folder][0].startswith("ViT")))  # it may overrun
    for number, folder in enumerate(waiting):
        say("{}, seed {}".format(*folders[folder]))
        share = plan.seconds and (plan.seconds - (monotonic() - began)) / (len(waiting) - number) - _START_SECONDS
        job = json.dumps([str(folder), *folders[folder], asdict(plan), share, device])
        if subprocess.run([sys.executable, "-m", __name__, job], check=False).returncode:
            raise InputError(f"the run in {folder} stopped; the same command goes on from where it was")
        figures()
    return figures()


if __name__ == "__main__":
    _job: list[Any] = json.loads(sys.argv[1])
    try:
        _train_one(Path(_job[0]), _job[1], _job[2], Plan(**_job[3]), _job[4], _job[5])
    except (InputError, OSError, KeyboardInterrupt) as error:
        sys.exit(printable(str(error)) or 130)
