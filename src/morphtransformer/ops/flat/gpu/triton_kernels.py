"""A pass in Triton, as `tables.RunPass` describes it. `LONG` makes offsets 64-bit."""

# Triton reads a parameter's annotation as its machine type, so only the constants have one.
# mypy: allow-untyped-defs, disable-error-code="valid-type"

import triton
import triton.language as tl


@triton.jit
def best_at_offsets(
    source, source_winners, target, target_winners, offsets, count, total, source_size, target_size,
    SIGN: tl.constexpr, NEUTRAL: tl.constexpr, JOINS: tl.constexpr, TRACK: tl.constexpr, LONG: tl.constexpr,
    BLOCK: tl.constexpr,
):  # fmt: skip
    block = tl.program_id(0)
    if LONG:
        block = block.to(tl.int64)
    place = block * BLOCK + tl.arange(0, BLOCK)
    exists = place < total
    line = place // target_size[2]
    plane = line // target_size[1]
    image, depth, row, column = (
        plane // target_size[0],
        plane % target_size[0],
        line % target_size[1],
        place % target_size[2],
    )
    stored = target.dtype.element_ty
    kind = tl.float32 if stored.is_fp16() or stored.is_bf16() else stored
    best = tl.full((BLOCK,), NEUTRAL, kind)
    if JOINS:
        best = tl.load(target + place, exists).to(kind)
    if TRACK:
        winner = tl.load(target_winners + place, exists & JOINS, 0)
    for number in range(count):
        z = depth + tl.load(offsets + 3 * number)
        y = row + tl.load(offsets + 3 * number + 1)
        x = column + tl.load(offsets + 3 * number + 2)
        inside = exists & (z >= 0) & (z < source_size[0]) & (y >= 0) & (y < source_size[1])
        inside = inside & (x >= 0) & (x < source_size[2])
        at = ((image * source_size[0] + z) * source_size[1] + y) * source_size[2] + x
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
