"""A mixer that follows lines across the whole image."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..functional import geodesic_dilation2d
from ..nn import Dilation2d
from .architecture import Architecture
from .mixers import MIXERS, convolution, norm

_FILTER_SIZE, _CONTROL_SIZE = 5, 7
_LEVEL_BLUR, _COST_BLUR = 4.0, 1.4  # pixels
_NOISE = 0.5  # of a filter at the start, beside its blur
_COST_GAIN, _COST_OF_MEAN = 3.0, 1.0


def _blur(deviation: float) -> Tensor:
    bell = torch.exp(-((torch.arange(_FILTER_SIZE) - _FILTER_SIZE // 2) ** 2) / (2 * deviation**2))
    return bell[:, None] * bell / bell.square().sum()


class Tracer(nn.Module):
    """Spreads levels over the image, at costs that it learns, and gives a map of `width` channels at `stride`.

    It works on every pixel, since lines that pass close to each other merge on a coarser map. A control has the same
    filters, and mixes the coarse map, where it reaches furthest.
    """

    def __init__(self, width: int, stride: int, architecture: Architecture) -> None:
        super().__init__()
        traces, self.rounds = architecture.traces, architecture.trace_rounds
        self.respond, self.norm = convolution(1, 2 * traces, _FILTER_SIZE), norm(2 * traces)
        self._start_along_ink()
        self.control: nn.Module | None = None
        if architecture.mixer == "morph":
            mixed = traces
            self.pool: nn.Module = Dilation2d(mixed, mixed, stride, stride, groups=mixed)
        else:
            mixed = 2 * traces
            self.pool = nn.MaxPool2d(stride, ceil_mode=True)
            (self.control,) = MIXERS[architecture.mixer](mixed, _CONTROL_SIZE, architecture)
        self.out = nn.Sequential(norm(mixed), convolution(mixed, width, 1))

    @torch.no_grad()
    def _start_along_ink(self) -> None:
        """Blobs start high, and lines cheap. From random filters nothing spreads far, so nothing is learnt."""
        levels, costs = self.respond.weight.normal_(std=_NOISE / _FILTER_SIZE).chunk(2)
        levels += _blur(_LEVEL_BLUR)
        costs -= _blur(_COST_BLUR)
        self.norm.weight[len(levels) :], self.norm.bias[len(levels) :] = _COST_GAIN, _COST_OF_MEAN

    def forward(self, images: Tensor) -> Tensor:
        ink = (images - images.mean((2, 3), keepdim=True)).abs().mean(1, keepdim=True)  # dark on light or the reverse
        responses = self.norm(self.respond(ink).contiguous())  # few channels are normalised far quicker as planes
        if self.control is not None:
            return self.out(self.control(self.pool(responses)))
        levels, costs = responses.chunk(2, 1)
        return self.out(self.pool(geodesic_dilation2d(levels, functional.relu(costs), self.rounds)))
