"""The MorphTransformer: a stem, stages of blocks, and a head."""

from typing import Any

import torch
from torch import Tensor, nn

from .architecture import Architecture
from .mixers import norm
from .stages import Stage
from .stems import Strided, stem_for


def soft_maximum(maps: Tensor) -> Tensor:
    """The log of each map's mean exponential: like its maximum, but every pixel gets a gradient."""
    peak = maps.detach().amax((2, 3), keepdim=True)
    return (maps - peak).exp().mean((2, 3)).log() + peak.flatten(1)


def pool_maps(maps: Tensor, pool: str) -> Tensor:
    if pool in ("centre", "vote"):
        return maps[:, :, maps.shape[2] // 2, maps.shape[3] // 2]
    if pool == "softmax":
        return soft_maximum(maps)
    return maps.mean((2, 3)) if pool == "mean" else maps.amax((2, 3))


class MorphTransformer(nn.Module):
    """From `[N, in_chans, H, W]` images of any size to logits, or to pooled features if `num_classes` is 0."""

    def __init__(self, architecture: Architecture, num_classes: int, in_chans: int) -> None:
        super().__init__()
        self.architecture, self.in_chans = architecture, in_chans
        self.stem, self.stages = stem_for(in_chans, architecture), nn.Sequential()
        inputs, reduction = self.stem.width, self.stem.stride
        # The width, total stride and module of each of `feature_maps`, under timm's names.
        self.feature_info: list[dict[str, Any]] = []
        if isinstance(self.stem, Strided):
            self.feature_info.append({"num_chs": inputs, "reduction": reduction, "module": "stem"})
        growing = iter(architecture.block_sizes)
        for number, depth in enumerate(architecture.depths):
            stage = Stage(inputs, number, [next(growing) for _ in range(depth)], architecture)
            self.stages.append(stage)
            inputs, reduction = stage.width, reduction * stage.stride
            self.feature_info.append({"num_chs": inputs, "reduction": reduction, "module": f"stages.{number}"})
        self.norm = norm(inputs)
        hidden = architecture.head_width
        self.pre_logits = nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU()) if hidden else nn.Identity()
        self.num_features, self.head_hidden_size = inputs, hidden or inputs
        self.reset_classifier(num_classes)

    def reset_classifier(self, num_classes: int) -> None:
        self.num_classes = num_classes
        self.head = nn.Linear(self.head_hidden_size, num_classes) if num_classes else nn.Identity()
        self.head.to(self.norm.weight)

    def get_classifier(self) -> nn.Module:
        return self.head

    def feature_maps(self, x: Tensor) -> list[Tensor]:
        """From the finest to the coarsest, as `feature_info` describes them."""
        maps = [self.stem(x.contiguous(memory_format=torch.channels_last))]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[-len(self.feature_info) :]

    def forward_features(self, x: Tensor) -> Tensor:
        return self.norm(self.stages(self.stem(x.contiguous(memory_format=torch.channels_last))))

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        if self.architecture.pool == "vote" and not (self.training or pre_logits):
            # Only a patch's centre has a label to learn from, but every pixel of it can have a say.
            return self.head(self.pre_logits(x.flatten(2).mT)).softmax(2).mean(1).clamp(min=1e-30).log()
        x = self.pre_logits(pool_maps(x, self.architecture.pool))
        return x if pre_logits else self.head(x)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_tracing() and (x.dim() != 4 or x.shape[1] != self.in_chans):
            raise ValueError(
                f"the model takes [N, {self.in_chans}, H, W], not {list(x.shape)}; reshape it, or set in_chans"
            )
        return self.forward_head(self.forward_features(x))
