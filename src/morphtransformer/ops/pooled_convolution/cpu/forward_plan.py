"""Tables that the forward kernel follows. Lengths are in floats.

A thread's memory holds a few bands of the image, mixed and framed in zeros; a row of zeros; one tile's products; and a
ring with the map's last rows.
"""

import functools
from typing import NamedTuple

import numpy as np

from ...runtime.products import BLOCK, TILE
from ...runtime.sizes import ceil_div, round_up
from ...runtime.threads import Record
from ..geometry import Geometry
from .frames import LINE, lines_each
from .winograd import POINTS

WINDOWS = 4  # that are dilated together

_FIELDS = """
    height row_length step padding margin pitch phases last_phases run band_rows columns map_height map_width
    frame_offsets ring_offsets tap_offsets columns_wanted zeros_at products_at ring_at ring_pitch scratch_length lead
    fetched element_rows element_columns stride_down stride_across top outputs padded_outputs output_height
    output_width
"""
PLAN = np.dtype([(name, np.int64) for name in _FIELDS.split()])


class Plan(NamedTuple):
    record: Record
    scratch_bytes: int  # for each thread
    output_size: tuple[int, int]


@functools.lru_cache(maxsize=64)
def forward_plan(geometry: Geometry) -> Plan:
    (channels, height, width), kernel, element = geometry.image, geometry.kernel, geometry.element
    (map_height, map_width), (output_height, output_width) = geometry.convolved_size, geometry.output_size
    (step, step_across), outputs = geometry.step, round_up(geometry.outputs, BLOCK)
    taps, phases = geometry.kernel_taps, min(kernel[0], step)
    band_rows, (top, left) = POINTS + 1 - taps, geometry.reach
    band, column = np.divmod(np.arange(ceil_div(map_height, band_rows) * map_width), map_width)

    def last_band_of_tile(columns: np.ndarray) -> np.ndarray:
        return band[np.minimum(columns // TILE * TILE + TILE, len(band)) - 1]

    tops, tiles = np.arange(output_height) * geometry.stride[0] - top, np.arange(0, len(band), TILE)
    wanted = ((np.minimum(tops + element[0], map_height) - 1) // band_rows + 1) * map_width  # by each row of windows
    framed_bands = 1 + int(np.max(last_band_of_tile(tiles) - band[tiles]))
    ring_bands = 1 + int(np.max(last_band_of_tile(wanted - 1) - np.maximum(tops, 0) // band_rows))

    margin = geometry.padding[1] * channels
    skipped = -margin % LINE  # so that the image itself starts on a line
    # An odd number of lines keeps rows from falling on the same sets of a cache.
    pitch = round_up(skipped + geometry.padded_size[1] * channels, LINE) | LINE
    ring_width = max(left + map_width, (round_up(output_width, WINDOWS) - 1) * geometry.stride[1] + element[1])
    ring_pitch = ring_width * outputs | LINE
    zeros_at = framed_bands * POINTS * phases * pitch
    products_at = zeros_at + pitch
    ring_at = products_at + POINTS * TILE * BLOCK
    rows = ring_at + np.arange(map_height) % (ring_bands * band_rows) * ring_pitch
    window_rows = rows.take(tops[:, None] + np.arange(element[0]), mode="clip")
    frames = skipped + band % framed_bands * POINTS * phases * pitch + column * step_across * channels
    scratch_length = ring_at + ring_bands * band_rows * ring_pitch
    record = Record(
        PLAN, height=height, row_length=width * channels, step=step, padding=geometry.padding[0],
        margin=margin, pitch=pitch, phases=phases, last_phases=kernel[0] - (taps - 1) * step,
        run=kernel[1] * channels, band_rows=band_rows, columns=len(band), map_height=map_height, map_width=map_width,
        frame_offsets=np.pad(frames, (0, TILE)), ring_offsets=rows[band * band_rows] + (left + column) * outputs,
        tap_offsets=window_rows[..., None] + np.arange(element[1]) * outputs, columns_wanted=wanted, zeros_at=zeros_at,
        products_at=products_at, ring_at=ring_at, ring_pitch=ring_pitch, scratch_length=scratch_length,
        lead=framed_bands * POINTS * step * width * channels,
        fetched=lines_each(height * width * channels, len(tiles) * outputs // BLOCK * POINTS),
        element_rows=element[0], element_columns=element[1], stride_down=geometry.stride[0],
        stride_across=geometry.stride[1], top=top, outputs=geometry.outputs, padded_outputs=outputs,
        output_height=output_height, output_width=output_width,
    )  # fmt: skip
    return Plan(record, 4 * scratch_length, (output_height, output_width))
