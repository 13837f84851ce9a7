"""A frozen backbone's features, which are computed once."""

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
from ...training.feeds import Feed
from ...training.ranks import Ranks

_PROJECTION_IMAGES, _ROWS = 96, 64


class FeatureFeed(Feed):
    """Unless they must be `exact`, features are kept in float16.

    They are computed in float32: bfloat16 shifts them enough to make new images of the same kind look unfamiliar.
    """

    @torch.no_grad()
    def __init__(self, model: FrozenNetwork, images: Examples, ranks: Ranks, exact: bool, overlay: float = 0.0) -> None:
        super().__init__(images, ranks.device)
        self.model, self._overlay, looks = model, overlay, [look_of(_normalised(images, slice(0), ranks.device)).cpu()]
        self.features = scratch_array((len(images), model.head.row_width), np.float32 if exact else np.float16)
        with progress_bar() as bar:
            for chosen in bar.track(_batches(images, ranks.device), description="Computing features"):
                batch = _normalised(images, chosen, ranks.device)
                self.features[chosen] = model.features(batch).numpy(force=True)
                looks.append(look_of(batch).cpu())
        self.looks = torch.cat(looks)

    def inputs(self, chosen: np.ndarray) -> Tensor:
        return self.on_device(self.features[chosen]).float()

    def augmented(self, chosen: np.ndarray, epoch: int, done: float) -> Batch:
        inputs, targets = self.plain(chosen)
        if self._overlay:
            others = self.inputs(torch.randint(len(self), (len(chosen),)).numpy())
            inputs.addcmul_(others, torch.rand(len(chosen), 1, device=self.device), value=self._overlay)
        return Batch(inputs, targets)

    def rows(self) -> list[np.ndarray]:
        return np.array_split(np.arange(len(self)), 1 + len(self) // _ROWS)

    @torch.no_grad()
    def evidence(self, chosen: np.ndarray) -> Evidence:
        self.model.eval()
        parts = np.array_split(chosen, 1 + len(chosen) // _ROWS)
        readings = (read_features(self.model, self.inputs(part)) for part in parts)
        logits, summaries = zip(*((each.logits.cpu(), each.summary.cpu().clone()) for each in readings), strict=True)
        return Evidence(torch.cat(logits), torch.cat(summaries), self.looks[chosen])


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
