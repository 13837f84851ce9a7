"""Time `morph_nano` beside the same preset of another release, on this machine and by turns.

git archive d7ce15b src | tar -x -C /tmp/first
python benchmarks/releases.py /tmp/first/src [predicting training]

In training the small CNN takes a turn too: in plain torch, and on our fused kernels.
"""

import argparse
import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from common import RESULTS, hardware, record, seconds

import morphtransformer as mt

ARRAYS = [(1, 32), (1, 224), (1024, 32), (512, 64), (300, 100), (256, 128), (100, 224)]  # images, and pixels a side
CNNS = "small_cnn", "small_cnn_on_our_kernels"
TURNS = {"predicting": 15, "training": 5}
JOBS = {"predicting": {f"ms to predict {count} of {side} pixels": (count, side) for count, side in ARRAYS}}
JOBS["training"] = {"seconds for 40 steps of 256 images": ()}
SETTLING_SECONDS = 0.05  # the threads of the contender before are still spinning


def predicting(model: str, work: Path, count: int, side: int) -> Callable[[], float]:
    images = np.random.default_rng(0).integers(256, size=(max(count, 30), side, side, 3), dtype=np.uint8)
    classifier = mt.train((images[:30], np.arange(30) % 3), work, model=model, epochs=1, image_size=side, device="cpu")
    predict = functools.partial(classifier.predict, images[:count])
    predict()
    return lambda: 1000 * seconds(predict, repeats=40 if count == 1 else 1)


def training(model: str, work: Path) -> Callable[[], float]:
    if model != "morph_nano":
        import baselines  # noqa: F401 (it needs this release)
    noise = np.random.default_rng(0).integers(256, size=(2560, 32, 32, 3), dtype=np.uint8), np.arange(2560) % 10
    settings = {"model": model, "device": "cpu", "epochs": 4, "batch_size": 256, "holdout": 0}

    def train() -> float:
        return mt.train(noise, tempfile.mkdtemp(dir=work.parent), **settings).metrics["train_seconds"]

    train()  # compiles
    return train


def serve(part: str, model: str) -> None:
    """Answer each job's name with one timing of it."""
    prepare, ready, answers = {"predicting": predicting, "training": training}[part], {}, sys.stdout
    with tempfile.TemporaryDirectory() as work, contextlib.redirect_stdout(sys.stderr):
        for job in map(str.strip, sys.stdin):
            if job not in ready:
                ready[job] = prepare(model, Path(work, str(len(ready))), *JOBS[part][job])
            time.sleep(SETTLING_SECONDS)
            print(ready[job](), file=answers, flush=True)


def contender(part: str, model: str, source: Path) -> subprocess.Popen:
    """Two releases cannot share a process. Theirs stay open, so that turns are short and a slow spell hits both."""
    command, paths = [sys.executable, __file__, source, part, "--as", model], {"PYTHONPATH": str(source)}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | paths)


def timing(process: subprocess.Popen, job: str) -> float:
    print(job, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def compare(part: str, other: Path) -> None:
    own = Path(mt.__file__).parent.parent
    contenders = {"ours": ("morph_nano", own), "other_release": ("morph_nano", other)}
    contenders |= {name: (name, own) for name in CNNS if part == "training"}
    with contextlib.ExitStack() as stack:
        processes = {name: stack.enter_context(contender(part, *each)) for name, each in contenders.items()}
        for job in JOBS[part]:
            turns = [{name: timing(each, job) for name, each in processes.items()} for _ in range(TURNS[part])]
            medians = {name: statistics.median(turn[name] for turn in turns) for name in contenders}
            row = {"what": job, "hardware": hardware()} | medians
            record(RESULTS / "releases.csv", row, ("what", "hardware"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("parts", nargs="*", default=list(TURNS))
    parser.add_argument("--as", dest="model", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for part in arguments.parts:
        if arguments.model:
            serve(part, arguments.model)
        else:
            compare(part, arguments.source)
