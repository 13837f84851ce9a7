"""The launches that a kind of call needs, worked out once."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..composition import TOP_HAT, Composition
from ..window import Window, is_interleaved, three_axes, windows_for
from .difference import NO_SUBTRACTION, subtraction_of
from .kernel import extreme_kernel
from .keys import coding_of, key_size
from .plan import Plan, plan_for

INPUT, OUTPUT, SPARE = range(3)  # a composition's images

_LARGEST_BOX_AT_ONCE = 5  # a larger one takes a second launch, since tiles would overlap too much


@functools.lru_cache(maxsize=256)
def plans_for(
    shape: Sequence[int], dtype: torch.dtype, window: Window, sign: int, winner_size: int, interleaved: bool,
    threads: int, subtraction: int = NO_SUBTRACTION, other_is_higher: bool = False,
) -> list[Plan]:  # fmt: skip
    """One for each launch. The second works in place, and the last makes any subtraction."""
    spacing = shape[-window.ndim - 1] if interleaved else 1
    depth, height, width = three_axes(shape[-window.ndim :])
    width *= spacing
    images = math.prod(shape) // (depth * height * width)
    settings = key_size(dtype.itemsize, winner_size), coding_of(dtype, sign), threads
    last_plan = functools.partial(plan_for, subtraction=subtraction, other_is_higher=other_is_higher)
    if window.mask is None and window.size[0] > 1 and max(window.size) > _LARGEST_BOX_AT_ONCE:
        rectangle = Window(3, (0, *window.first[1:]), (1, *window.size[1:]))
        column = Window(3, (0, window.first[0], 0), (1, window.size[0], 1))  # with whole planes for rows
        return [
            plan_for(images, (depth, height, width), rectangle, spacing, *settings),
            last_plan(images, (1, depth, height * width), column, 1, *settings, in_place=True),
        ]
    if (window.first[:2], window.size[:2]) == ((0, 0), (1, 1)) and not winner_size:  # every row is on its own
        return [last_plan(1, (1, images * depth * height, width), window, spacing, *settings)]
    return [last_plan(images, (depth, height, width), window, spacing, *settings)]


class Step(NamedTuple):
    plan: Plan
    source: int
    target: int
    other: int  # of a subtraction


def _steps(plans: list[Plan], source: int, target: int, other: int = INPUT) -> list[Step]:
    first, *in_place = plans
    return [Step(first, source, target, other), *(Step(plan, target, target, other) for plan in in_place)]


class Job(NamedTuple):
    kernel: Any
    steps: list[Step]
    needs_spare: bool
    scratch_bytes: int


@functools.lru_cache(maxsize=256)
def composed_job(
    shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, size: tuple[int, ...], mask: bytes | None,
    origin: tuple[int, ...], composition: Composition, threads: int,
) -> Job | None:  # fmt: skip
    """None if the call needs more than the kernel: a copy, a constant result, or a subtraction that it lacks."""
    signs, subtracted = composition
    like = torch.empty_strided(shape, strides, device="meta")
    interleaved, subtraction = is_interleaved(like, len(size)), subtraction_of(dtype)
    windows = {sign: windows_for(shape, size, mask, origin, sign)[1] for sign in (1, -1)}
    if not (like.is_contiguous() or interleaved) or None in windows.values():
        return None
    if subtracted is not None and not subtraction:
        return None

    def plans(sign: int, *ending: Any) -> list[Plan]:
        return plans_for(shape, dtype, windows[sign], sign, 0, interleaved, threads, *ending)

    # The other side of a hat is the image. That of a gradient is made first, and kept.
    other, steps, turns = INPUT, [], signs or subtracted or ()
    if signs and subtracted:
        (low,), (high,) = subtracted, signs
        other = OUTPUT if len(plans(high)) == 1 else SPARE  # a first launch of two would write over it
        steps += _steps(plans(low), INPUT, other)
    source = INPUT
    if len(turns) == 2:
        steps, source = _steps(plans(turns[0]), INPUT, SPARE), SPARE
    ending = () if subtracted is None else (subtraction, composition is TOP_HAT)
    steps += _steps(plans(turns[-1], *ending), source, OUTPUT, other)
    needs_spare = any(step.target == SPARE for step in steps)
    return Job(extreme_kernel(dtype.itemsize, 0), steps, needs_spare, max(step.plan.scratch_bytes for step in steps))
