"""The operator in Triton, for any window and for the soft maximum. `tiled_kernels.py` has the common cases.

A program works on a block of `CHANNELS` channels by `PIXELS` pixels. Pixels come last because Triton spreads a warp
along the last axis, unless it can see that another is contiguous.

`sizes` is (images, height, width, output height, output width, inputs a group, outputs a group, groups),
and `window` is (stride, padding before, dilation), each down and then across. With `SHARED`, a block lies
within one group, so what its channels have in common is loaded once. `LONG` makes offsets 64-bit.
"""

# Triton reads a parameter's annotation as its machine type, so only the constants have one.
# mypy: allow-untyped-defs, disable-error-code="valid-type"

import triton
import triton.language as tl


@triton.jit
def _numbers(block, SIZE: tl.constexpr, LONG: tl.constexpr):
    if LONG:
        return block.to(tl.int64) * SIZE + tl.arange(0, SIZE)
    else:
        return block * SIZE + tl.arange(0, SIZE)


@triton.jit
def _pixels(block, images, height, width, PIXELS: tl.constexpr, LONG: tl.constexpr):
    pixel = _numbers(block, PIXELS, LONG)[None, :]
    image = pixel // width // height
    return image, pixel // width % height, pixel % width, image < images


@triton.jit
def _channels(block, per_group, groups, CHANNELS: tl.constexpr, SHARED: tl.constexpr, LONG: tl.constexpr):
    """Each channel's group, its place in the group, and whether it exists."""
    if SHARED:
        blocks = (per_group + CHANNELS - 1) // CHANNELS
        member = _numbers(block % blocks, CHANNELS, LONG)[:, None]
        return _numbers(block // blocks, 1, LONG)[:, None], member, member < per_group
    else:
        channel = _numbers(block, CHANNELS, LONG)[:, None]
        return channel // per_group, channel % per_group, channel < per_group * groups


@triton.jit
def _offset(strides, image, channel, row, column):
    return image * strides[0] + channel * strides[1] + row * strides[2] + column * strides[3]


@triton.jit
def _sum(pixel, height, inside, SIGN: tl.constexpr):
    """A tap outside the image or the element is -inf, whatever the pixel holds."""
    return tl.where(inside & (height != -float("inf")), SIGN * pixel.to(height.dtype) + height, -float("inf"))


@triton.jit
def _share(value, best, beta):
    power = (value - best) * beta
    return tl.where(power > -float("inf"), tl.exp(power), 0.0)  # 0 for NaN too


@triton.jit
def _slide(
    input, element, output, state, betas, input_strides, output_strides, sizes, window,
    image, group, channel, row, column, is_pixel, is_channel,
    TAP: tl.constexpr, KH: tl.constexpr, KW: tl.constexpr, SIGN: tl.constexpr, SOFT: tl.constexpr, TRACK: tl.constexpr,
):  # fmt: skip
    """Computes and stores the outputs given, a tap at a time. `TAP` is the stride of their elements."""
    is_output = is_pixel & is_channel
    best = tl.full(is_output.shape, -float("inf"), element.dtype.element_ty)
    total = tl.zeros_like(best)
    winner = tl.full(is_output.shape, -1, tl.int32)
    for sweep in tl.static_range(2 if SOFT else 1):
        for source in range(sizes[5]):
            for down in range(KH):
                y = row * window[0] - window[2] + down * window[4]
                for across in range(KW):
                    x = column * window[1] - window[3] + across * window[5]
                    inside = is_pixel & (y >= 0) & (y < sizes[1]) & (x >= 0) & (x < sizes[2])
                    place = _offset(input_strides, image, group * sizes[5] + source, y, x)
                    pixel = tl.load(input + place, inside & (group < sizes[7]), other=0.0)
                    tap = (source * KH + down) * KW + across
                    value = _sum(pixel, tl.load(element + tap * TAP, is_channel, other=0.0), inside, SIGN)
                    if sweep == 1:
                        total += _share(value, best, tl.load(betas))
                    elif TRACK and not SOFT:
                        wins = ~(value <= best) & (best == best)
                        best, winner = tl.where(wins, value, best), tl.where(wins, tap, winner)
                    else:
                        best = tl.maximum(best, value, propagate_nan=tl.PropagateNan.ALL)
    if SOFT:
        total = tl.maximum(total, 1.0)
        best += tl.log(total) / tl.load(betas)
    place = _offset(output_strides, image, channel, row, column)
    tl.store(output + place, (SIGN * best).to(output.dtype.element_ty), is_output)
    if TRACK:
        tl.store(state + place, (total if SOFT else winner).to(state.dtype.element_ty), is_output)


@triton.jit
def forward(
    input, weight, output, state, betas, input_strides, output_strides, sizes, window, channel_blocks,
    KH: tl.constexpr, KW: tl.constexpr, SIGN: tl.constexpr, SOFT: tl.constexpr, TRACK: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr, SHARED: tl.constexpr, LONG: tl.constexpr,
):  # fmt: skip
    """`state` gets the winners or, if `SOFT`, the sum of each window's shares."""
    block = tl.program_id(0)
    image, row, column, is_pixel = _pixels(block // channel_blocks, sizes[0], sizes[3], sizes[4], PIXELS, LONG)
    group, member, is_channel = _channels(block % channel_blocks, sizes[6], sizes[7], CHANNELS, SHARED, LONG)
    channel = group * sizes[6] + member
    _slide(
        input, weight + channel * sizes[5] * (KH * KW), output, state, betas, input_strides, output_strides, sizes,
        window, image, group, channel, row, column, is_pixel, is_channel, 1, KH, KW, SIGN, SOFT, TRACK,
    )  # fmt: skip


@triton.jit
def gather_input_gradient(
    grad, state, input, weight, betas, result, grad_strides, state_strides, input_strides, result_strides,
    sizes, window, channel_blocks,
    KH: tl.constexpr, KW: tl.constexpr, SIGN: tl.constexpr, SOFT: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr, SHARED: tl.constexpr, LONG: tl.constexpr,
):  # fmt: skip
    """Each pixel collects from the windows that hold it, in a fixed order.

    `state` holds the winners or, if `SOFT`, the windows' maxima; `grad` is then already divided by their sums.
    """
    block = tl.program_id(0)
    image, row, column, is_pixel = _pixels(block // channel_blocks, sizes[0], sizes[1], sizes[2], PIXELS, LONG)
    group, member, is_channel = _channels(block % channel_blocks, sizes[5], sizes[7], CHANNELS, SHARED, LONG)
    channel = group * sizes[5] + member
    total = tl.zeros((CHANNELS, PIXELS), tl.float64 if result.dtype.element_ty == tl.float64 else tl.float32)
    if SOFT:
        pixel = tl.load(input + _offset(input_strides, image, channel, row, column), is_pixel & is_channel, other=0.0)
    for target in range(sizes[6]):
        out = group * sizes[6] + target
        for down in range(KH):
            rise = row + window[2] - down * window[4]
            y = rise // window[0]
            for across in range(KW):
                run = column + window[3] - across * window[5]
                x = run // window[1]
                is_window = is_pixel & (rise >= 0) & (run >= 0) & (y < sizes[3]) & (x < sizes[4])
                is_window = is_window & (y * window[0] == rise) & (x * window[1] == run) & (group < sizes[7])
                flow = tl.load(grad + _offset(grad_strides, image, out, y, x), is_window, other=0.0).to(total.dtype)
                kept = tl.load(state + _offset(state_strides, image, out, y, x), is_window, other=-1)
                tap = (member * KH + down) * KW + across
                if SOFT:
                    height = tl.load(weight + out * sizes[5] * (KH * KW) + tap, is_channel, other=0.0)
                    share = _share(_sum(pixel, height, is_window, SIGN), SIGN * kept, tl.load(betas))
                    total += tl.where(share > 0, share * flow, 0.0)
                else:
                    total += tl.where(kept == tap, flow, 0.0)
    place = _offset(result_strides, image, channel, row, column)
    tl.store(result + place, total.to(result.dtype.element_ty), is_pixel & is_channel)


@triton.jit
def gather_weight_gradient(
    grad, state, input, weight, betas, sums, grad_strides, state_strides, input_strides,
    sizes, window, channel_blocks, blocks_per_run,
    KH: tl.constexpr, KW: tl.constexpr, SIGN: tl.constexpr, SOFT: tl.constexpr, TAPS: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr, SHARED: tl.constexpr, LONG: tl.constexpr,
):  # fmt: skip
    """Sums one run of pixels into `sums[run]`, in a fixed order. The inputs are `gather_input_gradient`'s."""
    block, run, taps = tl.program_id(0), tl.program_id(1), sizes[5] * (KH * KW)
    group, member, is_channel = _channels(block % channel_blocks, sizes[6], sizes[7], CHANNELS, SHARED, LONG)
    channel = group * sizes[6] + member
    tap = _numbers(block // channel_blocks, TAPS, LONG)[None, None, :]
    is_weight = is_channel[:, :, None] & (tap < taps)
    total = tl.zeros((CHANNELS, PIXELS, TAPS), sums.dtype.element_ty)
    if SOFT:
        height = tl.load(weight + channel[:, :, None] * taps + tap, is_weight, other=0.0)
    for step in range(blocks_per_run):
        image, row, column, is_pixel = _pixels(run * blocks_per_run + step, sizes[0], sizes[3], sizes[4], PIXELS, LONG)
        is_output = is_pixel & is_channel
        flow = tl.load(grad + _offset(grad_strides, image, channel, row, column), is_output, other=0.0)
        kept = tl.load(state + _offset(state_strides, image, channel, row, column), is_output, other=-1)
        flow, kept = flow.to(total.dtype)[:, :, None], kept[:, :, None]
        if SOFT:
            y = row[:, :, None] * window[0] - window[2] + tap // KW % KH * window[4]
            x = column[:, :, None] * window[1] - window[3] + tap % KW * window[5]
            inside = is_pixel[:, :, None] & (tap < taps) & (y >= 0) & (y < sizes[1]) & (x >= 0) & (x < sizes[2])
            place = _offset(input_strides, image[:, :, None], group[:, :, None] * sizes[5] + tap // (KH * KW), y, x)
            pixel = tl.load(input + place, inside & (group[:, :, None] < sizes[7]), other=0.0)
            share = _share(_sum(pixel, height, inside, SIGN), SIGN * kept, tl.load(betas))
            total += tl.where(share > 0, share * flow, 0.0)
        else:
            total += tl.where(kept == tap, flow, 0.0)
    place = (channel[:, :, None] + run * (sizes[6] * sizes[7])) * taps + tap
    tl.store(sums + place, SIGN * tl.sum(total, 1, keep_dims=True), is_weight)


@triton.jit
def scatter_gradients(
    grad, winners, result, sums, grad_strides, state_strides, result_strides, sizes, window, channel_blocks, copies,
    KH: tl.constexpr, KW: tl.constexpr, SIGN: tl.constexpr, TO_INPUT: tl.constexpr, TO_WEIGHT: tl.constexpr,
    PIXELS: tl.constexpr, CHANNELS: tl.constexpr, SHARED: tl.constexpr, LONG: tl.constexpr,
):  # fmt: skip
    """One atomic addition an output, however large the window. Its order varies from run to run."""
    block = tl.program_id(0)
    image, row, column, is_pixel = _pixels(block // channel_blocks, sizes[0], sizes[3], sizes[4], PIXELS, LONG)
    group, member, is_channel = _channels(block % channel_blocks, sizes[6], sizes[7], CHANNELS, SHARED, LONG)
    channel = group * sizes[6] + member
    tap = tl.load(winners + _offset(state_strides, image, channel, row, column), is_pixel & is_channel, other=-1)
    tap = tap.to(tl.int32)
    flow = tl.load(grad + _offset(grad_strides, image, channel, row, column), is_pixel & is_channel, other=0.0)
    if TO_INPUT:
        y = row * window[0] - window[2] + tap // KW % KH * window[4]
        x = column * window[1] - window[3] + tap % KW * window[5]
        place = _offset(result_strides, image, group * sizes[5] + tap // (KH * KW), y, x)
        tl.atomic_add(result + place, flow.to(result.dtype.element_ty), tap >= 0, sem="relaxed")
    if TO_WEIGHT:
        copy = block // channel_blocks % copies  # spreads the additions that would queue for one weight
        place = (channel + copy * (sizes[6] * sizes[7])) * sizes[5] * (KH * KW) + tap
        tl.atomic_add(sums + place, SIGN * flow.to(sums.dtype.element_ty), tap >= 0, sem="relaxed")
