"""Whether a run with no `--model` builds on a pretrained backbone, and on which."""

import math
from dataclasses import replace

from ...devices import choose_device
from ...models.from_timm import DINO_BASE, DINO_SMALL, has_weights
from ...progress import say
from ...settings import DEFAULT_MODEL, Settings
from .prepare import Opened

_MOST_IMAGES, _LEAST_SIDE = 10_000, 48
_MOST_FOR_BASE = 600  # colour images; beyond that its features take a laptop more than a few minutes
_STARTING_SECONDS = 20
_CPU_SECONDS = {DINO_BASE: 0.4, DINO_SMALL: 0.15}  # for each image, with 2 cores and time left to train
_ABOUT_THE_NETWORK = ("model", "backbone", "init", "pretrained", "mixer", "architecture")


def _against_a_backbone(settings: Settings, opened: Opened) -> str | None:
    typical = opened.typical
    if typical.channels not in (1, 3):
        return f"the images have {typical.channels} bands"
    if typical.dtype != "uint8":
        return "the images are deeper than 8 bits"
    if min(math.sqrt(typical.height * typical.width), settings.image_size or math.inf) < _LEAST_SIDE:
        return "the images are tiny"
    return f"there are over {_MOST_IMAGES:,} images" if len(opened.parts[0]) > _MOST_IMAGES else None


def _in_time(backbone: str, settings: Settings, count: int) -> bool:
    on_cpu = choose_device(settings.device).type == "cpu"
    each = _CPU_SECONDS[backbone] * max(1, (settings.image_size or 0) / 224) ** 3
    return not settings.time or settings.time >= _STARTING_SECONDS + on_cpu * count * each


def with_chosen_model(settings: Settings, opened: Opened) -> Settings:
    """The settings that the user might have given. It says what it chose, and why."""
    if settings.recipe == "paper" or any(getattr(settings, name) for name in _ABOUT_THE_NETWORK):
        return settings
    if not (reason := _against_a_backbone(settings, opened)):
        count = sum(map(len, opened.parts))
        is_few_photos = opened.typical.channels == 3 and count <= _MOST_FOR_BASE and not settings.image_size
        suitable = [DINO_BASE, DINO_SMALL] if is_few_photos else [DINO_SMALL]
        timely = [backbone for backbone in suitable if _in_time(backbone, settings, count)]
        if backbone := next(filter(has_weights, timely), None):
            say(
                f"Building on the pretrained {backbone}, which learns far more from a small set of ordinary pictures."
                f" For a small, fast model, add --model {DEFAULT_MODEL}."
            )
            return replace(settings, backbone=backbone)
        reason = (
            "no pretrained weights are cached and none could be downloaded; with them it would usually do far better"
            if timely
            else "--time is too short for a pretrained backbone, which would usually do far better"
        )
    say(f"Training from scratch, since {reason}.")
    return settings
