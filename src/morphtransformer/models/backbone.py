"""A frozen, pretrained backbone under a head. Its features are one row an image, so they can be computed once."""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from .architecture import Architecture
from .head import Head
from .quick_linear import use_quick_linears

_DEPTHS = 4  # at which a transformer is read
_LOCAL_MAPS, _LOCAL_CHANNELS, _LOCAL_SIDE = 3, 256, 24


class FrozenNetwork(nn.Module):
    """Its head has a `row_width`, and `stages`: the widths of the pooled features that each row starts with."""

    head: Any

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone.requires_grad_(False).eval()
        use_quick_linears(backbone)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.eval()
        return self

    def stage_maps(self, images: Tensor) -> list[Tensor]:
        """`[N, H, W, C]`, of a backbone that timm built with `features_only`."""
        is_channels_last = getattr(self.backbone, "output_fmt", None) == "NHWC"
        return [each if is_channels_last else each.permute(0, 2, 3, 1) for each in self.backbone(images)]

    @staticmethod
    def pooled(stage_map: Tensor) -> Tensor:
        """Square roots tame outliers."""
        values = torch.cat([stage_map.mean((1, 2)), stage_map.amax((1, 2))], 1)
        return values / (values.abs() + 0.01).sqrt()

    def features(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))


def _halve_matrices(_module: nn.Module, state: dict[str, Tensor], prefix: str, _metadata: object) -> None:
    state.update(
        {
            name: t.half()
            for name, t in state.items()
            if name.startswith(prefix) and t.dim() > 1 and t.is_floating_point()
        }
    )


def _on_grid(stage_map: Tensor, grid: tuple[int, ...]) -> Tensor:
    """A finer map is shrunk by maxima, which keep a small defect."""
    if stage_map.shape[1:3] == grid:
        return stage_map
    windows = [max(1, side // wanted) for side, wanted in zip(stage_map.shape[1:3], grid, strict=True)]
    shrunk = functional.max_pool2d(stage_map.permute(0, 3, 1, 2), windows, ceil_mode=True)
    return functional.interpolate(shrunk, grid).permute(0, 2, 3, 1)


class BackboneNetwork(FrozenNetwork):
    """A row holds every stage's pooled features, and then a map of the later stages' principal components."""

    local_mean: Tensor
    local_axes: Tensor

    def __init__(self, backbone: Any, architecture: Architecture, classes: int, image: tuple[int, ...]) -> None:
        super().__init__(backbone)
        self.is_transformer = hasattr(backbone, "cls_token")
        # Saved in float16, the run is half the size. Rounding now makes it the same model when it is loaded.
        backbone.register_state_dict_post_hook(_halve_matrices)
        backbone.load_state_dict(backbone.state_dict())
        pooled, maps = self._stages(torch.zeros(1, *image))
        sides = maps[-min(2, len(maps))].shape[1:3]
        self.grid = tuple(math.ceil(side / math.ceil(side / _LOCAL_SIDE)) for side in sides)
        inputs = self._joined(maps).shape[3]
        channels = min(_LOCAL_CHANNELS, inputs)
        self.register_buffer("local_mean", torch.zeros(inputs))
        self.register_buffer("local_axes", torch.zeros(inputs, channels))
        self.head = Head([each.shape[1] for each in pooled], (*self.grid, channels), architecture, classes)

    def _stages(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Each one's pooled features, and its map. Early stages hold texture that the last has dropped."""
        if not self.is_transformer:
            maps = self.stage_maps(images)
            return list(map(self.pooled, maps)), maps
        count, patch = len(self.backbone.blocks), self.backbone.patch_embed.patch_size
        depths = sorted({math.ceil(count * (part + 1) / _DEPTHS) - 1 for part in range(_DEPTHS)})
        if (size := self.backbone.patch_embed.img_size) != tuple(images.shape[2:]):
            images = functional.interpolate(images, size, mode="bilinear")
        found = self.backbone.forward_intermediates(
            images, depths, return_prefix_tokens=True, norm=True, output_fmt="NLC", intermediates_only=True
        )
        pooled = [torch.cat([prefixes[:, 0], tokens.mean(1)], 1) for tokens, prefixes in found]
        return pooled, [tokens.unflatten(1, (size[0] // patch[0], size[1] // patch[1])) for tokens, _ in found]

    def _joined(self, maps: list[Tensor]) -> Tensor:
        return torch.cat([_on_grid(each, self.grid) for each in maps[-_LOCAL_MAPS:]], 3)

    def get_classifier(self) -> tuple[nn.Module, ...]:
        return tuple(self.head.spotters)

    def local_features(self, images: Tensor) -> Tensor:
        """Those of each place in each image, before they are projected."""
        return self._joined(self._stages(images)[1]).flatten(0, 2)

    def projection_of(self, local_features: Tensor) -> tuple[Tensor, Tensor]:
        """`local_mean` and `local_axes`. Components are whitened halfway, so that rare patterns count for more."""
        deviation, mean = torch.std_mean(local_features, 0, correction=0)
        deviation += 0.1 * deviation.mean() + 1e-6
        scaled, count = (local_features - mean) / deviation, self.local_axes.shape[1]
        variances, axes = torch.linalg.eigh((scaled.T @ scaled).double() / len(scaled))
        spreads = (variances[-count:] + 1e-3).sqrt()
        return mean, axes[:, -count:] / (spreads * spreads.mean()).sqrt() / deviation[:, None]

    def features(self, images: Tensor) -> Tensor:
        pooled, maps = self._stages(images)
        local = (self._joined(maps) - self.local_mean) @ self.local_axes
        return torch.cat([*pooled, local.flatten(1)], 1)
