"""What learns on a frozen backbone: a linear probe of the whole image, and spotters that look for small things."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from .architecture import Architecture
from .mixers import MIXERS, convolution
from .network import pool_maps
from .stages import block_kind

MODEL = "morph_spotters"
HEAD = Architecture(
    widths=(128,), depths=(0,), strides=(1,), attention=(False,), kernel_sizes=(3,), stem="none", pool="max",
    element_dome=1.0,
)  # fmt: skip
SPOTTERS = 4
_DROPPED_CHANNELS = 0.3


class Spotter(nn.Module):
    """Dilates and erodes linear responses, and pools them by their maximum.

    The maximum of a dilation finds a pattern anywhere, and that of an erosion one that covers the whole element.
    """

    def __init__(self, channels: int, architecture: Architecture, classes: int) -> None:
        super().__init__()
        width, size = architecture.widths[0] // 2 * 2, architecture.kernel_sizes[0]
        self.pool, self.respond = architecture.pool, convolution(channels, width, 1)
        self.branches = nn.ModuleList(MIXERS[architecture.mixer](width, size, architecture))
        block, count = block_kind(architecture), sum(architecture.depths)
        sizes, attends = architecture.block_sizes, architecture.attention[0]
        self.blocks = nn.Sequential(*(block(width, sizes[i], attends, architecture) for i in range(count)))
        self.classify = nn.Linear(width, classes)
        for parameter in self.classify.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.respond(x).chunk(len(self.branches), 1)
        x = torch.cat([branch(part) for branch, part in zip(self.branches, parts, strict=True)], 1)
        return self.classify(pool_maps(self.blocks(x), self.pool))


class Head(nn.Module):
    """Gives a blend of the probe's logits and the spotters' mean.

    The probe and the blend are solved for. Each spotter trains without one fold of the images, which then show how
    far to trust it.
    """

    probe_weight: Tensor
    probe_bias: Tensor
    blend: Tensor  # the weights of the probe and of the spotters
    blend_bias: Tensor

    def __init__(self, stages: list[int], local_map: tuple[int, ...], architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.stages, self.local_map, self.row_width = stages, local_map, sum(stages) + math.prod(local_map)
        self.register_buffer("probe_weight", torch.zeros(classes, sum(stages)))
        self.register_buffer("probe_bias", torch.zeros(classes))
        self.register_buffer("blend", torch.tensor([0.5, 0.5]))
        self.register_buffer("blend_bias", torch.zeros(classes))
        self.spotters = nn.ModuleList(Spotter(local_map[-1], architecture, classes) for _ in range(SPOTTERS))

    def each_spotter(self, features: Tensor) -> Tensor:
        """`[N, spotters, classes]`."""
        local = features[:, -math.prod(self.local_map) :].unflatten(1, self.local_map).permute(0, 3, 1, 2)
        local = functional.dropout2d(local, _DROPPED_CHANNELS, self.training)
        return torch.stack([spotter(local) for spotter in self.spotters], 1).float()

    def forward(self, features: Tensor) -> Tensor:
        spotted = self.each_spotter(features).mean(1)
        with torch.autocast(features.device.type, enabled=False):  # the bias cancels much of the product
            probed = functional.linear(features[:, : sum(self.stages)], self.probe_weight, self.probe_bias)
        return self.blend[0] * probed + self.blend[1] * spotted + self.blend_bias


class EachSpotter(nn.Module):
    """What the training loop steps: in training every spotter's own logits, and otherwise the head's."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def get_classifier(self) -> tuple[nn.Module, ...]:
        return tuple(self.head.spotters)

    def forward(self, features: Tensor) -> Tensor:
        return self.head.each_spotter(features) if self.training else self.head(features)
