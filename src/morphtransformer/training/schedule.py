"""How far a run has come, by its steps or by its clock, and the learning rate there."""

import math
from dataclasses import dataclass, field
from time import monotonic

from ..checks import Amount, Checked, Count
from ..data.augment import SHRUNK_SIDE
from ..run.recipe import Recipe
from .ranks import Ranks

REVIEWED_SHARE = 1 / 16  # of the examples that a timed run has drawn: how many it may read again at its end


@dataclass
class Position(Checked):
    """A checkpoint stores it. Random numbers are drawn afresh from the seed and the step, so they have no state."""

    step: Count = 0
    seconds: Amount = 0.0  # since the run began, less the time for which it was stopped
    started: Amount = 0.0  # `seconds` at the first step
    warmed: Amount = 0.0  # and after it: it may compile, so it says nothing of the pace
    epoch_started: Amount = 0.0
    sums: list[float] = field(default_factory=lambda: [0.0, 0.0])  # of this epoch's batches: loss and accuracy
    history: list[list[int | float | None]] = field(default_factory=list)
    finished: bool = False


def rate_at(recipe: Recipe, done: float) -> float:
    if recipe.warmup is None:
        return 1.0
    return min(0.05 + 0.95 * done / recipe.warmup, 1, (1 - done) / (1 - max(recipe.warmup, recipe.hold)))


def work_at(recipe: Recipe, done: float) -> float:
    """The share of the work behind that much of the schedule, given that shrunk images cost less."""
    saved = 0 if recipe.seconds else 1 - SHRUNK_SIDE**2
    return (done - saved * min(done, recipe.shrunk_until)) / (1 - saved * recipe.shrunk_until)


class Schedule:
    """The only reader of the clock, and the only writer of the position's steps and times.

    `began` is when the command did. A timed run leaves room to score `scored` examples at its end.
    """

    def __init__(self, recipe: Recipe, position: Position, ranks: Ranks, count: int, scored: int, began: float) -> None:
        self.position, self._recipe, self._ranks, self._scored = position, recipe, ranks, scored
        self.steps_per_epoch = math.ceil(count / recipe.batch_size)
        self._origin = monotonic() - position.seconds if position.step else began
        self._read_clock()
        if not position.step:
            position.started = position.epoch_started = position.seconds
        self._reminded: dict[str, float] = {}
        self.done = self._done()

    def _read_clock(self) -> None:
        self.position.seconds = self._ranks.first_value(monotonic() - self._origin)

    def _done(self) -> float:
        """How much of the schedule has passed."""
        position, recipe = self.position, self._recipe
        if recipe.seconds is None:
            return position.step / (self.steps_per_epoch * (recipe.epochs or 1))
        if position.step < 2:
            return 0.0
        spent = position.seconds - position.warmed
        # Scoring an image takes less than half as long as training on one.
        scoring = (spent / (position.step * recipe.batch_size) * self._scored + spent * REVIEWED_SHARE) / 2
        available = recipe.seconds - position.warmed
        return min(1.0, spent / max(available - min(scoring + recipe.closing_seconds, available / 2), 1e-9))

    def advance(self) -> None:
        """After a step."""
        self.position.step += 1
        self._read_clock()
        if self.position.step == 1:
            self.position.warmed = self.position.seconds
        self.done = self._done()
        self.position.finished = self.done >= 1

    def close_epoch(self) -> float:
        """Returns its seconds."""
        self._read_clock()
        before, self.position.epoch_started = self.position.epoch_started, self.position.seconds
        return round(self.position.seconds - before, 3)

    def is_due(self, chore: str, every: float) -> bool:
        """True once in `every` seconds, and at the same step on every rank."""
        if self.position.seconds - self._reminded.setdefault(chore, self.position.seconds) < every:
            return False
        self._reminded[chore] = self.position.seconds
        return True
