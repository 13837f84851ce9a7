"""Reconstruction of `[images, depth, height, width]`, as keys in its own output. A task is an image."""

from typing import Any

import numpy as np

from ...runtime.compiler import compiled, helper
from ...runtime.simd import pointer, record_at, shifted
from ...runtime.threads import FIRST_FREE_COUNTER, NEXT_THREAD, call_record
from ...runtime.tickets import own_tasks, take_ticket
from .flood import flood
from .keys import from_key, higher, to_key
from .sweeps import sweep_while_it_pays

SEED_ABOVE_MASK = FIRST_FREE_COUNTER
PLAN = np.dtype(
    [
        (name, np.int64)
        for name in """
        images pixels depth height width ndim negative flip infinity capacity ring_length queue_bytes
        steps register_steps step_count straight_steps plane_shift row_shift last spare_bits
        """.split()  # noqa: SIM905
    ]
)
CALL = call_record("plan seed mask output scratch")


@helper
def _largest_magnitude(pixels: Any, count: int, key: Any, highest: int) -> int:
    largest = key(0)
    for i in range(count):
        largest = higher(largest, key(pixels[i] & highest))
    return largest


@helper
def _start_from_seed(levels: Any, seed: Any, mask: Any, count: int, code: Any) -> bool:
    """Returns whether the seed is anywhere above the mask."""
    above = False
    for i in range(count):
        levels[i] = level = to_key(seed[i], code)
        above |= level > to_key(mask[i], code)
    return above


@helper
def _start_from_border(levels: Any, mask: Any, plan: Any, code: Any, lowest: Any) -> None:
    width = plan.width
    for i in range(plan.pixels):
        levels[i] = lowest
    for plane in range(plan.depth):
        for row in range(plan.height):
            start = (plane * plan.height + row) * width
            line, caps = shifted(levels, start), shifted(mask, start)
            line[0], line[width - 1] = to_key(caps[0], code), to_key(caps[width - 1], code)
            if (plan.ndim > 1 and not 0 < row < plan.height - 1) or (plan.ndim > 2 and not 0 < plane < plan.depth - 1):
                for x in range(width):
                    line[x] = to_key(caps[x], code)


@compiled
def spread_kernel(bits: int) -> Any:
    key = np.dtype(f"int{bits}").type
    lowest, highest = np.iinfo(key).min, np.iinfo(key).max

    def kernel(address: int) -> None:
        call, counters = record_at(address, CALL), pointer(address, np.int64)
        plan = record_at(call.plan, PLAN)
        heap = pointer(call.scratch + take_ticket(counters, NEXT_THREAD) * plan.queue_bytes, np.int64)
        code, count = (key(plan.negative), key(plan.flip)), plan.pixels
        for image in own_tasks(counters, plan.images):
            seed, mask = (
                shifted(pointer(call.seed, key), image * count),
                shifted(pointer(call.mask, key), image * count),
            )
            levels, holds_nan = shifted(pointer(call.output, key), image * count), False
            if plan.negative:
                for tensor in range(1 + (call.seed != 0)):
                    holds_nan |= _largest_magnitude(seed if tensor else mask, count, key, highest) > plan.infinity
            if holds_nan:
                for i in range(count):
                    levels[i] = highest  # a NaN in every format
                continue
            if not call.seed:
                _start_from_border(levels, mask, plan, code, key(lowest))
            elif _start_from_seed(levels, seed, mask, count, code):
                counters[SEED_ABOVE_MASK] = 1
                break
            while True:
                sweep_while_it_pays(levels, mask, plan, code, key(lowest))
                if flood(levels, mask, plan, code, heap):
                    break
            for i in range(count):
                levels[i] = from_key(levels[i], code)

    return kernel
