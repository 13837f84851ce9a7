"""Spreading levels along one direction, in Triton. A program follows `LINES` lines from end to end.

An axis is (size, stride, move). The first is one that the direction moves on. On the two others a diagonal line wraps
around, and is cut where it does; so all lines are equally long, and each pixel is on just one.
"""

# Triton reads a parameter's annotation as its machine type, so only the constants have one.
# mypy: allow-untyped-defs, disable-error-code="valid-type"

import triton
import triton.language as tl

# Triton would otherwise compile a kernel for each direction.
_VARYING = ["lines", "move", *(f"{axis}_{part}" for axis in ("outer", "inner") for part in ("size", "stride", "move"))]


@triton.jit
def _across(start, count, axis):
    """A line's offset on this axis after `count` steps, and how many of its last steps did not wrap."""
    place = (start + count * (axis[0] + axis[2])) % axis[0]
    unbroken = tl.where(axis[2] > 0, place, tl.where(axis[2] < 0, axis[0] - 1 - place, count))
    return place * axis[1], unbroken


@triton.jit(do_not_specialize=_VARYING)
def sweep(
    levels, caps, lines, image_stride, length, stride, move, outer_size, outer_stride, outer_move, inner_size,
    inner_stride, inner_move, LINES: tl.constexpr, BLOCK: tl.constexpr, PASSES: tl.constexpr,
):  # fmt: skip
    outer, inner = (outer_size, outer_stride, outer_move), (inner_size, inner_stride, inner_move)
    line = tl.program_id(0).to(tl.int64) * LINES + tl.arange(0, LINES)[:, None]
    lane = tl.broadcast_to(tl.arange(0, BLOCK)[None, :], (LINES, BLOCK))
    carried = tl.zeros((LINES, BLOCK), levels.dtype.element_ty)
    for start in range(0, length, BLOCK):
        count = start + lane.to(tl.int64)
        outer_offset, outer_unbroken = _across(line // inner[0] % outer[0], count, outer)
        inner_offset, inner_unbroken = _across(line % inner[0], count, inner)
        unbroken = tl.minimum(count, tl.minimum(outer_unbroken, inner_unbroken))
        offset = tl.where(move > 0, count, length - 1 - count) * stride + outer_offset + inner_offset
        offset += line // inner[0] // outer[0] * image_stride
        is_pixel = (line < lines) & (count < length)
        level, cap = tl.load(levels + offset, is_pixel, other=0), tl.load(caps + offset, is_pixel, other=0)
        for power in tl.static_range(PASSES):
            source = tl.maximum(lane - (1 << power), 0)
            level = _raised(level, tl.gather(level, source, 1), cap, unbroken >= (1 << power))
            passed = tl.gather(cap, source, 1)
            cap = tl.where(passed < cap, passed, cap)
        level = _raised(level, carried, cap, unbroken > lane)
        tl.store(levels + offset, level, is_pixel)
        carried = tl.gather(level, tl.full((LINES, BLOCK), BLOCK - 1, tl.int32), 1)


@triton.jit
def _raised(level, offered, cap, connected):
    """`tl.minimum` and `tl.maximum` would widen bfloat16."""
    offered = tl.where(offered < cap, offered, cap)
    return tl.where(connected & (offered > level), offered, level)
