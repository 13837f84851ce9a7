"""Figures that say how good a set of predictions is."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_Z95 = 1.959964
_IMBALANCED = 1.5  # the largest class against the smallest


def wilson_interval(correct: int, count: int) -> tuple[float, float]:
    """The 95% score interval, which unlike the normal one holds for small sets and near 100%."""
    centre = (correct + _Z95**2 / 2) / (count + _Z95**2)
    reach = _Z95 * math.sqrt(correct * (count - correct) / count + _Z95**2 / 4) / (count + _Z95**2)
    return max(0.0, centre - reach), min(1.0, centre + reach)


def score(labels: np.ndarray, predicted: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    """Balanced accuracy is the mean recall of the classes that are present."""
    count, right = len(labels), labels == predicted
    support, hits, chosen = (np.bincount(some, minlength=len(classes)) for some in (labels, labels[right], predicted))
    accuracy, chance = float(right.mean()), float(support @ chosen) / count**2
    return {
        "accuracy": accuracy,
        "count": count,
        "confidence_interval": list(wilson_interval(int(right.sum()), count)),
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


def counted(metrics: dict[str, Any], things: str) -> str:
    return f"{metrics['count']:,} " + ("" if metrics["part"] == "all" else f"{metrics['part']} ") + things


def by_class(metrics: dict[str, Any]) -> list[str]:
    """Each class's recall, if the classes are uneven."""
    present = {name: figures for name, figures in metrics["per_class"].items() if figures["count"]}
    counts, width = [figures["count"] for figures in present.values()], max(map(len, present))
    if max(max(counts) / min(counts), metrics.get("training_imbalance", 1)) < _IMBALANCED:
        return []
    lines = [f"  {name:<{width}}  {f['recall']:7.2%} of {f['count']:,}" for name, f in present.items()]
    return [f"Balanced accuracy {metrics['balanced_accuracy']:.2%}; recall by class:", *lines]
