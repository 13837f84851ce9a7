"""Training on a frozen backbone's features, which are computed once."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...data.cache import scratch_file
from ...data.examples import Examples
from ...data.preprocessing import Normalise
from ...inference.predictor import inference_batch_size
from ...models.backbone import BackboneNetwork, Head
from ...progress import progress_bar
from ...training.feeds import Feed
from ...training.ranks import Ranks

_PROBE_IMAGES = 20_000
_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0)  # for each feature


class FeatureFeed(Feed):
    @torch.no_grad()
    def __init__(self, model: BackboneNetwork, images: Examples, device: torch.device) -> None:
        super().__init__(images, device)
        normalise, step = (
            Normalise(images.preprocessing).to(device),
            inference_batch_size(images.preprocessing.shape, device),
        )
        width = model.head.pooled + int(np.prod(model.head.last_map))
        self.features = np.empty((0, width), np.float32)
        with scratch_file(4 * width * len(images)) as file, progress_bar() as bar:
            for start in bar.track(range(0, len(images), step), description="Computing features"):
                batch = normalise(images.take(slice(start, start + step)).to(device))
                file.write(model.features(batch).numpy(force=True).data)
            file.flush()
            if len(images):
                self.features = np.memmap(file, np.float32, "r", shape=(len(images), width))

    def inputs(self, chosen: np.ndarray) -> Tensor:
        return self.on_device(self.features[chosen])


def _solved_probe(head: Head, feed: FeatureFeed) -> tuple[Tensor, Tensor]:
    """Ridge regression. Leaving out one training image at a time chooses its penalty and its confidence."""
    from sklearn.linear_model import RidgeCV

    chosen = np.sort(np.random.default_rng(0).permutation(len(feed.targets))[:_PROBE_IMAGES])
    features, labels = (feed.features[chosen, : head.pooled].astype(np.float64), torch.from_numpy(feed.targets[chosen]))
    deviation = features.std(0) + 0.1 * features.std(0).mean() + 1e-12
    penalties = [penalty * head.pooled for penalty in _PENALTIES]
    ridge = RidgeCV(penalties, scoring="neg_mean_squared_error", store_cv_results=True)
    ridge.fit(features / deviation, np.eye(len(head.probe_bias))[labels])
    left_out = torch.from_numpy(ridge.cv_results_[..., penalties.index(ridge.alpha_)])
    scale = min(
        np.geomspace(2, 32, 17),
        key=lambda scale: float(functional.cross_entropy(left_out * scale, labels, label_smoothing=0.01)),
    )
    return torch.from_numpy(ridge.coef_ / deviation * scale), torch.from_numpy(ridge.intercept_ * scale)


def frozen_feeds(
    model: BackboneNetwork, train: Examples, watched: Examples, ranks: Ranks, fit_probe: bool
) -> tuple[FeatureFeed, FeatureFeed]:
    feed = FeatureFeed(model, train, ranks.device)
    if fit_probe:
        weight, bias = ranks.on_first(lambda: _solved_probe(model.head, feed))
        model.head.probe_weight.copy_(weight)
        model.head.probe_bias.copy_(bias)
    return feed, FeatureFeed(model, watched, ranks.device)
