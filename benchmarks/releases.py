"""Time `morph_nano` beside the same preset of another release, on this machine and by turns.

git archive d7ce15b src | tar -x -C /tmp/first
python benchmarks/releases.py /tmp/first/src [predicting training]

Training is two epochs on CIFAR-10, and the small CNN takes a turn too: in plain torch, and on our fused kernels.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import RESULTS, race, record

import morphtransformer as mt

ARRAYS = [(1, 32), (2048, 32), (1024, 64), (512, 128), (128, 224)]  # images, and pixels a side
CNNS = "small_cnn", "small_cnn_on_our_kernels"
TURNS = {"predicting": 4, "training": 1}


def predicting(model: str, work: Path) -> dict[str, float]:
    taken = {}
    for count, side in ARRAYS:
        images = np.random.default_rng(0).integers(256, size=(max(count, 30), side, side, 3), dtype=np.uint8)
        labelled = images[:30], np.arange(30) % 3
        classifier = mt.train(labelled, work / f"{count}-{side}", model=model, epochs=1, image_size=side, device="cpu")
        taken |= race({f"ms to predict {count} of {side} pixels": lambda c=classifier, x=images[:count]: c.predict(x)})
    return taken


def training(model: str, work: Path) -> dict[str, float]:
    if model != "morph_nano":
        import baselines  # noqa: F401 (it needs this release)
    settings = {"model": model, "device": "cpu"}
    noise = np.random.default_rng(0).integers(256, size=(320, 32, 32, 3), dtype=np.uint8), np.arange(320) % 10
    mt.train(noise, work / "warm", epochs=3, batch_size=256, **settings)  # compiles
    return {"seconds an epoch": mt.train("cifar10", work / "run", epochs=2, **settings).metrics["train_seconds"] / 2}


def in_own_process(part: str, model: str, source: Path) -> dict[str, float]:
    command = [sys.executable, __file__, source, part, "--as", model]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(source)}).splitlines()[-1])


def compare(part: str, other: Path) -> None:
    own = Path(mt.__file__).parent.parent
    contenders = {"ours": ("morph_nano", own), "other_release": ("morph_nano", other)}
    contenders |= {name: (name, own) for name in CNNS if part == "training"}
    turns = [{name: in_own_process(part, *each) for name, each in contenders.items()} for _ in range(TURNS[part])]
    for what in turns[0]["ours"]:
        medians = {name: statistics.median(turn[name][what] for turn in turns) for name in contenders}
        record(RESULTS / "releases.csv", {"what": what} | medians, ("what",))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("parts", nargs="*", default=list(TURNS))
    parser.add_argument("--as", dest="model", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for part in arguments.parts:
        if arguments.model:
            with tempfile.TemporaryDirectory() as work:
                print(json.dumps({"predicting": predicting, "training": training}[part](arguments.model, Path(work))))
        else:
            compare(part, arguments.source)
