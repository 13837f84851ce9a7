"""Probabilities that mean what they say. Nothing here changes which class is the most likely."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from ..data.folds import dealt_groups

_BINS, _FOLDS = 15, 5
_HALF_TRUSTED, _STEEPNESS = 1.1, 10.0  # in strangeness
_LEAST_TRUST = 0.01  # which keeps the order of the classes
_WIDEST_MARGIN = 6.0  # between the first two logits, to start from: beyond it the softmax gives no gradient
_THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def trust_in(strangeness: Tensor) -> Tensor:
    return torch.sigmoid(_STEEPNESS * (_HALF_TRUSTED - strangeness)).clamp(min=_LEAST_TRUST)


def calibrated(logits: Tensor, sharpness: Tensor, strangeness: Tensor) -> Tensor:
    """`sharpness` is 1 over the temperature, by predicted class. A strange image's probabilities fall to chance."""
    probabilities = (logits * sharpness[logits.argmax(1, keepdim=True)]).softmax(1)
    trust = trust_in(strangeness)[:, None]
    return trust * probabilities + (1 - trust) / logits.shape[1]


def fit_sharpness(logits: Tensor, strangeness: Tensor, targets: Tensor, counts: Tensor) -> Tensor:
    """For confidences that match the share of right answers. `counts` are the classes' sizes in training.

    A model that favours rare classes is more often wrong when it names one, so the temperature may follow a class's
    size. With even classes there is one temperature.
    """
    sizes = counts.clamp(min=1).log()
    sizes = (sizes - sizes.mean()).double()
    if not len(logits):
        return torch.ones(len(counts))
    # As in Platt's scaling, a few answers that are all right do not prove certainty.
    right = (logits.argmax(1) == targets).double()
    right = (right * len(right) + 0.5) / (len(right) + 1)
    logits, terms = logits.double(), torch.zeros(2, dtype=torch.float64, requires_grad=True)

    start = min(1.0, _WIDEST_MARGIN / float(-logits.topk(2).values.diff().median() + 1e-9))

    def sharpness() -> Tensor:
        return start * (terms[0] + terms[1] * sizes).exp()

    def loss() -> Tensor:
        confidence = calibrated(logits, sharpness(), strangeness).amax(1).clamp(max=1 - 1e-12)
        return nn.functional.binary_cross_entropy(confidence, right, reduction="sum") + terms.square().sum()

    minimise(loss, terms)
    return sharpness().detach().float()


@torch.enable_grad()
def minimise(loss: Callable[[], Tensor], terms: Tensor) -> None:
    optimiser = torch.optim.LBFGS([terms], max_iter=50, line_search_fn="strong_wolfe")

    def with_gradient() -> Tensor:
        optimiser.zero_grad()
        (value := loss()).backward()
        return value

    optimiser.step(with_gradient)


def cross_fitted(logits: Tensor, strangeness: Tensor, targets: Tensor, counts: Tensor, groups: np.ndarray) -> Tensor:
    """Each example's confidence, at a temperature that was fitted without its group."""
    folds, found = dealt_groups(np.zeros(len(groups), int), groups, _FOLDS), torch.empty(len(logits))
    for fold in np.unique(folds):
        out = torch.from_numpy(folds == fold)
        sharpness = fit_sharpness(logits[~out], strangeness[~out], targets[~out], counts)
        found[out] = calibrated(logits[out], sharpness, strangeness[out]).amax(1)
    return found


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The expected gap between confidence and accuracy, over bins of equal width."""
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def by_threshold(confidence: np.ndarray, right: np.ndarray) -> list[dict[str, float | None]]:
    """What comes of answering only at each confidence or above."""
    rows = []
    for least in _THRESHOLDS:
        answered = right[confidence >= least]
        accuracy = float(answered.mean()) if len(answered) else None
        rows.append({"confidence": least, "answered": len(answered) / len(right), "accuracy": accuracy})
    return rows
