"""The lower envelope in Triton. A program works on `BLOCK` neighbouring places of `LINES` contiguous lines."""

# Triton reads a parameter's annotation as its machine type, so only the constants have one.
# mypy: allow-untyped-defs, disable-error-code="valid-type"

import triton
import triton.language as tl


@triton.jit
def _cost(height, offset, weight):
    offset = offset.to(height.dtype)
    return height + weight * (offset * offset)


@triton.jit
def _winner(heights, is_line, length, place, weight, LINES: tl.constexpr, BLOCK: tl.constexpr):
    """The first of the best candidates for one place of each line."""
    best = tl.full((LINES, BLOCK), float("inf"), weight.dtype)
    winner = tl.zeros((LINES, BLOCK), tl.int32)
    for start in range(0, length, BLOCK):
        candidate = start + tl.arange(0, BLOCK)[None, :]
        height = tl.load(heights + candidate, is_line & (candidate < length), other=float("inf"))
        cost = _cost(height, candidate - place, weight)
        best, winner = tl.minimum(cost, best), tl.where(cost < best, candidate, winner)
    return tl.min(tl.where(best == tl.min(best, 1, keep_dims=True), winner, length), 1, keep_dims=True)


@triton.jit
def lower_envelope(heights, envelope, weights, lines, length, LINES: tl.constexpr, BLOCK: tl.constexpr):
    line = tl.program_id(0).to(tl.int64) * LINES + tl.arange(0, LINES)[:, None]
    start, weight, is_line = tl.program_id(1) * BLOCK, tl.load(weights), line < lines
    heights += line * length
    first = _winner(heights, is_line, length, start, weight, LINES, BLOCK)
    last = _winner(heights, is_line, length, start + BLOCK - 1, weight, LINES, BLOCK)
    first, last = tl.minimum(first, last), tl.maximum(first, last)  # rounding may swap two that are nearly tied
    place = start + tl.arange(0, BLOCK)[None, :]
    best = tl.full((LINES, BLOCK), float("inf"), weight.dtype)
    for step in range(tl.max(last - first) + 1):
        candidate = tl.minimum(first + step, last)
        best = tl.minimum(best, _cost(tl.load(heights + candidate, is_line, other=0.0), candidate - place, weight))
    tl.store(envelope + line * length + place, best, is_line & (place < length))
