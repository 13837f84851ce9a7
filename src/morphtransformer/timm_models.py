"""Importing this module registers the presets with timm, `features_only=True` included."""

from dataclasses import fields
from typing import Any

from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from torch import nn

from .models import PRESETS, Architecture, MorphTransformer
from .models.network import STEM_WIDTH

_DEFAULTS = {"num_classes": 1000, "input_size": (3, 224, 224), "pool_size": (7, 7), "classifier": "head"}
default_cfgs = generate_default_cfgs({name: dict(_DEFAULTS) for name in PRESETS})


def _feature_info(architecture: Architecture) -> list[dict[str, Any]]:
    reduction = architecture.stem_stride
    found = [{"num_chs": STEM_WIDTH, "reduction": reduction, "module": "stem.act"}] * (architecture.stem == "strided")
    for number, (width, stride) in enumerate(zip(architecture.widths, architecture.strides, strict=True)):
        reduction *= stride
        found.append({"num_chs": width, "reduction": reduction, "module": f"stages.{number}"})
    return found


def _network(cfg: Architecture, num_classes: int, in_chans: int) -> nn.Module:
    network: Any = MorphTransformer(cfg, num_classes, in_chans)
    network.feature_info = _feature_info(cfg)
    return network


def _register(name: str) -> None:
    def create(pretrained: bool = False, in_chans: int = 3, img_size: Any = 224, **arguments: Any) -> nn.Module:
        size = (img_size, img_size) if isinstance(img_size, int) else tuple(img_size)
        changes = {field.name: arguments.pop(field.name) for field in fields(Architecture) if field.name in arguments}
        architecture = PRESETS[name].suited_to(size, in_chans).changed(changes)
        features = {"flatten_sequential": True, "out_indices": tuple(range(len(_feature_info(architecture))))}
        if arguments.get("features_only"):
            arguments.setdefault("num_classes", 0)
        return build_model_with_cfg(
            _network, name, pretrained, model_cfg=architecture, feature_cfg=features, in_chans=in_chans, **arguments
        )

    create.__name__ = name
    register_model(create)


for _name in PRESETS:
    _register(_name)
