"""Raster sweeps, a register at a time. They do most of the spreading cheaply, and leave the rest to the flood."""

from typing import Any

from ...runtime.compiler import helper
from ...runtime.lines import lanes_of
from ...runtime.simd import load, shifted, splat, store
from .keys import count_bits, higher, lanes_above, lower, spread_along, to_key

_MOST_SWEEPS = 24
_WORTH_SWEEPING = 48  # flooding one pixel costs about as much as sweeping this many


@helper
def _sweep(levels: Any, mask: Any, plan: Any, code: Any, lowest: Any, forward: bool) -> int:
    """Spread along each axis, in the order of memory or against it. Returns how many pixels rose."""
    lanes, width, changed = lanes_of(levels), plan.width, 0
    step = 1 if forward else -1
    for plane in range(plan.depth):
        for row in range(plan.height):
            number = plane * plan.height + row
            start = width * (number if forward else plan.depth * plan.height - 1 - number)
            line, caps, carried = shifted(levels, start), shifted(mask, start), splat(lowest)
            # A row that has no predecessor stands in for it.
            above = shifted(line, -step * width if row else 0)
            behind = shifted(line, -step * width * plan.height if plane else 0)
            done = 0
            while done < width:
                if done > width - lanes:  # the last register overlaps the one before
                    done = width - lanes
                    carried = splat(line[done - 1 if forward else lanes])
                x = done if forward else width - lanes - done
                before, cap = load(line, x), to_key(load(caps, x), code)
                level = lower(higher(before, higher(load(above, x), load(behind, x))), cap)
                if forward:
                    level, carried = spread_along(level, cap, carried, 1)
                else:
                    level, carried = spread_along(level, cap, carried, -1)
                store(line, x, level)
                changed += count_bits(lanes_above(level, before))
                done += lanes
    return changed


@helper
def sweep_while_it_pays(levels: Any, mask: Any, plan: Any, code: Any, lowest: Any) -> None:
    if plan.width < lanes_of(levels):
        return
    for number in range(_MOST_SWEEPS):
        changed = _sweep(levels, mask, plan, code, lowest, number % 2 == 0)
        if number and changed * _WORTH_SWEEPING < plan.pixels:
            break
