"""The training loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from ..data.augment import shrink
from ..errors import InputError
from .checkpoint import Position
from .display import Display
from .feeds import Feed, to_device
from .ranks import Ranks
from .recipes import Recipe

CHECKPOINT_SECONDS = 180.0  # inside a long epoch
_LOOK_SECONDS = 0.5  # reading the loss waits for a GPU, so it is not done at every step
_SETTLING_IMAGES, _UNSETTLED_STEPS = 1024, 40


def _seed_for(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1, np.uint64)[0] >> 1)


@dataclass
class Loop:
    model: nn.Module
    forward: Callable[[Tensor], Tensor]  # the model, perhaps compiled
    optimisers: list[torch.optim.Optimizer]
    train: Feed
    watched: Feed  # held-out images, scored after each epoch
    recipe: Recipe
    seed: int
    ranks: Ranks
    mixed_precision: bool
    position: Position
    origin: float  # the reading of `monotonic` at which `position.seconds` was 0
    save: Callable[[], None]
    closing_images: int  # scored once training ends, for which a timed run leaves room

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.train.labels) / self.recipe.batch_size)

    def _autocast(self) -> Any:
        return torch.autocast(self.ranks.device.type, torch.bfloat16, enabled=self.mixed_precision)

    def _batches(self, epoch: int) -> np.ndarray:
        """This rank's share of each batch. The last batch is filled up from the first, so all are one size."""
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.train.labels))
        each = max(2, math.ceil(self.recipe.batch_size / self.ranks.count))
        return np.resize(order, (self.steps_per_epoch, self.ranks.count, each))[:, self.ranks.rank]

    def _done(self) -> float:
        """How much of the schedule has passed."""
        position, recipe = self.position, self.recipe
        if recipe.seconds is None:
            return position.step / (self.steps_per_epoch * (recipe.epochs or 1))
        if position.step < 2:
            return 0.0
        spent = position.seconds - position.warmed
        # Scoring an image takes less than half as long as training on one.
        scoring = spent / (position.step * recipe.batch_size) * (self.closing_images + len(self.watched.labels)) / 2
        available = recipe.seconds - position.warmed
        return spent / max(available - min(scoring + recipe.closing_seconds, available / 2), 1e-9)

    def _step(self, chosen: np.ndarray, epoch: int, done: float) -> Tensor:
        """Returns the batch's loss and accuracy, without waiting for them."""
        seed = _seed_for(self.seed, self.position.step, self.ranks.rank)
        torch.default_generator.manual_seed(seed)
        if self.ranks.device.type != "cpu":
            torch.get_device_module(self.ranks.device).manual_seed(seed)
        images = self.train.augmented(chosen, epoch)
        if done < self.recipe.shrunk_until:
            images = shrink(images)
        labels = to_device(torch.from_numpy(self.train.labels[chosen]), self.ranks.device)
        with self._autocast():
            logits = self.forward(images).float()
        loss = functional.cross_entropy(logits, labels, label_smoothing=self.recipe.label_smoothing)
        loss.backward()
        self.ranks.average(p.grad for p in self.model.parameters() if p.grad is not None)
        rate = self.recipe.rate_at(done)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["peak_lr"] * rate
            optimiser.step()
            optimiser.zero_grad()
        return torch.stack([loss.detach(), (logits.argmax(1) == labels).float().mean()])

    @torch.no_grad()
    def _watch(self) -> tuple[float | None, float | None]:
        """Loss and accuracy on held-out images, each counted once however many ranks there are."""
        count, device = len(self.watched.labels), self.ranks.device
        if not count:
            return None, None
        self.model.eval()
        mine, sums = np.arange(self.ranks.rank, count, self.ranks.count), torch.zeros(2, device=device)
        for start in range(0, len(mine), self.recipe.batch_size):
            chosen = mine[start : start + self.recipe.batch_size]
            labels = to_device(torch.from_numpy(self.watched.labels[chosen]), device)
            with self._autocast():
                logits = self.model(self.watched.plain(chosen)).float()
            sums += torch.stack(
                [functional.cross_entropy(logits, labels, reduction="sum"), (logits.argmax(1) == labels).sum()]
            )
        self.model.train()
        loss, accuracy = np.sum(self.ranks.gathered(sums.tolist()), axis=0) / count
        return float(loss), float(accuracy)

    def _settle_norms(self, batches: np.ndarray) -> None:
        """Measure BatchNorm's statistics afresh: running averages lag the weights, most of all in short runs."""
        chosen = batches[: math.ceil(_SETTLING_IMAGES / self.recipe.batch_size)]
        with self._autocast():
            update_bn(map(self.train.plain, chosen), self.model)

    def _refuse_nan(self, values: list[Tensor]) -> None:
        if not all(self.ranks.gathered(bool(torch.stack([value.isfinite().all() for value in values]).all()))):
            raise InputError(
                f"the loss turned NaN or infinite in epoch {len(self.position.history) + 1}; the run keeps its last"
                f" good state. Train again with an --lr below {self.recipe.lr:g}"
            )

    def run(self) -> None:
        position, steps = self.position, self.steps_per_epoch
        sums = torch.tensor(position.sums, device=self.ranks.device)
        self.model.train()
        position.seconds = saved = looked = self.ranks.first_value(monotonic() - self.origin)
        if not position.step:
            position.started = position.epoch_started = position.seconds
        batches, done = self._batches(position.step // steps), self._done()
        with Display(self.recipe.epochs) as display:
            while not position.finished:
                epoch, batch = divmod(position.step, steps)
                sums += self._step(batches[batch], epoch, min(done, 1))
                position.step += 1
                position.seconds = self.ranks.first_value(monotonic() - self.origin)
                position.warmed = position.seconds if position.step == 1 else position.warmed
                done = self._done()
                position.finished = done >= 1
                ends_epoch = batch + 1 == steps or position.finished
                if position.seconds - looked > _LOOK_SECONDS:
                    looked = position.seconds
                    self._refuse_nan([sums])
                    display.step(epoch + 1, self.recipe.work_at(done), *(sums / (batch + 1)).tolist())
                if not ends_epoch and position.seconds - saved < CHECKPOINT_SECONDS:
                    continue
                if ends_epoch and (position.finished or position.step < _UNSETTLED_STEPS):
                    self._settle_norms(batches)
                self.ranks.average([sums, *(b for name, b in self.model.named_buffers() if "running_" in name)])
                self._refuse_nan([sums, *self.model.state_dict().values()])
                if ends_epoch:
                    figures = [*(sums / (batch + 1)).tolist(), *self._watch()]
                    self._refuse_nan([torch.tensor(figures[2] or 0.0)])
                    position.seconds = self.ranks.first_value(monotonic() - self.origin)
                    position.history.append([epoch + 1, round(position.seconds - position.epoch_started, 3), *figures])
                    display.epoch(position.history[-1], self.recipe.work_at(done))
                    position.epoch_started, batches = position.seconds, self._batches(epoch + 1)
                    sums.zero_()
                position.sums, saved = sums.tolist(), position.seconds
                self.ranks.on_first(self.save)
