"""One pass through any of our kinds of model, for its logits and its features."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .backbone import FrozenNetwork
from .network import MorphTransformer
from .shortcuts import means_and_mean_squares


class Reading(NamedTuple):
    logits: Tensor
    embedding: Tensor  # what the last stage makes of each image
    summary: Tensor  # of every stage, since the early ones notice texture that the last has learnt to ignore


def read_features(model: FrozenNetwork, features: Tensor) -> Reading:
    summary = features[:, : sum(model.head.stages)]
    return Reading(model.head(features), summary[:, -model.head.stages[-1] :], summary)


def _moments(maps: Tensor) -> Tensor:
    """Each channel's mean, and the logarithm of its deviation. `torch.std` takes several times as long."""
    mean, mean_square = means_and_mean_squares(maps)
    deviation = (mean_square - mean.square()).clamp(min=0).sqrt()
    return torch.cat([mean, (deviation + 0.01).log()], 1)


def read(model: Any, images: Tensor) -> Reading:
    if isinstance(model, FrozenNetwork):
        return read_features(model, model.features(images))
    if isinstance(model, MorphTransformer):
        maps = model.feature_maps(images)
        last, stages = model.norm(maps[-1]), list(map(_moments, maps))
    else:  # timm's
        last, stages = model.forward_features(images), []
    embedding = model.forward_head(last, pre_logits=True).flatten(1)
    return Reading(model.forward_head(last), embedding, torch.cat(stages or [embedding], 1))
