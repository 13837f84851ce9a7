"""MorphTransformer blocks on a frozen, pretrained backbone."""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn

from .architecture import Architecture
from .mixers import convolution
from .network import MorphTransformer

HEAD = Architecture(
    widths=(96,), depths=(2,), strides=(1,), attention=(False,), kernel_sizes=(3, 5), stem="none", pool="mean",
    pass_through=True, overlap=False, element_std=0.3, element_dome=0.0, small_first_kernel=False,
)  # fmt: skip
_REDUCED_WIDTH = 64


class Head(nn.Module):
    """A linear probe of every stage's pooled features, plus blocks over the last stage's map.

    The probe is solved for, not trained, and the blocks start at zero: training starts from the probe's accuracy.
    """

    probe_weight: Tensor
    probe_bias: Tensor

    def __init__(self, pooled: int, last_map: tuple[int, ...], architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.pooled, self.last_map = pooled, last_map
        self.register_buffer("probe_weight", torch.zeros(classes, pooled))
        self.register_buffer("probe_bias", torch.zeros(classes))
        self.reduce = convolution(last_map[-1], _REDUCED_WIDTH, 1)
        self.blocks = MorphTransformer(architecture, classes, _REDUCED_WIDTH)
        for parameter in self.blocks.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        pooled, last_map = features.split([self.pooled, math.prod(self.last_map)], 1)
        with torch.autocast(features.device.type, enabled=False):  # the bias cancels much of the product
            probed = nn.functional.linear(pooled, self.probe_weight, self.probe_bias)
        return probed + self.blocks(self.reduce(last_map.unflatten(1, self.last_map).permute(0, 3, 1, 2)))


class BackboneNetwork(nn.Module):
    def __init__(self, backbone: Any, architecture: Architecture, classes: int, image: tuple[int, ...]) -> None:
        super().__init__()
        self.backbone = backbone.requires_grad_(False).eval()
        maps = self._maps(torch.zeros(1, *image))
        self.head = Head(2 * sum(each.shape[3] for each in maps), tuple(maps[-1].shape[1:]), architecture, classes)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.eval()
        return self

    def _maps(self, images: Tensor) -> list[Tensor]:
        is_channels_last = getattr(self.backbone, "output_fmt", None) == "NHWC"
        return [each if is_channels_last else each.permute(0, 2, 3, 1) for each in self.backbone(images)]

    def features(self, images: Tensor) -> Tensor:
        """One row an image. Early stages hold texture that the last has dropped, and square roots tame outliers."""
        maps = self._maps(images)
        pooled = torch.cat([pool(each, (1, 2)) for each in maps for pool in (torch.mean, torch.amax)], 1)
        return torch.cat([pooled / (pooled.abs() + 0.01).sqrt(), maps[-1].flatten(1)], 1)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))
