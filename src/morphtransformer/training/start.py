"""The model that a new run starts from."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from ..data.augment import shrink
from ..errors import InputError
from ..inference.classifier import open_run
from ..inference.run_folder import RunConfig
from ..models import classifier_layer
from .settings import Settings


def _take_over(model: nn.Module, classes: tuple[str, ...], run: str) -> None:
    """Copy another run's weights, all but those that belong to classes which it did not know."""
    _, earlier, source, _ = open_run(run, "cpu")
    known = [(new, earlier.classes.index(name)) for new, name in enumerate(classes) if name in earlier.classes]
    earlier_last = classifier_layer(source)
    for name, fresh in classifier_layer(model).named_parameters():
        rows = fresh.detach().clone()
        for new, old in known:
            rows[new] = getattr(earlier_last, name)[old].detach()
        setattr(earlier_last, name, nn.Parameter(rows))
    own = model.state_dict()
    model.load_state_dict(
        {name: t for name, t in source.state_dict().items() if t.shape == own[name].shape}, strict=False
    )


def _blank(config: RunConfig) -> Tensor:
    height, width, channels = config.preprocessing.shape
    return torch.zeros(1, channels, height, width)


@torch.no_grad()
def _takes(model: nn.Module, config: RunConfig, images: Tensor) -> bool:
    """Ours take any size. Many of timm's models take only some."""
    try:
        if config.model.architecture is None:
            model.eval()(images)
    except (AssertionError, RuntimeError, ValueError):
        return False
    return True


def suited_to_model(config: RunConfig, model: nn.Module) -> RunConfig:
    """A model of one size trains at that size throughout."""
    if config.recipe["shrunk_until"] and not _takes(model, config, shrink(_blank(config))):
        return replace(config, recipe=config.recipe | {"shrunk_until": 0.0})
    return config


def starting_model(config: RunConfig, settings: Settings) -> nn.Module:
    shape = config.preprocessing.shape
    downloads = bool(settings.pretrained or settings.backbone)
    model = config.model.build(len(config.classes), shape[2], shape[:2], pretrained=downloads)
    if not _takes(model, config, _blank(config)):
        raise InputError(f"{config.model.name} cannot take {shape[1]} x {shape[0]} pixels; try --image-size 224")
    if settings.init:
        _take_over(model, config.classes, settings.init)
    return model
