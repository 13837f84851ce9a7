"""Suiting a preset to what large images hold."""

import math
from dataclasses import replace
from typing import Any

import torch

from ...data.examples import Examples
from ...models import PRESETS, ModelSpec, head
from ...settings import Settings
from ...training.recipes import model_for
from .rare import has_rare_classes

_SAMPLE = 32
_NEAR_GROUND = 0.02  # of the ink's distance from it
_INK_QUANTILE = 0.99  # not the maximum: beside one bright speck any texture looks plain
_LEAST_GROUND = 0.7  # of an image's pixels
_TRACES = 2


def _are_drawings(train: Examples) -> bool:
    """Whether a typical one is mostly a plain ground."""
    grey = train.sample(_SAMPLE).take(slice(None)).float().mean(3).flatten(1)
    away = (grey - grey.median(1, keepdim=True).values).abs()
    ink = away.kthvalue(math.ceil(_INK_QUANTILE * away.shape[1]), 1, keepdim=True).values
    ground = (away <= _NEAR_GROUND * ink).float().mean(1)
    return bool(ground.median() >= _LEAST_GROUND)


def _are_grey(train: Examples) -> bool:
    """Grey images are often saved with three channels. All are looked at, since one coloured speck may be the label."""
    batches = (train.take(slice(start, start + _SAMPLE)) for start in range(0, len(train), _SAMPLE))
    return train.preprocessing.channels == 1 or all(torch.equal(each[..., 1:], each[..., :-1]) for each in batches)


def suited_model(settings: Settings, train: Examples) -> ModelSpec:
    """Grey images may hold faint, small defects. A rare class is likely to be one, and a maximum keeps it.

    Ordinary colour photos gain nothing from residues, and only drawings gain from traces. Both take time.
    """
    shape = train.preprocessing.shape
    spec = model_for(settings, shape)
    is_large = spec.model in PRESETS and spec.architecture and spec.architecture.stem == "strided"
    if not is_large or shape[2] not in (1, 3):
        return spec
    changes: dict[str, Any] = {}
    if _are_drawings(train):
        changes = {"traces": _TRACES}
    elif _are_grey(train):
        # The preset's own entries, which may be lighter than those for large photos, pay for the residues.
        changes = {"residues": True, "grey": True, "entry_kernel": PRESETS[spec.model].entry_kernel}
    if has_rare_classes(train):
        changes |= {"residues": True, "pool": "max"}
    return model_for(replace(settings, architecture=changes | (settings.architecture or {})), shape)


def model_after(earlier: ModelSpec, train: Examples) -> ModelSpec:
    """For `--init`. The head of format 1 is not trained anew, and a stem for grey images must not hide new colours."""
    if earlier.backbone and earlier.model != head.MODEL:
        return ModelSpec(head.MODEL, head.HEAD, earlier.backbone)
    if earlier.architecture and earlier.architecture.grey and not _are_grey(train):
        return ModelSpec(earlier.model, replace(earlier.architecture, grey=False), earlier.backbone)
    return earlier
