"""The last step of a gradient or a hat: a subtraction, made while a tile is still in the cache."""

from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...runtime.compiler import helper
from ...runtime.simd import I64, call_llvm, emits
from .keys import decoded, load, read_lanes, true_as_one, write_lanes

NO_SUBTRACTION, _UNSIGNED, _SIGNED, _FLOAT = range(4)
_FLOATS = {32: ir.FloatType(), 64: ir.DoubleType()}


def subtraction_of(dtype: torch.dtype) -> int:
    """Half-precision floats have none."""
    if dtype.is_floating_point:
        return _FLOAT if 8 * dtype.itemsize in _FLOATS else NO_SUBTRACTION
    return _SIGNED if dtype.is_signed else _UNSIGNED


def _subtracted(builder: Any, high: Any, low: Any, kind: Any) -> Any:
    """Integers stop at the ends of their range."""
    vector = high.type
    result = cgutils.alloca_once(builder, vector)
    for number, name in ((_UNSIGNED, "llvm.usub.sat.{}"), (_SIGNED, "llvm.ssub.sat.{}")):
        with builder.if_then(builder.icmp_signed("==", kind, I64(number))):
            builder.store(call_llvm(builder, name, vector, vector, high, low), result)
    if vector.element.width in _FLOATS:
        floats = ir.VectorType(_FLOATS[vector.element.width], vector.count)
        with builder.if_then(builder.icmp_signed("==", kind, I64(_FLOAT))):
            rise = builder.fsub(builder.bitcast(high, floats), builder.bitcast(low, floats))
            builder.store(builder.bitcast(rise, vector), result)
    return builder.load(result)


@intrinsic
def _difference(typer: Any, other: Any, offset: Any, keys: Any, count: Any) -> Any:
    """`other` is (coding, pixels, the kind of subtraction, whether those pixels are what is subtracted from)."""

    def emit(builder: Any, vector: Any, fields: Any, at: Any, best: Any, lanes: Any) -> Any:
        coding, pixels, kind, is_higher = cgutils.unpack_tuple(builder, fields)
        theirs = read_lanes(builder, pixels, at, vector, None if count is types.none else lanes)
        ours, theirs = decoded(builder, best, coding), true_as_one(builder, theirs, coding)
        swaps = cgutils.is_true(builder, is_higher)
        return _subtracted(builder, builder.select(swaps, theirs, ours), builder.select(swaps, ours, theirs), kind)

    return emits(keys, (other, types.int64, keys, count), emit)


@intrinsic
def _write(typer: Any, pixels: Any, offset: Any, values: Any, count: Any) -> Any:
    def emit(builder: Any, _: Any, start: Any, at: Any, bits: Any, lanes: Any) -> None:
        write_lanes(builder, start, at, bits, None if count is types.none else lanes)

    return emits(types.void, (pixels, types.int64, values, count), emit)


@helper
def subtract_row(keys: Any, other: Any, output: Any, start: int, count: int, lanes: int) -> None:
    """`other`'s pixels may be the output's own."""
    if count < lanes:
        _write(output, start, _difference(other, start, load(keys, 0), count), count)
        return
    x, last = 0, count - lanes
    tail = _difference(other, start + last, load(keys, last), None)  # before the register that it overlaps is written
    while x < last:
        _write(output, start + x, _difference(other, start + x, load(keys, x), None), None)
        x += lanes
    _write(output, start + last, tail, None)
