"""A frozen backbone's features, which are computed once, each batch on one rank."""

import numpy as np
import torch
from torch import Tensor

from ...data.cache import scratch_array
from ...data.examples import Batch, Examples
from ...data.preprocessing import Normalise
from ...inference.look import look_of
from ...inference.predictor import Evidence, inference_batch_size
from ...models.backbone import BackboneNetwork, FrozenNetwork
from ...models.reading import read_features
from ...progress import progress_bar
from ...run.recipe import Recipe
from ...training.feeds import Feed
from ...training.ranks import Ranks

_PROJECTION_IMAGES, _ROWS = 96, 64


class FeatureFeed(Feed):
    """With a `recipe` the features are for training: in float16, and augmented. Otherwise they are exact.

    They are computed in float32: bfloat16 shifts them enough to make new images of the same kind look unfamiliar.
    """

    @torch.no_grad()
    def __init__(self, model: FrozenNetwork, images: Examples, ranks: Ranks, recipe: Recipe | None = None) -> None:
        super().__init__(images, ranks.device)
        self.model, self._recipe = model, recipe
        mirrors = _mirrors(recipe)
        shape, dtype = (len(mirrors), len(images), model.head.row_width), np.float16 if recipe else np.float32
        self._views = scratch_array(shape, dtype)
        self.features, looks = self._views[0], [look_of(_normalised(images, slice(0), ranks.device)).cpu()]
        batches = _batches(images, ranks.device)

        def computed(chosen: slice) -> tuple[slice, np.ndarray, Tensor]:
            batch = _normalised(images, chosen, ranks.device)
            views = [model.features(batch.flip(axes) if axes else batch).numpy(force=True) for axes in mirrors]
            return chosen, np.stack(views, dtype=dtype), look_of(batch).cpu()

        with progress_bar() as bar:
            results = ranks.dealt(batches, lambda mine: map(computed, mine))
            for chosen, views, look in bar.track(results, len(batches), description="Computing features"):
                self._views[:, chosen] = views
                looks.append(look)
        self.looks = torch.cat(looks)

    def inputs(self, chosen: np.ndarray) -> Tensor:
        return self.on_device(self.features[chosen]).float()

    def augmented(self, chosen: np.ndarray, epoch: int, done: float) -> Batch:
        if not (recipe := self._recipe):
            return self.plain(chosen)
        views = np.zeros(len(chosen), int)
        if len(self._views) > 1 and (recipe.flips or done < recipe.mirrored_until):
            views = torch.randint(len(self._views), (len(chosen),)).numpy()
        inputs = self.on_device(self._views[views, chosen]).float()
        others = self.inputs(torch.randint(len(self), (len(chosen),)).numpy())
        inputs.addcmul_(others, torch.rand(len(chosen), 1, device=self.device), value=recipe.overlay)
        return Batch(inputs, self.on_device(self.targets[chosen]))

    def rows(self) -> list[np.ndarray]:
        return np.array_split(np.arange(len(self)), 1 + len(self) // _ROWS)

    @torch.no_grad()
    def evidence(self, chosen: np.ndarray) -> Evidence:
        self.model.eval()
        parts = np.array_split(chosen, 1 + len(chosen) // _ROWS)
        readings = (read_features(self.model, self.inputs(part)) for part in parts)
        logits, summaries = zip(*((each.logits.cpu(), each.summary.cpu().clone()) for each in readings), strict=True)
        return Evidence(torch.cat(logits), torch.cat(summaries), self.looks[chosen])


def _mirrors(recipe: Recipe | None) -> list[tuple[int, ...]]:
    """The axes that each view of an image is flipped along."""
    if recipe and recipe.mirrored_until:
        return [(), (3,), (2,)]
    return [(), (3,)] if recipe and recipe.flips else [()]


def _batches(images: Examples, device: torch.device) -> list[slice]:
    step = inference_batch_size(images.preprocessing.shape, device)
    return [slice(start, start + step) for start in range(0, len(images), step)]


def _normalised(images: Examples, chosen: slice, device: torch.device) -> Tensor:
    return Normalise(images.preprocessing).to(device)(images.take(chosen).to(device))


@torch.no_grad()
def fit_projection(model: BackboneNetwork, train: Examples, ranks: Ranks) -> None:
    sample = train.subset(train.from_every_class(min(_PROJECTION_IMAGES, max(16, len(train) // 12))))

    def fitted() -> tuple[Tensor, Tensor]:
        batches = (_normalised(sample, chosen, ranks.device) for chosen in _batches(sample, ranks.device))
        return model.projection_of(torch.cat([model.local_features(batch).cpu() for batch in batches]))

    for buffer, values in zip((model.local_mean, model.local_axes), ranks.on_first(fitted), strict=True):
        buffer.copy_(values)
