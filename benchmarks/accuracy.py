"""Accuracy and training time on public data, from scratch, single view, last epoch.

python benchmarks/accuracy.py headline race ablation [--threads 1] [--only TEXT]
python benchmarks/accuracy.py gpu --device cuda --out benchmarks/results/gpu/accuracy.csv
"""

import argparse
import tempfile
from pathlib import Path

import baselines  # noqa: F401
import torch
from common import RESULTS, record

import morphtransformer as mt

VALIDATION = {"data": "cifar10", "holdout": 0.1, "epochs": 3}  # never reads the test split
WIDE_ENTRIES = {"entry_kernel": 3}  # as on large images
PAPER = {"data": "cifar10", "model": "morph_paper", "recipe": "paper"}
PRESETS = "morph_nano", "morph_tiny", "morph_small"
SEEDS = range(3)
RACE_SECONDS = 160  # over twice what the small CNN needs for 88%, on two threads with bfloat16
PEER_RATES = {"small_cnn": 0.1, "compact_transformer": 0.035, "resnet18": 0.14}  # the best tried, on validation data
SWITCHES = {
    "morphology": {},
    "average pool": {"mixer": "avgpool"},
    "across channels": {"across_channels": True},
    "convolution after each operation": {"conv_after": True},
    "fixed 3 x 3 kernels": {"kernel_sizes": 3},
    "dilation alone": {"operations": "dilation"},
    "erosion alone": {"operations": "erosion"},
}


def _racer(model: str, **budget: int) -> dict:
    return {"data": "cifar10", "model": model, "lr": PEER_RATES.get(model)} | budget


SUITES: dict[str, dict[str, dict]] = {
    "headline": {
        "digits": {"data": "digits"},
        **{
            f"{data}, seed {seed}": {"data": data, "seed": seed}
            for data in ("cifar10", "fashion-mnist")
            for seed in SEEDS
        },
        "cifar10, 40 epochs": {"data": "cifar10", "epochs": 40, "architecture": WIDE_ENTRIES},
        "morph_tiny, cifar10, 5 epochs": {"data": "cifar10", "model": "morph_tiny", "epochs": 5},
    },
    "race": {
        **{
            f"{model}, {epochs} epochs, seed {seed}": _racer(model, epochs=epochs, seed=seed)
            for epochs in (4, 5)
            for seed in SEEDS
            for model in ("morph_nano", "small_cnn")
        },
        **{f"{model}, timed": _racer(model, time=RACE_SECONDS) for model in ("compact_transformer", "resnet18")},
        "compact_transformer, 127 seconds": _racer("compact_transformer", time=127),
    },
    "gpu": {
        **{f"{model}, 150 epochs": {"data": "cifar10", "model": model, "epochs": 150} for model in PRESETS},
        **{f"Morph{side}, 50 epochs": PAPER | {"image_size": side} for side in (32, 64, 128, 224)},
    },
    "ablation": {
        f"{name}, seed {seed}": VALIDATION | {"architecture": WIDE_ENTRIES | changes, "seed": seed}
        for name, changes in SWITCHES.items()
        for seed in (SEEDS if name == "morphology" else [0])
    },
}


def measure(suite: str, name: str, settings: dict, device: str, out: Path) -> None:
    with tempfile.TemporaryDirectory() as run:
        metrics = mt.train(out=run, device=device, **settings).metrics
    figures = {key: metrics[key] for key in ("accuracy", "count", "train_seconds", "parameters")}
    record(out, {"suite": suite, "run": name, "seed": settings.get("seed", 0)} | figures, ("suite", "run"), device)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--only", default="", help="runs whose name holds this text")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=RESULTS / "accuracy.csv")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    for suite in arguments.suites:
        for name, settings in SUITES[suite].items():
            if arguments.only in name:
                measure(suite, name, settings, arguments.device, arguments.out)
