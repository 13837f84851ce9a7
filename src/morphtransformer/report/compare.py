"""Runs side by side. Those that differ only in their seed form a group."""

import itertools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..run.config import RunConfig
from ..run.folder import Run
from .pages import last_name, write_page
from .pictures import COLOURS, Line, line_chart


@dataclass
class Group:
    config: RunConfig
    colour: str
    runs: list[Path] = field(default_factory=list)
    metrics: list[dict[str, Any]] = field(default_factory=list)
    histories: list[list[dict[str, Any]]] = field(default_factory=list)

    @property
    def name(self) -> str:
        others = {name: value for name, value in self.config.settings.items() if name not in ("model", "seed")}
        others |= {"init": last_name(others["init"])} if "init" in others else {}
        return ", ".join([self.config.model, *(f"{name} {value}" for name, value in others.items())])

    def mean(self, figure: str) -> float | None:
        values = [metrics[figure] for metrics in self.metrics]
        return None if None in values else statistics.mean(values)

    @property
    def accuracy(self) -> str:
        """The mean, with the standard deviation between runs."""
        if (mean := self.mean("accuracy")) is None:
            return "n/a"
        values = [metrics["accuracy"] for metrics in self.metrics]
        return f"{mean:.2%}" + (f" ± {100 * statistics.stdev(values):.2f}" if len(values) > 1 else "")


def _variant(config: RunConfig) -> list[object]:
    """The settings stand for the recipe, because a seed moves the number of training examples, and so its defaults."""
    told_below = ("seed", "model", "mixer", "architecture", "image_size", "recipe", "flips", "holdout")
    others = {name: value for name, value in config.settings.items() if name not in told_below}
    recipe, split = config.recipe, config.split
    holdout = split.fraction or config.settings.get("holdout")
    return [config.title, config.architecture, config.preprocessing.shape, recipe.name, recipe.flips, holdout, others]


def grouped(paths: Sequence[Path], data_identity: Callable[[Run], object]) -> list[Group]:
    groups: dict[str, Group] = {}
    for run in map(Run, {path.resolve(): path for path in paths}.values()):
        alike = repr([data_identity(run), run.config.classes, _variant(run.config)])
        group = groups.setdefault(alike, Group(run.config, COLOURS[len(groups) % len(COLOURS)]))
        group.runs.append(run.path)
        group.metrics.append(run.metrics())
        group.histories.append(run.history())
    return list(groups.values())


def curves(groups: Sequence[Group], column: str, against_time: bool = False) -> str:
    lines = []
    for group in groups:
        for history in group.histories:
            x = list(itertools.accumulate(row["seconds"] if against_time else 1 for row in history))
            lines.append(Line(x, [row[column] for row in history], group.colour))
    label = column.replace("held_out_", "held-out ").replace("train_", "training ")
    return line_chart(lines, "seconds" if against_time else "epoch", label)


def table(groups: Sequence[Group]) -> str:
    rows = [("accuracy", "runs", "seconds", "parameters", "model", "data")]
    for group in groups:
        figures = f"{group.mean('train_seconds'):,.0f}", f"{group.mean('parameters'):,.0f}"
        rows.append((group.accuracy, str(len(group.runs)), *figures, group.name, group.config.data))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows
    )


def write_comparison(groups: Sequence[Group], path: Path) -> None:
    charts = [
        curves(groups, column, timed) for column in ("held_out_accuracy", "train_loss") for timed in (False, True)
    ]
    write_page(path, "compare.html", title="Runs compared", groups=groups, charts=charts)
