"""The weights that a run of images starts from, and what they change in the recipe."""

from dataclasses import replace

import torch
from torch import nn

from ...data.augment import shrunk_size
from ...data.splits import TrainingData
from ...models import BackboneNetwork, MorphTransformer, classifier_layers
from ...run.folder import Run
from ...run.recipe import Recipe
from ...settings import Settings

_FEWEST_EPOCHS = 5
_SHRUNK_UNTIL, _LEAST_SIDE_TO_SHRINK = 0.6, 32
_LONG_RUN_EPOCHS, _LONG_RUN_SECONDS = 25, 900


def take_over(model: nn.Module, classes: tuple[str, ...], earlier: Run) -> None:
    """Copy another run's weights, all but those that belong to classes which it did not know."""
    source, known = earlier.model(), earlier.config.classes
    pairs = [(new, known.index(name)) for new, name in enumerate(classes) if name in known]
    for layer, earlier_layer in zip(classifier_layers(model), classifier_layers(source), strict=True):
        for name, fresh in layer.named_parameters():
            rows = fresh.detach().clone()
            for new, old in pairs:
                rows[new] = getattr(earlier_layer, name)[old].detach()
            setattr(earlier_layer, name, nn.Parameter(rows))
    own = model.state_dict()
    model.load_state_dict(
        {name: t for name, t in source.state_dict().items() if t.shape == own[name].shape}, strict=False
    )


@torch.no_grad()
def takes(model: nn.Module, shape: tuple[int, ...]) -> bool:
    """Ours take any size. Many of timm's models take only some."""
    try:
        if not isinstance(model, (MorphTransformer, BackboneNetwork)):
            model.eval()(torch.zeros(1, shape[2], *shape[:2]))
    except (AssertionError, RuntimeError, ValueError):
        return False
    return True


def tuned_for_start(recipe: Recipe, settings: Settings, data: TrainingData, model: nn.Module) -> Recipe:
    (height, width, channels), epochs = data.train.preprocessing.shape, recipe.epochs or 0
    if isinstance(model, BackboneNetwork):
        return replace(recipe, epochs=_FEWEST_EPOCHS, lr=recipe.lr / 4, label_smoothing=0, shift=0, flips=False)
    if settings.pretrained:
        return replace(recipe, optimiser="adamw", lr=recipe.lr / 100, epochs=max(_FEWEST_EPOCHS, epochs // 4))
    if settings.init:
        recipe = replace(recipe, lr=recipe.lr / 2, epochs=max(_FEWEST_EPOCHS, epochs // 2))
    elif min(height, width) >= _LEAST_SIDE_TO_SHRINK and takes(model, (*shrunk_size((height, width)), channels)):
        recipe = replace(recipe, shrunk_until=_SHRUNK_UNTIL)  # coarse shapes are learnt first, at half the cost
    is_long = settings.time >= _LONG_RUN_SECONDS if settings.time else (settings.epochs or epochs) >= _LONG_RUN_EPOCHS
    if is_long and min(height, width) >= 16:  # many passes over the same images need more variety
        # Erasing suits photos. In unknown data it might hide the one small defect that the label is about.
        recipe = replace(recipe, shift=1 / 8, light=0.2, erase=0.3 if data.flips else 0)
    return recipe
