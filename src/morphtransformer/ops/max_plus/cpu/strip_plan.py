"""How a per-channel operator runs on the tensors where they lie, as tables that the kernels follow.

With so little work a pixel, copying tiles would take longer than the taps do. So the results are cut into *bands* of a
few rows, and those into *strips*, a register wide. A *pass* is up to three rows of the element, which share their
loads, and a *column* is one of its columns. What lies above or below the image is read from a blank line, and the lanes
that lie beside it are switched off by the column's *edge*.

Forward, the results are the outputs and the source is the input. Backward, each pixel collects from the outputs that
it may have won: the results are the input's gradient, and the source is the output's.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...runtime.simd import VECTOR_BYTES, WIDE
from ...runtime.sizes import ceil_div, round_up
from ...runtime.threads import Record
from ..window import Axis, Window
from .scatter_plan import Sizes
from .strip_views import Line, Rows, View, by_planes, by_rows, has_small_planes

# From results' pixels: each one's anchor in the source, then by tap the source's pixel and whether there is one.
Reach = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]

_NUMBERS = """
    units planes bands band_count passes strips strip_count columns edges channels taps tap_step pitch sign
    weight_length bands_per_sum pieces piece_length pixel_step result_gap reach line_step source_ahead result_ahead
    spare_length spares lines_at blanks_at sums_at scratch_bytes
"""
_ROWS = np.dtype([(name, np.int64) for name in Rows._fields])
STRIPS = np.dtype(
    [(name, np.int64) for name in _NUMBERS.split()] + [(name, _ROWS) for name in ("source", "state", "result")]
)
# The tables' columns.
BAND = "row", "source_row", "first_pass", "end_pass", "first_unseen", "end_unseen"
PASS = "height", "tap", "line"
STRIP = "result", "source", "state", "channel", "lanes", "first_column", "end_column"
COLUMN = "source", "state", "tap", "edge"

PASS_HEIGHTS = (3, 2, 1)
CACHE_LINE = 64
NO_TAP = -(2**20)  # a switched-off lane's, which is no winner's even with a tap's number added
_MOST_ENTRIES = 1 << 16  # of a table
_LONGEST_REACH = 256  # rows
_FLOAT32_ADDITIONS = 1024  # to one sum, before it goes into float64


class Strips(NamedTuple):
    record: Record
    rows: int  # of a band
    units: int  # bands, over all images and planes
    scratch_bytes: int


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
    length = channels if runs_on else round_up(channels, lanes)
    pixel, channel = np.divmod(np.arange(round_up(width * length, lanes)).reshape(-1, lanes), length)
    return channel[:, 0], pixel, (pixel < width) & (channel < channels)


def _along_a_row(sources: int, taps: int, axis: Axis, backward: bool) -> Reach:
    def reach(results: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        reached, paired = _reached(results, taps, axis, backward)
        anchors = results // axis[0] if backward else results * axis[0]
        return anchors, reached, paired & (reached >= 0) & (reached < sources)

    return reach


def _over_a_plane(area: Sizes, kernel: Sizes, axes: Sequence[Axis], backward: bool) -> Reach:
    """For a flattened plane, whose results have the source's shape."""
    down, across = (_along_a_row(*each, backward) for each in zip(area, kernel, axes, strict=True))

    def reach(results: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        (_, rows, is_row), (_, columns, is_column) = down(results // area[1]), across(results % area[1])
        reached = rows[..., :, None] * area[1] + columns[..., None, :]
        is_inside = is_row[..., :, None] & is_column[..., None, :]
        return results, reached.reshape(*results.shape, -1), is_inside.reshape(*results.shape, -1)

    return reach


def _strip_fields(line: Line, reach: Reach, real: np.dtype, backward: bool) -> dict:
    lanes, channels, pixel_step = VECTOR_BYTES // real.itemsize, line.channels, line.pixel_step
    channel, pixel, is_lane = _lane_places(line.results, channels, lanes, line.runs_on)
    anchors, reached, is_inside = reach(pixel)
    anchor, is_on = anchors[:, 0], is_lane[:, :, None] & is_inside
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
        "pitch": round_up(channel.max() + lanes, lanes),
    }


def _rows_for(height: int, keeps_more: bool) -> int:
    """Of a band. Winners or sums take more registers, and each pass has a cost of its own."""
    return 4 if keeps_more and not WIDE else min((8, 4), key=lambda rows: round_up(height, rows) * (1 + 1.5 / rows))


def _memory_fields(view: View, by_band: dict, by_strip: dict, itemsize: int) -> dict:
    """Where the rows lie, and how many cache lines of the next band each strip should fetch."""
    source, result, line = view.source, view.result, view.line
    is_dense, strips_a_plane = line.pixel_step == line.channels, by_band["band_count"] * by_strip["strip_count"]

    def ahead(rows: Rows) -> int:
        return -(-rows.height * rows.length * itemsize // (CACHE_LINE * strips_a_plane)) * (rows.step == rows.length)

    return {
        "source": tuple(source),
        "state": tuple(view.state),
        "result": tuple(result),
        "pixel_step": line.pixel_step,
        "pieces": 1 if is_dense else line.sources,
        "piece_length": source.length if is_dense else line.channels,
        "source_ahead": ahead(source) * is_dense,
        "result_ahead": ahead(result),
    }


def _scratch_fields(view: View, reach: int, packed_length: int, real: np.dtype, sums: int) -> dict:
    """A thread has the weights or their sums; the band's lines; a blank line and the spare ones, for the source and,
    if there are `sums`, for the winners; and those sums, in float64.
    """
    lanes = VECTOR_BYTES // real.itemsize
    spare_length, spares = round_up(view.source.length + 2 * lanes, lanes), 2 * ceil_div(lanes, view.state.length)
    blanks_at = packed_length * real.itemsize + round_up(16 * reach, CACHE_LINE)
    sums_at = blanks_at + (2 if sums else 1) * (1 + spares) * spare_length * real.itemsize
    return {
        "spare_length": spare_length,
        "spares": spares,
        "lines_at": packed_length * real.itemsize,
        "blanks_at": blanks_at,
        "sums_at": sums_at,
        "scratch_bytes": round_up(sums_at + 8 * sums, 2 * CACHE_LINE),
    }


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
    real, kernel, axes = np.dtype(np.float64 if itemsize == 8 else np.float32), weight_size[2:], window.axes(2)
    lanes, taps = VECTOR_BYTES // real.itemsize, math.prod(kernel)
    output_size = window.output_size(input_size, weight_size)
    source, result = (output_size, input_size) if backward else (input_size, output_size)
    rows = _rows_for(source[0], backward or track)
    view: View | None
    keeps_shape = source[2:] == result[2:] and axes[0][0] == axes[1][0] == 1
    if keeps_shape and not channels_last and has_small_planes(source, strides, rows, lanes):
        view, reach = by_planes(source, strides, rows), _over_a_plane(source[2:], kernel, axes, backward)
        kernel, down = (1, taps), (1, 0, 0, 1)
    elif view := by_rows(source, result, strides, channels_last, axes[1][0], lanes):
        reach, down = _along_a_row(source[3], kernel[1], axes[1], backward), axes[0]
        rows = _rows_for(-(-result[2] // down[0]) if backward else result[2], backward or track)
    else:
        return None
    if view.line.results * ceil_div(view.line.channels, lanes) * kernel[1] > _MOST_ENTRIES:
        return None
    by_band = _band_fields(view.result.height, view.source.height, kernel, down, rows, backward, track)
    if not by_band:
        return None
    by_strip, weights = _strip_fields(view.line, reach, real, backward), math.prod(weight_size)
    scratch = _scratch_fields(view, by_band["reach"], taps * by_strip["pitch"], real, weights * backward)
    units = view.images * view.planes * by_band["band_count"]
    record = Record(
        STRIPS, **by_band, **by_strip, **scratch, **_memory_fields(view, by_band, by_strip, itemsize), units=units,
        planes=view.planes, channels=view.line.channels, taps=taps, sign=window.sign, weight_length=weights,
        bands_per_sum=max(1, _FLOAT32_ADDITIONS * ceil_div(view.line.channels, lanes) // by_strip["strip_count"]),
    )  # fmt: skip
    return Strips(record, rows, units, scratch["scratch_bytes"])
