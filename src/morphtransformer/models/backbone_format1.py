"""The head that runs of format 1 have on their backbone: a probe, plus blocks over the whole last map."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from .architecture import Architecture
from .backbone import FrozenNetwork
from .mixers import convolution
from .network import MorphTransformer

MODEL = "morph_head"
_REDUCED_WIDTH = 64


class Head(nn.Module):
    probe_weight: Tensor
    probe_bias: Tensor

    def __init__(self, stages: list[int], last_map: tuple[int, ...], architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.stages, self.last_map, self.row_width = stages, last_map, sum(stages) + math.prod(last_map)
        self.register_buffer("probe_weight", torch.zeros(classes, sum(stages)))
        self.register_buffer("probe_bias", torch.zeros(classes))
        self.reduce = convolution(last_map[-1], _REDUCED_WIDTH, 1)
        self.blocks = MorphTransformer(architecture, classes, _REDUCED_WIDTH)

    def forward(self, features: Tensor) -> Tensor:
        pooled, last_map = features.split([sum(self.stages), math.prod(self.last_map)], 1)
        with torch.autocast(features.device.type, enabled=False):  # the bias cancels much of the product
            probed = nn.functional.linear(pooled, self.probe_weight, self.probe_bias)
        return probed + self.blocks(self.reduce(last_map.unflatten(1, self.last_map).permute(0, 3, 1, 2)))


class Format1Network(FrozenNetwork):
    def __init__(self, backbone: Any, architecture: Architecture, classes: int, image: tuple[int, ...]) -> None:
        super().__init__(backbone)
        maps = self.stage_maps(torch.zeros(1, *image))
        self.head = Head([2 * each.shape[3] for each in maps], tuple(maps[-1].shape[1:]), architecture, classes)

    def features(self, images: Tensor) -> Tensor:
        maps = self.stage_maps(images)
        return torch.cat([*map(self.pooled, maps), maps[-1].flatten(1)], 1)
