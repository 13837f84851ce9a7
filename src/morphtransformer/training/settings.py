"""What the user asked for. `None` means that the data decides or, on resuming, the run."""

import dataclasses
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError
from ..models import DEFAULT_MODEL, PRESETS

MAX_IMAGE_SIZE = 2048
_UNITS = {"h": 3600, "m": 60, "s": 1}
_AMOUNT = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*")


def parse_time(time: str | float) -> float:
    """Seconds, from a number or from text such as `90s`, `10m` or `1h30m`."""
    text = str(time).lower()
    text += "s" if text[-1:].isdigit() and not _AMOUNT.search(text) else ""
    seconds = sum(float(amount) * _UNITS[unit[0]] for amount, unit in _AMOUNT.findall(text))
    if not re.fullmatch(f"(?:{_AMOUNT.pattern})+", text) or seconds <= 0:
        raise InputError(f"--time {time!r} is not a length of time; write it like 90s, 10m or 1h30m")
    return seconds


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Settings:
    model: str | None = None
    epochs: int | None = None
    time: float | None = None
    image_size: int | None = None
    seed: int | None = None
    recipe: str | None = None
    mixer: str | None = None
    architecture: dict[str, Any] | None = None
    pretrained: bool | None = None
    backbone: str | None = None
    init: str | None = None
    batch_size: int | None = None
    lr: float | None = None
    holdout: float | None = None
    flips: bool | None = None
    split: str | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.generic):  # as from a sweep over np.arange
                object.__setattr__(self, name, value.item())
        for name, least, most in (
            ("epochs", 1, math.inf),
            ("image_size", 1, MAX_IMAGE_SIZE),
            ("seed", 0, 2**63),
            ("batch_size", 2, math.inf),
        ):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and least <= value <= most):
                limits = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
                raise InputError(f"{flag(name)} must be a whole number {limits}, not {value}")
        if self.recipe not in (None, "fast", "paper"):
            raise InputError(f"unknown recipe {self.recipe!r}; use fast or paper")
        if self.lr is not None and not 0 < self.lr < math.inf:
            raise InputError(f"--lr must be a positive number, not {self.lr}")
        if self.holdout is not None and not 0 <= self.holdout < 1:
            raise InputError(f"--holdout must be a fraction from 0 to below 1, such as 0.2, not {self.holdout}")
        for one, other in (
            ("epochs", "time"),
            *(("init", name) for name in ("model", "mixer", "architecture", "backbone", "pretrained")),
            ("backbone", "pretrained"),
        ):
            if getattr(self, one) and getattr(self, other):
                raise InputError(f"{flag(one)} and {flag(other)} cannot be used together; drop one")

    def changes(self) -> dict[str, Any]:
        """To the preset's architecture."""
        as_in_paper = self.recipe == "paper" and (self.model or DEFAULT_MODEL) in PRESETS
        elements = {"element_std": 1.0, "element_dome": 0.0} if as_in_paper else {}
        return elements | ({"mixer": self.mixer} if self.mixer else {}) | (self.architecture or {})

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}
