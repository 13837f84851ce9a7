"""morph_nano beside networks in which something else does the morphology's work. Default settings, from scratch.

    python benchmarks/ablation.py paths.npz --flips --time 300
    python benchmarks/ablation.py FOLDER --per-class 5
    python benchmarks/ablation.py TABLE.csv      # with the columns path, label, group and fold; a seed takes one fold
    python benchmarks/ablation.py cifar10
    python benchmarks/ablation.py                # prints the table of what has been run

A run that is already in the results is skipped, so a long ablation can be done in parts, or by several processes.
"""

import argparse
import itertools
import math
import statistics
import tempfile
from pathlib import Path

import torch
from common import RESULTS, record
from default_model import holdout_leaving, rows_of, table_of

import morphtransformer as mt

NETWORKS = {
    "morphology": {},
    "depthwise convolution": {"mixer": "conv"},
    "max pool": {"mixer": "maxpool"},
    "attention": {"mixer": "attention"},
    "identity": {"mixer": "identity"},
    "downsampling by max pool": {"downsample": "maxpool"},
    "downsampling by convolution": {"downsample": "conv"},
    "no morphology": {"mixer": "conv", "downsample": "conv"},
}
# What large colour photos get. It also trains on shrunk images first.
PLAIN_STEM = {"plain stem": {"traces": 0, "residues": False, "grey": False, "entry_kernel": 3}}
KEYS = ("data", "setting", "network", "tuning", "seed")
SETTING = ("per_class", "time", "epochs", "flips", "threads", "device")  # only runs alike in these are compared
TUNED = ("lr", "batch_size")
GOAL = 0.95


def seconds_to_goal(run: Path) -> float:
    """To the end of the first epoch that reached it."""
    epochs = rows_of(run / "history.csv")
    ends = itertools.accumulate(float(epoch["seconds"]) for epoch in epochs)
    reached = (end for end, epoch in zip(ends, epochs, strict=True) if float(epoch["held_out_accuracy"]) >= GOAL)
    return next(reached, math.inf)


def measure(arguments: argparse.Namespace, network: str, seed: int, folder: Path) -> dict:
    data = arguments.data
    settings = {name: getattr(arguments, name) for name in ("time", "epochs", "flips", "device", *TUNED)}
    settings["architecture"] = (NETWORKS | PLAIN_STEM)[network]
    if arguments.per_class:
        settings["holdout"] = holdout_leaving(arguments.per_class, data)
    if data.suffix == ".csv":
        folds = sorted({row["fold"] for row in rows_of(data)})
        data, _ = table_of(data, folds[seed % len(folds)], 0, seed, folder)
    trained = mt.train(str(data), folder / "run", model="morph_nano", seed=seed, **settings)
    figures = {name: trained.metrics[name] for name in ("balanced_accuracy", "count", "train_seconds", "parameters")}
    return figures | {"seconds_to_95": seconds_to_goal(trained.run)}


def run(arguments: argparse.Namespace) -> None:
    setting, tuning = (
        " ".join(f"{name}={value}" for name in names if (value := getattr(arguments, name)))
        for names in (SETTING, TUNED)
    )
    for seed, network in itertools.product(arguments.seeds, arguments.networks):
        row = {"data": arguments.data.stem, "setting": setting, "network": network, "tuning": tuning, "seed": seed}
        done = rows_of(arguments.out) if arguments.out.exists() else []
        if not any(all(old[key] == str(row[key]) for key in KEYS) for old in done):
            with tempfile.TemporaryDirectory() as folder:
                record(arguments.out, row | measure(arguments, network, seed, Path(folder)), KEYS, arguments.device)


def summarise(rows: list[dict]) -> None:
    """A seed gives every network the same split, so the standard error is that of the seeds' differences."""
    runs: dict[tuple[str, str, str], dict[str, dict]] = {}
    for row in rows:
        runs.setdefault((f"{row['data']}, {row['setting']}", row["tuning"], row["network"]), {})[row["seed"]] = row
    for (data, tuning, network), by_seed in sorted(runs.items()):
        scores, ours = (
            {seed: 100 * float(row["balanced_accuracy"]) for seed, row in each.items()}
            for each in (by_seed, runs.get((data, "", "morphology"), {}))
        )
        seconds, to_goal = (
            statistics.median(float(row[name]) for row in by_seed.values())
            for name in ("train_seconds", "seconds_to_95")
        )
        line = f"{data}: {network:28} {tuning:14} {len(scores)} seeds  {statistics.mean(scores.values()):5.1f}%"
        line += f"  worst {min(scores.values()):5.1f}%  {seconds:4.0f} s, {to_goal:4.0f} to 95%"
        leads = [ours[seed] - scores[seed] for seed in ours.keys() & scores.keys()]
        if len(leads) > 1 and any(leads):
            line += f"  our lead {statistics.mean(leads):+.1f} ± {statistics.stdev(leads) / math.sqrt(len(leads)):.1f}"
        print(line)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--per-class", type=int, help="training images; the classes must be of one size")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS | PLAIN_STEM, default=list(NETWORKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--time", type=float, help="seconds")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--flips", action="store_const", const=True)
    parser.add_argument("--lr", type=float)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=RESULTS / "ablation.csv")
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    if given.data:
        run(given)
    summarise(rows_of(given.out))
