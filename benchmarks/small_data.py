"""Small real data, over five seeds, with default settings.

    python benchmarks/small_data.py images FOLDER [--per-class 10] [--backbone resnet18.a1_in1k]
    python benchmarks/small_data.py scene CUBE MAP [--split random]

A folder is also given to the usual tool, logistic regression on frozen ResNet-18 features, on the same splits.
The seconds are CPU seconds.
"""

import argparse
import csv
import functools
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
from common import RESULTS, record
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import morphtransformer as mt
from morphtransformer.data.sources.folders import read_folder

KEYS = ("data", "setting", "seed")


@functools.cache
def resnet() -> tuple:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    return model, timm.data.create_transform(**timm.data.resolve_model_data_config(model))


@functools.cache
@torch.no_grad()
def features(path: str) -> np.ndarray:
    model, transform = resnet()
    return model(transform(Image.open(path).convert("RGB"))[None])[0].numpy()


def frozen_baseline(run: Path) -> float:
    """Its regularisation is chosen by cross-validation on the training images."""
    rows = list(csv.DictReader((run / "split.csv").read_text().splitlines()))
    x, y = np.stack([features(row["path"]) for row in rows]), np.array([row["label"] for row in rows])
    trains = np.array([row["part"] == "train" for row in rows])
    probe = make_pipeline(StandardScaler(), LogisticRegressionCV(Cs=np.geomspace(1e-3, 10, 5), cv=3, max_iter=500))
    return float(probe.fit(x[trains], y[trains]).score(x[~trains], y[~trains]))


def measure(data: Path, setting: str, seed: int, settings: dict) -> None:
    with tempfile.TemporaryDirectory() as run:
        start = time.process_time()
        classifier = mt.train(data, run, seed=seed, device="cpu", **settings)
        row = {"data": data.stem, "setting": setting, "seed": seed, "seconds": time.process_time() - start}
        row |= {"train_count": classifier.config.split.train_count}
        row |= {
            key: classifier.metrics.get(key) for key in ("count", "accuracy", "average_accuracy", "kappa", "overlap")
        }
        row["baseline"] = None if "labels" in settings else frozen_baseline(Path(run))
    record(RESULTS / "small_data.csv", row, KEYS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("images", "scene"))
    parser.add_argument("data", type=Path)
    parser.add_argument("labels", nargs="?")
    parser.add_argument("--per-class", type=int, help="training images; the classes must be of one size")
    parser.add_argument("--backbone")
    parser.add_argument("--split", default="disjoint")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    if arguments.kind == "scene":
        setting, settings = arguments.split, {"labels": arguments.labels, "split": arguments.split}
    else:
        setting, settings = f"80/20, {arguments.backbone or 'from scratch'}", {"backbone": arguments.backbone}
        if arguments.per_class:
            labels = read_folder(arguments.data).parts["train"].labels
            setting = setting.replace("80/20", f"{arguments.per_class} a class")
            settings["holdout"] = 1 - arguments.per_class * len(set(labels)) / len(labels)
    for seed in range(5):
        measure(arguments.data, setting, seed, settings)
