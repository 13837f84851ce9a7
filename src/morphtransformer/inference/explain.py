"""Why a model gave one image its class."""

import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..data.decode import ImageLike
from ..data.reading import read_one
from ..nn import Dilation2d, Erosion2d
from .predictor import Predictor

_POSITIONS = 13  # of the hiding patch, along each side
_PATCH_SHARE = 0.25
_STAGE = re.compile(r"(?:stages\.|spotters\.(?=0))(\d+)")


class View(NamedTuple):
    operation: str
    before: np.ndarray
    after: np.ndarray


class Explanation(NamedTuple):
    pixels: np.ndarray
    label: str
    confidence: float
    heat: np.ndarray  # [H, W]: the log-odds of the class that are lost when a pixel is hidden
    stages: dict[str, list[View]]


def _log_odds(probabilities: Tensor, number: int) -> Tensor:
    """The other classes are summed, since 1 less a probability near 1 has no digits left."""
    probabilities = probabilities.double().clamp(min=1e-45)
    return (probabilities[:, number] / probabilities.index_fill(1, torch.tensor([number]), 0).sum(1)).log().float()


def _heat(predictor: Predictor, stored: Tensor, number: int) -> Tensor:
    """Hides one patch at a time behind the image's mean. That works for any model, and measures a real effect."""

    def spans(size: int) -> list[slice]:
        side = max(1, round(size * _PATCH_SHARE))
        return [
            slice(start, start + side)
            for start in np.unique(np.linspace(0, size - side, _POSITIONS).round().astype(int))
        ]

    fill = stored.float().mean((0, 1, 2)).to(stored.dtype)
    whole = _log_odds(predictor.probabilities(stored), number)
    lost, covered = torch.zeros(2, *stored.shape[1:3])
    columns = spans(stored.shape[2])
    for rows in spans(stored.shape[1]):
        hidden = stored.repeat(len(columns), 1, 1, 1)
        for image, span in zip(hidden, columns, strict=True):
            image[rows, span] = fill
        for span, loss in zip(columns, whole - _log_odds(predictor.probabilities(hidden), number), strict=True):
            lost[rows, span] += loss
            covered[rows, span] += 1
    return lost / covered.clamp(min=1)


def _view(layer: Dilation2d | Erosion2d, before: Tensor, after: Tensor) -> View:
    operation = "dilation" if isinstance(layer, Dilation2d) else "erosion"
    if layer.groups < layer.in_channels:  # it draws on all channels, so show the envelope that it sees
        before = (before.amax if isinstance(layer, Dilation2d) else before.amin)(1, keepdim=True).expand(
            -1, layer.out_channels, -1, -1
        )
    change = after - functional.interpolate(before, after.shape[2:], mode="area")
    channel = int(change[0].flatten(1).var(1, correction=0).argmax())
    return View(operation, before[0, channel].numpy(force=True), after[0, channel].numpy(force=True))


def _stages(predictor: Predictor, stored: Tensor) -> dict[str, list[View]]:
    """The last dilation and the last erosion of each stage, or of a backbone's first spotter."""
    views: dict[tuple[int, str], View] = {}

    def watch(stage: int) -> Any:
        def hook(layer: Any, inputs: tuple[Tensor], output: Tensor) -> None:
            view = _view(layer, inputs[0], output)
            views[stage, view.operation] = view

        return hook

    hooks = [
        layer.register_forward_hook(watch(int(found[1]) + 1))
        for name, layer in predictor.model.named_modules()
        if isinstance(layer, (Dilation2d, Erosion2d)) and (found := _STAGE.search(name))
    ]
    try:
        predictor.probabilities(stored)
    finally:
        for hook in hooks:
            hook.remove()
    by_stage = itertools.groupby(sorted(views), key=lambda key: key[0])
    return {f"Stage {stage}": [views[key] for key in keys] for stage, keys in by_stage}


def explain(predictor: Predictor, classes: Sequence[str], image: ImageLike) -> Explanation:
    pixels = read_one(image, predictor.preprocessing)
    stored = torch.from_numpy(pixels.copy())[None]
    confidence, number = predictor.probabilities(stored)[0].max(0)
    plain = Predictor(predictor.model, predictor.preprocessing).to(predictor.device)  # a patch would be unfamiliar
    heat = _heat(plain, stored, int(number)).numpy()
    return Explanation(pixels, classes[int(number)], float(confidence), heat, _stages(predictor, stored))
