"""CIFAR-10 as a folder of PNGs, from scratch and against the clock: our command beside ultralytics' classifier.

    pip install ultralytics
    python benchmarks/rival.py [--seconds 100] [--only TEXT]

Both train on the training folder and are scored once, on the test folder. The seconds cover reading the files and
training.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import torch
from common import RESULTS, record
from torchvision.datasets import CIFAR10

import morphtransformer as mt
from morphtransformer.data.cache import data_folder

NETWORK = "yolo26n-cls.yaml"
MILD = {"auto_augment": None, "erasing": 0.0, "scale": 0.1, "hsv_h": 0.0, "hsv_s": 0.0, "hsv_v": 0.0}
TUNED = MILD | {"batch": 128, "optimizer": "AdamW", "lr0": 0.002, "warmup_epochs": 0.2, "warmup_bias_lr": 0.0}
RIVALS = {
    "ultralytics, defaults": {"imgsz": 32},
    **{f"ultralytics, tuned, {side}": TUNED | {"imgsz": side} for side in (32, 64)},
}
WATCHED_IMAGES = 100


def write_folders(root: Path) -> None:
    """ultralytics scores `val` after each epoch and keeps the best, so that is a few of the training images."""
    train, test = (list(CIFAR10(data_folder(), part, download=True)) for part in (True, False))
    for name, images in {"train": train, "val": train[:WATCHED_IMAGES], "test": test}.items():
        for number, (image, label) in enumerate(images):
            (folder := root / name / str(label)).mkdir(parents=True, exist_ok=True)
            image.save(folder / f"{number}.png")


def ours(root: Path, seconds: float) -> dict:
    start = time.perf_counter()
    classifier = mt.train(root / "train", root / "run", model="morph_nano", flips=True, holdout=0, time=seconds)
    return {"seconds": time.perf_counter() - start, "accuracy": classifier.evaluate(root / "test")["accuracy"]}


def rival(root: Path, seconds: float, settings: dict) -> dict:
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(root)}  # no telemetry, and no settings left behind
    threads = torch.get_num_threads()
    from ultralytics import YOLO

    model, start = YOLO(NETWORK), time.perf_counter()
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(threads))  # it would leave a core idle
    shared = {"data": str(root), "device": "cpu", "project": str(root / "runs"), "plots": False}
    model.train(time=seconds / 3600, pretrained=False, **shared, **settings)
    taken = time.perf_counter() - start
    scores = YOLO(model.trainer.last).val(split="test", imgsz=settings["imgsz"], batch=256, **shared)
    return {"seconds": taken, "accuracy": scores.top1}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=100)
    parser.add_argument("--only", default="", help="runs whose name holds this text")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        write_folders(root := Path(work))
        for name in ("morph_nano", *RIVALS):
            if given.only in name:
                figures = rival(root, given.seconds, RIVALS[name]) if name in RIVALS else ours(root, given.seconds)
                record(RESULTS / "rival.csv", {"run": name} | figures, ("run",))
