"""What a person sees while a run trains."""

import time
from collections.abc import Sequence
from typing import Any

from ..progress import progress_bar, say

_LINES = 20  # a run of hundreds of short epochs reports only some of them
_ESTIMATE_AFTER_SECONDS = 2.0


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{max(2, seconds):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"


class Display:
    def __init__(self, epochs: int | None) -> None:
        self._of = f"/{epochs}" if epochs else ""
        self._bar = progress_bar()
        self._task = self._bar.add_task("Starting", total=1)
        self._first_look: tuple[float, float] | None = None  # after the first step, which compiles
        self._estimated, self._lines = False, -1

    def __enter__(self) -> "Display":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def _seconds_left(self, done: float) -> float | None:
        self._first_look = self._first_look or (time.monotonic(), done)
        seconds, progress = time.monotonic() - self._first_look[0], done - self._first_look[1]
        return (
            seconds / progress * (1 - done) if seconds > _ESTIMATE_AFTER_SECONDS and progress > 0 and done < 1 else None
        )

    def step(self, epoch: int, done: float, loss: float, accuracy: float) -> None:
        self._bar.update(
            self._task, completed=done, description=f"Epoch {epoch}{self._of}  loss {loss:.3f}  accuracy {accuracy:.1%}"
        )
        if not self._estimated and (left := self._seconds_left(done)):
            self._estimated = True
            say(f"This will take about {in_words(left)}.")

    def epoch(self, row: Sequence[Any], done: float) -> None:
        epoch, seconds, loss, accuracy, _, held_out = row
        if int(done * _LINES) > self._lines:
            self._lines = int(done * _LINES)
            line = f"Epoch {epoch}{self._of}  {seconds:.1f} s  loss {loss:.3f}  accuracy {accuracy:.1%}"
            line += "" if held_out is None else f"  held-out {held_out:.1%}"
            say(line + (f"  {in_words(left)} left" if (left := self._seconds_left(done)) else ""))
