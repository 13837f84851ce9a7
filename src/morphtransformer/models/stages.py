"""Blocks, and the stages that they make up. The attributes' names are those of saved weights."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from ..nn import Dilation2d
from .architecture import Architecture
from .mixers import Attention, Mixer, convolution, norm, start_elements
from .shortcuts import entered, through_mlp

_QUIET_START = 0.1  # a block that starts near the identity learns sooner


class Mixing(nn.Module):
    """Mixes tokens, then combines the mixer's channels linearly."""

    def __init__(self, width: int, mixer: nn.Module) -> None:
        super().__init__()
        self.norm, self.mixer, self.combine = norm(width), mixer, convolution(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.combine(self.mixer(self.norm(x)))


class Mlp(nn.Module):
    """Adds its result to its input. Given a mixer, it also does the work of combining that mixer's channels."""

    def __init__(self, width: int, ratio: float, mixer: nn.Module | None = None) -> None:
        super().__init__()
        hidden = max(1, round(width * ratio))
        self.mixer, self.expand = mixer or nn.Identity(), convolution(width, hidden, 1)
        self.norm, self.act, self.reduce = norm(hidden), nn.SiLU(), convolution(hidden, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return through_mlp(self.mixer(x), x, self.expand, self.norm, self.act, self.reduce)


class PaperBlock(nn.Module):
    """The paper's figure 1: morphology, attention, then an MLP."""

    def __init__(self, width: int, size: int, attends: bool, architecture: Architecture) -> None:
        super().__init__()
        # A seed's weights depend on the order of making, and an optimiser's saved state on that of assigning.
        mixer, mlp = Mixer(width, size, architecture), Mlp(width, architecture.mlp_ratio)
        attend = Mixing(width, Attention(width)) if attends else None
        self.mix, self.attend, self.mlp = Mixing(width, mixer), attend, mlp

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.mix(x)
        if self.attend is not None:
            x = x + self.attend(x)
        return self.mlp(x)


class Block(nn.Module):
    """The cheaper block of the other presets, in which the morphology feeds the MLP."""

    def __init__(self, width: int, size: int, attends: bool, architecture: Architecture) -> None:
        super().__init__()
        mix = Mlp(width, architecture.mlp_ratio, Mixer(width, size, architecture))
        mix.reduce.weight.data *= _QUIET_START
        self.attend = Mixing(width, Attention(width)) if attends else None
        self.mix = mix

    def forward(self, x: Tensor) -> Tensor:
        if self.attend is not None:
            x = x + self.attend(x)
        return self.mix(x)


def block_kind(architecture: Architecture) -> type[PaperBlock | Block]:
    return PaperBlock if architecture.separate_mlp else Block


class Entry(nn.Module):
    """Changes the width and shrinks the map. A dilation does it as a max pool that learns which place to favour."""

    def __init__(self, inputs: int, width: int, stride: int, is_first: bool, architecture: Architecture) -> None:
        super().__init__()
        pool: nn.Module = nn.Identity()
        if stride > 1 and architecture.downsample == "maxpool":
            reach = (stride + 1) // 2
            overlapping = nn.MaxPool2d(2 * reach + 1, stride, reach)
            pool = overlapping if architecture.overlap else nn.MaxPool2d(stride, ceil_mode=True)
        elif stride > 1 and architecture.downsample == "dilation":
            pool = Dilation2d(width, width, stride + architecture.overlap, stride, groups=width)
            start_elements(pool, architecture)
        step = stride if architecture.downsample == "conv" else 1
        self.shortened_stride = 0  # set where the convolution leaves the map a pixel short
        if is_first and step == 1 and architecture.stem == "whitening" and architecture.small_first_kernel:
            self.conv = nn.Conv2d(inputs, width, 2, padding=1, bias=False)  # gives back the row that whitening took
        elif stride > step and architecture.entry_kernel % 2 == 0:  # the pooling's window makes up the reach
            self.conv, self.shortened_stride = convolution(inputs, width, architecture.entry_kernel), stride
        else:
            self.conv = convolution(inputs, width, max(architecture.entry_kernel, step) | 1, step)
        self.pool, self.norm, self.act = pool, norm(width), nn.SiLU()

    def forward(self, x: Tensor) -> Tensor:
        if self.shortened_stride:  # without that pixel, a side must not round to one output fewer
            below, right = (int(side % self.shortened_stride == 1) for side in x.shape[2:])
            x = functional.pad(x, (0, right, 0, below)) if below or right else x
        return entered(x, self.conv, self.pool, self.norm, self.act)


class Stage(nn.Module):
    """An entry, then a block for each of the kernel `sizes`."""

    def __init__(self, inputs: int, number: int, sizes: Sequence[int], architecture: Architecture) -> None:
        super().__init__()
        self.width, self.stride = architecture.widths[number], architecture.strides[number]
        self.entry = Entry(inputs, self.width, self.stride, number == 0, architecture)
        kind = block_kind(architecture)
        for place, size in enumerate(sizes):
            self.add_module(f"block{place}", kind(self.width, size, architecture.attention[number], architecture))

    def forward(self, x: Tensor) -> Tensor:
        for entry_or_block in self.children():
            x = entry_or_block(x)
        return x
