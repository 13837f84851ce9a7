"""The operations on vector registers that only this transform needs."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ...runtime.compiler import helper
from ...runtime.simd import I32, I64, call_llvm, emits, if_greater, vector_at, vector_of


@helper
def least(a: Any, b: Any) -> Any:
    return if_greater(b, a, a, b)


@helper
def greatest(a: Any, b: Any) -> Any:
    return if_greater(a, b, a, b)


@intrinsic
def if_nonzero(typer: Any, flags: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane. `flags` is a register of bytes, which may have lanes to spare."""

    def emit(builder: Any, vector: Any, given: Any, yes: Any, no: Any) -> Any:
        used = builder.shuffle_vector(given, given, ir.VectorType(I32, vector.count)(list(range(vector.count))))
        return builder.select(builder.icmp_unsigned("!=", used, used.type(None)), yes, no)

    return emits(then, (flags, then, otherwise), emit)


@intrinsic
def lane_numbers(typer: Any, start: Any) -> Any:
    return emits(vector_of(start.dtype), (start,), lambda _, vector, at: vector(list(range(vector.count))))


@intrinsic
def plus_square(typer: Any, heights: Any, offsets: Any) -> Any:
    def emit(builder: Any, vector: Any, height: Any, offset: Any) -> Any:
        return call_llvm(builder, "llvm.fmuladd.{}", vector, vector, offset, offset, height)

    return emits(heights, (heights, offsets), emit)


@intrinsic
def square_root(typer: Any, values: Any) -> Any:
    return emits(values, (values,), lambda b, vector, x: call_llvm(b, "llvm.sqrt.{}", vector, vector, x))


def _reduced(name: str) -> Any:
    @intrinsic
    def reduce(typer: Any, values: Any) -> Any:
        def emit(builder: Any, scalar: Any, x: Any) -> Any:
            result = call_llvm(builder, f"llvm.vector.reduce.{name}.{{}}", x.type, scalar, x)
            result.fastmath.add("nnan")
            return result

        return emits(values.dtype, (values,), emit)

    return reduce


least_lane, greatest_lane = _reduced("fmin"), _reduced("fmax")


@intrinsic
def any_positive(typer: Any, values: Any) -> Any:
    def emit(builder: Any, _: Any, x: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", x, x.type(None)), ir.IntType(x.type.count))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return emits(types.boolean, (values,), emit)


@intrinsic
def transpose(typer: Any, target: Any, target_pitch: Any, source: Any, source_pitch: Any) -> Any:
    """Copy a square with as many rows as a register has lanes, and turn its rows into columns."""
    lanes = vector_of(source.dtype).lanes

    def emit(builder: Any, _: Any, *values: Any) -> None:
        to, to_pitch, of, of_pitch = values
        vector, half = ir.VectorType(of.type.pointee, lanes), lanes // 2

        def row_at(start: Any, pitch: Any, row: int) -> Any:
            return vector_at(builder, start, builder.mul(pitch, I64(row)), vector)

        rows = [builder.load(row_at(of, of_pitch, row), align=1) for row in range(lanes)]
        # A perfect shuffle rotates the bits of (row, column) by one, so enough of them swap the two.
        zips = [[first + lane // 2 + lane % 2 * lanes for lane in range(lanes)] for first in (0, half)]
        for _ in range(half.bit_length()):
            picks = [ir.VectorType(I32, lanes)(pick) for pick in zips]
            rows = [builder.shuffle_vector(rows[i], rows[i + half], pick) for i in range(half) for pick in picks]
        for row, value in enumerate(rows):
            builder.store(value, row_at(to, to_pitch, row), align=1)

    return emits(types.void, (target, types.int64, source, types.int64), emit)
