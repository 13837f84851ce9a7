"""The weights that a run of images starts from, and what they change in the recipe."""

import math
from dataclasses import replace

import torch
from torch import nn

from ...data.augment import shrunk_size
from ...data.splits import TrainingData
from ...errors import InputError
from ...models import MorphTransformer, classifier_layers
from ...models.backbone import BackboneNetwork, FrozenNetwork
from ...models.from_timm import transformer_weights_for
from ...models.stems import Strided
from ...run.folder import METRICS, Run
from ...run.recipe import Recipe
from ...settings import Settings
from .rare import OVERLAY, has_rare_classes, margins_for, mirrored_for_a_head, raise_logits, varied_for_rare_classes

_FEWEST_EPOCHS = 5
_HEAD_STEPS, _HEAD_BATCH, _MOST_HEAD_EPOCHS = 800, 32, 30
_SCORING_SECONDS = 0.1  # for an image, through a backbone
_SHRUNK_UNTIL, _LEAST_SIDE_TO_SHRINK = 0.6, 32
_LONG_RUN_EPOCHS, _LONG_RUN_SECONDS = 25, 900


def _take_over_backbone(model: BackboneNetwork, source: FrozenNetwork, earlier: Run) -> None:
    weights, own = source.backbone.state_dict(), model.backbone.state_dict()
    if model.is_transformer:
        weights = transformer_weights_for(model.backbone, weights)
    if any(weights[name].shape != own[name].shape for name in own.keys() & weights.keys()):
        raise InputError(f"the backbone of {earlier} takes only its own size of image; drop --image-size")
    model.backbone.load_state_dict(weights, strict=False)


def _share_out_grey(source: MorphTransformer, model: MorphTransformer) -> None:
    """If only the source's stem took the mean of the channels, each channel gets its share of that filter."""
    if isinstance(source.stem, Strided) and source.architecture.grey and not model.architecture.grey:
        weight, channels = source.stem.conv.weight.detach(), model.in_chans
        source.stem.conv.weight = nn.Parameter(torch.cat([*[weight[:, :1] / channels] * channels, weight[:, 1:]], 1))


def take_over(model: nn.Module, classes: tuple[str, ...], earlier: Run) -> None:
    """Copy another run's weights, all but those that belong to classes which it did not know."""
    source, known = earlier.model(), earlier.config.classes
    if isinstance(model, BackboneNetwork) and isinstance(source, FrozenNetwork):
        _take_over_backbone(model, source, earlier)
        if not isinstance(source, BackboneNetwork):  # format 1 had another head
            return
    if earlier.has(METRICS):
        raise_logits(source, [-margin for margin in earlier.config.recipe.margins])
    pairs = [(new, known.index(name)) for new, name in enumerate(classes) if name in known]
    for layer, earlier_layer in zip(classifier_layers(model), classifier_layers(source), strict=True):
        for name, fresh in layer.named_parameters():
            rows = fresh.detach().clone()
            for new, old in pairs:
                rows[new] = getattr(earlier_layer, name)[old].detach()
            setattr(earlier_layer, name, nn.Parameter(rows))
    if isinstance(model, MorphTransformer) and isinstance(source, MorphTransformer):
        _share_out_grey(source, model)
    own = model.state_dict()
    model.load_state_dict(
        {name: t for name, t in source.state_dict().items() if t.shape == own[name].shape}, strict=False
    )


@torch.no_grad()
def takes(model: nn.Module, shape: tuple[int, ...]) -> bool:
    """Ours take any size. Many of timm's models take only some."""
    try:
        if not isinstance(model, (MorphTransformer, FrozenNetwork)):
            model.eval()(torch.zeros(1, shape[2], *shape[:2]))
    except (AssertionError, RuntimeError, ValueError):
        return False
    return True


def _learns_from_shrunk(model: nn.Module, height: int, width: int, channels: int) -> bool:
    """A tracer does not: what it learns of gaps and lengths holds at one scale only."""
    if isinstance(model, MorphTransformer) and model.architecture.traces:
        return False
    return min(height, width) >= _LEAST_SIDE_TO_SHRINK and takes(model, (*shrunk_size((height, width)), channels))


def _for_a_head(recipe: Recipe, data: TrainingData) -> Recipe:
    """Without strong decay and overlays, the spotters would learn each training image's own blemishes."""
    epochs = round(_HEAD_STEPS / math.ceil(len(data.train) / _HEAD_BATCH))
    return replace(
        recipe, optimiser="adamw", lr=0.01, weight_decay=2.0, hold=0.0, label_smoothing=0.0, shift=0.0, flips=False,
        overlay=OVERLAY, batch_size=_HEAD_BATCH, epochs=min(_MOST_HEAD_EPOCHS, max(_FEWEST_EPOCHS, epochs)),
        closing_seconds=recipe.closing_seconds + _SCORING_SECONDS * len(data.held_out),
    )  # fmt: skip


def tuned_for_start(recipe: Recipe, settings: Settings, data: TrainingData, model: nn.Module) -> Recipe:
    (height, width, channels), epochs = data.train.preprocessing.shape, recipe.epochs or 0
    recipe = replace(recipe, balance=float(has_rare_classes(data.train)))
    if isinstance(model, FrozenNetwork):
        return mirrored_for_a_head(_for_a_head(recipe, data), settings, data.train)
    recipe = replace(recipe, margins=margins_for(data.train) if recipe.balance else ())
    if settings.pretrained:
        return replace(recipe, optimiser="adamw", lr=recipe.lr / 100, epochs=max(_FEWEST_EPOCHS, epochs // 4))
    if settings.init:
        recipe = replace(recipe, lr=recipe.lr / 2, epochs=max(_FEWEST_EPOCHS, epochs // 2))
    elif _learns_from_shrunk(model, height, width, channels):
        recipe = replace(recipe, shrunk_until=_SHRUNK_UNTIL)  # coarse shapes are learnt first, at half the cost
    is_long = settings.time >= _LONG_RUN_SECONDS if settings.time else (settings.epochs or epochs) >= _LONG_RUN_EPOCHS
    if is_long and min(height, width) >= 16:  # many passes over the same images need more variety
        # Erasing suits photos. In unknown data it might hide the one small defect that the label is about.
        recipe = replace(recipe, shift=1 / 8, light=0.2, erase=0.3 if data.flips else 0)
    return recipe if settings.init else varied_for_rare_classes(recipe, settings, data.train)
