"""How a run trains."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Le

from ..checks import Amount, Checked, Positive, Share


@dataclass(frozen=True)
class Recipe(Checked):
    """A run stores every field. The defaults are where the fast recipe starts from."""

    name: Literal["fast", "paper"] = "fast"
    optimiser: Literal["muon", "adamw"] = "muon"
    lr: Positive = 0.07
    adamw_share: Positive = 0.12  # beside Muon, AdamW's rate as a share of `lr`
    adamw_heads: Literal["all", "last"] = "all"  # the classifier's layers that Muon leaves to AdamW
    element_lr_scale: Positive = 1.5  # structuring elements are added to pixels, so they need larger steps
    beta2: Share = 0.99
    weight_decay: Amount = 0.04
    batch_size: Annotated[int, Ge(2)] = 256
    epochs: Annotated[int, Ge(1)] | None = 50
    seconds: Positive | None = None
    closing_seconds: Amount = 1.5  # that a timed run keeps for its report
    warmup: Annotated[Share, Ge(1e-9)] | None = 0.05  # of the schedule; the rate then falls to 0. None holds it
    hold: Share = 0.3  # the share of the schedule at which that fall begins, if later
    momentum: Share = 0.8  # Muon's
    label_smoothing: Share = 0.1
    mixed_precision: bool = True
    shift: Share = 1 / 16  # of the image's side
    flips: bool = False
    turns: bool = False
    light: Amount = 0.0
    erase: Share = 0.0
    shrunk_until: Share = 0.0  # the share of the schedule that trains on smaller images
    balance: Annotated[Amount, Le(1)] = 0.0  # at 1, rare classes are drawn as often as common ones
    margins: tuple[float, ...] = ()  # added to the logits of the classes once training ends
    mirrored_until: Share = 0.0  # the share of the schedule that mirrors images both ways, whatever `flips` is
    overlay: Share = 0.0  # the strongest that another image is laid over each
    cuts: Annotated[int, Ge(0), Le(64)] = 0  # for scenes, whose label belongs to the centre alone

    def __post_init__(self) -> None:
        if (self.epochs is None) == (self.seconds is None):
            raise ValueError("one of epochs and seconds must be a number, and the other null")
