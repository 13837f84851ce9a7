"""A run's `report.html`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from ..data.examples import Examples
from ..nn import Morphology2d
from ..run.folder import REPORT, Run
from .pages import last_name, write_page
from .pictures import COLOURS, Line, element_sheet, line_chart, thumbnail

_MISTAKES = 24
_MATRIX_CLASSES = 100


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


def write_report(
    run: Run, model: nn.Module, metrics: dict[str, Any], headline: list[str], held_out: Examples, verdicts: np.ndarray
) -> None:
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
        elements=[
            (name, type(layer).__name__, element_sheet(layer.weight.numpy(force=True))) for name, layer in layers
        ],
    )
