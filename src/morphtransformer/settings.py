"""The options of training, each once. They are the command's flags and `train`'s keywords."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields
from inspect import Parameter, signature
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le

from .checks import Checked, Positive, Share, checked
from .errors import InputError

MAX_IMAGE_SIZE = 2048
DEFAULT_MODEL = "morph_nano"
NO_GROUPS = "none"
Seed = Annotated[int, Ge(0), Le(2**63)]
SceneSplit = Literal["disjoint", "random"]
_UNITS = {"h": 3600, "m": 60, "s": 1}
_AMOUNT = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*")
_EXCLUSIVE = (
    ("epochs", "time"),
    ("backbone", "pretrained"),
    *(("init", name) for name in ("model", "mixer", "architecture", "backbone", "pretrained")),
)


def parse_time(time: str | float) -> float:
    """Seconds, from a number or from text such as `90s`, `10m` or `1h30m`."""
    text = str(time).lower()
    text += "s" if text[-1:].isdigit() and not _AMOUNT.search(text) else ""
    seconds = sum(float(amount) * _UNITS[unit[0]] for amount, unit in _AMOUNT.findall(text))
    if not re.fullmatch(f"(?:{_AMOUNT.pattern})+", text) or seconds <= 0:
        raise InputError(f"--time {time!r} is not a length of time; write it like 90s, 10m or 1h30m")
    return seconds


def flag(name: str) -> str:
    return name and "--" + ("set" if name == "architecture" else name.replace("_", "-"))


def _option(help: str, typed: Any = str, metavar: str | None = None, kept: bool = True) -> Any:
    """`typed` is what the command line gives. A run stores the options that are `kept`."""
    return field(default=None, metadata={"help": help, "typed": typed, "metavar": metavar, "kept": kept})


@dataclass(frozen=True)
class Settings(Checked):
    """`None` means that the data decides or, on resuming, the run."""

    model: str | None = _option(
        "morph_nano, morph_tiny, morph_small, morph_paper or a timm name. By default the data decides between"
        " morph_nano and a pretrained backbone."
    )
    epochs: Annotated[int, Ge(1)] | None = _option("By default it suits the data.", int)
    time: Positive | None = _option("Fit the whole run into this time, such as 90s, 10m or 2h.")
    image_size: Annotated[int, Ge(1), Le(MAX_IMAGE_SIZE)] | None = _option(
        "The side to stretch images to. By default it suits the data.", int
    )
    seed: Seed | None = _option("Of the split, the weights and the batches. 0 by default.", int)
    recipe: Literal["fast", "paper"] | None = _option("fast (the default) or paper.")
    mixer: str | None = _option("morph (the default), identity, avgpool, maxpool, conv or attention.")
    architecture: dict[str, Any] | None = _option(
        "Change the architecture, as in operations=dilation.", list[str], "NAME=VALUE"
    )
    backbone: str | None = _option(
        "Build on this frozen, pretrained network, such as resnet18.a1_in1k.", metavar="TIMM_NAME"
    )
    pretrained: Literal[True] | None = _option("Start a timm model from its published weights.", bool)
    init: str | None = _option("Start from the weights of this run.", metavar="RUN")
    batch_size: Annotated[int, Ge(2)] | None = _option("Over all devices together.", int)
    lr: Positive | None = _option("The peak learning rate.", float)
    holdout: Share | None = _option(
        "The share to hold out: 0.2 by default, if the data has no split. 0 for none.", float
    )
    groups: Any = _option(
        "The table's column whose images stay on one side of the split, such as a patient's; 'group' by default."
        " none turns off the search for near-duplicates too.",
        metavar="COLUMN",
    )
    flips: bool | None = _option("Mirror images in training. Off by default for your own data.", bool)
    labels: Any = _option("The label map of a hyperspectral cube.", metavar="MAP", kept=False)
    split: SceneSplit | None = _option("Of a scene: disjoint (the default) or random.")
    nodata: float | None = _option(
        "A value that means no data, such as 0. NaN, a file's own tag and fills such as -9999 count anyway.",
        float,
        "VALUE",
    )
    resume: bool | None = _option("Go on with the run in --out.", bool, kept=False)
    device: Any = _option("cpu, cuda, cuda:1 or mps. By default a GPU if there is one, but not mps.", kept=False)
    threads: int | None = _option("CPU threads. By default one a core.", int, kept=False)

    def __post_init__(self) -> None:
        for one, other in _EXCLUSIVE:
            if getattr(self, one) and getattr(self, other):
                raise InputError(f"{flag(one)} and {flag(other)} cannot be used together; drop one")

    @classmethod
    def of(cls, options: dict[str, Any]) -> "Settings":
        """From the values that people give."""
        tidy: dict[str, Any] = {
            "time": parse_time,
            "init": lambda run: str(Path(run).expanduser().resolve()),
            "architecture": lambda changes: json.loads(
                json.dumps(changes or None, default=lambda value: value.tolist())
            ),
            "nodata": lambda value: None if isinstance(value, Real) and not math.isfinite(value) else value,
            "pretrained": lambda wanted: True if wanted else None,
        }
        given = {name: value for name, value in options.items() if value is not None}
        return checked(cls, given | {name: tidy[name](given[name]) for name in tidy if name in given}, flag)

    def kept(self) -> dict[str, Any]:
        values = {option.name: getattr(self, option.name) for option in fields(self) if option.metadata["kept"]}
        if not isinstance(self.groups, str | None):
            values["groups"] = "from Python"  # the split keeps the values
        return {name: value for name, value in values.items() if value is not None}


def spell_out_options(function: Any, annotation: Callable[[Field[Any]], Any]) -> None:
    """Puts the fields of `Settings` in the place of a function's `**options`, for `help` and for Typer."""
    *others, _ = signature(function).parameters.values()
    options = (
        Parameter(f.name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation(f)) for f in fields(Settings)
    )
    function.__signature__ = signature(function).replace(parameters=[*others, *options])
