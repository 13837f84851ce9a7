"""Training the head on a frozen backbone."""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...data.examples import Examples
from ...data.folds import dealt_groups
from ...inference.calibration import minimise
from ...inference.ridge import Probe, class_weights, solve_probe
from ...models.backbone import BackboneNetwork
from ...models.head import SPOTTERS, EachSpotter
from ...run.recipe import Recipe
from ...training.loop import Lesson
from ...training.ranks import Ranks
from ...training.step import Judge
from .features import FeatureFeed, fit_projection

SAVE_SECONDS = 60.0  # saving a backbone takes longer than an epoch of its head
_PROBE_IMAGES = 20_000
_EARLY_EMPHASES = (1.0, 0.3)  # textures need the early stages, and objects the last
_RARE_FAVOUR = 0.6  # 1 would serve balanced accuracy alone, and 0 plain accuracy


def _judge(outputs: Tensor, targets: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """`targets` are a class and a fold. A spotter learns nothing from the fold that has its number."""
    classes, folds = targets.unbind(1)
    learns = (folds[:, None] != torch.arange(SPOTTERS, device=folds.device)).float()
    wanted = classes[:, None].expand(-1, SPOTTERS)
    losses = functional.cross_entropy(outputs.mT, wanted, label_smoothing=smoothing, reduction="none")
    return (losses * learns).sum() / learns.sum(), ((outputs.argmax(2) == wanted) * learns).sum() / learns.sum()


class HeadTraining:
    """Solves for the probe, gives the loop the spotters to train, and then blends the two."""

    def __init__(
        self, model: BackboneNetwork, train: Examples, watched: Examples, recipe: Recipe, ranks: Ranks, is_new: bool
    ) -> None:
        if not model.local_axes.any():  # spotters from a checkpoint or another run come with theirs
            fit_projection(model, train, ranks)
        self.model, self.train, self.ranks = model, train, ranks
        self.watched = FeatureFeed(model, watched, ranks)
        self.feed = FeatureFeed(model, train, ranks, recipe)
        self.folds = dealt_groups(train.targets, train.groups, SPOTTERS)
        self.feed.targets = np.column_stack([train.targets, self.folds])
        weight, bias, self._probed = ranks.on_first(self._solved_probe)
        if is_new:
            model.head.probe_weight.copy_(weight)
            model.head.probe_bias.copy_(bias)

    def _solved_probe(self) -> tuple[Tensor, Tensor, Tensor]:
        """With each image's logits, as if the probe had not seen its group."""
        stages, train = self.model.head.stages, self.train
        pooled = torch.from_numpy(self.feed.features[:, : sum(stages)].astype(np.float32))
        chosen = np.sort(np.random.default_rng(0).permutation(len(train))[:_PROBE_IMAGES])
        targets, is_last = torch.from_numpy(train.targets[chosen]), torch.arange(sum(stages)) >= sum(stages[:-1])

        def with_emphasis(early: float) -> Probe:
            emphasis = torch.where(is_last, 1.0, early)
            return solve_probe(pooled[chosen], targets, train.groups[chosen], len(train.classes), emphasis)

        probe = min(map(with_emphasis, _EARLY_EMPHASES), key=lambda each: each.loss)
        logits = functional.linear(pooled, probe.weight.float(), probe.bias.float())
        logits[chosen] = probe.left_out.float()
        return probe.weight, probe.bias, logits

    @functools.cached_property
    @torch.no_grad()
    def _unseen_logits(self) -> Tensor:
        """`[N, K, 2]`: the probe's, and those of the spotter that did not learn from the image."""
        head = self.model.head.eval()
        each = torch.cat([head.each_spotter(self.feed.inputs(rows)).cpu() for rows in self.feed.rows()])
        return torch.stack([self._probed, each[np.arange(len(each)), self.folds]], 2)

    def _solved_blend(self) -> tuple[Tensor, Tensor]:
        judged = torch.from_numpy(self.folds >= 0)
        logits, targets = self._unseen_logits[judged].double(), torch.from_numpy(self.train.targets)
        sizes = torch.bincount(targets, minlength=logits.shape[1]).clamp(min=1).double().log()
        sizes, weights = sizes - sizes.mean(), class_weights(targets, _RARE_FAVOUR)[judged]
        usual = torch.tensor([0.5, 0.5, 0], dtype=torch.float64)
        terms = usual.clone().requires_grad_()

        def loss() -> Tensor:
            blended = logits @ terms[:2].abs() + terms[2] * sizes
            losses = functional.cross_entropy(blended, targets[judged], label_smoothing=0.01, reduction="none")
            return losses @ weights + 2 * (terms - usual).square().sum()

        minimise(loss, terms)
        return terms.detach()[:2].abs(), terms.detach()[2] * sizes

    def _blend(self) -> None:
        blend, bias = self.ranks.on_first(self._solved_blend)
        self.model.head.blend.copy_(blend)
        self.model.head.blend_bias.copy_(bias)

    def unseen_logits(self) -> Tensor:
        """Each training image's, from parts of the head that did not learn from its group."""
        return self._unseen_logits @ self.model.head.blend.cpu() + self.model.head.blend_bias.cpu()

    def lesson(self, judge: Judge) -> Lesson:
        def judge_either(outputs: Tensor, targets: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
            return (_judge if outputs.dim() == 3 else judge)(outputs, targets, smoothing)

        learner = EachSpotter(self.model.head)
        return Lesson(self.model, learner, self.feed, self.watched, judge_either, self._blend, SAVE_SECONDS)
