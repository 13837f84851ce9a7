"""The hard maximum's backward pass for any window: each output's gradient is added to its winner."""

from typing import Any

import numpy as np

from ...runtime.compiler import compiled, helper
from ...runtime.simd import advanced, pointer, record_at, shifted
from ...runtime.threads import share_of
from ...runtime.tickets import own_tasks
from .launch import CALL
from .scatter_plan import SCATTER


@helper
def _read_four(start: Any, step: int) -> Any:
    second = advanced(start, step)
    third = advanced(second, step)
    fourth = advanced(third, step)
    return (start[0], second[0], third[0], fourth[0]), advanced(fourth, step)


@helper
def _add_four(target: Any, step: int, places: Any, grads: Any, grad_step: int) -> Any:
    for i in range(4):
        target[places[i]] += grads[0]
        target, grads = advanced(target, step), advanced(grads, grad_step)
    return target, grads


@helper
def _looked_up(offsets: Any, taps: Any) -> Any:
    return offsets[taps[0]], offsets[taps[1]], offsets[taps[2]], offsets[taps[3]]


@helper
def _add_line(
    target: Any, step: int, copy_step: int, offsets: Any, grads: Any, winners: Any, steps: Any, count: int
) -> None:
    """Add each gradient to `target` at its winner, or at its winner's entry in `offsets`."""
    # Loads wait for the addresses of earlier stores on many machines, so eight winners are read at once.
    while count >= 8:
        a, halfway = _read_four(winners, steps[1])
        b, following = _read_four(halfway, steps[1])
        if a[0] | a[1] | a[2] | a[3] | b[0] | b[1] | b[2] | b[3] < 0:
            break
        if offsets is None:
            target, grads = _add_four(target, step + copy_step, a, grads, steps[0])
            target, grads = _add_four(shifted(target, -4 * copy_step), step + copy_step, b, grads, steps[0])
            target = shifted(target, -4 * copy_step)
        else:
            first, second = _looked_up(offsets, a), _looked_up(offsets, b)
            target, grads = _add_four(target, step, first, grads, steps[0])
            target, grads = _add_four(target, step, second, grads, steps[0])
        winners, count = following, count - 8
    for _ in range(count):
        if winners[0] >= 0:
            target[winners[0] if offsets is None else offsets[winners[0]]] += grads[0]
        target, grads, winners = (advanced(target, step), advanced(grads, steps[0]), advanced(winners, steps[1]))


@helper
def _four(start: Any, step: int) -> Any:
    return start[0], start[step], start[2 * step], start[3 * step]


@compiled
def scatter_kernel(dtype: str, winner_dtype: str, sum_dtype: str, to_input: bool, to_weight: bool) -> Any:
    """A task is a fixed range of images and of groups, so that every sum has a fixed order."""
    real, integer, summed = (np.dtype(name).type for name in (dtype, winner_dtype, sum_dtype))

    def kernel(address: int) -> None:
        call, counters = record_at(address, CALL), pointer(address, np.int64)
        plan = record_at(call.plan, SCATTER)
        offsets, copy_step = pointer(plan.tap_offsets, np.int64), plan.copy_step
        for task in own_tasks(counters, call.tasks):
            run, part = task // call.parts, task % call.parts
            # A small batch is also shared out as the input's gradient and the weight's.
            half, part = (part % 2, part // 2) if plan.halves else (-1, part)
            # Rows of (count, grad, winners, input, weight): where the task starts, then five loops' steps.
            table = shifted(pointer(plan.loops, np.int64), 30 * part)
            start, outer, a = _four(shifted(table, 1), 1), _four(shifted(table, 6), 1), _four(shifted(table, 11), 1)
            b, c, d = _four(shifted(table, 16), 1), _four(shifted(table, 21), 1), _four(shifted(table, 26), 1)
            repeats, counts = table[5], _four(shifted(table, 10), 5)
            first_image, end_image = share_of(call.images, run, call.tasks // call.parts)
            for image in range(first_image, end_image):
                all_grads = shifted(pointer(call.output.address, real), start[0] + image * call.output.image)
                all_winners = shifted(pointer(call.state.address, integer), start[1] + image * call.state.image)
                all_pixels = shifted(pointer(call.grad_input.address, real), start[2] + image * call.grad_input.image)
                all_sums = shifted(pointer(call.weight_sums, summed), start[3] + run * plan.run_step)
                for _ in range(repeats):
                    for i in range(counts[0]):
                        for j in range(counts[1]):
                            for k in range(counts[2]):
                                grads = shifted(all_grads, i * a[0] + j * b[0] + k * c[0])
                                winners = shifted(all_winners, i * a[1] + j * b[1] + k * c[1])
                                pixels = shifted(all_pixels, i * a[2] + j * b[2] + k * c[2])
                                sums = shifted(all_sums, i * a[3] + j * b[3] + k * c[3])
                                if to_input and half != 1:
                                    _add_line(pixels, d[2], 0, offsets, grads, winners, d, counts[3])
                                if to_weight and half != 0:
                                    _add_line(sums, d[3], copy_step, None, grads, winners, d, counts[3])
                    all_grads, all_winners = shifted(all_grads, outer[0]), shifted(all_winners, outer[1])
                    all_pixels, all_sums = shifted(all_pixels, outer[2]), shifted(all_sums, outer[3])

    return kernel
