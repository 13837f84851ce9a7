"""Figures that say how good a set of predictions is."""

import math
from typing import Any

import numpy as np

from ..data.examples import Examples
from ..errors import listed

_Z95 = 1.959964
_MEMORISED = 0.15  # the accuracy that is lost between training and held-out examples
IMBALANCED = 1.5  # the largest class against the smallest


def wilson_interval(correct: float, count: float) -> tuple[float, float]:
    """The 95% score interval, which unlike the normal one holds for small sets and near 100%."""
    centre = (correct + _Z95**2 / 2) / (count + _Z95**2)
    reach = _Z95 * math.sqrt(correct * max(0, count - correct) / count + _Z95**2 / 4) / (count + _Z95**2)
    return max(0.0, centre - reach), min(1.0, centre + reach)


def score(examples: Examples, predicted: np.ndarray) -> dict[str, Any]:
    """Balanced accuracy is the mean recall of the classes that are present."""
    labels, classes, sizes = examples.targets, examples.classes, np.unique(examples.groups, return_counts=True)[1]
    draws = float(sizes.sum() ** 2 / (sizes**2).sum())  # Kish's count: that of the groups, or less if they are uneven
    count, right = len(labels), labels == predicted
    support, hits, chosen = (np.bincount(some, minlength=len(classes)) for some in (labels, labels[right], predicted))
    accuracy, chance = float(right.mean()), float(support @ chosen) / count**2
    return {
        "accuracy": accuracy,
        "count": count,
        "groups": len(sizes),
        "confidence_interval": list(wilson_interval(accuracy * draws, draws)),
        "baseline": float(support.max() / count),
        "balanced_accuracy": float(np.mean(hits[support > 0] / support[support > 0])),
        "kappa": (accuracy - chance) / (1 - chance) if chance < 1 else None,
        "per_class": {
            name: {
                "count": int(support[i]),
                "recall": float(hits[i] / support[i]) if support[i] else None,
                "precision": float(hits[i] / chosen[i]) if chosen[i] else None,
            }
            for i, name in enumerate(classes)
        },
    }


def apart_from(twins: np.ndarray, examples: Examples, predicted: np.ndarray) -> dict[str, Any]:
    """How many examples have twins in training and, if only some do, the score of the others."""
    if twins.all() or not twins.any():
        return {"twins": int(twins.sum())}
    others = score(examples.subset(~twins), predicted[~twins])
    return {"twins": int(twins.sum()), "without_twins": {k: v for k, v in others.items() if k != "per_class"}}


def counted(metrics: dict[str, Any], things: str) -> str:
    return f"{metrics['count']:,} " + ("" if metrics["part"] == "all" else f"{metrics['part']} ") + things


def _present(metrics: dict[str, Any]) -> dict[str, Any]:
    return {name: figures for name, figures in metrics.get("per_class", {}).items() if figures["count"]}


def is_uneven(metrics: dict[str, Any]) -> bool:
    counts = [figures["count"] for figures in _present(metrics).values()]
    return bool(counts) and max(max(counts) / min(counts), metrics.get("training_imbalance", 1)) >= IMBALANCED


def verdict(metrics: dict[str, Any]) -> list[str]:
    """What the accuracy is worth: against guessing, class by class, and against the training examples."""
    present, lines = _present(metrics), []
    if len(present) > 1:
        largest = max(present, key=lambda name: present[name]["count"])
        lines.append(f"Always answering the largest class, {largest!r}, would score {metrics['baseline']:.2%}.")
    if missed := [name for name, figures in present.items() if not figures["recall"]]:
        lines.append(f"Never found: {listed(missed)}.")
    if untested := [name for name in metrics["per_class"] if name not in present]:
        lines.append(f"Untested, for lack of examples: {listed(untested)}.")
    honest, learnt = metrics.get("without_twins", metrics), metrics.get("train_accuracy", 0)
    # With one large class, a model can be level with guessing and still find most of the others.
    finds_others = honest["balanced_accuracy"] > (1 + 1 / len(present)) / 2
    if len(present) > 1 and honest["confidence_interval"][0] <= honest["baseline"] and not finds_others:
        lines.append(
            f"The model has mostly memorised: it gets {learnt:.0%} of its training examples right, but on new ones"
            " it is not clearly better than always giving one answer."
            if learnt - honest["accuracy"] > _MEMORISED
            else "The model is not clearly better than always giving one answer."
        )
    return lines


def by_class(metrics: dict[str, Any]) -> list[str]:
    """Each class's recall, if the classes are uneven."""
    if not is_uneven(metrics):
        return []
    present = _present(metrics)
    width = max(map(len, present))
    return ["Recall by class:", *(f"  {n:<{width}}  {f['recall']:7.2%} of {f['count']:,}" for n, f in present.items())]
