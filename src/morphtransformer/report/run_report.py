"""A run's `report.html`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from ..data.examples import Examples
from ..data.splits import TrainingData
from ..nn import Morphology2d
from ..run.folder import REPORT, Run
from .pages import last_name, write_page
from .pictures import COLOURS, Line, element_sheet, line_chart, thumbnail

_MISTAKES, _SUSPECTS = 24, 12
_GROUPS, _GROUP_PICTURES = 4, 6
_MATRIX_CLASSES = 100


Suspects = np.dtype([("number", np.int64), ("suggested", np.int64), ("doubt", np.float32)])


class Review(NamedTuple):
    verdicts: np.ndarray  # of the held-out examples
    figures: dict[str, Any]
    suspects: np.ndarray  # training examples, the most doubtful first


def _curves(history: list[dict[str, Any]]) -> list[str]:
    epochs = [row["epoch"] for row in history]
    return [
        line_chart(
            [
                Line(epochs, [row[f"{part}_{figure}"] for row in history], colour)
                for part, colour in zip(("train", "held_out"), COLOURS, strict=False)
            ],
            "epoch",
            figure,
        )
        for figure in ("accuracy", "loss")
    ]


def _confusion(labels: np.ndarray, predicted: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """Of very many classes, those with the most mistakes."""
    mistakes = np.bincount(labels[labels != predicted], minlength=len(classes))
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MATRIX_CLASSES])
    rows = []
    for number in shown:
        counts = np.bincount(predicted[labels == number], minlength=len(classes))
        cells = [(classes[other], int(counts[other]), (counts[other] / max(1, counts.sum())) ** 0.5) for other in shown]
        rows.append((classes[number], cells))
    return {"rows": rows, "is_partial": len(shown) < len(classes)}


def _mistakes(images: Examples, verdicts: np.ndarray, classes: Sequence[str]) -> list[dict[str, Any]]:
    wrong = np.flatnonzero(images.targets != verdicts["predicted"])
    worst = wrong[np.argsort(-verdicts["confidence"][wrong], kind="stable")[:_MISTAKES]]
    return [
        {
            "picture": thumbnail(pixels),
            "name": last_name(images.name(index)),
            "label": classes[images.targets[index]],
            "predicted": classes[verdicts["predicted"][index]],
            "confidence": verdicts["confidence"][index],
        }
        for index, pixels in zip(worst, images.take(worst).numpy(), strict=True)
    ]


def _suspects(train: Examples, suspects: np.ndarray) -> dict[str, Any]:
    doubted = suspects[suspects["doubt"] > 0.5]
    shown = [
        {
            "picture": thumbnail(train.take(slice(number, number + 1))[0].numpy()),
            "name": last_name(train.name(number)),
            "label": train.classes[train.targets[number]],
            "suggested": train.classes[suggested],
            "doubt": doubt,
        }
        for number, suggested, doubt in doubted[:_SUSPECTS].tolist()
    ]
    return {"checked": len(suspects), "doubted": len(doubted), "shown": shown}


def _groups(data: TrainingData) -> dict[str, Any]:
    """Some from all over the range of sizes, the largest first."""
    sides = {"training": data.train, "held out": data.held_out}
    numbers, sizes = np.unique(np.concatenate([side.groups for side in sides.values()]), return_counts=True)
    shared = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > 1)]
    shown = []
    for place in shared[:: max(1, math.ceil(len(shared) / _GROUPS))]:
        members = {name: np.flatnonzero(side.groups == numbers[place]) for name, side in sides.items()}
        where = [name for name in sides if len(members[name])]
        pictures = [
            {"picture": thumbnail(pixels), "name": last_name(sides[name].name(index))}
            for name in where
            for chosen in [members[name][: _GROUP_PICTURES // len(where)]]
            for index, pixels in zip(chosen, sides[name].take(chosen).numpy(), strict=True)
        ]
        labels = {data.classes[number] for name in where for number in sides[name].targets[members[name]]}
        shown.append({"size": sizes[place], "where": where, "labels": sorted(labels), "pictures": pictures})
    return {"count": len(shared), "images": sizes[shared].sum(), "shown": shown}


def write_report(
    run: Run, model: nn.Module, metrics: dict[str, Any], headline: list[str], data: TrainingData, review: Review
) -> None:
    held_out, verdicts = data.held_out, review.verdicts
    layers = [(name, layer) for name, layer in model.named_modules() if isinstance(layer, Morphology2d)]
    write_page(
        run.path / REPORT,
        "report.html",
        title=run.path.resolve().name,
        config=run.config,
        metrics=metrics,
        headline=headline,
        colours=COLOURS,
        curves=_curves(run.history()),
        confusion=_confusion(held_out.targets, verdicts["predicted"], run.config.classes),
        mistakes=_mistakes(held_out, verdicts, run.config.classes),
        suspects=_suspects(data.train, review.suspects),
        groups=_groups(data),
        elements=[
            (name, type(layer).__name__, element_sheet(layer.weight.numpy(force=True))) for name, layer in layers
        ],
    )
