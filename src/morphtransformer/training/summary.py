"""What a run has made of its data, to be read before the wait for training begins."""

import numpy as np
from rich.cells import cell_len

from ..data.splits import TrainingData
from ..run.config import RunConfig

_MOST_ROWS = 20


def _held_out(config: RunConfig) -> str:
    split = config.split
    if not split.held_out_count:
        return "Nothing is held out."
    if split.part in ("validation", "test"):
        return f"Held out: the data's own {split.part} split."
    share = split.held_out_count / (split.held_out_count + split.train_count)
    if config.task == "scene":
        return f"Held out: {share:.0%} of these."
    return f"Held out: {share:.0%} of the {'train split' if len(split.parts) > 1 else 'images'}, by whole groups."


def _table(data: TrainingData) -> list[str]:
    """Of many classes, the largest and the smallest, since that is where a stray one shows."""
    counts = np.stack(
        [np.bincount(side.targets, minlength=len(data.classes)) for side in (data.train, data.held_out)], 1
    )
    rows = [
        (name if name.isprintable() else repr(name), *each) for name, each in zip(data.classes, counts, strict=True)
    ]
    if len(rows) > _MOST_ROWS:
        order, half = np.argsort(-counts.sum(1), kind="stable"), _MOST_ROWS // 2 - 1
        others = (f"({len(rows) - 2 * half:,} more)", *counts[order[half:-half]].sum(0))
        rows = [*(rows[number] for number in order[:half]), others, *(rows[number] for number in order[-half:])]
    cells = [("class", "training", "held-out"), *((name, f"{train:,}", f"{held:,}") for name, train, held in rows)]
    width = max(cell_len(name) for name, _, _ in cells)
    return [f"  {name}{' ' * (width - cell_len(name))} {train:>9} {held:>9}" for name, train, held in cells]


def summary(config: RunConfig, data: TrainingData) -> str:
    height, width, channels = config.preprocessing.shape
    headline = (
        f"{config.split.train_count:,} training and {config.split.held_out_count:,} held-out images,"
        f" {len(config.classes)} classes, at {width} x {height} x {channels}."
    )
    return "\n".join([f"{headline} {_held_out(config)}", *_table(data)])
