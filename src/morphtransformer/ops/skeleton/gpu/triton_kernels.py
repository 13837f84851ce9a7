"""Each of `stages` as a Triton kernel, since Triton cannot run Python's own functions."""

# Triton reads a parameter's annotation as its machine type, so only the constants have one.
# mypy: allow-untyped-defs, disable-error-code="valid-type"

import triton
import triton.language as tl

from .. import stages

_SHARE_BASE = tl.constexpr(2**stages.SHARE_BITS)


@triton.jit
def _pixels(total, size, LONG: tl.constexpr, BLOCK: tl.constexpr):
    """A block of pixels: their indices, whether they exist, their coordinates, and the image's size."""
    block = tl.program_id(0)
    if LONG:
        block = block.to(tl.int64)
    index = block * BLOCK + tl.arange(0, BLOCK)
    line = index // size[2]
    return index, index < total, line // size[1] % size[0], line % size[1], index % size[2]


@triton.jit
def _near(field, at, size, dz, dy, dx, outside):
    index, inside, z, y, x = at
    inside = inside & (z + dz >= 0) & (z + dz < size[0]) & (y + dy >= 0) & (y + dy < size[1])
    inside = inside & (x + dx >= 0) & (x + dx < size[2])
    return tl.load(field + index + (dz * size[1] + dy) * size[2] + dx, inside, outside)


@triton.jit
def _in_cube(field, at, size, NUMBER: tl.constexpr, SIDE: tl.constexpr, NDIM: tl.constexpr, outside):
    """A `SIDE` of -1 mirrors the offset."""
    dz, dy, dx = (NUMBER // 9 - 1) * (NDIM // 3), (NUMBER // 3 % 3 - 1) * (NDIM // 2), NUMBER % 3 - 1
    return _near(field, at, size, SIDE * dz, SIDE * dy, SIDE * dx, outside)


@triton.jit
def _on_arm(field, at, size, AXIS: tl.constexpr, STEP: tl.constexpr, outside):
    return _near(field, at, size, STEP * (1 - (AXIS + 1) // 2), STEP * (AXIS % 2), STEP * (AXIS // 2), outside)


@triton.jit
def _opened(eroded, at, size, NDIM: tl.constexpr):
    best = _in_cube(eroded, at, size, 0, 1, NDIM, -float("inf"))
    winner = tl.zeros_like(best)
    for number in tl.static_range(1, 3**NDIM):
        value = _in_cube(eroded, at, size, number, 1, NDIM, -float("inf"))
        wins = (value > best) | (value != value)
        best, winner = tl.where(wins, value, best), tl.where(wins, number, winner)
    return best, winner


@triton.jit
def _arm_minimum(image, at, size, ARM: tl.constexpr, NDIM: tl.constexpr):
    """And the shares that give all of a gradient to the pixel that holds it."""
    best = _on_arm(image, at, size, 3 - NDIM + ARM, -1, float("inf"))
    shares = tl.full(best.shape, 4 * _SHARE_BASE ** (2 * ARM + 1), tl.int32)
    for step in tl.static_range(2):
        value = _on_arm(image, at, size, 3 - NDIM + ARM, step, float("inf"))
        wins = (value < best) | (value != value)
        best, shares = tl.where(wins, value, best), tl.where(wins, 4 * _SHARE_BASE ** ((2 * ARM + 2) * step), shares)
    return best, shares


@triton.jit
def _eroded(image, at, size, NDIM: tl.constexpr):
    best, shares = _arm_minimum(image, at, size, 0, NDIM)
    for arm in tl.static_range(1, NDIM):
        value, all_of_it = _arm_minimum(image, at, size, arm, NDIM)
        shares = tl.where(value < best, all_of_it, tl.where(value == best, (shares + all_of_it) // 2, shares))
        best = tl.where((value < best) | (value != value), value, best)
    return best, shares


@triton.jit
def _here(field, at):
    return tl.load(field + at[0], at[1])


@triton.jit
def _put(field, at, values):
    tl.store(field + at[0], values, at[1])


@triton.jit
def _relu(values):
    return tl.where(values <= 0, 0.0, values)


@triton.jit
def erode(image, eroded, total, size, NDIM: tl.constexpr, LONG: tl.constexpr, BLOCK: tl.constexpr):
    at = _pixels(total, size, LONG, BLOCK)
    _put(eroded, at, _eroded(image, at, size, NDIM)[0])


@triton.jit
def grow(image, eroded, skeleton, grown, total, size, NDIM: tl.constexpr, LONG: tl.constexpr, BLOCK: tl.constexpr):
    at = _pixels(total, size, LONG, BLOCK)
    rise, old = _relu(_here(image, at) - _opened(eroded, at, size, NDIM)[0]), _here(skeleton, at)
    _put(grown, at, old + _relu(rise - old * rise))


@triton.jit
def undo_growth(
    image, eroded, skeleton, grad, old_grad, flow, winners, total, size,
    NDIM: tl.constexpr, LONG: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    at = _pixels(total, size, LONG, BLOCK)
    opened, winner = _opened(eroded, at, size, NDIM)
    rise, old, new_grad = _relu(_here(image, at) - opened), _here(skeleton, at), _here(grad, at)
    passed = tl.where(rise - old * rise <= 0, 0.0, new_grad)
    _put(old_grad, at, new_grad - passed * rise)
    _put(flow, at, tl.where(rise <= 0, 0.0, passed - passed * old))
    _put(winners, at, winner)


@triton.jit
def undo_dilation(
    image, flow, winners, later, sums, shares, total, size, NDIM: tl.constexpr, LONG: tl.constexpr, BLOCK: tl.constexpr
):
    at = _pixels(total, size, LONG, BLOCK)
    grad = _here(later, at)
    for number in tl.static_range(3**NDIM):
        won = _in_cube(winners, at, size, number, -1, NDIM, 0.0) == number
        grad -= tl.where(won, _in_cube(flow, at, size, number, -1, NDIM, 0.0), 0.0)
    _put(sums, at, grad)
    _put(shares, at, _eroded(image, at, size, NDIM)[1])


@triton.jit
def _share(sums, shares, at, size, NUMBER: tl.constexpr, AXIS: tl.constexpr, STEP: tl.constexpr):
    quarters = _on_arm(shares, at, size, AXIS, STEP, 0.0).to(tl.int32) // _SHARE_BASE**NUMBER % _SHARE_BASE
    return _on_arm(sums, at, size, AXIS, STEP, 0.0) * quarters * 0.25


@triton.jit
def undo_erosion(flow, sums, shares, result, total, size, NDIM: tl.constexpr, LONG: tl.constexpr, BLOCK: tl.constexpr):
    at = _pixels(total, size, LONG, BLOCK)
    grad = _here(flow, at) + _share(sums, shares, at, size, 0, 0, 0)
    for arm in tl.static_range(NDIM):
        grad += _share(sums, shares, at, size, 2 * arm + 1, 3 - NDIM + arm, 1)
        grad += _share(sums, shares, at, size, 2 * arm + 2, 3 - NDIM + arm, -1)
    _put(result, at, grad)
