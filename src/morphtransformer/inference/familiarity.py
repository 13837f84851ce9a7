"""How unlike the training images an image is, judged by Gaussians of their features."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from ..data.examples import Examples
from ..data.folds import dealt_groups
from ..run.tensors import under

_COMPONENTS = 128
_SHRINKAGE = 0.1  # variance that is added in every direction, where a feature's own is about 1
_ROUNDING = 1e-3  # variance that is too small to count
_FOLDS = 10
_FAMILIAR_SHARE, _LEAST_LIMIT = 0.985, 1.4  # few images seldom show their tail, so the limit has a floor
_SHOW_THEIR_TAIL = 100  # images of one class
_BLANK = math.log(0.25)  # of the contrast of the flattest training images
_BLANK_STRANGENESS = 2.0


class _Fitted(nn.Module):
    def __init__(self, names: str, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        for name in names.split():
            self.register_buffer(name, tensors[name].float())


class Gaussian(_Fitted):
    """Gives the logarithm of a distance: 0 for a typical training image, and 1 where nine in ten are nearer.

    It is Mahalanobis's, over the plain distance to the power of `relative`. A network gives little response to an
    image that is simpler than any that it knows, and that image would otherwise lie near the mean.
    """

    mean: Tensor
    scale: Tensor
    axes: Tensor
    relative: Tensor
    typical: Tensor
    spread: Tensor

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        super().__init__("mean scale axes relative typical spread", tensors)

    @classmethod
    def _through(cls, features: Tensor, relative: float) -> Self:
        """Each principal axis is scaled so that projecting onto it takes off what its variance explains."""
        mean, deviation = features.mean(0), features.std(0, correction=0)
        scale = 1 / (deviation + 0.1 * deviation.mean() + 1e-6)
        scaled = ((features - mean) * scale).double() / len(features) ** 0.5
        is_wide = scaled.shape[1] > len(scaled)
        variances, axes = torch.linalg.eigh(scaled @ scaled.T if is_wide else scaled.T @ scaled)
        variances, axes = variances[-_COMPONENTS:].clamp(min=1e-12), axes[:, -_COMPONENTS:]
        axes = scaled.T @ axes / variances.sqrt() if is_wide else axes
        axes = axes * (1 - (_SHRINKAGE / (variances + _SHRINKAGE)).sqrt()).sqrt()
        numbers = {"relative": torch.tensor(relative), "typical": torch.tensor(0), "spread": torch.tensor(1)}
        return cls({"mean": mean, "scale": scale, "axes": axes} | numbers)

    @classmethod
    def of(cls, features: Tensor, folds: np.ndarray, relative: float) -> tuple[Self, Tensor]:
        """Also gives the distance of each image that has a fold, from a Gaussian that was fitted without it."""
        distances = torch.empty(len(features))
        for fold in np.unique(folds[folds >= 0]):
            out = torch.from_numpy(folds == fold)
            distances[out] = cls._through(features[~out], relative)(features[out])
        distances = distances[torch.from_numpy(folds >= 0)]
        gaussian = cls._through(features, relative)
        gaussian.typical = distances.median()
        gaussian.spread = (distances.quantile(0.9) - gaussian.typical).clamp(min=0.02)
        return gaussian, (distances - gaussian.typical) / gaussian.spread

    def forward(self, features: Tensor) -> Tensor:
        scaled = (features - self.mean) * self.scale
        unexplained = (scaled - scaled @ self.axes @ self.axes.T).square().mean(1) + _ROUNDING
        whole = scaled.square().mean(1) + _ROUNDING
        return (unexplained.log() - self.relative * whole.log() - self.typical) / self.spread


def _limits(distances: Tensor, targets: Tensor, classes: int) -> Tensor:
    """A rare class may lie wholly outside the others, and is still familiar."""
    usual = distances.quantile(_FAMILIAR_SHARE).clamp(min=_LEAST_LIMIT)
    limits = usual.repeat(classes)
    for number in targets.unique():
        own = distances[targets == number]
        if (typical := own.median()) > 1:
            floor = usual if len(own) >= _SHOW_THEIR_TAIL else typical + usual
            limits[number] = torch.maximum(floor, own.quantile(_FAMILIAR_SHARE))
    return limits


class Familiarity(_Fitted):
    """Gives strangeness: 0 for a typical image of the training images' kind, and above 1 for an unfamiliar one.

    It keeps means and principal axes, and no image.
    """

    limits: Tensor  # by predicted class
    least_contrast: Tensor

    def __init__(self, tensors: dict[str, Tensor], by_summary: Gaussian, by_look: Gaussian | None) -> None:
        super().__init__("limits least_contrast", tensors)
        self.by_summary, self.by_look = by_summary, by_look

    @classmethod
    def of(cls, summary: Tensor, look: Tensor, examples: Examples, pretrained: bool) -> Self:
        """A pretrained backbone tells kinds of image apart by itself. Other networks need the images' look too."""
        targets = examples.targets
        folds = dealt_groups(targets, examples.groups, _FOLDS)
        if len(np.unique(folds[folds >= 0])) < 2:
            folds = np.arange(len(targets)) % _FOLDS
        by_summary, distances = Gaussian.of(summary, folds, relative=0.5 if pretrained else 1)
        by_look = None
        if not pretrained:
            by_look, others = Gaussian.of(look, folds, relative=0)
            distances = torch.maximum(distances, others)
        limits = _limits(distances, torch.from_numpy(targets[folds >= 0]), len(examples.classes))
        least_contrast = look[:, 0].quantile(0.002, interpolation="lower") + _BLANK
        return cls({"limits": limits, "least_contrast": least_contrast}, by_summary, by_look)

    @classmethod
    def from_saved(cls, tensors: dict[str, Tensor]) -> Self:
        by_look = under("by_look.", tensors)
        return cls(tensors, Gaussian(under("by_summary.", tensors)), Gaussian(by_look) if by_look else None)

    def forward(self, summary: Tensor, look: Tensor, predicted: Tensor) -> Tensor:
        distance = self.by_summary(summary)
        if self.by_look is not None:
            distance = torch.maximum(distance, self.by_look(look))
        strangeness = distance / self.limits[predicted]
        return torch.where(look[:, 0] < self.least_contrast, strangeness.clamp(min=_BLANK_STRANGENESS), strangeness)
