"""The paper's experiments, and its figures 2 to 5 beside the published numbers."""

import json
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from time import monotonic

from ..data.sources import open_source
from ..devices import choose_device
from ..errors import InputError, listed
from ..files import write_json
from ..launch import lone_environment
from ..outputs import check_replaceable
from ..progress import say
from ..run.folder import reading
from ..settings import parse_time
from .budget import next_slot
from .figures import FILES, PUBLISHED, Result, write_figures
from .trial import NO_TIME, RESULT, Trial

_PLAN = "plan.json"
# What the slow ones cannot use passes on, and the last can stop closest to the end.
_SLOWEST_FIRST = ("ViT-B/16", "Morph224", "Morph128", "ResNet-18", "Morph64", "Morph32")
_EXIT_SECONDS = 2.0  # and the interpreter's start, which no clock of ours sees


@dataclass(frozen=True)
class Plan:
    data: str
    epochs: int
    seconds: float | None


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


def _in_own_process(trial: Trial) -> str | None:
    """Gives the reason if it has no result."""
    command = [sys.executable, "-m", f"{__package__}.trial", json.dumps(trial)]
    patience = trial.slot and trial.slot[1] - monotonic()
    try:
        status = subprocess.run(command, env=lone_environment(), timeout=patience, check=False).returncode
    except subprocess.TimeoutExpired:
        return None if Path(trial.folder, RESULT).exists() else "it was stopped when its time ran out"
    if status not in (0, NO_TIME):
        raise InputError(f"the run in {trial.folder} stopped; the same command goes on from where it was")
    return "the time cannot hold one step of it, with its scoring" if status else None


def _in_its_share(trial: Trial, end: float, runs: int) -> str | None:
    slot = next_slot(monotonic(), end, runs)
    return _in_own_process(trial._replace(slot=slot)) if slot else "there was no time to start it"


def reproduce(
    out: Path,
    time: str | None = None,
    data: str = "cifar10",
    seeds: int | None = None,
    epochs: int = 50,
    models: list[str] | None = None,
    device: str | None = None,
    began: float | None = None,
) -> str:
    """Runs what `out` does not hold yet, writes the figures after each run, and returns them as a table.

    `time` counts from `began`, a reading of the monotonic clock.
    """
    began, plan = began or monotonic(), Plan(data, epochs, None if time is None else parse_time(time))
    if unknown := [name for name in models or () if name not in PUBLISHED]:
        raise InputError(f"the paper has no {listed(unknown)}; choose from {', '.join(PUBLISHED)}")
    if epochs < 1 or (seeds is not None and seeds < 1):
        raise InputError("--epochs and --seeds must be at least 1")
    choose_device(device)
    _agree_on(plan, out)
    for name in FILES:
        check_replaceable(out / name, "reproduce")
    trials = [
        Trial(str(out / f"{name.replace('/', '')}-seed{seed}"), name, seed, data, epochs, device, None)
        for seed in range(seeds or (1 if time else 3))
        for name in dict.fromkeys(models or PUBLISHED)
    ]
    waiting = [trial for trial in trials if not Path(trial.folder, RESULT).exists()]
    if time:
        waiting.sort(key=lambda trial: _SLOWEST_FIRST.index(trial.name))
    left_out: list[str] = []

    def figures() -> str:
        results = [Result(**json.loads(path.read_bytes())) for path in sorted(out.glob(f"*/{RESULT}"))]
        return write_figures(out, plan.data, results, left_out)

    before, table = monotonic(), figures()
    closing = monotonic() - before + _EXIT_SECONDS  # this first drawing also imports, so the last takes no longer
    for number, trial in enumerate(waiting):
        say(title := f"{trial.name}, seed {trial.seed}")
        if plan.seconds:
            reason = _in_its_share(trial, began + plan.seconds - closing, len(waiting) - number)
        else:
            reason = _in_own_process(trial)
        if reason:
            left_out.append(f"Left out: {title}, since {reason}.")
            say(left_out[-1])
        if not reason or trial is waiting[-1]:
            table = figures()
    return table
