"""The training loop."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from ..errors import InputError
from ..run.config import RunConfig
from .display import Display
from .feeds import Feed
from .schedule import Schedule, rate_at, work_at
from .step import Judge, Step

CHECKPOINT_SECONDS = 180.0  # inside a long epoch
_LOOK_SECONDS = 0.5  # reading the loss waits for a GPU, so it is not done at every step
_SETTLING_IMAGES, _UNSETTLED_STEPS = 1024, 40


class Lesson(NamedTuple):
    """What a task gives the loop."""

    model: nn.Module
    learner: nn.Module  # the part of it that the feeds' inputs go to
    train: Feed
    watched: Feed  # held-out examples, scored after each epoch
    judge: Judge
    finish: Callable[[], None] = lambda: None  # the last change to the weights
    save_seconds: float = 0.0  # the least time between the checkpoints that end epochs


def _seed_for(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1, np.uint64)[0]) >> 1


class Loop:
    def __init__(self, lesson: Lesson, config: RunConfig, learn: Step, schedule: Schedule) -> None:
        _, self.model, self.train, self.watched, self.judge, self.finish, self.save_seconds = lesson
        self.recipe, self.seed, self.learn, self.ranks = config.recipe, config.seed, learn, learn.ranks
        self.schedule, self.position = schedule, schedule.position
        self.sums = torch.tensor(self.position.sums, device=self.ranks.device)

    def _batches(self, epoch: int) -> np.ndarray:
        """This rank's share of each batch. The last batch is filled up from the first, so all are one size."""
        order = self.train.order(np.random.default_rng([self.seed, epoch]), self.recipe.balance)
        each = max(2, math.ceil(self.recipe.batch_size / self.ranks.count))
        return np.resize(order, (self.schedule.steps_per_epoch, self.ranks.count, each))[:, self.ranks.rank]

    def _step(self, chosen: np.ndarray, epoch: int) -> Tensor:
        """Returns the batch's loss and accuracy, without waiting for them."""
        seed = _seed_for(self.seed, self.position.step, self.ranks.rank)
        torch.default_generator.manual_seed(seed)
        if self.ranks.device.type != "cpu":
            torch.get_device_module(self.ranks.device).manual_seed(seed)
        inputs, targets = self.train.augmented(chosen, epoch, self.schedule.done)
        return self.learn(inputs, targets, rate_at(self.recipe, self.schedule.done))

    @torch.no_grad()
    def _watch(self) -> list[float | None]:
        """Loss and accuracy on held-out examples, each counted once however many ranks there are."""
        if not (count := len(self.watched)):
            return [None, None]
        self.model.eval()
        mine = np.arange(self.ranks.rank, count, self.ranks.count)
        sums = torch.zeros(2, device=self.ranks.device)
        for start in range(0, len(mine), self.recipe.batch_size):
            inputs, targets = self.watched.plain(mine[start : start + self.recipe.batch_size])
            with self.learn.autocast():
                outputs = self.model(inputs).float()
            sums += torch.stack(self.judge(outputs, targets, 0.0)) * len(targets)
        self.model.train()
        self._refuse_nan([sums])
        return (np.sum(self.ranks.gathered(sums.tolist()), axis=0) / count).tolist()

    def _settle_norms(self, batches: np.ndarray) -> None:
        """Measure BatchNorm's statistics afresh: running averages lag the weights, most of all in short runs."""
        chosen = batches[: math.ceil(_SETTLING_IMAGES / self.recipe.batch_size)]
        with self.learn.autocast():
            update_bn(map(self.train.inputs, chosen), self.model)

    def _refuse_nan(self, values: list[Tensor]) -> None:
        with self.ranks.together():
            if not torch.stack([value.isfinite().all() for value in values]).all():
                raise InputError(
                    f"the loss turned NaN or infinite in epoch {len(self.position.history) + 1}; the run keeps its last"
                    f" good state. Train again with an --lr below {self.recipe.lr:g}"
                )

    def _agree(self) -> None:
        """Leaves every rank in the state that is about to be saved."""
        self.ranks.average([self.sums, *(b for name, b in self.model.named_buffers() if "running_" in name)])
        self._refuse_nan([self.sums, *self.model.state_dict().values()])
        self.position.sums = self.sums.tolist()

    def _epoch(self, display: Display, save: Callable[[], None]) -> None:
        """Or what is left of it, if the run was resumed in the middle."""
        schedule, position = self.schedule, self.position
        epoch, taken = divmod(position.step, schedule.steps_per_epoch)
        batches = self._batches(epoch)
        while True:
            self.sums += self._step(batches[taken], epoch)
            taken += 1
            schedule.advance()
            if schedule.is_due("look", _LOOK_SECONDS):
                self._refuse_nan([self.sums])
                display.step(epoch + 1, work_at(self.recipe, schedule.done), *(self.sums / taken).tolist())
            if taken == len(batches) or position.finished:
                break
            if schedule.is_due("save", CHECKPOINT_SECONDS):
                self._agree()
                save()
        if position.finished or position.step < _UNSETTLED_STEPS:
            self._settle_norms(batches)
        self._agree()
        if position.finished:
            self.finish()
            self.model.train()
        figures = [*(self.sums / taken).tolist(), *self._watch()]
        position.history.append([epoch + 1, schedule.close_epoch(), *figures])
        display.epoch(position.history[-1], work_at(self.recipe, schedule.done))
        position.sums = self.sums.zero_().tolist()

    def run(self, save: Callable[[], None]) -> None:
        self.model.train()
        with Display(self.recipe.epochs) as display:
            while not self.position.finished:
                self._epoch(display, save)
                if self.position.finished or self.schedule.is_due("save", self.save_seconds):
                    save()
