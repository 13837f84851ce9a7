"""A hyperspectral scene, over five seeds, with default settings. The seconds are CPU seconds.

python benchmarks/scenes.py CUBE MAP [--split random]
"""

import argparse
import tempfile
import time
from pathlib import Path

from common import RESULTS, record

import morphtransformer as mt

FIGURES = ("count", "accuracy", "average_accuracy", "kappa", "overlap")


def measure(cube: Path, labels: Path, split: str, seed: int) -> None:
    with tempfile.TemporaryDirectory() as run:
        start = time.process_time()
        classifier = mt.train(cube, run, labels=labels, split=split, seed=seed, device="cpu")
        row = {"data": cube.stem, "setting": split, "seed": seed, "seconds": time.process_time() - start}
        row |= {"train_count": classifier.config.split.train_count} | {key: classifier.metrics[key] for key in FIGURES}
    record(RESULTS / "scenes.csv", row, ("data", "setting", "seed"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cube", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--split", default="disjoint")
    arguments = parser.parse_args()
    for seed in range(5):
        measure(arguments.cube, arguments.labels, arguments.split, seed)
