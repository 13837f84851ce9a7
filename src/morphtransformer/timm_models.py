"""Importing this module registers the presets with timm, `features_only=True` included."""

from typing import Any

from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from torch import nn

from .checks import field_names
from .models import PRESETS, Architecture, MorphTransformer

_DEFAULTS = {"num_classes": 1000, "input_size": (3, 224, 224), "pool_size": (7, 7), "classifier": "head"}
default_cfgs = generate_default_cfgs({name: dict(_DEFAULTS) for name in PRESETS})


def _register(name: str) -> None:
    def create(pretrained: bool = False, in_chans: int = 3, img_size: Any = 224, **arguments: Any) -> nn.Module:
        size = (img_size, img_size) if isinstance(img_size, int) else tuple(img_size)
        changes = {field: arguments.pop(field) for field in field_names(Architecture) if field in arguments}
        architecture = PRESETS[name].suited_to(size, in_chans).changed(changes)
        classes = arguments.pop("num_classes", 0 if arguments.get("features_only") else _DEFAULTS["num_classes"])
        model = MorphTransformer(architecture, classes, in_chans)
        features = {"flatten_sequential": True, "out_indices": tuple(range(len(model.feature_info)))}

        def built(num_classes: int, in_chans: int) -> nn.Module:  # so that timm refuses any other keyword
            return model

        return build_model_with_cfg(
            built, name, pretrained, feature_cfg=features, num_classes=classes, in_chans=in_chans, **arguments
        )

    create.__name__ = name
    register_model(create)


for _name in PRESETS:
    _register(_name)
