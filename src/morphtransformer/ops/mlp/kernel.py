"""`output = residual + reduce(silu(norm(expand(input))))`, on `[pixels, channels]`."""

from typing import Any

import numpy as np

from ..runtime.activation import normed_silu
from ..runtime.compiler import compiled, helper
from ..runtime.lines import load_within, store_within
from ..runtime.products import BLOCK, LANES, TILE, multiply_tile
from ..runtime.simd import load, pointer, record_at, shifted, store
from ..runtime.threads import NEXT_THREAD, call_record
from ..runtime.tickets import own_tasks, take_ticket

CALL = call_record("scratch scratch_bytes tasks pixels channels hidden pitch input residual output expand reduce norm")
TASK_PIXELS = 24  # whole tiles, for which a block of weights stays in the first-level cache


@helper
def _multiply(own: int, pixels: Any, count: int, pitch: int, length: int, weights: Any, outputs: int) -> Any:
    """A short tile repeats its last pixel."""
    offsets, products = pointer(own, np.int64), shifted(pointer(own, np.float32), 2 * LANES)
    for pixel in range(TILE):
        offsets[pixel] = min(pixel, count - 1) * pitch
    multiply_tile((outputs, products, pixels, offsets, weights, 1, length, 0))
    return products


@helper
def _expand(call: Any, own: int, hidden: Any, start: int, count: int) -> None:
    channels, pitch, input = call.channels, call.pitch, shifted(pointer(call.input, np.float32), start)
    for channel in range(0, call.hidden, BLOCK):
        weights = shifted(pointer(call.expand, np.float32), channel * channels)
        for first in range(0, count, TILE):
            pixels = shifted(input, first * channels)
            products = _multiply(own, pixels, count - first, channels, channels, weights, call.hidden - channel)
            for lane in range(0, BLOCK, LANES):
                norm = shifted(pointer(call.norm, np.float32), channel + lane)
                for pixel in range(TILE):
                    activated = normed_silu(load(products, pixel * BLOCK + lane), norm, pitch)
                    store(hidden, (first + pixel) * pitch + channel + lane, activated)


@helper
def _reduce(call: Any, own: int, hidden: Any, start: int, count: int) -> None:
    channels, pitch = call.channels, call.pitch
    residual, output = pointer(call.residual, np.float32), pointer(call.output, np.float32)
    for channel in range(0, channels, BLOCK):
        weights = shifted(pointer(call.reduce, np.float32), channel * call.hidden)
        for first in range(0, count, TILE):
            pixels = shifted(hidden, first * pitch)
            products = _multiply(own, pixels, TILE, pitch, call.hidden, weights, channels - channel)
            for pixel in range(min(TILE, count - first)):
                at = start + (first + pixel) * channels
                for lane in range(0, min(BLOCK, channels - channel), LANES):
                    kept = load_within(shifted(residual, at), channel + lane, channels)
                    store_within(
                        shifted(output, at), channel + lane, channels, kept + load(products, pixel * BLOCK + lane)
                    )


@compiled
def mlp_kernel() -> Any:
    def kernel(address: int) -> None:
        call, counters = record_at(address, CALL), pointer(address, np.int64)
        own = call.scratch + take_ticket(counters, NEXT_THREAD) * call.scratch_bytes
        hidden = pointer(own + call.scratch_bytes - 4 * TASK_PIXELS * call.pitch, np.float32)
        for task in own_tasks(counters, call.tasks):
            start, count = task * TASK_PIXELS * call.channels, min(TASK_PIXELS, call.pixels - task * TASK_PIXELS)
            _expand(call, own, hidden, start, count)
            _reduce(call, own, hidden, start, count)

    return kernel
