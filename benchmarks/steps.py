"""A training step on a GPU: launched kernel by kernel, replayed as CUDA graphs, and compiled as well.

python benchmarks/steps.py [--compile] [--only morph_nano]
"""

import argparse
import functools
from pathlib import Path

import torch
from common import RESULTS, race, record, seconds

import morphtransformer as mt
from morphtransformer.run.recipe import Recipe
from morphtransformer.tasks.task import Task
from morphtransformer.training.optimisers import build_optimisers
from morphtransformer.training.ranks import Ranks
from morphtransformer.training.recipes import FAST, PAPER
from morphtransformer.training.step import ReplayedStep, Step

# Model, pixels a side, batch, recipe.
CASES = [
    ("morph_nano", 32, 256, FAST),
    ("morph_nano", 128, 32, FAST),
    ("morph_tiny", 32, 256, FAST),
    ("morph_small", 32, 256, FAST),
    ("morph_paper", 224, 22, PAPER),
    ("vit_base_patch16_224", 224, 22, PAPER),
]
DEVICE = torch.device("cuda")


def step_of(kind: type[Step], name: str, side: int, recipe: Recipe, compiled: bool = False) -> Step:
    model = mt.create_model(name, img_size=side).to(DEVICE, memory_format=torch.channels_last)
    precision = torch.bfloat16 if recipe.mixed_precision else torch.float32
    optimisers = build_optimisers(model, recipe, precision)
    learner = torch.compile(model, dynamic=False) if compiled else model
    return kind(learner, Task.judge, recipe.label_smoothing, optimisers, precision, Ranks(DEVICE))


def measure(name: str, side: int, batch: int, recipe: Recipe, compiled: bool) -> dict:
    images = torch.randn(batch, side, side, 3, device=DEVICE).permute(0, 3, 1, 2)
    labels = torch.randint(10, (batch,), device=DEVICE)
    steps = {"launched": step_of(Step, name, side, recipe), "replayed": step_of(ReplayedStep, name, side, recipe)}
    if compiled:
        steps["compiled"] = step_of(ReplayedStep, name, side, recipe, compiled=True)
    calls = {way: functools.partial(step, images, labels, 0.1) for way, step in steps.items()}
    starts = {f"{way}_start_seconds": 4 * seconds(call, 4) for way, call in calls.items()}
    return {"model": name, "side": side, "batch": batch} | race(calls) | starts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--only", default="", help="models whose name holds this text")
    parser.add_argument("--out", type=Path, default=RESULTS / "gpu" / "steps.csv")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    for case in CASES:
        if arguments.only in case[0]:
            record(arguments.out, measure(*case, arguments.compile), ("model", "side"), "cuda")
