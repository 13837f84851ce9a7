"""Pixels as signed integers in the same order, so that one kernel serves every dtype of a width, and both directions.

A `Code` is `(negative, flip)`. For floats `negative` is -1, and sign and magnitude become two's complement. `flip`
is then xor-ed in: the sign bit for unsigned integers, and every bit to reverse the order. These intrinsics take
registers or single keys, and keep the width, which Numba's own arithmetic would widen.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...runtime.simd import I32, broadcast, emits


def _spread_over(builder: Any, like: Any, scalar: Any) -> Any:
    return broadcast(builder, scalar, like.type.count) if isinstance(like.type, ir.VectorType) else scalar


def _swap_negatives(builder: Any, bits: Any, negative: Any) -> Any:
    """Its own inverse, but for making -0.0 into 0.0."""
    width = negative.type.width
    top, magnitude = (_spread_over(builder, bits, negative.type(n)) for n in (width - 1, (1 << width - 1) - 1))
    signs = builder.and_(builder.ashr(bits, top), _spread_over(builder, bits, negative))
    return builder.sub(builder.xor(bits, builder.and_(signs, magnitude)), signs)


@intrinsic
def to_key(typer: Any, pixels: Any, code: Any) -> Any:
    def emit(builder: Any, _: Any, bits: Any, pair: Any) -> Any:
        negative, flip = cgutils.unpack_tuple(builder, pair)
        return builder.xor(_swap_negatives(builder, bits, negative), _spread_over(builder, bits, flip))

    return emits(pixels, (pixels, code), emit)


@intrinsic
def from_key(typer: Any, keys: Any, code: Any) -> Any:
    def emit(builder: Any, _: Any, bits: Any, pair: Any) -> Any:
        negative, flip = cgutils.unpack_tuple(builder, pair)
        return _swap_negatives(builder, builder.xor(bits, _spread_over(builder, bits, flip)), negative)

    return emits(keys, (keys, code), emit)


def _higher(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed(">", a, b), a, b)


def _lower(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


@intrinsic
def higher(typer: Any, left: Any, right: Any) -> Any:
    return emits(left, (left, left), lambda builder, _, a, b: _higher(builder, a, b))


@intrinsic
def lower(typer: Any, left: Any, right: Any) -> Any:
    return emits(left, (left, left), lambda builder, _, a, b: _lower(builder, a, b))


@intrinsic
def lanes_above(typer: Any, left: Any, right: Any) -> Any:
    """A bit for each lane in which `left` is the higher."""

    def emit(builder: Any, result: Any, a: Any, b: Any) -> Any:
        return builder.zext(builder.bitcast(builder.icmp_signed(">", a, b), ir.IntType(a.type.count)), result)

    return emits(types.int64, (left, right), emit)


@intrinsic
def in_lanes(typer: Any, bits: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, vector: Any, chosen: Any, yes: Any, no: Any) -> Any:
        flags = builder.bitcast(
            builder.trunc(chosen, ir.IntType(vector.count)), ir.VectorType(ir.IntType(1), vector.count)
        )
        return builder.select(flags, yes, no)

    return emits(then, (types.int64, then, otherwise), emit)


@intrinsic
def count_bits(typer: Any, bits: Any) -> Any:
    return emits(types.int64, (types.int64,), lambda builder, _, value: builder.ctpop(value))


@intrinsic(prefer_literal=True)
def spread_along(typer: Any, levels: Any, caps: Any, entering: Any, direction: Any) -> Any:
    """Spread levels through a register, up its lanes or down them, in log2(lanes) steps.

    Every lane of `entering` holds the level that comes in at the near end. Returns the levels, and what leaves.
    """
    lanes, step = levels.lanes, direction.literal_value

    def emit(builder: Any, _: Any, level: Any, cap: Any, carried: Any, __: Any) -> Any:
        def moved(values: Any, by: int) -> Any:
            sources = [min(max(lane - by * step, 0), lanes - 1) for lane in range(lanes)]
            return builder.shuffle_vector(values, values, ir.VectorType(I32, lanes)(sources))

        for power in range(lanes.bit_length() - 1):
            level = _higher(builder, level, _lower(builder, cap, moved(level, 1 << power)))
            cap = _lower(builder, cap, moved(cap, 1 << power))
        # What leaves is worked out apart from the other lanes, so that the next register need not wait for a shuffle.
        leaving = _higher(builder, moved(level, -lanes), _lower(builder, moved(cap, -lanes), carried))
        return cgutils.pack_array(builder, [_higher(builder, level, _lower(builder, cap, carried)), leaving])

    return emits(types.UniTuple(levels, 2), (levels, caps, entering, direction), emit)
