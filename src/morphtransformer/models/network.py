"""The MorphTransformer: a stem, stages of blocks, and a head."""

import math
from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..nn import Dilation2d
from .architecture import Architecture
from .mixers import Attention, Mixer, convolution, start_elements

STEM_WIDTH = 24
_QUIET_START = 0.1  # a block that starts near the identity learns sooner
_NOISE_VARIANCE = 5e-4  # whitening leaves weaker detail than this alone


def norm(width: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(width, momentum=0.2)  # short runs need running statistics that keep up


def _cosines(count: int) -> Tensor:
    basis = torch.cos(torch.arange(count)[:, None] * (torch.arange(count) + 0.5) * math.pi / count)
    return basis / basis.norm(dim=1, keepdim=True)


class Whitening(nn.Module):
    """Splits each 2 x 2 patch into components that are uncorrelated in natural images, and scales them alike.

    The filters are fixed cosines over rows, columns and colours, each with both signs.
    """

    filters: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        filters = torch.einsum("ac,by,dx->abdcyx", _cosines(channels), _cosines(2), _cosines(2)).flatten(0, 2)
        self.register_buffer("filters", torch.cat([filters, -filters]))
        self.norm = nn.BatchNorm2d(8 * channels, _NOISE_VARIANCE, affine=False)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2] % 2 or x.shape[3] % 2:  # so that halving the result rounds as halving the image would
            x = functional.pad(x, (0, x.shape[3] % 2, 0, x.shape[2] % 2), "replicate")
        return functional.silu(self.norm(functional.conv2d(x, self.filters)), inplace=True)


def soft_maximum(maps: Tensor) -> Tensor:
    """The log of each map's mean exponential: like its maximum, but every pixel gets a gradient."""
    peak = maps.detach().amax((2, 3), keepdim=True)
    return (maps - peak).exp().mean((2, 3)).log() + peak.flatten(1)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def _named(**layers: nn.Module | None) -> OrderedDict[str, nn.Module]:
    return OrderedDict((name, layer) for name, layer in layers.items() if layer is not None)


def _block(width: int, kernel_size: int, has_attention: bool, architecture: Architecture) -> nn.Sequential:
    def combined(mixer: nn.Module) -> Residual:
        return Residual(_named(norm=norm(width), mixer=mixer, combine=convolution(width, width, 1)))

    hidden = max(1, round(width * architecture.mlp_ratio))
    mixer = Mixer(width, kernel_size, architecture)
    mlp = _named(
        expand=convolution(width, hidden, 1), norm=norm(hidden), act=nn.SiLU(), reduce=convolution(hidden, width, 1)
    )
    attend = combined(Attention(width)) if has_attention else None
    if architecture.separate_mlp:
        return nn.Sequential(_named(mix=combined(mixer), attend=attend, mlp=Residual(mlp)))
    mlp["reduce"].get_parameter("weight").data *= _QUIET_START
    return nn.Sequential(_named(attend=attend, mix=Residual(_named(mixer=mixer, **mlp))))


def _entry(inputs: int, width: int, stride: int, is_first: bool, architecture: Architecture) -> nn.Sequential:
    """Changes the width and shrinks the map. A dilation does it as a max pool that learns which place to favour."""
    pool: nn.Module | None = None
    if stride > 1 and architecture.downsample == "maxpool":
        pool = nn.MaxPool2d(stride, ceil_mode=True)
    elif stride > 1 and architecture.downsample == "dilation":
        pool = Dilation2d(width, width, stride + architecture.overlap, stride, groups=width)
        start_elements(pool, architecture)
    conv_stride = stride if pool is None else 1
    if is_first and conv_stride == 1 and architecture.stem == "whitening" and architecture.small_first_kernel:
        conv = nn.Conv2d(inputs, width, 2, padding=1, bias=False)  # gives back the row and column that whitening took
    else:
        conv = convolution(inputs, width, max(architecture.entry_kernel, conv_stride) | 1, conv_stride)
    return nn.Sequential(_named(conv=conv, pool=pool, norm=norm(width), act=nn.SiLU()))


def _stem(channels: int, architecture: Architecture) -> tuple[nn.Module, int]:
    if architecture.stem == "whitening":
        return Whitening(channels), 8 * channels
    if architecture.stem == "none":
        return nn.Identity(), channels
    stride = max(min(2, architecture.stem_stride), architecture.stem_stride // 2)
    conv, rest = convolution(channels, STEM_WIDTH, 2 * stride + 1, stride), architecture.stem_stride // stride
    pool = Dilation2d(STEM_WIDTH, STEM_WIDTH, rest, rest, groups=STEM_WIDTH) if rest > 1 else None
    return nn.Sequential(_named(conv=conv, pool=pool, norm=norm(STEM_WIDTH), act=nn.SiLU())), STEM_WIDTH


class MorphTransformer(nn.Module):
    """From `[N, in_chans, H, W]` images of any size to logits, or to pooled features if `num_classes` is 0."""

    def __init__(self, architecture: Architecture, num_classes: int, in_chans: int) -> None:
        super().__init__()
        self.architecture, self.in_chans = architecture, in_chans
        self.stem, inputs = _stem(in_chans, architecture)
        count, sizes = sum(architecture.depths), architecture.kernel_sizes
        kernel_sizes = (sizes[number * len(sizes) // count] for number in range(count))
        self.stages = nn.Sequential()
        stages = zip(
            architecture.widths, architecture.depths, architecture.strides, architecture.attention, strict=True
        )
        for width, depth, stride, attention in stages:
            entry = _entry(inputs, width, stride, is_first=not self.stages, architecture=architecture)
            blocks = {f"block{i}": _block(width, next(kernel_sizes), attention, architecture) for i in range(depth)}
            self.stages.append(nn.Sequential(_named(entry=entry, **blocks)))
            inputs = width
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

    def forward_features(self, x: Tensor) -> Tensor:
        return self.norm(self.stages(self.stem(x.contiguous(memory_format=torch.channels_last))))

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        if self.architecture.pool == "vote" and not (self.training or pre_logits):
            # Only a patch's centre has a label to learn from, but every pixel of it can have a say.
            return self.head(self.pre_logits(x.flatten(2).mT)).softmax(2).mean(1).clamp(min=1e-30).log()
        if self.architecture.pool in ("centre", "vote"):
            x = x[:, :, x.shape[2] // 2, x.shape[3] // 2]
        elif self.architecture.pool == "softmax":
            x = soft_maximum(x)
        else:
            x = x.mean((2, 3)) if self.architecture.pool == "mean" else x.amax((2, 3))
        x = self.pre_logits(x)
        return x if pre_logits else self.head(x)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_tracing() and (x.dim() != 4 or x.shape[1] != self.in_chans):
            raise ValueError(
                f"the model takes [N, {self.in_chans}, H, W], not {list(x.shape)}; reshape it, or set in_chans"
            )
        return self.forward_head(self.forward_features(x))
