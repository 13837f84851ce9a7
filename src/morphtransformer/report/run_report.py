"""A run's `report.html`."""

from typing import Any

import numpy as np

from ..data.image_set import ImageSet
from ..inference import run_folder
from ..inference.classifier import Classifier
from ..inference.metrics import headline
from ..nn import Morphology2d
from .pages import write_page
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


def _confusion(labels: np.ndarray, predicted: np.ndarray, classes: list[str]) -> dict[str, Any]:
    """Of very many classes, those with the most mistakes."""
    mistakes = np.bincount(labels[labels != predicted], minlength=len(classes))
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MATRIX_CLASSES])
    rows = []
    for number in shown:
        counts = np.bincount(predicted[labels == number], minlength=len(classes))
        cells = [(classes[other], int(counts[other]), (counts[other] / max(1, counts.sum())) ** 0.5) for other in shown]
        rows.append((classes[number], cells))
    return {"rows": rows, "is_partial": len(shown) < len(classes)}


def _mistakes(images: ImageSet, verdicts: np.ndarray, classes: list[str]) -> list[dict[str, Any]]:
    wrong = np.flatnonzero(images.labels != verdicts["predicted"])
    worst = wrong[np.argsort(-verdicts["confidence"][wrong], kind="stable")[:_MISTAKES]]
    return [
        {
            "picture": thumbnail(pixels),
            # Only the file's name: a report gets passed around, and a full path says who and where.
            "name": images.name(index).replace("\\", "/").rpartition("/")[2],
            "label": classes[images.labels[index]],
            "predicted": classes[verdicts["predicted"][index]],
            "confidence": verdicts["confidence"][index],
        }
        for index, pixels in zip(worst, images.take(worst).numpy(), strict=True)
    ]


def write_report(classifier: Classifier, metrics: dict[str, Any], held_out: ImageSet, verdicts: np.ndarray) -> None:
    layers = [(name, layer) for name, layer in classifier.model.named_modules() if isinstance(layer, Morphology2d)]
    write_page(
        classifier.run / run_folder.REPORT,
        "report.html",
        title=classifier.run.resolve().name,
        config=classifier.config,
        metrics=metrics,
        headline=headline(metrics),
        colours=COLOURS,
        curves=_curves(run_folder.read_history(classifier.run)),
        confusion=_confusion(held_out.labels, verdicts["predicted"], classifier.classes),
        mistakes=_mistakes(held_out, verdicts, classifier.classes),
        elements=[
            (name, type(layer).__name__, element_sheet(layer.weight.numpy(force=True))) for name, layer in layers
        ],
    )
