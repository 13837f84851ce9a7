"""SIMD registers as Numba values. Loop vectorisers cannot keep a block of running maxima in registers."""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = config.CPU_FEATURES if config.CPU_FEATURES is not None else codegen.get_host_cpu_features()
WIDE = "+avx512f" in _FEATURES  # 32 registers of 64 bytes; otherwise room for 16 of 32 bytes
VECTOR_BYTES = 64 if WIDE else 32

_I32, _I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype} x {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager[vector.dtype].get_value_type(), vector.lanes))


def _vector_of(dtype: Any) -> Vector:
    return Vector(dtype, VECTOR_BYTES * 8 // dtype.bitwidth)


def _emits(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """An intrinsic's answer: its signature, and `emit(builder, result's LLVM type, *values)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = emit(builder, context.get_value_type(result), *values)
        return context.get_dummy_value() if result is types.void else value

    return result(*arguments), generate


def _splat(builder: Any, scalar: Any, lanes: int) -> Any:
    empty = ir.VectorType(scalar.type, lanes)(ir.Undefined)
    return builder.shuffle_vector(
        builder.insert_element(empty, scalar, _I32(0)), empty, ir.VectorType(_I32, lanes)(None)
    )


def _at(builder: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), vector.as_pointer())


def _call(builder: Any, name: str, vector: Any, result: Any, *arguments: Any) -> Any:
    element = {"float": "f32", "double": "f64"}.get(str(vector.element), str(vector.element))
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(
        builder.module, signature, name.format(f"v{vector.count}{element}")
    )
    return builder.call(function, arguments)


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    numbers = ir.VectorType(_I32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, _splat(builder, builder.trunc(count, _I32), lanes))


@intrinsic
def pointer(typer: Any, address: Any, dtype: Any) -> Any:
    """`dtype` is a NumPy type, or a pointer whose type to take."""
    return _emits(types.CPointer(dtype.dtype), (types.int64, dtype), lambda b, to, at, _: b.inttoptr(at, to))


@intrinsic
def record_at(typer: Any, address: Any, dtype: Any) -> Any:
    return _emits(dtype.dtype, (types.int64, dtype), lambda b, to, at, _: b.inttoptr(at, to))


@intrinsic
def shifted(typer: Any, start: Any, offset: Any) -> Any:
    return _emits(start, (start, types.int64), lambda b, _, at, by: b.gep(at, [by]))


@intrinsic
def take_ticket(typer: Any, counters: Any, which: Any) -> Any:
    """Add one to a counter that threads share, and return what it held."""

    def emit(builder: Any, _: Any, start: Any, offset: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(start, [offset]), _I64(1), "monotonic")

    return _emits(types.int64, (counters, types.int64), emit)


@intrinsic
def lane_count(typer: Any, start: Any) -> Any:
    return _emits(types.int64, (start,), lambda *_: _I64(_vector_of(start.dtype).lanes))


@intrinsic
def splat(typer: Any, scalar: Any) -> Any:
    return _emits(_vector_of(scalar), (scalar,), lambda b, vector, value: _splat(b, value, vector.count))


@intrinsic
def load(typer: Any, start: Any, offset: Any) -> Any:
    def emit(builder: Any, vector: Any, at: Any, by: Any) -> Any:
        return builder.load(_at(builder, at, by, vector), align=1)

    return _emits(_vector_of(start.dtype), (start, types.int64), emit)


@intrinsic
def store(typer: Any, start: Any, offset: Any, value: Any) -> Any:
    def emit(builder: Any, _: Any, at: Any, by: Any, vector: Any) -> None:
        builder.store(vector, _at(builder, at, by, vector.type), align=1)

    return _emits(types.void, (start, types.int64, value), emit)


@intrinsic
def load_first(typer: Any, start: Any, offset: Any, count: Any) -> Any:
    """Touch only `count` elements; the other lanes are zero."""

    def emit(builder: Any, vector: Any, at: Any, by: Any, lanes: Any) -> Any:
        mask = _first_lanes(builder, lanes, vector.count)
        source = _at(builder, at, by, vector)
        return _call(builder, "llvm.masked.load.{}.p0", vector, vector, source, _I32(1), mask, vector(None))

    return _emits(_vector_of(start.dtype), (start, types.int64, types.int64), emit)


@intrinsic
def store_first(typer: Any, start: Any, offset: Any, value: Any, count: Any) -> Any:
    def emit(builder: Any, _: Any, at: Any, by: Any, vector: Any, lanes: Any) -> None:
        mask = _first_lanes(builder, lanes, vector.type.count)
        target = _at(builder, at, by, vector.type)
        _call(builder, "llvm.masked.store.{}.p0", vector.type, ir.VoidType(), vector, target, _I32(1), mask)

    return _emits(types.void, (start, types.int64, value, types.int64), emit)


def _arithmetic(python_operator: Any, on_floats: str, on_integers: str) -> None:
    type_callable(python_operator)(lambda _: lambda left, right: left if isinstance(left, Vector) else None)

    @lower_builtin(python_operator, Vector, Vector)
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_float = isinstance(signature.return_type.dtype, types.Float)
        return getattr(builder, on_floats if is_float else on_integers)(*values)


_arithmetic(operator.add, "fadd", "add")
_arithmetic(operator.sub, "fsub", "sub")
_arithmetic(operator.mul, "fmul", "mul")
_arithmetic(operator.truediv, "fdiv", "sdiv")


@intrinsic
def if_greater(typer: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane. A NaN is never greater."""

    def emit(builder: Any, _: Any, x: Any, y: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", x, y), yes, no)

    return _emits(then, (left, right, then, otherwise), emit)


@intrinsic
def any_differ(typer: Any, left: Any, right: Any) -> Any:
    """A NaN differs from everything, itself included."""

    def emit(builder: Any, _: Any, x: Any, y: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_unordered("!=", x, y), ir.IntType(left.lanes))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return _emits(types.boolean, (left, right), emit)


@intrinsic
def exp_of_nonpositive(typer: Any, power: Any) -> Any:
    """`exp`, by a polynomial after halving. Gives 0 for NaN and for what could not change a sum of 1."""
    bits, mantissa, degree, lowest = (
        (32, 23, 6, -40.0) if power.dtype.bitwidth == 32 else (64, 52, 12, -300.0)
    )

    def emit(builder: Any, vector: Any, x: Any) -> Any:
        def every(value: float) -> Any:
            return vector([value] * vector.count)

        def multiply_add(a: Any, b: Any, c: Any) -> Any:
            return _call(builder, "llvm.fmuladd.{}", vector, vector, a, b, c)

        # Adding this rounds to an integer, and leaves it in the low bits with the exponent's bias added.
        rounder = every(1.5 * 2.0**mantissa + 2 ** (bits - mantissa - 2) - 1)
        rounded = multiply_add(x, every(1 / math.log(2)), rounder)
        rest = multiply_add(builder.fsub(rounded, rounder), every(-math.log(2)), x)
        series = every(1 / math.factorial(degree))
        for order in reversed(range(degree)):
            series = multiply_add(series, rest, every(1 / math.factorial(order)))
        integers = ir.VectorType(ir.IntType(bits), vector.count)
        exponent = builder.shl(builder.bitcast(rounded, integers), integers([mantissa] * vector.count))
        value = builder.fmul(series, builder.bitcast(exponent, vector))
        return builder.select(builder.fcmp_ordered(">", x, every(lowest)), value, every(0.0))

    return _emits(power, (power,), emit)


@intrinsic(prefer_literal=True)
def block_maximum(typer: Any, height: Any, width: Any, lanes_over: Any, tracked: Any, arguments: Any) -> Any:
    """The inner loop: a block of running maxima, held in registers across all taps of the window.

    Row `r`, column `c` maximises `pixels[positions[c] + tap_offsets[t]]` plus tap `t` of the weights at
    `weight_rows[r]`, and is stored at `r * row_step + places[c]`. What is not a vector is broadcast.
    A NaN sum never wins, which is what skips a `-inf` tap over an infinite pixel.
    """
    constants = (height, width, lanes_over, tracked)
    rows, columns, mode, track = (constant.literal_value for constant in constants)
    pixel_vectors, weight_vectors = mode != "outputs", mode != "pixels"
    lanes = _vector_of(arguments[0].dtype).lanes

    def emit(builder: Any, *values: Any) -> None:
        pixels, positions, tap_offsets, taps, weights, weight_rows, best, winners, places, row_step = (
            cgutils.unpack_tuple(builder, values[-1])
        )
        floats = ir.VectorType(pixels.type.pointee, lanes)
        numbers = ir.VectorType(ir.IntType(VECTOR_BYTES * 8 // lanes), lanes)

        def entry(table: Any, index: Any) -> Any:
            return builder.load(builder.gep(table, [index]))

        def fetch(start: Any, offset: Any, as_vector: bool) -> Any:
            if as_vector:
                return builder.load(_at(builder, start, offset, floats), align=1)
            return _splat(builder, entry(start, offset), lanes)

        corners = [builder.gep(pixels, [entry(positions, _I64(column))]) for column in range(columns)]
        elements = [builder.gep(weights, [entry(weight_rows, _I64(row))]) for row in range(rows)]
        cells = [(row, column) for row in range(rows) for column in range(columns)]
        maxima = {cell: cgutils.alloca_once_value(builder, floats([-math.inf] * lanes)) for cell in cells}
        leaders = {cell: cgutils.alloca_once_value(builder, numbers([-1] * lanes)) for cell in cells}
        counter = cgutils.alloca_once_value(builder, numbers(None))
        with cgutils.for_range(builder, taps) as loop:
            offset, tap = entry(tap_offsets, loop.index), builder.load(counter)
            seen = [fetch(corner, offset, pixel_vectors) for corner in corners]
            for row, element in enumerate(elements):
                height = fetch(
                    element, builder.mul(loop.index, _I64(lanes if weight_vectors else 1)), weight_vectors
                )
                for column, pixel in enumerate(seen):
                    value, so_far = builder.fadd(pixel, height), builder.load(maxima[row, column])
                    better = builder.fcmp_ordered(">", value, so_far)
                    builder.store(builder.select(better, value, so_far), maxima[row, column])
                    leader = leaders[row, column]
                    builder.store(builder.select(better, tap, builder.load(leader)), leader)
            builder.store(builder.add(tap, numbers([1] * lanes)), counter)

        stored = ir.VectorType(winners.type.pointee, lanes)
        for row, column in cells:
            place = builder.add(builder.mul(row_step, _I64(row)), entry(places, _I64(column)))
            builder.store(builder.load(maxima[row, column]), _at(builder, best, place, floats), align=1)
            if track:
                leader = builder.trunc(builder.load(leaders[row, column]), stored)
                builder.store(leader, _at(builder, winners, place, stored), align=1)

    return _emits(types.void, (*constants, arguments), emit)
