"""Sharing `--time` among the runs, and how much training fits into a share."""

import bisect
import math
from typing import NamedTuple

from ..training.recipes import PAPER

LEAST_SECONDS = 15.0  # in less, a process cannot start, read the data, take a step and write its report
_BATCH = PAPER.batch_size
_PLANNED_SHARE = 0.95  # of a run's time: the rest is for a machine that slows down
_FORWARD_SHARE = 0.4  # of a step
_SETTLING_STEPS = 47  # the most that measure BatchNorm's statistics, once training ends
_REPORT_SECONDS = 3.0
_CURVE_POINTS = 5  # a shortened run's epochs, if it has the steps: more would mean fewer images, learnt by heart
_MANY_STEPS = 20  # from here on a step is short enough for the clock to end the run


class Slot(NamedTuple):
    """Readings of the monotonic clock, which all processes share."""

    aim: float  # the end of an equal share
    limit: float  # the run is stopped here. It may plan past `aim` only to take one step


def next_slot(now: float, end: float, runs: int) -> Slot | None:
    """For the first of `runs`, unless it would leave the others too little."""
    limit = end - LEAST_SECONDS * (runs - 1)
    return Slot(now + (end - now) / runs, limit) if limit - now >= LEAST_SECONDS else None


class Size(NamedTuple):
    train_images: int
    test_images: int
    epochs: int
    seconds: float | None = None  # if it is set, the clock ends training, and `epochs` is only expected

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.train_images / _BATCH)


class Pace(NamedTuple):
    """Seconds. They only size a run, and are never reported as results."""

    step: float
    save: float  # a checkpoint

    def reading(self, images: float) -> float:
        return images / _BATCH * self.step * _FORWARD_SHARE

    def epoch_end(self, size: Size) -> float:
        return self.reading(size.test_images) + self.save

    def settling(self, size: Size) -> float:
        return self.reading(min(_SETTLING_STEPS, size.steps_per_epoch) * _BATCH)

    def whole_run(self, size: Size) -> float:
        """At its end a run reads every image again, to score the model and to check the labels."""
        epochs = size.epochs * (size.steps_per_epoch * self.step + self.epoch_end(size))
        ending = self.settling(size) + self.reading(size.train_images + size.test_images) + _REPORT_SECONDS
        return self.save + epochs + ending

    def past_the_clock(self, size: Size) -> float:
        """What a timed run does not allow for. At worst an epoch ends just in time, and one more step follows."""
        return self.epoch_end(size) + self.step + self.settling(size) + self.save + _REPORT_SECONDS


def _shortened(whole: Size, steps: int) -> Size:
    points = min(_CURVE_POINTS, 1 + steps // _MANY_STEPS)
    epochs = min(whole.epochs, max(points, steps // whole.steps_per_epoch))
    train = min(whole.train_images, steps // epochs * _BATCH)
    return Size(train, min(whole.test_images, max(_BATCH, train // 2)), epochs)


def size_for(whole: Size, pace: Pace, now: float, slot: Slot) -> Size | None:
    """As much of the `whole` experiment as fits. None if not even a step does."""
    seconds = _PLANNED_SHARE * (slot.aim - now)
    if 2 * pace.whole_run(whole) <= seconds:
        return whole
    choices = range(1, whole.epochs * whole.steps_per_epoch + 1)
    steps = bisect.bisect(choices, seconds, key=lambda steps: pace.whole_run(_shortened(whole, steps)))
    size = _shortened(whole, max(1, steps))
    if steps >= _MANY_STEPS:
        return size._replace(seconds=round(seconds - pace.past_the_clock(size), 1))
    return size if pace.whole_run(size) <= _PLANNED_SHARE * (slot.limit - now) else None
