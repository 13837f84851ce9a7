"""The backward kernel. Each output's gradient goes to the one patch of the image that won."""

from typing import Any

import numpy as np

from ...runtime.compiler import compiled, helper
from ...runtime.products import LANES
from ...runtime.simd import if_equal, load, load_first, pointer, record_at, shifted, splat, store
from ...runtime.threads import NEXT_THREAD, call_record, share_of
from ...runtime.tickets import own_tasks, take_ticket
from .backward_plan import CHUNK, PLAN
from .frames import clear, copy_image, fetch_part
from .inner_loops import follow_winners, load_taps

CALL = call_record("plan scratch images tasks input filters grad winners grad_input filter_sums element_sums")


@helper
def _find_places(call: Any, plan: Any, chunk: Any, channel: int, places: Any, flows: Any, element_sums: Any) -> None:
    """For a register of channels: where each winner's patch is in the frame, and its gradient."""
    image, first, count = chunk
    grad, winners = pointer(call.grad, np.float32), pointer(call.winners, np.int8)
    windows, tap_offsets = pointer(plan.window_offsets, np.int64), pointer(plan.tap_offsets, np.int64)
    zero, taps, pitch = splat(np.float32(0)), plan.taps, plan.padded_outputs
    for number in range(count):
        pixel = image * plan.pixels + first + number
        flow = load_first(grad, pixel * plan.outputs + channel, plan.outputs - channel)
        winner, place = load_taps(winners, pixel * pitch + channel), splat(np.int32(0))
        tap_number = zero
        for tap in range(taps):
            place = if_equal(winner, tap_number, splat(np.int32(tap_offsets[tap])), place)
            at = tap * pitch + channel
            store(element_sums, at, load(element_sums, at) + if_equal(winner, tap_number, flow, zero))
            tap_number = tap_number + splat(np.float32(1))
        store(places, number * LANES, place + splat(np.int32(windows[first + number])))
        store(flows, number * LANES, flow)


@helper
def _fetch_ahead(call: Any, plan: Any, image: int, part: int) -> None:
    """What the next image reads, and what this one writes."""
    image_length, grad_length = plan.image_length, plan.pixels * plan.outputs
    fetch_part(shifted(pointer(call.input, np.float32), (image + 1) * image_length), part, plan.input_per_follow)
    fetch_part(shifted(pointer(call.grad, np.float32), (image + 1) * grad_length), part, plan.output_per_follow)
    if call.grad_input:
        fetch_part(shifted(pointer(call.grad_input, np.float32), image * image_length), part, plan.input_per_follow)


@helper
def _run_chunk(call: Any, plan: Any, task: int, chunk: Any, frame: Any, frame_sums: Any, spare: int) -> None:
    """`chunk` is an image, its first output and their number. `spare` is the address of room for two of its tables."""
    places, flows = pointer(spare, np.int32), shifted(pointer(spare, np.float32), CHUNK * LANES)
    offsets, filters = pointer(plan.register_offsets, np.int64), pointer(call.filters, np.float32)
    length, taps = plan.registers * LANES, plan.taps
    filter_sums = shifted(pointer(call.filter_sums, np.float32), task * plan.outputs * length)
    element_sums = shifted(pointer(call.element_sums, np.float32), task * taps * plan.padded_outputs)
    follows = chunk[1] // CHUNK * plan.groups * plan.outputs
    for channel in range(0, plan.outputs, LANES):
        _find_places(call, plan, chunk, channel, places, flows, element_sums)
        for group in range(plan.groups):
            first, end = share_of(plan.registers, group, plan.groups)
            for lane in range(min(LANES, plan.outputs - channel)):
                at = (channel + lane) * length + first * LANES
                outputs = shifted(places, lane), shifted(flows, lane), chunk[2]
                filter_part = shifted(offsets, first), frame, shifted(filter_sums, at), frame_sums, shifted(filters, at)
                follow_winners((end - first, *outputs, *filter_part))
                _fetch_ahead(call, plan, chunk[0], follows)
                follows += 1


@compiled
def backward_kernel() -> Any:
    """A task is a range of images, with sums of its own, so that the result does not depend on timing."""

    def kernel(address: int) -> None:
        call, counters = record_at(address, CALL), pointer(address, np.int64)
        plan = record_at(call.plan, PLAN)
        own = call.scratch + 4 * take_ticket(counters, NEXT_THREAD) * plan.scratch_length
        frame_bytes = 4 * plan.frame_length
        frame, frame_sums = pointer(own, np.float32), pointer(own + frame_bytes if call.grad_input else 0, np.float32)
        spare = own + frame_bytes * (2 if call.grad_input else 1)
        image_length, outputs = plan.image_length, plan.pixels
        clear(plan, frame)
        for task in own_tasks(counters, call.tasks):
            first_image, end = share_of(call.images, task, call.tasks)
            for image in range(first_image, end):
                copy_image(plan, frame, shifted(pointer(call.input, np.float32), image * image_length), True)
                if call.grad_input:
                    clear(plan, frame_sums)
                first = 0
                while first < outputs:
                    chunk = image, first, min(CHUNK, outputs - first)
                    _run_chunk(call, plan, task, chunk, frame, frame_sums, spare)
                    first += CHUNK
                if call.grad_input:
                    pixels = shifted(pointer(call.grad_input, np.float32), image * image_length)
                    copy_image(plan, pixels, frame_sums, False)

    return kernel
