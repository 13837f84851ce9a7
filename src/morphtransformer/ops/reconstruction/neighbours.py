"""Which pixels are neighbours."""

import itertools
from types import EllipsisType

Step = tuple[int, ...]
Region = tuple[EllipsisType | slice, ...]


def steps(ndim: int, connectivity: int) -> list[Step]:
    """The steps to a pixel's neighbours, each beside its opposite."""
    moves = (step for step in itertools.product((0, 1, -1), repeat=ndim) if step > (0,) * ndim)
    near = (step for step in moves if ndim - step.count(0) <= connectivity)
    return [tuple(sign * move for move in step) for step in near for sign in (1, -1)]


def regions(step: Step, times: int = 1) -> tuple[Region, Region]:
    """The pixels from which `times` such steps stay in the image, and those that they reach."""
    parts = {1: slice(None, -times), -1: slice(times, None), 0: slice(None)}
    return (..., *(parts[move] for move in step)), (..., *(parts[-move] for move in step))
