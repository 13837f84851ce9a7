"""Morphological layers. They take `Conv2d`'s argument names and have no bias: the weights are additive."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn

from . import functional
from .ops.max_plus.arguments import Size, check_beta, sizes

__all__ = [
    "BlackHat1d", "BlackHat2d", "BlackHat3d",
    "Closing1d", "Closing2d", "Closing3d",
    "Dilation1d", "Dilation2d", "Dilation3d",
    "Erosion1d", "Erosion2d", "Erosion3d",
    "Gradient1d", "Gradient2d", "Gradient3d",
    "Opening1d", "Opening2d", "Opening3d",
    "TopHat1d", "TopHat2d", "TopHat3d",
]  # fmt: skip


class Morphology(nn.Module):
    """A learnable structuring element, `weight`, of shape `[out_channels, in_channels / groups, *kernel_size]`.

    `footprint` is a bool mask that broadcasts to that shape; taps where it is false are left out. It is
    kept apart from `weight` because weight decay and weight averages turn a `-inf` parameter into NaN.
    """

    rank: ClassVar[int]
    operation: Callable[..., Tensor]
    footprint: Tensor | None
    _settings: tuple[str, ...] = ("dilation", "groups", "beta")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        dilation: Size = 1,
        groups: int = 1,
        *,
        beta: float | None = None,
        footprint: Tensor | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if groups < 1 or min(in_channels, out_channels) < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"in_channels and out_channels must be multiples of {groups=}, not {in_channels} and {out_channels}"
            )
        check_beta(beta)
        self.in_channels, self.out_channels, self.groups, self.beta = in_channels, out_channels, groups, beta
        self.kernel_size = sizes("kernel_size", kernel_size, 1, self.rank)
        self.dilation = sizes("dilation", dilation, 1, self.rank)
        size = out_channels, in_channels // groups, *self.kernel_size
        self.weight = nn.Parameter(torch.empty(size, device=device, dtype=dtype))
        if footprint is not None:
            footprint = torch.as_tensor(footprint, device=device).bool().expand(size).clone()
        self.register_buffer("footprint", footprint)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        # Nearly flat, but random: equal elements would give equal output channels for ever.
        nn.init.normal_(self.weight, std=0.1)

    def forward(self, input: Tensor) -> Tensor:
        element = self.weight if self.footprint is None else self.weight.masked_fill(~self.footprint, -torch.inf)
        return self.operation(input, element, **{name: getattr(self, name) for name in self._settings})

    def extra_repr(self) -> str:
        settings = (f"{name}={getattr(self, name)!r}" for name in ("kernel_size", *self._settings))
        return ", ".join([str(self.in_channels), str(self.out_channels), *settings])


class _Sliding(Morphology):
    _settings = ("stride", "padding", *Morphology._settings)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: str | Size = "same",
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = False,
        *,
        beta: float | None = None,
        footprint: Tensor | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            dilation,
            groups,
            beta=beta,
            footprint=footprint,
            device=device,
            dtype=dtype,
        )
        if bias:
            raise ValueError("a morphological layer has no bias, as its weights are added already; drop bias=True")
        self.stride = sizes("stride", stride, 1, self.rank)
        self.padding = padding if isinstance(padding, str) else sizes("padding", padding, 0, self.rank)


class Morphology1d(Morphology):
    rank = 1


class Morphology2d(Morphology):
    rank = 2


class Morphology3d(Morphology):
    rank = 3


class Dilation1d(_Sliding, Morphology1d):
    """`Dilation2d` for signals."""

    operation = staticmethod(functional.dilation1d)


class Dilation2d(_Sliding, Morphology2d):
    """The maximum of `input + weight` over each window. `groups=in_channels` keeps the channels apart."""

    operation = staticmethod(functional.dilation2d)


class Dilation3d(_Sliding, Morphology3d):
    """`Dilation2d` for volumes."""

    operation = staticmethod(functional.dilation3d)


class Erosion1d(_Sliding, Morphology1d):
    """`Erosion2d` for signals."""

    operation = staticmethod(functional.erosion1d)


class Erosion2d(_Sliding, Morphology2d):
    """The minimum of `input - weight` over each window. `groups=in_channels` keeps the channels apart."""

    operation = staticmethod(functional.erosion2d)


class Erosion3d(_Sliding, Morphology3d):
    """`Erosion2d` for volumes."""

    operation = staticmethod(functional.erosion3d)


class Opening1d(Morphology1d):
    """`Opening2d` for signals."""

    operation = staticmethod(functional.opening1d)


class Opening2d(Morphology2d):
    """Erosion to `out_channels`, then the adjoint dilation back to the input's shape."""

    operation = staticmethod(functional.opening2d)


class Opening3d(Morphology3d):
    """`Opening2d` for volumes."""

    operation = staticmethod(functional.opening3d)


class Closing1d(Morphology1d):
    """`Closing2d` for signals."""

    operation = staticmethod(functional.closing1d)


class Closing2d(Morphology2d):
    """Dilation to `out_channels`, then the adjoint erosion back to the input's shape."""

    operation = staticmethod(functional.closing2d)


class Closing3d(Morphology3d):
    """`Closing2d` for volumes."""

    operation = staticmethod(functional.closing3d)


class Gradient1d(Morphology1d):
    """`Gradient2d` for signals."""

    operation = staticmethod(functional.gradient1d)


class Gradient2d(Morphology2d):
    """Dilation minus erosion."""

    operation = staticmethod(functional.gradient2d)


class Gradient3d(Morphology3d):
    """`Gradient2d` for volumes."""

    operation = staticmethod(functional.gradient3d)


class TopHat1d(Morphology1d):
    """`TopHat2d` for signals."""

    operation = staticmethod(functional.top_hat1d)


class TopHat2d(Morphology2d):
    """The input minus its opening."""

    operation = staticmethod(functional.top_hat2d)


class TopHat3d(Morphology3d):
    """`TopHat2d` for volumes."""

    operation = staticmethod(functional.top_hat3d)


class BlackHat1d(Morphology1d):
    """`BlackHat2d` for signals."""

    operation = staticmethod(functional.black_hat1d)


class BlackHat2d(Morphology2d):
    """The closing minus the input."""

    operation = staticmethod(functional.black_hat2d)


class BlackHat3d(Morphology3d):
    """`BlackHat2d` for volumes."""

    operation = staticmethod(functional.black_hat3d)
