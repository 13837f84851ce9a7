"""Whether a call suits the sieve, the tables that it follows, and the weights as it reads them.

It marks taps in the order in which they lie in its frame: by place in the window, and then by channel.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...runtime.products import LANES
from ...runtime.simd import WIDE
from ...runtime.sizes import ceil_div, round_up
from ...runtime.threads import Record
from ..window import Window
from .scatter_plan import Sizes

_BUFFERS = "peaks_at peak_taps_at bounds_at marks_at maxima_at winners_at scratch_bytes"  # after the frame, in bytes
_FIELDS = """
    height width channels depth lanes stride_h stride_w top left sign groups outputs blocks block block_length
    output_height output_width tile_height tile_width tiles tiles_across frame_rows pitch
    places place_offsets taps words tap_offsets indices most_tried
"""
SIEVE = np.dtype([(name, np.int64) for name in (_FIELDS + _BUFFERS).split()])
WORD = 64  # taps, which are marked by a bit each

_TILE_PIXELS, _TILE_WIDTH = 512, 32
_MOST_SCRATCH_BYTES = 4 << 20
_LINE = 64
# Below these, packing the weights takes longer than the sieve saves.
_LEAST_WINDOWS, _LEAST_SUMS = 128, 1 << 23
_LEAST_SHARE = 0.05  # of its taps, that a window must be able to afford
_COST_OF_TRYING = 2.1 if WIDE else 2.6  # a tap, in those of the tiles' kernel


class Sieve(NamedTuple):
    record: Record
    block: int  # outputs that are sifted together
    blocks: int  # in a group
    tiles: int
    scratch_bytes: int


def _tile_size(height: int, width: int) -> tuple[int, int]:
    """Of even tiles."""
    tile_width = ceil_div(width, ceil_div(width, max(_TILE_WIDTH, _TILE_PIXELS // height)))
    return ceil_div(height, ceil_div(height * tile_width, _TILE_PIXELS)), tile_width


def _most_tried(taps: float, marked: int, places: int, framed: float, channels_last: bool, tracks: bool) -> int:
    """The taps that a window may try and still beat the tiles, which try `taps`. It copies `framed` values."""
    overhead = 35 + 0.1 * marked + places + (0.6 if channels_last else 2) * framed
    return int((taps - overhead * (1 if tracks else 1.6)) / _COST_OF_TRYING)


def sieve_plan(
    input_size: Sizes, weight_size: Sizes, window: Window, channels_last: bool, tracks: bool
) -> Sieve | None:
    images, all_outputs, height, width = window.output_size(input_size, weight_size)
    outputs, (channels, rows, columns) = all_outputs // window.groups, weight_size[1:]
    depth, places, block = round_up(channels, LANES), rows * columns, 16 if outputs <= 16 else 32
    blocks, taps, marked = ceil_div(outputs, block), channels * places, round_up(places * depth, WORD)
    tile_height, tile_width = _tile_size(height, width)
    frame_rows = (tile_height - 1) * window.stride_h + (rows - 1) * window.dilation_h + 1
    pitch = (tile_width - 1) * window.stride_w + (columns - 1) * window.dilation_w + 1
    pixels, results = frame_rows * pitch, tile_height * tile_width * block
    lengths = pixels * depth, pixels, pixels, tile_width + 1, tile_width * marked // 32, results, results
    ends = itertools.accumulate(round_up(4 * each, _LINE) for each in lengths)
    buffers = dict(zip(_BUFFERS.split(), ends, strict=True))

    framed = pixels * depth / (tile_height * tile_width * blocks)
    most_tried = _most_tried(taps * outputs / (blocks * block), marked, places, framed, channels_last, tracks)
    windows = images * height * width
    is_small = windows < _LEAST_WINDOWS or windows * all_outputs * taps < _LEAST_SUMS
    if is_small or most_tried < _LEAST_SHARE * taps or buffers["scratch_bytes"] > _MOST_SCRATCH_BYTES:
        return None

    offsets = (np.arange(rows)[:, None] * window.dilation_h * pitch + np.arange(columns) * window.dilation_w).ravel()
    tiles_across = ceil_div(width, tile_width)
    tiles = ceil_div(height, tile_height) * tiles_across
    # A tap that only fills up a register reads -inf, and one that fills up a word repeats another.
    record = Record(
        SIEVE, **window._asdict(), **buffers, height=input_size[2], width=input_size[3], channels=channels, depth=depth,
        lanes=LANES, outputs=outputs, blocks=blocks, block=block, block_length=taps * block + marked,
        output_height=height, output_width=width, tile_height=tile_height, tile_width=tile_width, tiles=tiles,
        tiles_across=tiles_across, frame_rows=frame_rows, pitch=pitch, places=places, place_offsets=offsets, taps=taps,
        words=marked // WORD, tap_offsets=np.resize(offsets[:, None] * depth + np.arange(depth), marked),
        indices=np.resize(np.arange(places)[:, None] + np.arange(depth) % channels * places, marked),
        most_tried=most_tried,
    )  # fmt: skip
    return Sieve(record, block, blocks, tiles, buffers["scratch_bytes"])


def packed_for_sieve(weight: Tensor, groups: int, block: int) -> Tensor | None:
    """A row for each block: `[taps, block]` weights, then the marked taps' ceilings. None if one is NaN or `+inf`."""
    grouped, channels = weight.flatten(1).unflatten(0, (groups, -1)), weight.shape[1]
    if missing := -grouped.shape[1] % block:  # copies of an output leave the bound as it is
        grouped = torch.cat([grouped, grouped[:, -1:].expand(-1, missing, -1)], 1)
    blocks = grouped.reshape(-1, block, grouped.shape[2])
    ceilings = blocks.amax(1).unflatten(1, (channels, -1)).mT
    if not float(ceilings.max()) < math.inf:
        return None
    ceilings = functional.pad(ceilings, (0, -channels % LANES), value=-math.inf).flatten(1)
    length, marked = blocks[0].numel(), ceilings.shape[1]
    packed = weight.new_empty(len(blocks), length + round_up(marked, WORD))
    packed[:, :length].unflatten(1, (-1, block)).copy_(blocks.mT)
    packed[:, length : length + marked], packed[:, length + marked :] = ceilings, -math.inf
    return packed
