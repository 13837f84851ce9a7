"""Runs side by side. Those that differ only in their seed form a group."""

import itertools
import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..inference import run_folder
from ..inference.run_folder import RunConfig
from .pages import write_page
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
        return ", ".join([self.config.model.name, *(f"{name} {value}" for name, value in others.items())])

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


def grouped(runs: Sequence[Path]) -> list[Group]:
    groups: dict[str, Group] = {}
    for run in {run.resolve(): run for run in runs}.values():
        config = run_folder.read_config(run)
        # The seed moves images between the two sides of a split, so the data is known by all of them.
        images = sum(int(digests.sum()) for digests in run_folder.read_split(run, config.split)) % 2**64
        data = [config.scene["cube"], config.scene["label_map"]] if config.scene else images
        others = [config.settings.get(name) for name in ("pretrained", "init", "split", "holdout")]
        # A scene's seed also changes its number of training pixels, and with that the default recipe.
        recipe = (
            {name: value for name, value in config.settings.items() if name != "seed"}
            if config.scene
            else config.recipe
        )
        alike = [asdict(config.model), recipe, config.preprocessing.shape, config.classes, data, others]
        group = groups.setdefault(json.dumps(alike), Group(config, COLOURS[len(groups) % len(COLOURS)]))
        group.runs.append(run)
        group.metrics.append(run_folder.read_metrics(run))
        group.histories.append(run_folder.read_history(run))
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
