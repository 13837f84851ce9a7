"""Importing this module registers the presets with timm, `features_only=True` included."""

from typing import Any

from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from torch import nn

from .models import PRESETS, MorphTransformer, choose_model

_DEFAULTS = {"num_classes": 1000, "input_size": (3, 224, 224), "pool_size": (7, 7), "classifier": "head"}
default_cfgs = generate_default_cfgs({name: dict(_DEFAULTS) for name in PRESETS})


class _Network(MorphTransformer):
    def __init__(
        self, cfg: str, num_classes: int = 1000, in_chans: int = 3, img_size: Any = 224, **changes: Any
    ) -> None:
        size = (img_size, img_size) if isinstance(img_size, int) else tuple(img_size)
        architecture = choose_model(cfg, size, in_chans, changes).architecture
        assert architecture is not None
        super().__init__(architecture, num_classes, in_chans)
        reduction = architecture.stem_stride
        self.feature_info = [{"num_chs": self.stem_width, "reduction": reduction, "module": "stem"}] * (reduction > 1)
        for number, (width, stride) in enumerate(zip(architecture.widths, architecture.strides, strict=True)):
            reduction *= stride
            self.feature_info.append({"num_chs": width, "reduction": reduction, "module": f"stages.{number}"})


def _register(name: str) -> None:
    def create(pretrained: bool = False, **arguments: Any) -> nn.Module:
        features = {"flatten_sequential": True, "out_indices": None}
        return build_model_with_cfg(_Network, name, pretrained, model_cfg=name, feature_cfg=features, **arguments)

    create.__name__ = name
    register_model(create)


for _name in PRESETS:
    _register(_name)
