"""Networks: our presets, our blocks on a pretrained backbone, and timm's."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from ..checks import Checked
from ..errors import InputError
from ..settings import DEFAULT_MODEL
from . import backbone_format1, from_timm, head
from .architecture import PRESETS, Architecture
from .backbone import BackboneNetwork
from .network import MorphTransformer


@dataclass(frozen=True)
class ModelSpec(Checked):
    """Enough to build a model again, whatever becomes of the presets. A timm model has no architecture."""

    model: str
    architecture: Architecture | None
    backbone: str | None

    @property
    def title(self) -> str:
        return f"{self.model} on {self.backbone}" if self.backbone else self.model

    def build(self, classes: int, shape: tuple[int, int, int], pretrained: bool = False) -> nn.Module:
        """For images of `[H, W, C]`."""
        size, channels = shape[:2], shape[2]
        if self.architecture is None:
            return from_timm.create(self.model, size, pretrained, num_classes=classes, in_chans=channels)
        if self.backbone and self.model == backbone_format1.MODEL:
            features = from_timm.create(self.backbone, size, pretrained, features_only=True, in_chans=channels)
            return backbone_format1.Format1Network(features, self.architecture, classes, (channels, *size))
        if self.backbone:
            features = from_timm.create_backbone(self.backbone, size, pretrained, channels)
            return BackboneNetwork(features, self.architecture, classes, (channels, *size))
        return MorphTransformer(self.architecture, classes, channels)


def choose_model(
    name: str | None, size: tuple[int, int], channels: int, changes: dict[str, Any], backbone: str | None = None
) -> ModelSpec:
    if backbone:
        from_timm.check_name(backbone)
        if name not in (None, DEFAULT_MODEL):
            raise InputError("--backbone brings its own blocks, so drop --model; --set changes them")
        return ModelSpec(head.MODEL, head.HEAD.changed(changes), backbone)
    name = name or DEFAULT_MODEL
    if name in PRESETS:
        return ModelSpec(name, PRESETS[name].suited_to(size, channels).changed(changes), None)
    from_timm.check_name(name)
    if changes:
        raise InputError(f"{name} is not a MorphTransformer, so it has no {next(iter(changes))} to change")
    return ModelSpec(name, None, None)


def create_model(
    name: str = DEFAULT_MODEL,
    num_classes: int = 10,
    in_chans: int = 3,
    img_size: int | tuple[int, int] = 32,
    **changes: Any,
) -> nn.Module:
    """A model with random weights. `img_size` chooses its strides, and `changes` are fields of `Architecture`."""
    size = (img_size, img_size) if isinstance(img_size, int) else (img_size[0], img_size[1])
    if min(*size, in_chans, num_classes + 1) < 1:
        raise InputError("img_size and in_chans must be at least 1, and num_classes at least 0")
    return choose_model(name, size, in_chans, changes).build(num_classes, (*size, in_chans))


def last_layer(module: nn.Module) -> nn.Module:
    return [layer for layer in module.modules() if isinstance(layer, (nn.Linear, nn.Conv2d))][-1]


def classifier_layers(model: Any) -> list[nn.Module]:
    """The layers that give the logits. A distilled model has two."""
    heads = model.get_classifier() if hasattr(model, "get_classifier") else model
    return [last_layer(head) for head in (heads if isinstance(heads, tuple) else [heads])]


def parameter_count(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())
