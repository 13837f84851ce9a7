"""How one call is cut into tiles, as tables that the kernels follow.

A thread copies a tile of the input, with its border of `-inf`, into its own buffer. There each tap is a
fixed offset, whatever the stride, dilation, padding or memory format, so the inner loop has no branches.
A *slab* is the input channels that are copied together, and a *block* the output channels that are
computed together.
"""

import functools
from typing import Literal, NamedTuple

import numpy as np
import torch

from ...runtime.simd import VECTOR_BYTES, WIDE
from ...runtime.threads import Record
from ..window import Window

# What the lanes of a register run over: neighbouring pixels; the channels of a per-channel operator, for
# one or more pixels; or output channels, for one pixel.
Lanes = Literal["pixels", "channels", "outputs"]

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
        row_runs column_runs tap_offsets positions places pixels lane_masks per_channel blocks weight_rows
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


def _ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def _round_up(count: int, size: int) -> int:
    return _ceil_div(count, size) * size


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
    across = _ceil_div(width, max(pixels // (2 * kernel_h), 2 * kernel_w, 16))
    tile_width = _ceil_div(width, across)
    down = _ceil_div(height, max(pixels // tile_width, kernel_h))
    return _ceil_div(height, down), tile_width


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
    fills_lanes = outputs >= 0.7 * _round_up(outputs, lanes)
    repays_repacking = pixels >= 256
    return "outputs" if channels_last and fills_lanes and repays_repacking and not soft else "pixels"


def _bundle(channels: int, lanes: int) -> int:
    """How many channels of a per-channel operator share a register."""
    if channels <= lanes:
        return channels
    return lanes if _round_up(channels, lanes) <= _round_up(channels, lanes // 2) * 1.25 else lanes // 2


def tiling(
    input_size: tuple[int, ...],
    weight_size: tuple[int, ...],
    window: Window,
    itemsize: int,
    channels_last: bool,
    beta: float,
    tile_bytes: int = _TILE_BYTES,
) -> Tiling:
    images, outputs, height, width = window.output_size(input_size, weight_size)
    _, group_inputs, kernel_h, kernel_w = weight_size
    group_outputs, taps = outputs // window.groups, group_inputs * kernel_h * kernel_w
    lanes = VECTOR_BYTES // itemsize
    mode = _choose_lanes(group_inputs, group_outputs, images * height * width, lanes, channels_last, beta > 0)

    rows, columns, slab_channels, slab_outputs = 1, 4, group_inputs, group_outputs
    if mode == "pixels":
        if group_outputs > 2 and not beta:
            rows, columns = (2, 2) if not WIDE else (3, 4) if -group_outputs % 3 < -group_outputs % 4 else (4, 3)
        block, pixel_step, output_pixel_step = rows, 1, 1
    elif mode == "channels":
        block = pixel_step = output_pixel_step = slab_channels = slab_outputs = _bundle(outputs, lanes)
    else:
        columns, block, output_pixel_step = 8 if WIDE else 6, lanes, lanes
        # An odd number of cache lines a pixel keeps neighbouring pixels out of each other's cache sets.
        pixel_step = group_inputs + lanes * (group_inputs % (4 * lanes) == 0)
    pixels_per_vector = lanes // output_pixel_step

    slab_bytes = slab_channels * itemsize * window.stride_h * window.stride_w
    pixels = min(tile_bytes // (itemsize * output_pixel_step), _SLAB_BYTES // slab_bytes)
    tile_height, tile_width = _tile_size(height, width, pixels, kernel_h, kernel_w)
    down = _axis(tile_height, kernel_h, window.stride_h, window.dilation_h)
    across = _axis(tile_width, kernel_w, window.stride_w, window.dilation_w)
    pitch = across.length
    plane = down.length * pitch
    channel_step = plane if mode == "pixels" else 1
    tap_pixels = (down.tap_starts[:, None] * pitch + across.tap_starts).ravel()
    starts = _vector_starts(tile_height, tile_width, pitch, pixels_per_vector)
    vectors = len(starts)
    if WIDE and rows == 1 and not beta and vectors > 12:
        columns = 8
    starts = np.pad(starts, (0, -vectors % columns), mode="edge")
    lane = np.arange(pixels_per_vector * output_pixel_step)
    is_output = (starts[:, None] + lane // output_pixel_step) % pitch < tile_width
    is_output &= starts[:, None] + lane // output_pixel_step < tile_height * pitch
    output_plane = _round_up(tile_height * pitch * output_pixel_step + lanes, lanes)
    input_length = _round_up(plane * max(pixel_step, slab_channels) + lanes, lanes)
    output_length = _round_up(output_plane * rows, 2 * lanes)

    slab_firsts = np.arange(0, outputs, slab_outputs)[:, None]
    firsts = slab_firsts + np.arange(0, slab_outputs, block)
    counts = np.minimum(np.minimum(slab_firsts + slab_outputs, outputs) - firsts, block).reshape(-1, 1)
    slabs, blocks_per_slab = firsts.shape
    firsts = firsts.reshape(-1, 1)
    if mode == "pixels":
        lane_channels, weight_rows = None, (firsts + np.minimum(np.arange(rows), counts - 1)) * taps
    else:
        lane_channels = torch.from_numpy(firsts + np.minimum(np.arange(lanes) % block, counts - 1))
        weight_rows = np.arange(len(firsts)) * taps * lanes

    tiles_across = _ceil_div(width, tile_width)
    tiles = _ceil_div(height, tile_height) * tiles_across
    # The soft maximum also holds the input's gradient, and a list of the vectors that need work.
    buffers = (
        2 * input_length + 3 * output_length
        if beta
        else input_length + output_length + max(input_length // 4, output_length)
    )
    scratch_bytes = _round_up(buffers * itemsize + 8 * vectors, 128)
    record = Record(
        TILING,
        **window._asdict(),
        height=input_size[2],
        width=input_size[3],
        output_height=height,
        output_width=width,
        taps=taps,
        weight_length=outputs * taps,
        packed_length=taps * (outputs if lane_channels is None else lane_channels.numel()),
        tile_height=tile_height,
        tile_width=tile_width,
        tiles_across=tiles_across,
        tiles=tiles,
        slabs=slabs,
        blocks_per_slab=blocks_per_slab,
        slab_channels=slab_channels,
        input_channels=input_size[1],
        pitch=pitch,
        pixel_step=pixel_step,
        channel_step=channel_step,
        output_pixel_step=output_pixel_step,
        output_channel_step=output_plane if mode == "pixels" else 1,
        lanes_used=pixels_per_vector * output_pixel_step,
        input_length=input_length,
        output_length=output_length,
        scratch_bytes=scratch_bytes,
        vectors=vectors,
        row_run_count=len(down.runs),
        column_run_count=len(across.runs),
        row_runs=down.runs,
        column_runs=across.runs,
        tap_offsets=np.arange(group_inputs)[:, None] * channel_step + tap_pixels * pixel_step,
        positions=starts * pixel_step,
        places=starts * output_pixel_step,
        pixels=np.stack(np.divmod(starts, pitch), axis=1),
        lane_masks=is_output @ (1 << lane),
        per_channel=group_inputs == group_outputs == 1,
        blocks=np.hstack([firsts, counts]),
        weight_rows=weight_rows,
        beta=beta,
    )
    return Tiling(record, mode, rows, columns, lane_channels, tiles, slabs, blocks_per_slab, scratch_bytes)
