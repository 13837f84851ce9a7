"""The two sides of a run's data, and what its config says of them."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..checks import Checked, Count, Share
from ..errors import InputError
from .examples import Examples


@dataclass(frozen=True)
class Split(Checked):
    parts: tuple[str, ...]  # of the source
    part: Literal["train", "validation", "test"] | None  # the one that holds the held-out images
    fraction: Share | None  # of the training part, if the split is ours
    train_count: Count
    held_out_count: Count
    left_out_count: Count
    fingerprint: str  # of all digests and labels
    digests: Literal["original", "stored"]  # the pixels that they were taken from


def fingerprint(train: Examples, held_out: Examples) -> str:
    return f"{train.fingerprint()}-{held_out.fingerprint()}"


def other_data(name: str) -> InputError:
    return InputError(
        f"the data differs from what the run was started on ({name}); restore it, or choose another --out"
    )


@dataclass(frozen=True)
class TrainingData:
    train: Examples
    held_out: Examples
    part: Any
    twins: np.ndarray  # a mask of the held-out examples that have one in training
    fraction: float | None = None
    flips: bool = False
    parts: tuple[str, ...] = ("train",)
    left_out_count: int = 0

    @property
    def classes(self) -> tuple[str, ...]:
        return self.train.classes

    @property
    def split(self) -> Split:
        counts, mark = (
            (len(self.train), len(self.held_out), self.left_out_count),
            fingerprint(self.train, self.held_out),
        )
        return Split(self.parts, self.part, self.fraction, *counts, mark, "original")
