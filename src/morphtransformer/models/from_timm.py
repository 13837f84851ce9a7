"""timm's models, as baselines and as backbones. Importing timm takes over a second, so it waits until here."""

import difflib
from typing import Any

from torch import nn

from ..errors import InputError, one_line
from .architecture import PRESETS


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
    return {"height": height, "width": width, "channels": channels, "mean": published.mean, "std": published.std}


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
