"""How a per-channel operator runs on the tensors where they lie, as tables that the kernels follow.

With so little work a pixel, copying tiles would take longer than the taps do. So the results are cut into *bands* of a
few rows, and those into *strips*, a register wide. A *pass* is up to three rows of the element, which share their
loads, and a *column* is one of its columns. What lies above or below the image is read from a blank line, and the lanes
that lie beside it are switched off by the column's *edge*.

Forward, the results are the outputs and the source is the input. Backward, each pixel collects from the outputs that
it may have won: the results are the input's gradient, and the source is the output's.
"""

import math
from typing import NamedTuple

import numpy as np

from ...runtime.simd import VECTOR_BYTES, WIDE
from ...runtime.threads import Record
from ..window import Axis, Window
from .scatter_plan import Sizes

STRIPS = np.dtype(
    [
        (name, np.int64)
        for name in """
        units planes bands band_count passes strips strip_count columns edges
        channels taps tap_step pitch sign weight_length bands_per_sum
        height image_step plane_step row_step line_length pieces piece_length pixel_step span
        state_row_step state_span result_height result_row_step result_gap reach line_step
        source_ahead result_ahead spare_length spares lines_at blanks_at sums_at scratch_bytes
        """.split()  # noqa: SIM905
    ]
)
# The tables' columns.
BAND = "row", "source_row", "first_pass", "end_pass", "first_unseen", "end_unseen"
PASS = "height", "tap", "line"
STRIP = "result", "source", "state", "channel", "lanes", "first_column", "end_column"
COLUMN = "source", "state", "tap", "edge"

PASS_HEIGHTS = (3, 2, 1)
CACHE_LINE = 64
NO_TAP = -(2**20)  # a switched-off lane's, which is no winner's even with a tap's number added
_LEAST_FULL = 0.3  # of the registers, or tiles are quicker
_MOST_ENTRIES = 1 << 16  # of a table
_LONGEST_REACH = 256  # rows
_FLOAT32_ADDITIONS = 1024  # to one sum, before it goes into float64


class Strips(NamedTuple):
    record: Record
    rows: int  # of a band
    units: int  # bands, over all images and planes
    scratch_bytes: int


def _round_up(count: int, size: int) -> int:
    return -(-count // size) * size


def _reached(results: np.ndarray, taps: int, axis: Axis, backward: bool) -> tuple[np.ndarray, np.ndarray]:
    """On a new last axis, the source that each tap pairs with a result, and whether there is such a pair."""
    stride, before, _, dilation = axis
    shifts = np.arange(taps) * dilation - before
    if not backward:
        return results[..., None] * stride + shifts, np.ones((*results.shape, taps), bool)
    sources, between = np.divmod(results[..., None] - shifts, stride)
    return sources, between == 0


def _pass_heights(count: int, shares_loads: bool) -> list[int]:
    if not shares_loads or count == 1:
        return [1] * count
    pairs = -count % 3
    return [3] * ((count - 2 * pairs) // 3) + [2] * pairs


def _band_fields(
    results: int, sources: int, kernel: Sizes, axis: Axis, rows: int, backward: bool, in_order: bool
) -> dict | None:
    """Going back, a band's rows are a stride apart, so that the same taps reach each. Winners are sought `in_order`."""
    stride, dilation = axis[0], axis[3]
    gap, line_step = (stride, 1) if backward else (1, stride)
    firsts = (np.arange(0, results, rows * gap)[:, None] + np.arange(min(gap, results))).ravel()
    reach = (rows - 1) * line_step + dilation * (kernel[0] - 1) // gap + 1
    if reach > _LONGEST_REACH or len(firsts) * kernel[0] > _MOST_ENTRIES:
        return None
    firsts = firsts[firsts < results]
    reached, paired = _reached(firsts, kernel[0], axis, backward)
    is_used = paired & (reached < sources) & (reached + (rows - 1) * line_step >= 0)
    unseen = np.linspace(0, sources, len(firsts) + 1).astype(int)
    bands: list[Sizes] = []
    passes: list[Sizes] = []
    for band, first in enumerate(firsts.tolist()):
        used = sorted((line, tap) for tap, line in enumerate(reached[band].tolist()) if is_used[band, tap])
        top, first_pass, done = used[0][0] if used else 0, len(passes), 0
        for height in _pass_heights(len(used), dilation == line_step == 1 and not in_order):
            passes.append((height, used[done][1] * kernel[1], used[done][0] - top))
            done += height
        bands.append((first, top, first_pass, len(passes), *unseen[band : band + 2]))
    return {
        "bands": np.array(bands),
        "band_count": len(bands),
        "passes": np.array(passes),
        "reach": reach,
        "line_step": line_step,
        "result_gap": gap,
        "tap_step": -stride * kernel[1] if backward else kernel[1],
    }


def _lane_places(width: int, channels: int, lanes: int, runs_on: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each strip's first channel, its lanes' pixels, and which lanes it has. One that `runs_on` spans pixels."""
    length = channels if runs_on else _round_up(channels, lanes)
    pixel, channel = np.divmod(np.arange(_round_up(width * length, lanes)).reshape(-1, lanes), length)
    return channel[:, 0], pixel, (pixel < width) & (channel < channels)


def _strip_fields(
    results: int, sources: int, channels: int, pixel_step: int, taps: int, axis: Axis, real: np.dtype, backward: bool
) -> dict | None:
    lanes, runs_on = VECTOR_BYTES // real.itemsize, axis[0] == 1 and pixel_step == channels
    if (channels < _LEAST_FULL * lanes and not runs_on) or results * -(-channels // lanes) * taps > _MOST_ENTRIES:
        return None
    channel, pixel, is_lane = _lane_places(results, channels, lanes, runs_on)
    reached, paired = _reached(pixel, taps, axis, backward)
    is_on = is_lane[:, :, None] & paired & (reached >= 0) & (reached < sources)
    anchor = pixel[:, 0] // axis[0] if backward else pixel[:, 0] * axis[0]
    # Strips with the same shifts and edges share their columns, which keeps the tables in the cache.
    looks = np.stack([reached[:, 0] - anchor[:, None], np.moveaxis(is_on, 1, 2) @ (1 << np.arange(lanes))], 2)
    kinds, kind = np.unique(looks, axis=0, return_inverse=True)
    owner, tap = np.nonzero(kinds[:, :, 1])
    shift, bits = kinds[owner, tap].T
    masks, edge = np.unique(bits, return_inverse=True)
    off = np.array(NO_TAP, f"i{real.itemsize}") if backward else np.array(-math.inf, real)
    starts, kind = np.searchsorted(owner, np.arange(len(kinds) + 1)), kind.ravel()
    places = [pixel[:, 0] * channels + channel, anchor * pixel_step + channel, anchor * channels + channel]
    return {
        "strips": np.stack([*places, channel, is_lane.sum(1), starts[kind], starts[kind + 1]], 1),
        "strip_count": len(channel),
        "columns": np.stack([shift * pixel_step, shift * channels, tap, edge * lanes], 1),
        "edges": np.where(masks[:, None] >> np.arange(lanes) & 1, np.zeros_like(off), off).view(np.int64),
        "pitch": _round_up(channel.max() + lanes, lanes),
    }


def _rows_for(height: int, keeps_more: bool) -> int:
    """Of a band. Winners or sums take more registers, and each pass has a cost of its own."""
    return 4 if keeps_more and not WIDE else min((8, 4), key=lambda rows: _round_up(height, rows) * (1 + 1.5 / rows))


def strips(
    input_size: Sizes,
    weight_size: Sizes,
    window: Window,
    strides: Sizes,
    channels_last: bool,
    itemsize: int,
    backward: bool,
    track: bool,
) -> Strips | None:
    """None unless the operator is per channel and the source, of these `strides`, can be read in whole registers."""
    if len(input_size) != 4 or not input_size[1] == weight_size[0] == window.groups:
        return None
    output_size = window.output_size(input_size, weight_size)
    source, result = (output_size, input_size) if backward else (input_size, output_size)
    channels, planes = (source[1], 1) if channels_last else (1, source[1])
    pixel_step = strides[3] if source[3] > 1 else channels
    length = (source[3] - 1) * pixel_step + channels
    if result[2] < 3 or pixel_step < channels or strides[2] < length or (channels_last and strides[1] != 1):
        return None
    real, (down, across) = np.dtype(np.float64 if itemsize == 8 else np.float32), window.axes(2)
    rows = _rows_for(-(-result[2] // down[0]) if backward else result[2], backward or track)
    by_band = _band_fields(result[2], source[2], weight_size[2:], down, rows, backward, track)
    by_strip = _strip_fields(result[3], source[3], channels, pixel_step, weight_size[3], across, real, backward)
    if not (by_band and by_strip):
        return None

    lanes, taps, is_dense = VECTOR_BYTES // real.itemsize, math.prod(weight_size[1:]), pixel_step == channels
    units, count = source[0] * planes * by_band["band_count"], by_strip["strip_count"]
    # A thread's scratch: the weights or their sums, a register a tap; the band's lines; a blank line and the spare
    # ones, for the source and then for the winners; and the sums in float64.
    spare_length = _round_up(length + 2 * lanes, lanes)
    spares = min(by_band["reach"], 2 * -(-lanes // (source[3] * channels)))
    lines_at = taps * by_strip["pitch"] * real.itemsize
    blanks_at = lines_at + _round_up(16 * by_band["reach"], CACHE_LINE)
    sums_at = blanks_at + (1 + backward) * (1 + spares) * spare_length * real.itemsize
    scratch_bytes = _round_up(sums_at + backward * 8 * math.prod(weight_size), 2 * CACHE_LINE)

    def lines_a_strip(elements: int) -> int:
        return -(-elements * itemsize // (CACHE_LINE * by_band["band_count"] * count))

    record = Record(
        STRIPS, **by_band, **by_strip, units=units, planes=planes, channels=channels, taps=taps, sign=window.sign,
        weight_length=math.prod(weight_size), bands_per_sum=max(1, _FLOAT32_ADDITIONS * -(-channels // lanes) // count),
        height=source[2], image_step=strides[0], plane_step=strides[1], row_step=strides[2], line_length=length,
        pieces=1 if is_dense else source[3], piece_length=length if is_dense else channels, pixel_step=pixel_step,
        span=1 + sum((size - 1) * stride for size, stride in zip(source, strides, strict=True)),
        state_row_step=source[3] * channels, state_span=math.prod(source),
        result_height=result[2], result_row_step=result[3] * channels,
        source_ahead=lines_a_strip(source[2] * length) if is_dense and strides[2] == length else 0,
        result_ahead=lines_a_strip(result[2] * result[3] * channels), spare_length=spare_length, spares=spares,
        lines_at=lines_at, blanks_at=blanks_at, sums_at=sums_at, scratch_bytes=scratch_bytes,
    )  # fmt: skip
    return Strips(record, rows, units, scratch_bytes)
