"""After training: how sure the model may be, and which training labels look wrong."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...data.examples import Examples
from ...data.folds import dealt_groups
from ...inference.calibration import by_threshold, calibration_error, cross_fitted, fit_sharpness
from ...inference.familiarity import Familiarity
from ...inference.predictor import Confidence, Evidence, Predictor
from ...inference.ridge import solve_probe
from ...report.run_report import Suspects
from ...training.ranks import Ranks

FAMILIAR_IMAGES = 1500
_BLOCK_IMAGES = 20_000  # that are held in memory, and judge each other's labels
_PENALTY = 0.3


def evidence_of(predictor: Predictor, examples: Examples, ranks: Ranks, doing: str) -> Evidence:
    """Each example is read on one rank."""
    shares = ranks.gathered(predictor.over(examples.subset(ranks.share_of(len(examples))), predictor.evidence, doing))
    return Evidence(*map(torch.cat, zip(*shares, strict=True)))


def suspects_in(examples: Examples, numbers: np.ndarray, unseen_logits: Tensor) -> np.ndarray:
    """A label is in doubt as far as another class is likelier, to a judge that did not learn from the image."""
    probabilities, labels = unseen_logits.softmax(1), torch.from_numpy(examples.targets[numbers])[:, None]
    other, suggested = probabilities.scatter(1, labels, -1).max(1)
    doubt = other / (other + probabilities.gather(1, labels)[:, 0])
    # Without its class's only group, the judge does not know the class.
    is_unjudged = torch.from_numpy(dealt_groups(examples.targets, examples.groups, 2)[numbers] < 0)
    suggested, doubt = torch.where(is_unjudged, labels[:, 0], suggested), doubt.masked_fill(is_unjudged, 0)
    return np.rec.fromarrays([numbers, suggested.numpy(), doubt.numpy()], Suspects)


def _blocks(train: Examples, most: int) -> Iterator[np.ndarray]:
    """Random shares of up to `most` examples in all, which keep groups together."""
    groups = np.unique(train.groups, return_inverse=True)[1]
    generator = np.random.default_rng(0)
    chosen = train.from_every_class(most)
    order = chosen[np.argsort(generator.permutation(groups.max() + 1)[groups[chosen]], kind="stable")]
    return map(np.sort, np.array_split(order, math.ceil(len(order) / _BLOCK_IMAGES)))


def review_training(predictor: Predictor, train: Examples, most: int, ranks: Ranks) -> tuple[Familiarity, np.ndarray]:
    """For a network that has learnt from every image, and so believes every label: a probe of its features judges."""
    suspects, kept, typical = [], [], train.from_every_class(min(most, FAMILIAR_IMAGES))
    for numbers in _blocks(train, most):
        block = train.subset(numbers)
        evidence = evidence_of(predictor, block, ranks, "Checking labels")
        targets, classes = torch.from_numpy(block.targets), len(train.classes)
        probe = solve_probe(evidence.summary, targets, block.groups, classes, penalties=[_PENALTY])
        suspects.append(suspects_in(train, numbers, probe.left_out))
        is_typical = torch.from_numpy(np.isin(numbers, typical))
        kept.append((torch.from_numpy(numbers)[is_typical], evidence.summary[is_typical], evidence.look[is_typical]))
    places, summary, look = map(torch.cat, zip(*kept, strict=True))
    familiarity = Familiarity.of(summary, look, train.subset(places.numpy()), pretrained=False)
    return familiarity, np.concatenate(suspects)


def calibrate(
    familiarity: Familiarity, evidence: Evidence, held_out: Examples, train: Examples
) -> tuple[Confidence, dict[str, Any]]:
    """On the held-out examples. The figures are cross-fitted, so that no image is judged by its own temperature."""
    counts = torch.from_numpy(np.bincount(train.targets, minlength=len(train.classes)))
    strangeness, targets = evidence.strangeness(familiarity), torch.from_numpy(held_out.targets)
    confidence = Confidence(fit_sharpness(evidence.logits, strangeness, targets, counts), familiarity)
    if not len(held_out):
        return confidence, {}
    unseen = cross_fitted(evidence.logits, strangeness, targets, counts, held_out.groups).numpy()
    right = (evidence.logits.argmax(1) == targets).numpy()
    return confidence, {
        "calibration_error": calibration_error(unseen, right),
        "thresholds": by_threshold(unseen, right),
        "unfamiliar": int((strangeness > 1).sum()),
    }
