"""Two peers of morph_nano's cost. Importing this registers them with timm, so `--model` finds them.

Both take these from morph_nano: the whitening stem, a 2 x 2 first convolution, pooling
after each widening convolution, SiLU, and the soft maximum before the classifier.
"""

from timm.models import register_model
from torch import Tensor, nn

from morphtransformer.models.mixers import Attention, convolution, norm
from morphtransformer.models.network import soft_maximum
from morphtransformer.models.shortcuts import convolved_and_pooled, normed_and_activated
from morphtransformer.models.stems import Whitening
from morphtransformer.nn import Dilation2d


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class _Network(nn.Module):
    """With the two methods by which `train` reads any timm model's features."""

    def __init__(self, layers: list[nn.Module], width: int, classes: int) -> None:
        super().__init__()
        self.features, self.head = nn.Sequential(*layers, norm(width)), nn.Linear(width, classes)

    def forward_features(self, x: Tensor) -> Tensor:
        return self.features(x)

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        return soft_maximum(x) if pre_logits else self.head(soft_maximum(x))

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))


def _pooled(widening: nn.Conv2d) -> list[nn.Module]:
    return [widening, nn.MaxPool2d(2, ceil_mode=True), norm(widening.out_channels), nn.SiLU()]


def _start(channels: int) -> list[nn.Module]:
    first = nn.Conv2d(8 * channels, 32, 2, bias=False)
    return [Whitening(channels), *_pooled(first), *_pooled(convolution(32, 64, 3))]


def _convolving(width: int) -> nn.Module:
    return Residual(convolution(width, width, 3), norm(width), nn.SiLU())


@register_model
def small_cnn(pretrained: bool = False, num_classes: int = 10, in_chans: int = 3, **_: object) -> nn.Module:
    stages = [_convolving(64), *_pooled(convolution(64, 160, 3)), _convolving(160)]
    return _Network([*_start(in_chans), *stages], 160, num_classes)


class _OnOurKernels(nn.Module):
    """The small CNN's same function. A max pool is a dilation by a flat element, which does not learn."""

    def __init__(self, conv: nn.Conv2d, pools: bool) -> None:
        super().__init__()
        width = conv.out_channels
        self.conv, self.norm, self.act = conv, norm(width), nn.SiLU()
        self.pool = Dilation2d(width, width, 2, 2, groups=width).requires_grad_(False) if pools else None
        if self.pool:
            self.pool.weight.zero_()

    def forward(self, x: Tensor) -> Tensor:
        x = convolved_and_pooled(x, self.conv, self.pool) if self.pool else self.conv(x)
        return normed_and_activated(x, self.norm, self.act)


@register_model
def small_cnn_on_our_kernels(
    pretrained: bool = False, num_classes: int = 10, in_chans: int = 3, **_: object
) -> nn.Module:
    layers = [Whitening(in_chans), _OnOurKernels(nn.Conv2d(8 * in_chans, 32, 2, bias=False), True)]
    for inputs, width in ((32, 64), (64, 160)):
        layers.append(_OnOurKernels(convolution(inputs, width, 3), True))
        layers.append(Residual(_OnOurKernels(convolution(width, width, 3), False)))
    return _Network(layers, 160, num_classes)


@register_model
def compact_transformer(pretrained: bool = False, num_classes: int = 10, in_chans: int = 3, **_: object) -> nn.Module:
    """A convolutional tokeniser and a transformer, after CCT (Hassani et al., 2021). One wide block learnt soonest."""
    width = 192
    tokeniser = [*_start(in_chans), *_pooled(convolution(64, width, 3))]
    attend = Residual(norm(width), Attention(width), convolution(width, width, 1))
    mlp = Residual(convolution(width, 2 * width, 1), norm(2 * width), nn.SiLU(), convolution(2 * width, width, 1))
    return _Network([*tokeniser, attend, mlp], width, num_classes)
