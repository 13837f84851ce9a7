"""The first layer of a network. Each stem knows the `width` of its output, and its `stride`."""

import functools
import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..nn import Dilation2d
from .architecture import Architecture
from .mixers import convolution, norm
from .shortcuts import entered, in_one_pass, is_plain_norm, normed_and_activated
from .tracer import Tracer

_STRIDED_WIDTH = 24
_RESIDUE_GAINS = {2: 8.0, 8: 4.0}  # by the side of the local mean
_NOISE_VARIANCE = 5e-4  # whitening leaves weaker detail than this alone


class Stem(nn.Module):
    """This one leaves the image as it is."""

    def __init__(self, width: int, stride: int = 1) -> None:
        super().__init__()
        self.width, self.stride = width, stride

    def forward(self, x: Tensor) -> Tensor:
        return x


def _cosines(count: int) -> Tensor:
    basis = torch.cos(torch.arange(count)[:, None] * (torch.arange(count) + 0.5) * math.pi / count)
    return basis / basis.norm(dim=1, keepdim=True)


class Whitening(Stem):
    """Splits each 2 x 2 patch into components that are uncorrelated in natural images, and scales them alike.

    The filters are fixed cosines over rows, columns and colours, each with both signs.
    """

    filters: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__(8 * channels)
        filters = torch.einsum("ac,by,dx->abdcyx", _cosines(channels), _cosines(2), _cosines(2)).flatten(0, 2)
        self.register_buffer("filters", torch.cat([filters, -filters]))
        self.norm = nn.BatchNorm2d(self.width, _NOISE_VARIANCE, affine=False)
        self.act = nn.SiLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2] % 2 or x.shape[3] % 2:  # so that halving the result rounds as halving the image would
            x = functional.pad(x, (0, x.shape[3] % 2, 0, x.shape[2] % 2), "replicate")
        if self.norm.training or not is_plain_norm(self.norm) or self.norm.affine:
            return normed_and_activated(functional.conv2d(x, self.filters), self.norm, self.act, is_spare=True)
        if (output := in_one_pass(x, self.filters, self.norm, self.act)) is not None:
            return output
        mean, variance = cast(Tensor, self.norm.running_mean), cast(Tensor, self.norm.running_var)
        scale = (variance + self.norm.eps).rsqrt()  # folded in, the norm saves a pass over the largest map
        x = functional.conv2d(x, self.filters * scale[:, None, None, None], -mean * scale)
        return self.act(x)


def _grey(images: Tensor) -> Tensor:
    """`[N, 1, H, W]`, with strides that torch cannot take for channels-last: it pools those several times slower."""
    return (functools.reduce(torch.add, images.unbind(1)) / images.shape[1]).unsqueeze(1)


def _residue(grey: Tensor, side: int) -> Tensor:
    """The image less its local mean. A faint scratch is all but lost beside the shading, and stands out here."""
    means = functional.avg_pool2d(grey, side, ceil_mode=True)
    return grey - functional.interpolate(means, grey.shape[2:], mode="bilinear")


class Strided(Stem):
    """Shrinks a large image by a convolution, which leaves the last halving of a long stride to a dilation."""

    def __init__(self, channels: int, architecture: Architecture) -> None:
        super().__init__(_STRIDED_WIDTH, architecture.stem_stride)
        width, stride = self.width, self.stride
        self.is_grey, self.residues = architecture.grey, architecture.residues
        channels = (1 if self.is_grey else channels) + len(_RESIDUE_GAINS) * self.residues
        pools = stride > 2 and stride % 2 == 0 and architecture.stem_downsample != "conv"
        step = stride // 2 if pools else stride
        self.conv = convolution(channels, width, 2 * step + 1, step)
        self.pool: nn.Module = nn.Identity()
        if pools and architecture.stem_downsample == "dilation":
            self.pool = Dilation2d(width, width, 2, 2, groups=width)
        elif pools:
            self.pool = nn.MaxPool2d(2, ceil_mode=True)
        self.norm, self.act = norm(width), nn.SiLU()
        self.tracer = Tracer(width, stride, architecture) if architecture.traces else None

    def forward(self, images: Tensor) -> Tensor:
        x = _grey(images) if self.is_grey else images
        if self.residues:
            grey = x if self.is_grey else _grey(x)
            x = torch.cat([x, *(gain * _residue(grey, side) for side, gain in _RESIDUE_GAINS.items())], 1)
            x = x.contiguous(memory_format=torch.channels_last)
        x = entered(x, self.conv, self.pool, self.norm, self.act)
        return x + self.tracer(images) if self.tracer else x


def stem_for(channels: int, architecture: Architecture) -> Stem:
    if architecture.stem == "strided":
        return Strided(channels, architecture)
    return Whitening(channels) if architecture.stem == "whitening" else Stem(channels)
