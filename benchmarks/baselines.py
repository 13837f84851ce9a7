"""Two peers near morph_nano's size and cost. Importing this registers them with timm, so `--model` finds them.

Both get what helped morph_nano: the whitening stem, pooling after each widening convolution, and SiLU.
"""

import torch
from timm.models import register_model
from torch import Tensor, nn

from morphtransformer.models.mixers import Attention, convolution
from morphtransformer.models.network import Residual, Whitening, norm


def _widen(inputs: int, width: int) -> list[nn.Module]:
    return [convolution(inputs, width, 3), nn.MaxPool2d(2, ceil_mode=True), norm(width), nn.SiLU()]


def _convolving(width: int) -> nn.Module:
    return Residual(convolution(width, width, 3), norm(width), nn.SiLU())


class _MaxPool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.amax((2, 3))


class _SequencePool(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = convolution(width, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        return (x.flatten(2) * torch.softmax(self.score(x).flatten(2), 2)).sum(2)


@register_model
def small_cnn(pretrained: bool = False, num_classes: int = 10, in_chans: int = 3, **_: object) -> nn.Module:
    stages = [*_widen(8 * in_chans, 32), *_widen(32, 64), _convolving(64), *_widen(64, 160), _convolving(160)]
    return nn.Sequential(Whitening(in_chans), *stages, norm(160), _MaxPool(), nn.Linear(160, num_classes))


@register_model
def compact_transformer(pretrained: bool = False, num_classes: int = 10, in_chans: int = 3, **_: object) -> nn.Module:
    """After CCT (Hassani et al., 2021): a convolutional tokeniser, transformer blocks and sequence pooling."""
    width, layers = 96, []
    for _number in range(3):
        layers += [
            Residual(norm(width), Attention(width), convolution(width, width, 1)),
            Residual(convolution(width, 2 * width, 1), norm(2 * width), nn.SiLU(), convolution(2 * width, width, 1)),
        ]
    tokeniser = [Whitening(in_chans), *_widen(8 * in_chans, 32), *_widen(32, width)]
    return nn.Sequential(*tokeniser, *layers, norm(width), _SequencePool(width), nn.Linear(width, num_classes))
