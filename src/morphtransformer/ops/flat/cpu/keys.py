"""Registers of *keys*: signed integers that are ordered as the pixels are, so that one kernel serves every dtype.

A pixel's bits become its key in three reversible steps, whose constants are a `Coding`. A negative float has its
magnitude inverted. An `xor` reverses the order for a minimum, and moves unsigned integers into the signed range. A
subtraction wraps the NaNs below the lowest number round to the top, where they win. The neutral value's key is then the
lowest integer.

To track winners a key is wider: its highest bits are the pixel's key, and its lowest the pixel's index, inverted.
"""

from typing import Any, NamedTuple

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...runtime.simd import FEATURES, I32, I64, Vector, broadcast, call_llvm, emits, opaque, vector_at

REGISTER_BYTES = 64  # without AVX-512, the compiler uses several registers for one
_MASKS_ANY_WIDTH = "+avx512bw" in FEATURES


class Coding(NamedTuple):
    magnitude: int  # a float's bits but for its sign; for bytes, the highest one that is kept as it is
    flip: int
    wrap: int


def coding_of(dtype: torch.dtype, sign: int) -> Coding:
    lowest, reverse = -(1 << 8 * dtype.itemsize - 1), -(sign < 0)
    if dtype.is_floating_point:
        return Coding(~lowest, reverse, round(1 / torch.finfo(dtype).eps) - 1)
    if dtype == torch.bool:
        return Coding(1, lowest + (sign < 0), 0)
    return Coding(-(dtype.itemsize == 1), reverse if dtype.is_signed else reverse ^ lowest, 0)


def key_size(pixel_size: int, winner_size: int) -> int:
    """In bytes. `winner_size` is 0 if winners are not tracked."""
    return 2 * max(pixel_size, winner_size) if winner_size else pixel_size


def _keys_of(start: Any) -> Vector:
    bits = start.dtype.bitwidth
    return Vector(types.Integer(f"int{bits}"), REGISTER_BYTES * 8 // bits)


def _every(vector: Any, number: int) -> Any:
    return vector([number] * vector.count)


def _lowest(vector: Any) -> Any:
    return _every(vector, -(1 << vector.element.width - 1))


def _spread(builder: Any, scalar: Any, vector: Any) -> Any:
    return broadcast(builder, builder.trunc(scalar, vector.element), vector.count)


def _first_lanes(builder: Any, count: Any, vector: Any) -> Any:
    return builder.icmp_signed("<", vector(list(range(vector.count))), _spread(builder, count, vector))


def _copy_lanes(builder: Any, target: Any, source: Any, count: Any, vector: Any) -> None:
    cgutils.raw_memcpy(builder, target, source, count, vector.element.width // 8)


def read_lanes(builder: Any, start: Any, offset: Any, vector: Any, count: Any | None) -> Any:
    """With a `count`, touches only so many elements."""
    source = vector_at(builder, start, offset, vector)
    if count is None:
        return builder.load(source, align=1)
    if _MASKS_ANY_WIDTH or vector.element.width >= 32:
        arguments = source, I32(1), _first_lanes(builder, count, vector), vector(None)
        return call_llvm(builder, "llvm.masked.load.{}.p0", vector, vector, *arguments)
    spare = cgutils.alloca_once(builder, vector)
    _copy_lanes(builder, spare, source, count, vector)
    return builder.load(spare)


def write_lanes(builder: Any, start: Any, offset: Any, values: Any, count: Any | None) -> None:
    vector = values.type
    target = vector_at(builder, start, offset, vector)
    if count is None:
        builder.store(values, target, align=1)
    elif _MASKS_ANY_WIDTH or vector.element.width >= 32:
        arguments = values, target, I32(1), _first_lanes(builder, count, vector)
        call_llvm(builder, "llvm.masked.store.{}.p0", vector, ir.VoidType(), *arguments)
    else:
        _copy_lanes(builder, target, cgutils.alloca_once_value(builder, values), count, vector)


def _constants(builder: Any, coding: Any, vector: Any) -> list[Any]:
    return [_spread(builder, constant, vector) for constant in cgutils.unpack_tuple(builder, coding)]


def _magnitude_inverted(builder: Any, bits: Any, magnitude: Any) -> Any:
    negative = builder.ashr(bits, _every(bits.type, bits.type.element.width - 1))
    return builder.xor(bits, builder.and_(negative, magnitude))


def true_as_one(builder: Any, bits: Any, coding: Any) -> Any:
    """Pillow stores it as 255."""
    if bits.type.element.width != 8:
        return bits
    highest = _constants(builder, coding, bits.type)[0]
    return builder.select(builder.icmp_unsigned("<", bits, highest), bits, highest)


def _encoded(builder: Any, bits: Any, coding: Any) -> Any:
    magnitude, flip, wrap = _constants(builder, coding, bits.type)
    if bits.type.element.width == 8:  # never a float
        return builder.xor(true_as_one(builder, bits, coding), flip)
    return builder.sub(builder.xor(_magnitude_inverted(builder, bits, magnitude), flip), wrap)


def decoded(builder: Any, keys: Any, coding: Any) -> Any:
    magnitude, flip, wrap = _constants(builder, coding, keys.type)
    if keys.type.element.width == 8:
        return builder.xor(keys, flip)
    return _magnitude_inverted(builder, builder.xor(builder.add(keys, wrap), flip), magnitude)


def _with_true_ties(builder: Any, bits: Any, coding: Any) -> Any:
    """Both zeros become one value, and so do all NaNs, so that the index decides between them."""
    magnitude, _, wrap = _constants(builder, coding, bits.type)
    size, infinity = builder.and_(bits, magnitude), builder.xor(magnitude, wrap)
    bits = builder.select(builder.icmp_signed("==", size, bits.type(None)), size, bits)
    return builder.select(builder.icmp_signed(">", size, infinity), magnitude, bits)


@intrinsic
def read_keys(typer: Any, like: Any, source: Any, offset: Any, count: Any) -> Any:
    """Pixels as keys for the buffer `like`. `count` is None for a whole register; lanes past it are neutral.

    `source` is (coding, pixels, winners of an earlier call or address 0).
    """
    tracked = like.dtype.bitwidth > source[1].dtype.bitwidth

    def emit(builder: Any, vector: Any, _: Any, fields: Any, at: Any, lanes: Any) -> Any:
        coding, pixels, earlier = cgutils.unpack_tuple(builder, fields)
        lanes = None if count is types.none else lanes
        narrow = ir.VectorType(pixels.type.pointee, vector.count)
        bits = read_lanes(builder, pixels, at, narrow, lanes)
        keys = _encoded(builder, _with_true_ties(builder, bits, coding) if tracked else bits, coding)
        if tracked:
            places = ir.VectorType(earlier.type.pointee, vector.count)
            numbered = builder.add(_spread(builder, at, places), places(list(range(vector.count))))
            indices = cgutils.alloca_once_value(builder, numbered)
            with builder.if_then(cgutils.is_not_null(builder, earlier)):
                builder.store(read_lanes(builder, earlier, at, places, lanes), indices)
            upper = builder.shl(builder.zext(keys, vector), _every(vector, vector.element.width - narrow.element.width))
            keys = builder.or_(upper, builder.zext(builder.not_(builder.load(indices)), vector))
        return keys if lanes is None else builder.select(_first_lanes(builder, lanes, narrow), keys, _lowest(vector))

    return emits(_keys_of(like), (like, source, types.int64, count), emit)


@intrinsic
def write_pixels(typer: Any, target: Any, offset: Any, keys: Any, count: Any) -> Any:
    """`target` is (coding, pixels, winners, the index that stands for no winner)."""

    def emit(builder: Any, _: Any, fields: Any, at: Any, best: Any, lanes: Any) -> None:
        coding, pixels, winners, nobody = cgutils.unpack_tuple(builder, fields)
        lanes = None if count is types.none else lanes
        narrow = ir.VectorType(pixels.type.pointee, best.type.count)
        if narrow != best.type:
            places = ir.VectorType(winners.type.pointee, narrow.count)
            indices = builder.not_(builder.trunc(best, places))
            shift = _every(best.type, best.type.element.width - narrow.element.width)
            best = builder.trunc(builder.lshr(best, shift), narrow)
            is_neutral = builder.icmp_signed("==", best, _lowest(narrow))
            write_lanes(
                builder, winners, at, builder.select(is_neutral, _spread(builder, nobody, places), indices), lanes
            )
        write_lanes(builder, pixels, at, decoded(builder, best, coding), lanes)

    return emits(types.void, (target, types.int64, keys, count), emit)


@intrinsic
def lane_count(typer: Any, like: Any) -> Any:
    """Hidden from the optimiser, which would unroll loops that mostly run a few times."""
    return emits(types.int64, (like,), lambda builder, *_: opaque(builder, I64(_keys_of(like).lanes)))


@intrinsic
def neutral_keys(typer: Any, like: Any) -> Any:
    return emits(_keys_of(like), (like,), lambda _, vector, __: _lowest(vector))


@intrinsic
def load(typer: Any, start: Any, offset: Any) -> Any:
    def emit(builder: Any, vector: Any, at: Any, by: Any) -> Any:
        return read_lanes(builder, at, by, vector, None)

    return emits(_keys_of(start), (start, types.int64), emit)


@intrinsic
def store(typer: Any, start: Any, offset: Any, keys: Any) -> Any:
    def emit(builder: Any, _: Any, at: Any, by: Any, values: Any) -> None:
        write_lanes(builder, at, by, values, None)

    return emits(types.void, (start, types.int64, keys), emit)


@intrinsic
def larger(typer: Any, left: Any, right: Any) -> Any:
    return emits(left, (left, right), lambda b, vector, x, y: call_llvm(b, "llvm.smax.{}", vector, vector, x, y))


@intrinsic
def double_runs(typer: Any, row: Any, length: Any, doublings: Any) -> Any:
    """Each key of a row becomes the maximum of the `2 ** doublings` from it on, which must not exceed a register.

    A load across two cache lines costs several times as much as shifting two registers. So the row is read backwards,
    and the previous register of each length of run is kept.
    """
    lanes = _keys_of(row).lanes

    def emit(builder: Any, _: Any, start: Any, count: Any, wanted: Any) -> None:
        vector = ir.VectorType(ir.IntType(row.dtype.bitwidth), lanes)
        for levels in range(1, lanes.bit_length()):
            with builder.if_then(builder.icmp_signed("==", wanted, I64(levels))):
                following = [cgutils.alloca_once_value(builder, _lowest(vector)) for _ in range(levels)]
                step = opaque(builder, I64(-lanes))
                last = builder.sub(count, I64(lanes))
                with cgutils.for_range_slice(builder, last, I64(-1), step, inc=False) as (x, _):
                    keys = read_lanes(builder, start, x, vector, None)
                    for level, kept in enumerate(following):
                        picks = ir.VectorType(I32, lanes)([lane + 2**level for lane in range(lanes)])
                        further = builder.shuffle_vector(keys, builder.load(kept), picks)
                        builder.store(keys, kept)
                        keys = call_llvm(builder, "llvm.smax.{}", vector, vector, keys, further)
                    write_lanes(builder, start, x, keys, None)

    return emits(types.void, (row, types.int64, types.int64), emit)
