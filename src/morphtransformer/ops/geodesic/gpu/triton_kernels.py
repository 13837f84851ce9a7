"""A sweep and its gradient, in Triton. A program takes a plane, and keeps the row before in its registers."""

# Triton reads a parameter's annotation as its machine type, so only the constants have one.
# mypy: allow-untyped-defs, disable-error-code="valid-type"

import triton
import triton.language as tl

from ... import geodesic

OWN, STRAIGHT = tl.constexpr(geodesic.OWN), tl.constexpr(geodesic.STRAIGHT)
BEFORE, AFTER = tl.constexpr(geodesic.BEFORE), tl.constexpr(geodesic.AFTER)
_VARYING = ["rows", "first", "step", "column_step"]  # Triton would otherwise compile a kernel for each direction


@triton.jit
def _beside(row, side: tl.constexpr, columns, outside, BLOCK: tl.constexpr):
    place = tl.arange(0, BLOCK) + side
    is_inside = (place >= 0) & (place < columns)
    return tl.where(is_inside, tl.gather(row, tl.where(is_inside, place, 0), 0), outside)


@triton.jit(do_not_specialize=_VARYING)
def geodesic_sweep(levels, costs, winners, rows, columns, plane_step, first, step, column_step, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    is_pixel = column < columns
    offset = tl.program_id(0).to(tl.int64) * plane_step + first + column.to(tl.int64) * column_step
    last = tl.load(levels + offset, is_pixel, other=0)
    for _ in range(1, rows):
        offset += step
        own, cost = tl.load(levels + offset, is_pixel, other=0), tl.load(costs + offset, is_pixel, other=0)
        before = _beside(last, -1, columns, float("-inf"), BLOCK)
        after = _beside(last, 1, columns, float("-inf"), BLOCK)
        winner, best = tl.where(before > last, BEFORE, STRAIGHT), tl.where(before > last, before, last)
        winner, best = tl.where(after > best, AFTER, winner), tl.where(after > best, after, best)
        offered = best - cost
        last = tl.where(offered > own, offered, own)
        tl.store(levels + offset, last, is_pixel)
        if winners is not None:
            tl.store(winners + offset, tl.where(offered > own, winner, OWN).to(tl.int8), is_pixel)


@triton.jit(do_not_specialize=_VARYING)
def geodesic_gather(flows, winners, rows, columns, plane_step, first, step, column_step, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    is_pixel = column < columns
    offset = tl.program_id(0).to(tl.int64) * plane_step + first + column.to(tl.int64) * column_step
    later = tl.load(flows + offset, is_pixel, other=0)
    for _ in range(1, rows):
        winner = tl.load(winners + offset, is_pixel, other=OWN)
        offset += step
        total = tl.load(flows + offset, is_pixel, other=0) + tl.where(winner == STRAIGHT, later, 0)
        total += _beside(tl.where(winner == BEFORE, later, 0), 1, columns, 0, BLOCK)
        later = total + _beside(tl.where(winner == AFTER, later, 0), -1, columns, 0, BLOCK)
        tl.store(flows + offset, later, is_pixel)
