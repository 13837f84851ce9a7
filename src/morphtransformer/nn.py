"""Morphological layers. They take `Conv2d`'s argument names and have no bias: the weights are additive."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from . import functional
from .functional import Size, _check_beta, _pair

__all__ = ["BlackHat2d", "Closing2d", "Dilation2d", "Erosion2d", "Gradient2d", "Opening2d", "TopHat2d"]


class Morphology2d(nn.Module):
    """A learnable structuring element, `weight`, of shape `[out_channels, in_channels / groups, kH, kW]`.

    `footprint` is a bool mask that broadcasts to that shape; taps where it is false are left out. It is
    kept apart from `weight` because weight decay and weight averages turn a `-inf` parameter into NaN.
    """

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
        _check_beta(beta)
        self.in_channels, self.out_channels, self.groups, self.beta = in_channels, out_channels, groups, beta
        self.kernel_size, self.dilation = _pair("kernel_size", kernel_size, 1), _pair("dilation", dilation, 1)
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


class _Sliding2d(Morphology2d):
    _settings = ("stride", "padding", *Morphology2d._settings)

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
        self.stride = _pair("stride", stride, 1)
        self.padding = padding if isinstance(padding, str) else _pair("padding", padding, 0)


class Dilation2d(_Sliding2d):
    """The maximum of `input + weight` over each window. `groups=in_channels` keeps the channels apart."""

    operation = staticmethod(functional.dilation2d)


class Erosion2d(_Sliding2d):
    """The minimum of `input - weight` over each window. `groups=in_channels` keeps the channels apart."""

    operation = staticmethod(functional.erosion2d)


class Opening2d(Morphology2d):
    """Erosion to `out_channels`, then the adjoint dilation back to the input's shape."""

    operation = staticmethod(functional.opening2d)


class Closing2d(Morphology2d):
    """Dilation to `out_channels`, then the adjoint erosion back to the input's shape."""

    operation = staticmethod(functional.closing2d)


class Gradient2d(Morphology2d):
    """Dilation minus erosion."""

    operation = staticmethod(functional.gradient2d)


class TopHat2d(Morphology2d):
    """The input minus its opening."""

    operation = staticmethod(functional.top_hat2d)


class BlackHat2d(Morphology2d):
    """The closing minus the input."""

    operation = staticmethod(functional.black_hat2d)
