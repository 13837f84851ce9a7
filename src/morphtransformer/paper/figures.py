"""Our runs of the paper's experiments, beside its figures 2 to 5."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..files import write_csv
from ..outputs import result_file
from ..report.pages import write_page
from ..report.pictures import COLOURS, Line, line_chart

FILES = _PAGE, _TABLE = "report.html", "results.csv"
_EPOCHS = (*range(1, 16), 20, 30, 40, 50, 75, 100, 125, 150)  # the rows of figure 5
_PUBLISHED_IMAGES = 50_000  # in an epoch
_COLUMNS = (
    "model", "seed", "shortened", "epochs", "train_images", "test_images", "accuracy", "seconds_per_epoch",
    "peak_memory_mb", "device",
)  # fmt: skip


class Published(NamedTuple):
    model: str
    image_size: int
    seconds: float  # an epoch, on an RTX 3090
    memory_mb: int
    percentages: str  # on CIFAR-10, at each of _EPOCHS

    @property
    def accuracy(self) -> dict[int, float]:
        return {epoch: float(value) / 100 for epoch, value in zip(_EPOCHS, self.percentages.split(), strict=False)}


# Findley, figures 4 and 5. The paper gives ResNet-18's image size as 18, which we read as a slip.
PUBLISHED = {
    "Morph32": Published("morph_paper", 32, 242.245, 946,
        "40.2 44.83 47.1 50.03 51.23 51.71 51.95 52.24 53.06 55.09 54 56 57.07 55.86 56.49 "
        "57.28 59.12 58.84 59.09 58.91 58.61 58.19 56.37"),
    "Morph64": Published("morph_paper", 64, 395.231, 1530,
        "39.3 49.33 51.95 52.94 54.82 55.07 55.94 58.09 59.24 59.02 61.14 60.78 62.97 61.93 63.16 "
        "66.22 67.18 67.05 68.02 67.89 67.75 66.84 67.33"),
    "Morph128": Published("morph_paper", 128, 849.721, 3488,
        "36.02 41.18 44.95 48.19 51.89 50.85 55.05 56.91 58.04 57.84 58.44 59.63 60.18 60.91 61.86 "
        "63.2 67.99 68.37 68.87 69.07 68.97 68.42 68.45"),
    "Morph224": Published("morph_paper", 224, 2799.082, 13636,
        "32.15 40.01 46.89 50.8 52.81 55.23 58.22 56.87 60.86 60.75 62.82 61.98 63.17 62.97 64.88 "
        "67.18 69.35 71.72 72.74"),
    "ViT-B/16": Published("vit_base_patch16_224", 224, 1603.14, 5672,
        "41.09 50.93 60.02 63.15 65.8 66.92 67.94 68 69.21 70.93 70.93 71.68 71.8 71.05 72.15 "
        "72.36 72.94 73.96 74.25"),
    "ResNet-18": Published("resnet18", 32, 117.7, 1920,
        "85.15 87.13 86.92 87.62 88.01 89.27 90.21 89.33 89.67 89.91 90.23 90.06 90.03 90.19 89.77 "
        "90.24 89.9 90.23 89.9 90.58 90.69 90.78 91.22"),
}  # fmt: skip


@dataclass(frozen=True)
class Result:
    name: str
    seed: int
    train_images: int
    test_images: int
    whole_epochs: bool
    shortened: bool
    peak_memory_mb: float | None
    device: str
    accuracy: float
    history: list[dict[str, Any]]
    last_share: float = 0.0  # of its last epoch, if the clock cut that short

    @property
    def epochs(self) -> float:
        return len(self.history) - 1 + self.last_share if self.last_share else len(self.history)

    @property
    def images_seen(self) -> list[float]:
        """By the end of each epoch."""
        return [min(row["epoch"], self.epochs) * self.train_images for row in self.history]

    @property
    def seconds(self) -> float:
        whole = self.history[: int(self.epochs)] or self.history
        return statistics.median(row["seconds"] for row in whole)

    @property
    def row(self) -> tuple[object, ...]:
        extent = self.shortened, round(self.epochs, 2), self.train_images, self.test_images
        return self.name, self.seed, *extent, self.accuracy, self.seconds, self.peak_memory_mb, self.device

    @property
    def extent(self) -> str:
        extent = f"{round(self.epochs, 2):g} x {self.train_images:,} training images, {self.test_images:,} test images"
        return f"shortened: {extent}" if self.shortened else extent


def _spread(values: Sequence[float]) -> str:
    if not values:
        return ""
    return f"{statistics.mean(values):.2%}" + (f" ± {100 * statistics.stdev(values):.2f}" if len(values) > 1 else "")


def _curves(results: Sequence[Result], colours: dict[str, str]) -> list[str]:
    def lines(column: str, dashed: bool = False) -> list[Line]:
        return [
            Line([row["epoch"] for row in r.history], [row[column] for row in r.history], colours[r.name], dashed)
            for r in results
        ]

    unit = "epoch" if all(result.whole_epochs for result in results) else "epoch (shortened)"
    return [line_chart(lines(f"held_out_{f}") + lines(f"train_{f}", True), unit, f) for f in ("accuracy", "loss")]


def _comparison(results: Sequence[Result], colours: dict[str, str], compared: bool) -> str:
    """By the images seen, since a shortened run's epochs are not the paper's."""
    lines = [
        Line(r.images_seen, [row["held_out_accuracy"] for row in r.history], colours[r.name], False, f"{r.name}, ours")
        for r in results
    ]
    for name, published in PUBLISHED.items() if compared else ():
        seen = [epoch * _PUBLISHED_IMAGES for epoch in published.accuracy]
        lines.append(Line(seen, list(published.accuracy.values()), colours[name], True, f"{name}, published"))
    return line_chart(lines, "training images seen, counting repeats", "test accuracy", is_log=True)


def write_figures(out: Path, data: str, results: list[Result], left_out: Sequence[str]) -> str:
    """Writes `report.html` and `results.csv`, and returns a line for each run."""
    results = sorted(results, key=lambda result: (list(PUBLISHED).index(result.name), result.seed))
    compared, colours = data == "cifar10", dict(zip(PUBLISHED, COLOURS, strict=False))
    names = list(dict.fromkeys(result.name for result in results))

    def ours(name: str, epoch: int) -> str:
        runs = [result for result in results if result.name == name and result.epochs >= epoch]
        mark = "" if all(result.whole_epochs for result in runs) else " (shortened)"
        return _spread([result.history[epoch - 1]["held_out_accuracy"] for result in runs]) + mark

    longest = max((len(result.history) for result in results), default=0)
    by_epoch = [
        (epoch, [(ours(name, epoch), PUBLISHED[name].accuracy.get(epoch) if compared else None) for name in names])
        for epoch in _EPOCHS
        if epoch <= max(longest, 50)
    ]
    with result_file(out / _PAGE, "reproduce", ".html") as draft:
        write_page(
            draft, "paper.html", title=f"The paper's experiments on {data}", results=results, names=names,
            left_out=left_out, colours=colours, published=PUBLISHED, by_epoch=by_epoch,
            curves=_curves(results, colours), comparison=_comparison(results, colours, compared),
        )  # fmt: skip
    with result_file(out / _TABLE, "reproduce", ".csv") as draft:
        write_csv(draft, _COLUMNS, (result.row for result in results))
    lines = [f"{r.name:<10} seed {r.seed}  {r.accuracy:7.2%}  ({r.extent})" for r in results]
    return "\n".join([*lines, *left_out, f"The figures are in {out / _PAGE}"])
