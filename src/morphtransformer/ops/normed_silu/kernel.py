"""One sweep over `[pixels, channels]`. Its `table` has a row for each of a channel's constants."""

from typing import Any

import numpy as np

from ..runtime.activation import sigmoid
from ..runtime.compiler import compiled, helper
from ..runtime.simd import lane_count, load_first, pointer, record_at, shifted, splat, store_up_to
from ..runtime.threads import call_record
from ..runtime.tickets import own_tasks

# With c = input - table[0], and z = c * table[1] + table[2]:
MOMENTS = 0  # sums c and its square
ACTIVATION = 1  # output = silu(z)
SLOPES = 2  # output = grad * silu'(z); sums that, and its product with c
CORRECTION = 3  # output = output * table[1] - table[2] - c * table[3]

CALL = call_record("sweep tasks pixels channels task_pixels input grad output table sums")
_BLOCK = 16  # pixels, for which a register of channels keeps its constants


@helper
def _sweep(call: Any, channel: int, start: int, end: int) -> Any:
    """A register of channels, between two offsets. Returns its two sums."""
    sweep, pitch, count = call.sweep, call.channels, call.channels - channel
    input, grad, output = (
        pointer(call.input, np.float32),
        pointer(call.grad, np.float32),
        pointer(call.output, np.float32),
    )
    table = shifted(pointer(call.table, np.float32), channel)
    centre, first, second = load_first(table, 0, count), splat(np.float32(0)), splat(np.float32(0))
    at = start + channel
    if sweep == MOMENTS:
        while at < end:
            centred = load_first(input, at, count) - centre
            first, second = first + centred, second + centred * centred
            at += pitch
        return first, second
    scale, shift, one = load_first(table, pitch, count), load_first(table, 2 * pitch, count), splat(np.float32(1))
    while at < end:
        centred = load_first(input, at, count) - centre
        if sweep == CORRECTION:
            result = load_first(output, at, count) * scale - shift - centred * load_first(table, 3 * pitch, count)
        else:
            z = centred * scale + shift
            gate = sigmoid(z)
            result = z * gate
            if sweep == SLOPES:
                result = load_first(grad, at, count) * (gate + result * (one - gate))
                first, second = first + result, second + result * centred
        store_up_to(output, at, result, count)
        at += pitch
    return first, second


@helper
def _add(sums: Any, at: int, values: Any, count: int) -> None:
    store_up_to(sums, at, load_first(sums, at, count) + values, count)


@compiled
def sweep_kernel() -> Any:
    """A task is a range of pixels, with `[2, channels]` sums of its own."""

    def kernel(address: int) -> None:
        call, counters = record_at(address, CALL), pointer(address, np.int64)
        channels, sums = call.channels, pointer(call.sums, np.float32)
        lanes = lane_count(sums)
        for task in own_tasks(counters, call.tasks):
            end = min(call.pixels, (task + 1) * call.task_pixels)
            for pixel in range(task * call.task_pixels, end, _BLOCK):
                channel = 0
                while channel < channels:
                    first, second = _sweep(call, channel, pixel * channels, min(end, pixel + _BLOCK) * channels)
                    if call.sweep in (MOMENTS, SLOPES):
                        _add(sums, 2 * task * channels + channel, first, channels - channel)
                        _add(sums, (2 * task + 1) * channels + channel, second, channels - channel)
                    channel += lanes

    return kernel
