"""Moving channels-last images: into a frame, out of it, and towards the cache."""

from typing import Any

import numpy as np

from ...runtime.compiler import helper
from ...runtime.lines import fill
from ...runtime.simd import lane_count, load, load_first, prefetch, store, store_first
from ...runtime.sizes import ceil_div, round_up

LINE = 16  # floats in a cache line


def lines_each(length: int, parts: int) -> int:
    """The `length` to give `fetch_part`."""
    return round_up(ceil_div(length, parts), LINE)


@helper
def fetch_part(start: Any, part: int, length: int) -> None:
    """A little at a time between sums, which then hide the wait for memory. The addresses need not be valid."""
    x = part * length
    while x < (part + 1) * length:
        prefetch(start, x)
        x += LINE


@helper
def clear(plan: Any, frame: Any) -> None:
    fill(frame, plan.frame_length, np.float32(0))


@helper
def copy_image(plan: Any, target: Any, source: Any, inwards: bool) -> None:
    """In runs of a whole row, or of a pixel if the frame's pixels are the longer."""
    lanes, is_dense = lane_count(target), plan.depth == plan.channels
    runs, length = (1, plan.width * plan.channels) if is_dense else (plan.width, plan.channels)
    for row in range(plan.height):
        for run in range(runs):
            framed, plain = plan.corner + row * plan.pitch + run * plan.depth, (row * runs + run) * length
            into, start = (framed, plain) if inwards else (plain, framed)
            x = 0
            while x + lanes <= length:
                store(target, into + x, load(source, start + x))
                x += lanes
            if x < length:
                store_first(target, into + x, load_first(source, start + x, length - x), length - x)
