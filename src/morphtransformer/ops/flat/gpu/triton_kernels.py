"""A pass in Triton, as `tables.RunPass` describes it. A program has one tile. `LONG` makes offsets 64-bit."""

# Triton reads a parameter's annotation as its machine type, so only the constants have one.
# mypy: allow-untyped-defs, disable-error-code="valid-type"

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["count", "source_depth", "source_height", "depth", "height"])
def best_at_offsets(
    source, source_winners, target, target_winners, offsets, count, source_depth, source_height, source_width,
    depth, height, width, SIGN: tl.constexpr, NEUTRAL: tl.constexpr, JOINS: tl.constexpr, TRACK: tl.constexpr,
    LONG: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    tile = tl.program_id(0)
    if LONG:
        tile = tile.to(tl.int64)
    down, across = tl.cdiv(height, ROWS), tl.cdiv(width, COLUMNS)
    plane = tile // across // down
    row = tile // across % down * ROWS + tl.arange(0, ROWS)[:, None]
    column = tile % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    place, exists = (plane * height + row) * width + column, (row < height) & (column < width)
    stored = target.dtype.element_ty
    kind = tl.float32 if stored.is_fp16() or stored.is_bf16() else stored
    best = tl.full((ROWS, COLUMNS), NEUTRAL, kind)
    if JOINS:
        best = tl.load(target + place, exists).to(kind)
    if TRACK:
        winner = tl.load(target_winners + place, exists & JOINS, 0)
    for number in range(count):
        z = plane % depth + tl.load(offsets + 3 * number)
        y = row + tl.load(offsets + 3 * number + 1)
        x = column + tl.load(offsets + 3 * number + 2)
        rows = tl.where((z >= 0) & (z < source_depth), source_height, 0)  # a plane outside the volume has none
        inside = (y >= 0) & (y < rows) & ((x >= 0) & (x < source_width))
        at = ((plane // depth * source_depth + z) * source_height + y) * source_width + x
        new = tl.load(source + at, inside).to(kind)
        wins = new > best if SIGN > 0 else new < best
        if TRACK:
            candidate = tl.load(source_winners + at, inside)
            earlier = candidate < winner
            wins = inside & tl.where(new != new, earlier | (best == best), wins | ((new == best) & earlier))
            winner = tl.where(wins, candidate, winner)
        else:
            wins = inside & (wins | (new != new))
        best = tl.where(wins, new, best)
    tl.store(target + place, best.to(stored), exists)
    if TRACK:
        tl.store(target_winners + place, winner, exists)
