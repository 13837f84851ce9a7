"""Figures that say how good a set of predictions is."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_Z95 = 1.959964
_SMALL_SET = 5000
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


def headline(metrics: dict[str, Any]) -> list[str]:
    if metrics["accuracy"] is None:
        return ["No images were held out, so there is no accuracy."]
    part = "" if metrics["part"] == "all" else f"{metrics['part']} "
    if "average_accuracy" in metrics:  # neighbouring pixels are not independent draws, so there is no interval
        return [
            f"Overall accuracy {metrics['accuracy']:.2%} on {metrics['count']:,} {part}pixels",
            f"Average accuracy {metrics['average_accuracy']:.2%}, kappa {metrics['kappa'] or 0:.4f}",
            f"Overlap: {metrics['overlap']:.1%} of these pixels lie inside a training pixel's patch",
        ]
    line = f"Accuracy {metrics['accuracy']:.2%} on {metrics['count']:,} {part}images"
    interval = " (95% confidence interval {:.1%} to {:.1%})".format(*metrics["confidence_interval"])
    return [line + interval if metrics["count"] < _SMALL_SET else line]


def summary(metrics: dict[str, Any]) -> str:
    """The headline and, for imbalanced data, each class."""
    lines = headline(metrics)
    present = {name: figures for name, figures in metrics.get("per_class", {}).items() if figures["count"]}
    counts = [figures["count"] for figures in present.values()]
    if counts and max(max(counts) / min(counts), metrics.get("training_imbalance", 1)) >= _IMBALANCED:
        lines.append(f"Balanced accuracy {metrics['balanced_accuracy']:.2%}; recall by class:")
        width = max(map(len, present))
        lines += [f"  {name:<{width}}  {f['recall']:7.2%} of {f['count']:,}" for name, f in present.items()]
    return "\n".join(lines)
