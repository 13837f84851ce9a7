"""The hard maximum in Triton, unrolled over a `Tiling`, `T`.

Every tensor here has one value a thread, and a tuple of them is that thread's registers. So a pixel is loaded once for
all the taps that use it. The strides of columns are constants, which makes a row's addresses cost nothing.
"""

# Triton reads a parameter's annotation as its machine type, so only the constants have one. It cannot unpack a tuple.
# mypy: allow-untyped-defs, disable-error-code="valid-type, var-annotated, assignment, misc"
# ruff: noqa: RUF005

import triton
import triton.language as tl

from .triton_kernels import _numbers, _offset, _slide

# Or Triton would compile again for each of these that is 1, or a multiple of 16.
_SIZES = ["height", "width", "output_height", "output_width", "tiles"]
_SIZES += [axis + part for axis in ("rows", "columns") for part in ("", "_inverse", "_shift")]


def _strides(*tensors):
    return [f"{tensor}_{axis}" for tensor in tensors for axis in ("image", "channel", "row")]


if triton.knobs.runtime.interpret:  # which has no optimiser, and no assembler

    def _opaque(value):
        return value

else:

    @triton.jit
    def _opaque(value):
        """`value`, but hidden from LLVM, which would gather a tile's comparisons into vectors and pack their bits."""
        constraints: tl.constexpr = "=l,0" if value.dtype.primitive_bitwidth == 64 else "=r,0"
        return tl.inline_asm_elementwise("", constraints, [value], value.dtype, is_pure=False, pack=1)


@triton.jit
def _divide(number, divisor, LONG: tl.constexpr):
    """The quotient and remainder by one of `tiling.divisor`'s, in 4 instructions in place of 25."""
    if LONG:
        quotient = number // divisor[0]
    else:
        quotient = (tl.umulhi(2 * number.to(tl.uint32), divisor[1].to(tl.uint32)) >> divisor[2]).to(tl.int32)
    return quotient, number - quotient * divisor[0]


@triton.jit
def _locate(tile, rows, columns, LONG: tl.constexpr):
    """A tile's plane, row and column."""
    line, column = _divide(tile, columns, LONG)
    plane, row = _divide(line, rows, LONG)
    return plane, row, column


@triton.jit
def _is_inside(index, size):
    """One comparison, since a negative index is a huge unsigned one."""
    return index.to(tl.uint64 if index.dtype == tl.int64 else tl.uint32) < size


@triton.jit
def _patch(
    tensor, plane, row_stride, COLUMN: tl.constexpr, y, x, height, width, OUTSIDE: tl.constexpr,
    T: tl.constexpr, CHECK_ROWS: tl.constexpr, dtype: tl.constexpr,
):  # fmt: skip
    """The pixels at the tiling's offsets from `y` and `x`, row by row."""
    line = tensor + (plane + (y + T.down.offsets[0]) * row_stride + x * COLUMN)
    columns = ()
    for j in tl.static_range(len(T.across.offsets)):
        if T.across.checked[j]:
            columns += (_is_inside(x + T.across.offsets[j], width),)
        else:
            columns += (True,)
    pixels = ()
    for i in tl.static_range(len(T.down.offsets)):
        if i > 0:
            line += row_stride.to(y.dtype) * (T.down.offsets[i] - T.down.offsets[i - 1])
        is_row = True
        if CHECK_ROWS or T.down.checked[i]:
            is_row = _is_inside(y + T.down.offsets[i], height)
        for j in tl.static_range(len(T.across.offsets)):
            pixels += (tl.load(line + T.across.offsets[j] * COLUMN, columns[j] & is_row, other=OUTSIDE).to(dtype),)
    return pixels


@triton.jit
def _store(
    tensor, strides, COLUMN: tl.constexpr, values, image, channel, row, column, height, width, is_tile, T: tl.constexpr
):
    """`values` are a tile's, by channel, row and column."""
    # Two neighbours in memory go in one store, which fills whole sectors.
    PAIRS: tl.constexpr = COLUMN == 1 and T.across.length % 2 == 0 and not T.across.ragged
    for k in tl.static_range(tl.constexpr(T.depth)):
        line = tensor + _offset(strides, image, channel + k, row, column)
        for i in tl.static_range(tl.constexpr(T.down.length)):
            is_row = is_tile & (i < height - row) if T.down.ragged else is_tile
            for j in tl.static_range(0, tl.constexpr(T.across.length), 2 if PAIRS else 1):
                value = values[(k * T.down.length + i) * T.across.length + j]
                if PAIRS:
                    pair = tl.join(value, values[(k * T.down.length + i) * T.across.length + j + 1])
                    places = (line + j)[:, None] + tl.arange(0, 2)[None, :]
                    places = tl.multiple_of(places, (1, line.dtype.element_ty.primitive_bitwidth // 4))
                    tl.store(places, pair, is_row[:, None])
                else:
                    tl.store(line + j * COLUMN, value, is_row & (j < width - column) if T.across.ragged else is_row)
            line += strides[2]


@triton.jit(do_not_specialize=_SIZES + _strides("input", "output"))
def forward_tiles(
    input, weight, output, winners, height, width, output_height, output_width,
    tiles, rows, rows_inverse, rows_shift, columns, columns_inverse, columns_shift,
    input_image, input_channel, input_row, INPUT_COLUMN: tl.constexpr,
    output_image, output_channel, output_row, OUTPUT_COLUMN: tl.constexpr,
    ELEMENT: tl.constexpr, TAP: tl.constexpr, T: tl.constexpr, SIGN: tl.constexpr, THREADS: tl.constexpr,
    LONG: tl.constexpr,
):  # fmt: skip
    """`ELEMENT` and `TAP` are the weight's strides.

    Adding -inf is enough to leave a tap out, unless that makes a NaN. So a program that finds one starts again with
    `_slide`, which knows the rules.
    """
    TRACK: tl.constexpr = winners is not None
    RESULTS: tl.constexpr = T.depth * T.down.length * T.across.length
    UNROLLED: tl.constexpr = T.unrolled_rows * T.kernel_w
    PIECES: tl.constexpr = T.kernel_h // T.unrolled_rows
    dtype: tl.constexpr = weight.dtype.element_ty
    # The threads follow the output's order in memory. Those past its end repeat the last.
    down, across = (rows, rows_inverse, rows_shift), (columns, columns_inverse, columns_shift)
    CHANNELS: tl.constexpr = T.groups * T.outputs // T.depth
    thread = _numbers(tl.program_id(0), THREADS, LONG)
    thread = tl.minimum(thread, tiles.to(thread.dtype) * CHANNELS - 1)
    if T.channels_last:
        image, tile_row, tile_column = _locate(thread // CHANNELS, down, across, LONG)
        channel = thread % CHANNELS
    else:
        plane, tile_row, tile_column = _locate(thread, down, across, LONG)
        image, channel = plane // CHANNELS, plane % CHANNELS * T.depth
    group = channel // T.outputs

    best, winner = (), ()
    for _result in tl.static_range(RESULTS):
        best += (tl.full((THREADS,), -SIGN * float("inf"), dtype),)
        winner += (tl.full((THREADS,), -1, tl.int32),)
    for piece in range(T.inputs * PIECES):
        pixels = _patch(
            input, image * input_image + (group * T.inputs + piece // PIECES) * input_channel, input_row,
            INPUT_COLUMN, tile_row * T.down.step + piece % PIECES * T.dilation_h, tile_column * T.across.step,
            height, width, -SIGN * float("inf"), T, PIECES > 1, dtype,
        )  # fmt: skip
        best, winner = _compete(
            best, winner, pixels, weight + channel * ELEMENT, piece * UNROLLED, ELEMENT, TAP, T, SIGN, TRACK
        )

    row, column = tile_row * T.down.length, tile_column * T.across.length
    strides = output_image, output_channel, output_row, OUTPUT_COLUMN
    always = tl.full((THREADS,), True, tl.int1)
    if TRACK:  # first, or ptxas puts off choosing the winners and has to save every comparison
        _store(
            winners, strides, OUTPUT_COLUMN, winner, image, channel, row, column, output_height, output_width, always, T
        )
    _store(output, strides, OUTPUT_COLUMN, best, image, channel, row, column, output_height, output_width, always, T)
    tl.debug_barrier()  # these stores come before those below
    any_nan = best[0]
    for result in tl.static_range(1, RESULTS):
        any_nan = tl.maximum(any_nan, best[result], propagate_nan=tl.PropagateNan.ALL)
    if tl.max((any_nan != any_nan).to(tl.int32)) > 0:
        sizes = 0, height, width, output_height, output_width, T.inputs, T.outputs, T.groups
        window = T.stride_h, T.stride_w, T.top, T.left, T.dilation_h, T.dilation_w
        for slot in range(RESULTS):
            out = channel + slot // (T.down.length * T.across.length)
            y, x = row + slot // T.across.length % T.down.length, column + slot % T.across.length
            _slide(
                input, weight + out * ELEMENT, output, winners, None,
                (input_image, input_channel, input_row, INPUT_COLUMN), strides, sizes, window,
                image, group, out, y, x, (y < output_height) & (x < output_width), out >= 0,
                TAP, T.kernel_h, T.kernel_w, SIGN, False, TRACK,
            )  # fmt: skip


@triton.jit
def _compete(
    best, winner, pixels, element, first_tap, ELEMENT: tl.constexpr, TAP: tl.constexpr, T: tl.constexpr,
    SIGN: tl.constexpr, TRACK: tl.constexpr,
):  # fmt: skip
    """Each result's maximum, or an erosion's minimum, and its winner, after the unrolled taps."""
    AREA: tl.constexpr = T.down.length * T.across.length
    element += first_tap * TAP
    new_best, new_winner = (), ()
    for k in tl.static_range(tl.constexpr(T.depth)):
        heights = ()
        for tap in tl.static_range(T.unrolled_rows * T.kernel_w):
            heights += (SIGN * tl.load(element + (k * ELEMENT + tap * TAP)),)
        most, won = best[k * AREA : (k + 1) * AREA], winner[k * AREA : (k + 1) * AREA]
        for n in tl.static_range(len(T.tap)):
            value = pixels[T.pixel[n]] + heights[T.tap[n]]
            if TRACK:
                value = _opaque(value)
                wins = value > most[T.result[n]] if SIGN > 0 else value < most[T.result[n]]
                leader = tl.where(wins, first_tap + T.tap[n], won[T.result[n]])
                won = won[: T.result[n]] + (leader,) + won[T.result[n] + 1 :]
            value = (tl.maximum if SIGN > 0 else tl.minimum)(most[T.result[n]], value, tl.PropagateNan.ALL)
            most = most[: T.result[n]] + (_opaque(value) if TRACK else value,) + most[T.result[n] + 1 :]
        new_best, new_winner = new_best + most, new_winner + won
    return new_best, new_winner


@triton.jit
def _collect(totals, sums, flows, winners, first_tap, T: tl.constexpr):
    """One comparison a tap adds a gradient both to its pixel's total and to its weight's sum."""
    for n in tl.static_range(len(T.tap)):
        won, flow = _opaque(winners[T.pixel[n]]) == first_tap + T.tap[n], flows[T.pixel[n]]
        total, tap_sum = totals[T.result[n]], sums[T.tap[n]]
        total, tap_sum = _opaque(tl.where(won, total + flow, total)), _opaque(tl.where(won, tap_sum + flow, tap_sum))
        totals = totals[: T.result[n]] + (total,) + totals[T.result[n] + 1 :]
        sums = sums[: T.tap[n]] + (tap_sum,) + sums[T.tap[n] + 1 :]
    return totals, sums


@triton.jit
def _zeros(COUNT: tl.constexpr, THREADS: tl.constexpr, dtype: tl.constexpr):
    zero, zeros = tl.full((THREADS,), 0, dtype), ()
    for _ in tl.static_range(COUNT):
        zeros += (zero,)
    return zeros


@triton.jit(do_not_specialize=[*_SIZES, *_strides("grad", "winner", "result"), "blocks_per_run"])
def backward_tiles(
    grad, winners, result, sums, height, width, output_height, output_width,
    tiles, rows, rows_inverse, rows_shift, columns, columns_inverse, columns_shift,
    grad_image, grad_channel, grad_row, GRAD_COLUMN: tl.constexpr,
    winner_image, winner_channel, winner_row, WINNER_COLUMN: tl.constexpr,
    result_image, result_channel, result_row, RESULT_COLUMN: tl.constexpr,
    blocks_per_run, T: tl.constexpr, SIGN: tl.constexpr, THREADS: tl.constexpr, LANES: tl.constexpr, LONG: tl.constexpr,
):  # fmt: skip
    """Both gradients, in a fixed order: the input's into `result`, and a run of tiles' part of the weight's into
    `sums[run, tap, output within the group, input channel]`. Either may be None.

    A program's threads take `LANES` channels of one tile, and then of the next, which makes a block.
    A tile's totals are kept from one output channel to the next, so a run is one block unless a group has one output.
    """
    RESULTS: tl.constexpr = T.down.length * T.across.length
    TAPS: tl.constexpr = T.kernel_h * T.kernel_w
    CHANNELS: tl.constexpr = T.groups * T.inputs
    dtype: tl.constexpr = tl.float64 if grad.dtype.element_ty == tl.float64 else tl.float32
    BLOCKS: tl.constexpr = (CHANNELS + LANES - 1) // LANES
    down, across = (rows, rows_inverse, rows_shift), (columns, columns_inverse, columns_shift)
    program = tl.program_id(0).to(tl.int64) if LONG else tl.program_id(0)
    run, first_channel = program // BLOCKS, program % BLOCKS * LANES
    # A thread past the last channel or tile repeats it.
    channel = tl.minimum(first_channel + tl.arange(0, THREADS) % LANES, CHANNELS - 1)
    strides = result_image, result_channel, result_row, RESULT_COLUMN
    totals = _zeros(RESULTS, THREADS, dtype)
    for target in range(T.outputs):
        out = channel // T.inputs * T.outputs + target
        tap_sums = _zeros(TAPS, THREADS, dtype)
        for step in range(blocks_per_run if T.outputs == 1 else 1):
            tile = (run * blocks_per_run + step) * (THREADS // LANES) + tl.arange(0, THREADS) // LANES
            image, row, column = _locate(tl.minimum(tile, tiles - 1), down, across, LONG)
            is_tile = tile < tiles
            y, x = row * T.down.step, column * T.across.step
            flows = _patch(
                grad, image * grad_image + out * grad_channel, grad_row, GRAD_COLUMN, y, x,
                output_height, output_width, 0.0, T, False, dtype,
            )  # fmt: skip
            won = _patch(
                winners, image * winner_image + out * winner_channel, winner_row, WINNER_COLUMN, y, x,
                output_height, output_width, 255, T, False, tl.int32,
            )  # fmt: skip
            if T.outputs == 1:
                totals = _zeros(RESULTS, THREADS, dtype)
            first_tap = tl.where(is_tile, channel % T.inputs * TAPS, -2 * TAPS).to(tl.int32)  # a repeat wins nothing
            totals, tap_sums = _collect(totals, tap_sums, flows, won, first_tap, T)
            if result is not None:  # noqa: SIM102 (decided when compiling)
                if target == T.outputs - 1:
                    _store(
                        result, strides, RESULT_COLUMN, totals, image, channel,
                        row * T.down.length, column * T.across.length, height, width, is_tile, T,
                    )  # fmt: skip
        if sums is not None:
            lane = first_channel + tl.arange(0, LANES)
            first = sums + (run.to(tl.int64) * TAPS * T.outputs + target) * CHANNELS + lane
            for tap in tl.static_range(TAPS):
                by_channel = tl.reshape(tap_sums[tap], (THREADS // LANES, LANES))
                tl.store(first + tap * T.outputs * CHANNELS, SIGN * tl.sum(by_channel, 0), lane < CHANNELS)
