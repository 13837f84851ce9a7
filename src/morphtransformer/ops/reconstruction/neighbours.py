"""Which pixels are neighbours."""

import itertools
from types import EllipsisType

Step = tuple[int, ...]
Region = tuple[EllipsisType | slice, ...]


def steps(ndim: int, connectivity: int) -> list[Step]:
    """The steps to a pixel's neighbours, those along one axis first."""
    moves = sorted(itertools.product((1, -1, 0), repeat=ndim), key=lambda step: -step.count(0))
    return [step for step in moves if 1 <= ndim - step.count(0) <= connectivity]


def regions(step: Step, times: int = 1) -> tuple[Region, Region]:
    """The pixels from which `times` such steps stay in the image, and those that they reach."""
    parts = {1: slice(None, -times), -1: slice(times, None), 0: slice(None)}
    return (..., *(parts[move] for move in step)), (..., *(parts[-move] for move in step))
