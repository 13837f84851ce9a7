"""How one call is cut into tiles, as tables that the kernels follow.

A thread copies a tile of the input, with its border of `-inf`, into its own buffer. There each tap is a
fixed offset, whatever the stride, dilation, padding or memory format, so the inner loop has no branches.
A *slab* is the input channels that are copied together, and a *block* the output channels that are
computed together. A tile of a volume lies in one output plane, and its buffer has a *layer* for each depth tap.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from ...runtime.simd import VECTOR_BYTES, WIDE
from ...runtime.sizes import ceil_div, round_up
from ...runtime.threads import Record
from ..window import Window

# What the lanes of a register run over: neighbouring pixels; the channels of a per-channel operator, for
# one or more pixels; or output channels, for one pixel.
Lanes = Literal["pixels", "channels", "outputs"]
Fields = dict[str, Any]  # some of `TILING`'s

_TILE_BYTES = 16 << 10  # what one channel's tile aims for: it stays in the first-level cache
_SLAB_BYTES = 384 << 10  # and a whole slab, in the second

TILING = np.dtype(
    [
        (name, np.int64)
        for name in """
        height width output_height output_width stride_h stride_w top left sign taps weight_length packed_length
        tile_height tile_width tiles_across tiles slabs blocks_per_slab slab_channels input_channels
        pitch pixel_step channel_step output_pixel_step output_channel_step lanes_used
        input_length output_length scratch_bytes vectors row_run_count column_run_count
        row_runs column_runs tap_offsets positions places pixels per_channel blocks weight_rows
        depth planes layers layer_length stride_d front dilation_d
        """.split()  # noqa: SIM905
    ]
    + [("beta", np.float64)]
)


class Tiling(NamedTuple):
    record: Record
    lanes: Lanes
    rows: int
    columns: int
    lane_channels: torch.Tensor | None  # [blocks, lanes]: the output channel in each lane
    tiles: int
    slabs: int
    blocks_per_slab: int
    scratch_bytes: int


class _Axis(NamedTuple):
    length: int
    tap_starts: np.ndarray
    runs: np.ndarray  # (place in the buffer, first source pixel, count); a run's pixels are a stride apart


@functools.lru_cache(maxsize=1024)
def _axis(tile: int, kernel: int, stride: int, dilation: int) -> _Axis:
    """Order the pixels that a tile reads so that each tap finds its own side by side."""
    steps, phases = np.divmod(np.arange(kernel) * dilation, stride)
    span = int(steps[-1]) + tile + 1
    starts = phases * span + steps
    keys = np.unique(starts[:, None] + np.arange(tile))
    firsts = np.flatnonzero(np.diff(keys, prepend=-2) != 1)
    sources = keys[firsts] % span * stride + keys[firsts] // span
    runs = np.stack([firsts, sources, np.diff(firsts, append=len(keys))], axis=1)
    return _Axis(len(keys), np.searchsorted(keys, starts), runs)


def _tile_size(height: int, width: int, pixels: int, kernel_h: int, kernel_w: int) -> tuple[int, int]:
    """Equal tiles of about `pixels` outputs, but never so small that they are mostly border."""
    across = ceil_div(width, max(pixels // (2 * kernel_h), 2 * kernel_w, 16))
    tile_width = ceil_div(width, across)
    down = ceil_div(height, max(pixels // tile_width, kernel_h))
    return ceil_div(height, down), tile_width


def _vector_starts(height: int, width: int, pitch: int, pixels_per_vector: int) -> np.ndarray:
    """Cover a tile's outputs with vectors, which may run on from one row into the next."""
    starts, covered = [], 0
    for row in range(height):
        for start in range(max(covered, row * pitch), row * pitch + width, pixels_per_vector):
            starts.append(start)
            covered = start + pixels_per_vector
    return np.array(starts)


def _choose_lanes(inputs: int, outputs: int, pixels: int, lanes: int, channels_last: bool, soft: bool) -> Lanes:
    if channels_last and inputs == outputs == 1:
        return "channels"
    fills_lanes = outputs >= 0.7 * round_up(outputs, lanes)
    repays_repacking = pixels >= 256
    return "outputs" if channels_last and fills_lanes and repays_repacking and not soft else "pixels"


def _bundle(channels: int, lanes: int) -> int:
    """How many channels of a per-channel operator share a register."""
    if channels <= lanes:
        return channels
    return lanes if round_up(channels, lanes) <= round_up(channels, lanes // 2) * 1.25 else lanes // 2


class _Registers(NamedTuple):
    """What the inner loop holds: `rows` registers of output channels for each of `columns` vectors of pixels."""

    mode: Lanes
    lanes: int
    rows: int
    columns: int
    block: int  # output channels
    slab_channels: int
    slab_outputs: int
    pixel_step: int  # between neighbouring pixels in the input's buffer
    output_pixel_step: int

    @property
    def pixels_per_vector(self) -> int:
        return self.lanes // self.output_pixel_step


def _registers(mode: Lanes, lanes: int, inputs: int, outputs: int, groups: int, soft: bool, track: bool) -> _Registers:
    """`inputs` and `outputs` are those of a group. Each maximum takes a second register to `track` its winner."""
    maxima = 12 if WIDE else 4 if track else 9
    if mode == "channels":
        return _Registers(mode, lanes, 1, 4, *[_bundle(groups, lanes)] * 5)
    if mode == "outputs":
        # An odd number of cache lines a pixel keeps neighbouring pixels out of each other's cache sets.
        pixel_step = inputs + lanes * (inputs % (4 * lanes) == 0)
        return _Registers(mode, lanes, 1, min(maxima, 8), lanes, inputs, outputs, pixel_step, lanes)
    rows, columns = 1, 4
    if outputs > 2 and not soft:
        rows = 3 if -outputs % 3 < -outputs % 4 else 4
        columns = maxima // rows
    return _Registers(mode, lanes, rows, columns, rows, inputs, outputs, 1, 1)


class _Tile(NamedTuple):
    height: int
    width: int
    layers: int
    down: _Axis
    across: _Axis

    @property
    def pitch(self) -> int:
        return self.across.length


def _tile(size: Sequence[int], kernel: Sequence[int], window: Window, pixels: int) -> _Tile:
    height, width = _tile_size(size[0], size[1], pixels, kernel[1], kernel[2])
    down = _axis(height, kernel[1], window.stride_h, window.dilation_h)
    return _Tile(height, width, kernel[0], down, _axis(width, kernel[2], window.stride_w, window.dilation_w))


def _tile_fields(tile: _Tile, height: int, width: int) -> Fields:
    """How tiles cover the output, and which pixels each copies."""
    tiles_across = ceil_div(width, tile.width)
    return {
        "output_height": height,
        "output_width": width,
        "tile_height": tile.height,
        "tile_width": tile.width,
        "tiles_across": tiles_across,
        "tiles": ceil_div(height, tile.height) * tiles_across,
        "pitch": tile.pitch,
        "row_runs": tile.down.runs,
        "row_run_count": len(tile.down.runs),
        "column_runs": tile.across.runs,
        "column_run_count": len(tile.across.runs),
    }


def _vector_fields(tile: _Tile, registers: _Registers, starts: np.ndarray) -> Fields:
    """Where each vector of a tile lies, and how many of its lanes are used."""
    padded = np.pad(starts, (0, -len(starts) % registers.columns), mode="edge")
    return {
        "vectors": len(starts),
        "lanes_used": registers.pixels_per_vector * registers.output_pixel_step,
        "positions": padded * registers.pixel_step,
        "places": padded * registers.output_pixel_step,
        "pixels": np.stack(np.divmod(padded, tile.pitch), axis=1),
    }


def _buffer_fields(tile: _Tile, registers: _Registers, inputs: int, vectors: int, itemsize: int, soft: bool) -> Fields:
    """The layout of a thread's buffers, and each tap's offset in the input's."""
    lanes, plane, planar = registers.lanes, tile.down.length * tile.pitch, registers.mode == "pixels"
    channel_step = plane if planar else 1
    tap_pixels = (tile.down.tap_starts[:, None] * tile.pitch + tile.across.tap_starts).ravel()
    output_plane = round_up(tile.height * tile.pitch * registers.output_pixel_step + lanes, lanes)
    layer_length = round_up(plane * max(registers.pixel_step, registers.slab_channels) + lanes, lanes)
    input_length = tile.layers * layer_length
    taps = (np.arange(tile.layers)[:, None] * layer_length + tap_pixels * registers.pixel_step).ravel()
    output_length = round_up(output_plane * registers.rows, 2 * lanes)
    if soft:  # it also holds the input's gradient, and a list of the vectors that need work
        elements = 2 * input_length + 3 * output_length
    else:
        elements = input_length + output_length + max(input_length // 4, output_length)
    return {
        "channel_step": channel_step,
        "output_channel_step": output_plane if planar else 1,
        "tap_offsets": np.arange(inputs)[:, None] * channel_step + taps,
        "layers": tile.layers,
        "layer_length": layer_length,
        "input_length": input_length,
        "output_length": output_length,
        "scratch_bytes": round_up(elements * itemsize + 8 * vectors, 128),
    }


def _block_fields(registers: _Registers, outputs: int, taps: int) -> tuple[Fields, torch.Tensor | None]:
    """Each block's channels and weights. Also the output channel in each lane, if lanes run over channels."""
    lanes, block, slab_outputs = registers.lanes, registers.block, registers.slab_outputs
    slab_firsts = np.arange(0, outputs, slab_outputs)[:, None]
    firsts = slab_firsts + np.arange(0, slab_outputs, block)
    counts = np.minimum(np.minimum(slab_firsts + slab_outputs, outputs) - firsts, block).reshape(-1, 1)
    slabs, blocks_per_slab = firsts.shape
    firsts = firsts.reshape(-1, 1)
    if registers.mode == "pixels":
        lane_channels, weight_rows = None, (firsts + np.minimum(np.arange(registers.rows), counts - 1)) * taps
    else:
        lane_channels = torch.from_numpy(firsts + np.minimum(np.arange(lanes) % block, counts - 1))
        weight_rows = np.arange(len(firsts)) * taps * lanes
    return {
        "taps": taps,
        "slabs": slabs,
        "blocks_per_slab": blocks_per_slab,
        "blocks": np.hstack([firsts, counts]),
        "weight_rows": weight_rows,
        "weight_length": outputs * taps,
        "packed_length": taps * (outputs if lane_channels is None else lane_channels.numel()),
    }, lane_channels


def tiling(
    input_size: tuple[int, ...],
    weight_size: tuple[int, ...],
    window: Window,
    itemsize: int,
    channels_last: bool,
    beta: float,
    track: bool = True,
) -> Tiling:
    if len(input_size) == 4:  # an image is a volume of one plane
        window = Window.of(window.axes(2), window.groups, window.sign)
        input_size, weight_size = ((*size[:2], 1, *size[2:]) for size in (input_size, weight_size))
    images, outputs, planes, height, width = window.output_size(input_size, weight_size)
    group_inputs, group_outputs, lanes, soft = (
        weight_size[1],
        outputs // window.groups,
        VECTOR_BYTES // itemsize,
        beta > 0,
    )
    mode = _choose_lanes(group_inputs, group_outputs, images * planes * height * width, lanes, channels_last, soft)
    registers = _registers(mode, lanes, group_inputs, group_outputs, window.groups, soft, track)

    slab_bytes = registers.slab_channels * itemsize * weight_size[2] * window.stride_h * window.stride_w
    pixels = min(_TILE_BYTES // (itemsize * registers.output_pixel_step), _SLAB_BYTES // slab_bytes)
    tile = _tile((height, width), weight_size[2:], window, pixels)
    starts = _vector_starts(tile.height, tile.width, tile.pitch, registers.pixels_per_vector)
    if (WIDE or not track) and registers.rows == 1 and not soft and len(starts) > 12:
        registers = registers._replace(columns=8)

    fields, lane_channels = _block_fields(registers, outputs, math.prod(weight_size[1:]))
    fields |= _tile_fields(tile, height, width) | _vector_fields(tile, registers, starts)
    fields |= _buffer_fields(tile, registers, group_inputs, len(starts), itemsize, soft)
    fields |= window._asdict() | registers._asdict()
    fields |= zip(("input_channels", "depth", "height", "width"), input_size[1:], strict=True)
    record = Record(TILING, **fields, planes=planes, per_channel=group_inputs == group_outputs == 1, beta=beta)
    counts = (fields[name] for name in ("tiles", "slabs", "blocks_per_slab", "scratch_bytes"))
    return Tiling(record, mode, registers.rows, registers.columns, lane_channels, *counts)
