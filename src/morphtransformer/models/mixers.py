"""Token mixers: the morphological one, and the controls that take its place."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..nn import Dilation2d, Erosion2d, Morphology2d
from .architecture import Architecture
from .shortcuts import through_layer

_HEAD_WIDTH = 32


def convolution(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    """Also for 1 x 1: on a CPU it is quicker than the same product as a linear layer."""
    return nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, groups=groups, bias=False)


def norm(width: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(width, momentum=0.2)  # short runs need running statistics that keep up


class Attention(nn.Module):
    """Multi-head self-attention over all pixels. The convolutions around it carry position."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = next(heads for heads in range(max(1, width // _HEAD_WIDTH), 0, -1) if width % heads == 0)
        self.qkv = convolution(width, 3 * width, 1)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.qkv(x).permute(0, 2, 3, 1).contiguous().flatten(1, 2)  # [N, HW, 3C]
        query, key, value = tokens.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)  # [N, heads, HW, C / heads]
        # Without matrix units a CPU attends more slowly in bfloat16 than in float32.
        precise = x.device.type == "cpu"
        with torch.autocast("cpu", enabled=False):
            mixed = functional.scaled_dot_product_attention(
                *(t.float() if precise and t.dtype == torch.bfloat16 else t for t in (query, key, value))
            )
        return mixed.to(tokens.dtype).transpose(1, 2).flatten(2).unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)


@torch.no_grad()
def start_elements(layer: Morphology2d, architecture: Architecture) -> None:
    """Noise on a dome. A flat element lets far pixels win as easily as near ones, which blurs the map."""
    squares = torch.linspace(-1, 1, layer.kernel_size[0], device=layer.weight.device).square()
    squares -= squares.min()
    layer.weight.normal_(std=architecture.element_std).sub_(squares[:, None] + squares, alpha=architecture.element_dome)


def _operation(kind: type[Dilation2d | Erosion2d], width: int, size: int, architecture: Architecture) -> nn.Module:
    layer = kind(width, width, size, groups=1 if architecture.across_channels else width, beta=architecture.beta)
    start_elements(layer, architecture)
    return nn.Sequential(layer, convolution(width, width, 3)) if architecture.conv_after else layer


_OPERATIONS: dict[str, tuple[type[Dilation2d | Erosion2d], ...]] = {
    "both": (Dilation2d, Erosion2d),
    "dilation": (Dilation2d, Dilation2d),
    "erosion": (Erosion2d, Erosion2d),
}
# Each makes, from a width and a kernel size, the branches that share the first half of the channels.
MIXERS: dict[str, Callable[[int, int, Architecture], list[nn.Module]]] = {
    "morph": lambda width, size, of: [_operation(kind, width // 2, size, of) for kind in _OPERATIONS[of.operations]],
    "identity": lambda *_: [nn.Identity()],
    "avgpool": lambda _, size, of: [nn.AvgPool2d(size, 1, size // 2, count_include_pad=False)],
    "maxpool": lambda _, size, of: [nn.MaxPool2d(size, 1, size // 2)],
    "conv": lambda width, size, _: [convolution(width, width, size, groups=width)],
    "attention": lambda width, *_: [Attention(width)],
}


class Mixer(nn.Module):
    """Dilates a quarter of the channels and erodes a quarter. The rest are convolved, or half of them passed through.

    A control replaces the first two quarters alone, so that morphology is all that differs.
    """

    def __init__(self, width: int, size: int, architecture: Architecture) -> None:
        super().__init__()
        half = width // 4 * 2
        self.branches = nn.ModuleList(MIXERS[architecture.mixer](half, size, architecture))
        convolved = half // 2 if architecture.pass_through else width - half
        self.shares = [half // len(self.branches)] * len(self.branches) + [convolved]
        self.branches.append(convolution(convolved, convolved, 3))
        if architecture.pass_through:
            self.shares.append(width - half - convolved)
            self.branches.append(nn.Identity())

    def forward(self, x: Tensor) -> Tensor:
        parts = zip(x.split(self.shares, 1), self.branches, strict=True)
        return torch.cat([through_layer(part, branch) for part, branch in parts], 1)
