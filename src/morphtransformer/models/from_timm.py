"""timm's models, as baselines and as backbones. Importing timm takes over a second, so it waits until here."""

import difflib
import math
import re
from typing import Any

from torch import nn

from ..errors import InputError, one_line
from ..progress import say
from .architecture import PRESETS

DINO_SMALL, DINO_BASE = "vit_small_patch14_reg4_dinov2.lvd142m", "vit_base_patch14_reg4_dinov2.lvd142m"
_SIDES = {DINO_SMALL: 224, DINO_BASE: 168}  # at their published 518 pixels they take 5 to 10 times as long


def check_name(name: str) -> None:
    """Only registered names pass: one such as `hf-hub:...` in a run's config would fetch from anywhere."""
    import timm

    if ":" in name or not timm.is_model(name):
        close = difflib.get_close_matches(name, [*PRESETS, *timm.list_models()], 1)
        hint = f" (did you mean {close[0]}?)" if close else ""
        raise InputError(f"unknown model {name!r}{hint}; use {', '.join(PRESETS)} or the name of a timm model")
    if "." in name and name not in timm.list_pretrained():
        tags = timm.list_pretrained(name.partition(".")[0] + ".*")
        raise InputError(f"timm has no weights called {name!r}; it has {', '.join(tags) or 'none for that model'}")


def pretraining(name: str) -> dict[str, Any]:
    """The preprocessing that a model's published weights expect."""
    import timm

    published = timm.models.get_pretrained_cfg(name)
    if published is None or not published.has_weights:
        raise InputError(f"{name} has no pretrained weights; try resnet18.a1_in1k")
    channels, height, width = published.test_input_size or published.input_size
    height, width = (_SIDES.get(name, side) for side in (height, width))
    return {"height": height, "width": width, "channels": channels, "mean": published.mean, "std": published.std}


def has_weights(name: str) -> bool:
    """Whether they are cached, or can be downloaded, which it then does."""
    import timm
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    file = timm.models.get_pretrained_cfg_value(name, "hf_hub_id") or name, "model.safetensors"
    if isinstance(try_to_load_from_cache(*file), str):
        return True
    try:
        get_hf_file_metadata(hf_hub_url(*file), timeout=10)  # with no network, a download would retry for 20 seconds
        say(f"Downloading the weights of {name}, once.")
        hf_hub_download(*file)
    except Exception:  # the hub's client raises all kinds
        return False
    return True


def create_backbone(name: str, size: tuple[int, int], pretrained: bool, channels: int) -> nn.Module:
    """A plain transformer comes whole, for its class token, and at a size that its patches fill."""
    import timm

    if patch := timm.models.is_model_in_modules(name, ["vision_transformer"]) and re.search(r"_patch(\d+)", name):
        side = int(patch[1])
        filled = math.ceil(size[0] / side) * side, math.ceil(size[1] / side) * side
        model = create(name, filled, pretrained, num_classes=0, in_chans=channels)
        if model.cls_token is not None:
            return model
    return create(name, size, pretrained, features_only=True, in_chans=channels)


def transformer_weights_for(model: Any, weights: dict[str, Any]) -> dict[str, Any]:
    """From another copy of a plain transformer, maybe at another size, or inside timm's `features_only` wrapper."""
    from timm.models.vision_transformer import checkpoint_filter_fn

    return checkpoint_filter_fn({name.removeprefix("model."): each.float() for name, each in weights.items()}, model)


def create(name: str, size: tuple[int, int], pretrained: bool, **arguments: Any) -> nn.Module:
    import timm

    check_name(name)
    try:
        try:
            return timm.create_model(name, pretrained, img_size=size, **arguments)
        except TypeError:  # only models with a position encoding take a size
            return timm.create_model(name, pretrained, **arguments)
    except Exception as error:  # the hub's client raises all kinds
        reason = one_line(error)[:160]
        action = f"download or load the weights of {name}" if pretrained else f"build {name}"
        remedy = "check the connection and the name" if pretrained else "try another --image-size or model"
        raise InputError(f"could not {action} ({reason}); {remedy}") from None
