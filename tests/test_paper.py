"""`reproduce`, and how it keeps to its time. The clock is a fake."""

import base64
import csv
import itertools
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from samples import arrays

from morphtransformer.paper import reproduce, trial
from morphtransformer.paper.budget import Pace, Size, Slot, size_for

pytestmark = pytest.mark.usefixtures("in_tmp")
CIFAR = Size(50_000, 10_000, 50)
STEPS = {"ViT-B/16": 35, "Morph224": 1.2, "Morph128": 0.4, "ResNet-18": 0.3, "Morph64": 0.1, "Morph32": 0.04}


@pytest.fixture
def toy():
    x, y = arrays(110, size=(8, 8))
    np.savez("toy.npz", x_train=x, y_train=y, x_test=x[:50] ^ 1, y_test=y[:50])
    return "toy.npz"


class Machine:
    """Stands in for the clock and for the runs' processes, which take `slowness` times as long as they expect."""

    def __init__(self, monkeypatch, slowness):
        self.now, self.slowness, self.finished = 1.0, slowness, []
        monkeypatch.setattr(reproduce, "monotonic", lambda: self.now)
        monkeypatch.setattr(reproduce, "write_figures", self.draw)
        monkeypatch.setattr(reproduce.subprocess, "run", self.run)

    def draw(self, out, data, results, left_out):
        self.now += 1
        return left_out

    def run(self, command, timeout, **_):
        job = trial.Trial(*json.loads(command[-1]))
        pace, seconds = Pace(STEPS[job.name], STEPS[job.name] / 4), 8
        if size := size_for(CIFAR, pace, self.now + seconds, Slot(*job.slot)):
            planned = size.seconds + pace.past_the_clock(size) if size.seconds else pace.whole_run(size)
            seconds += self.slowness * planned
        self.now += min(seconds, timeout)
        if seconds > timeout:
            raise subprocess.TimeoutExpired(command, timeout)
        self.finished += [job.name] * bool(size)
        return subprocess.CompletedProcess(command, 0 if size else trial.NO_TIME)


@pytest.mark.parametrize(
    ("seconds", "slowness", "runs"), [(1800, 1, 6), (300, 1, 6), (150, 1, 5), (40, 1, 2), (10, 1, 0), (1800, 20, 0)]
)
def test_the_time_is_used_and_never_overrun(monkeypatch, toy, seconds, slowness, runs):
    machine = Machine(monkeypatch, slowness)
    left_out = reproduce.reproduce(Path("out"), f"{seconds}s", toy, device="cpu")
    assert 0.85 * seconds * bool(runs) < machine.now - 1 < seconds
    assert machine.finished == list(STEPS)[6 - runs :]
    assert [re.match("Left out: (.*), seed 0, since", line)[1] for line in left_out] == list(STEPS)[: 6 - runs]


def test_the_whole_experiment_is_run_if_it_fits():
    assert size_for(CIFAR, Pace(0.01, 0.1), 0, Slot(10_000, 10_000)) == CIFAR


def test_a_shortened_run_is_labelled_and_drawn_beside_the_paper(monkeypatch, toy, no_report):
    monkeypatch.setattr(trial, "_pace", lambda *_: Pace(1, 0))
    monkeypatch.setattr(trial, "monotonic", lambda: 0)
    monkeypatch.setattr("morphtransformer.training.schedule.monotonic", itertools.count(0, 4).__next__)
    monkeypatch.setattr("morphtransformer.api.monotonic", lambda: 0)
    assert not trial.carry_out(trial.Trial("out/none", "Morph32", 0, toy, 50, "cpu", (2, 2)))
    assert trial.carry_out(trial.Trial("out/run", "Morph32", 0, toy, 50, "cpu", (70, 70)))
    result = reproduce.Result(**json.loads(Path("out/run/result.json").read_text()))
    steps = trial.Checkpoint.of(trial.Run("out/run")).position.step
    assert result.last_share and result.images_seen[-1] == pytest.approx(22 * steps)

    table = reproduce.write_figures(Path("out"), "cifar10", [result], ["Left out: ViT-B/16."])
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert all(
        f"shortened: {result.epochs:g} x 220 training" in text and "Left out: ViT" in text for text in (table, page)
    )
    pictures = [base64.b64decode(found).decode() for found in re.findall('base64,([^"]*)', page)]
    assert sum("Morph32, ours" in each and "Morph32, published" in each for each in pictures) == 1


def test_a_finished_run_is_not_run_again(monkeypatch, toy):
    monkeypatch.setenv("WORLD_SIZE", "2")  # as under torchrun, where the run must not wait for other ranks
    options = {"time": "1h", "data": toy, "epochs": 1, "models": ["Morph32"], "device": "cpu"}
    table = reproduce.reproduce(Path("out"), **options)
    monkeypatch.setattr(reproduce.subprocess, "run", None)
    assert "(1 x 220 training images, 50 test images)" in table == reproduce.reproduce(Path("out"), **options)
    (row,) = csv.DictReader(Path("out/results.csv").read_text().splitlines())
    assert (row["model"], row["shortened"], row["epochs"]) == ("Morph32", "False", "1")
