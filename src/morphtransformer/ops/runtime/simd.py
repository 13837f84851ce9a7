"""SIMD registers as Numba values. Loop vectorisers cannot keep a block of running maxima in registers."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

FEATURES = config.CPU_FEATURES if config.CPU_FEATURES is not None else codegen.get_host_cpu_features()
WIDE = "+avx512f" in FEATURES  # 32 registers of 64 bytes; otherwise room for 16 of 32 bytes
VECTOR_BYTES = 64 if WIDE else 32

I32, I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype} x {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager[vector.dtype].get_value_type(), vector.lanes))


def _value_type(dtype: Any) -> Any:
    """NumPy has no bfloat16, so memory of uint16 stands for it. It is read and written as float32."""
    return types.float32 if dtype == types.uint16 else dtype


def _shaped(like: Any, element: Any) -> Any:
    return ir.VectorType(element, like.count) if isinstance(like, ir.VectorType) else element


def _every(kind: Any, number: int) -> Any:
    return kind([number] * kind.count if isinstance(kind, ir.VectorType) else number)


def widened(builder: Any, stored: Any, start: Any) -> Any:
    if start.dtype != types.uint16:
        return stored
    bits = builder.zext(stored, _shaped(stored.type, I32))
    return builder.bitcast(builder.shl(bits, _every(bits.type, 16)), _shaped(stored.type, ir.FloatType()))


def narrowed(builder: Any, value: Any, start: Any) -> Any:
    """Rounds to the nearest, and to even on a tie. A NaN here came from bfloat16, so it has no low bits to carry."""
    if start.dtype != types.uint16:
        return value
    bits = builder.bitcast(value, _shaped(value.type, I32))
    odd = builder.and_(builder.lshr(bits, _every(bits.type, 16)), _every(bits.type, 1))
    rounded = builder.add(builder.add(bits, odd), _every(bits.type, 0x7FFF))
    return builder.trunc(builder.lshr(rounded, _every(bits.type, 16)), _shaped(value.type, ir.IntType(16)))


def vector_of(dtype: Any) -> Vector:
    """Small integers get no more lanes than float32, whose winners they are."""
    return Vector(_value_type(dtype), VECTOR_BYTES * 8 // max(dtype.bitwidth, 32))


def emits(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """An intrinsic's answer: its signature, and `emit(builder, result's LLVM type, *values)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = emit(builder, context.get_value_type(result), *values)
        return context.get_dummy_value() if result is types.void else value

    return result(*arguments), generate


def apart(always: bool) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives `emit(builder, *the last argument's values)` a function of its own, `always` or if there are 16 registers.

    Inlined or unrolled, a loop would lose its registers to the constants of the kernel around it.
    """

    def call(emit: Callable[..., None], builder: Any, _: Any, *values: Any) -> None:
        arguments = cgutils.unpack_tuple(builder, values[-1])
        if WIDE and not always:
            return emit(builder, *arguments)
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
        function = ir.Function(builder.module, kind, builder.module.get_unique_name("inner_loop"))
        function.linkage = "internal"
        function.attributes.add("noinline")
        function.attributes.add("optsize")
        inner = ir.IRBuilder(function.append_basic_block())
        emit(inner, *function.args)
        inner.ret_void()
        builder.call(function, arguments)

    return lambda emit: functools.partial(call, emit)


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    empty = ir.VectorType(scalar.type, lanes)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, I32(0)), empty, ir.VectorType(I32, lanes)(None))


def vector_at(builder: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), vector.as_pointer())


def call_llvm(builder: Any, name: str, vector: Any, result: Any, *arguments: Any) -> Any:
    element = {"float": "f32", "double": "f64"}.get(str(vector.element), str(vector.element))
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name.format(f"v{vector.count}{element}"))
    return builder.call(function, arguments)


def opaque(builder: Any, value: Any) -> Any:
    """The same value, but the optimiser cannot see where it came from."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], side_effect=False)


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    numbers = ir.VectorType(I32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, broadcast(builder, builder.trunc(count, I32), lanes))


def emit_store(builder: Any, vector: Any, target: Any, count: Any = None) -> None:
    """Of the first `count` lanes, or of all."""
    if count is None:
        builder.store(vector, target, align=1)
    else:
        mask = _first_lanes(builder, count, vector.type.count)
        call_llvm(builder, "llvm.masked.store.{}.p0", vector.type, ir.VoidType(), vector, target, I32(1), mask)


def emit_prefetch(builder: Any, place: Any) -> None:
    signature = ir.FunctionType(ir.VoidType(), [place.type, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [place, I32(0), I32(2), I32(1)])


@intrinsic
def item_bytes(typer: Any, start: Any) -> Any:
    return emits(types.int64, (start,), lambda *_: I64(start.dtype.bitwidth // 8))


@intrinsic
def pointer(typer: Any, address: Any, dtype: Any) -> Any:
    """`dtype` is a NumPy type, or a pointer whose type to take."""
    return emits(types.CPointer(dtype.dtype), (types.int64, dtype), lambda b, to, at, _: b.inttoptr(at, to))


@intrinsic
def record_at(typer: Any, address: Any, dtype: Any) -> Any:
    return emits(dtype.dtype, (types.int64, dtype), lambda b, to, at, _: b.inttoptr(at, to))


@intrinsic
def shifted(typer: Any, start: Any, offset: Any) -> Any:
    return emits(start, (start, types.int64), lambda b, _, at, by: b.gep(at, [by]))


@intrinsic
def advanced(typer: Any, start: Any, offset: Any) -> Any:
    """`shifted`, for an unrolled loop: keeps one running pointer, where the optimiser would spill several."""
    return emits(start, (start, types.int64), lambda b, _, at, by: opaque(b, b.gep(at, [by])))


@intrinsic
def prefetch(typer: Any, start: Any, offset: Any) -> Any:
    """Start bringing an address, valid or not, into the second-level cache."""

    def emit(builder: Any, _: Any, at: Any, by: Any) -> None:
        emit_prefetch(builder, builder.bitcast(builder.gep(at, [by]), cgutils.voidptr_t))

    return emits(types.void, (start, types.int64), emit)


@intrinsic
def lane_count(typer: Any, start: Any) -> Any:
    """Hidden from the optimiser, which would unroll loops that mostly run once or twice."""
    return emits(types.int64, (start,), lambda builder, *_: opaque(builder, I64(vector_of(start.dtype).lanes)))


@intrinsic
def splat(typer: Any, scalar: Any) -> Any:
    return emits(vector_of(scalar), (scalar,), lambda b, vector, value: broadcast(b, value, vector.count))


@intrinsic
def read(typer: Any, start: Any, offset: Any) -> Any:
    def emit(builder: Any, _: Any, at: Any, by: Any) -> Any:
        return widened(builder, builder.load(builder.gep(at, [by])), start)

    return emits(_value_type(start.dtype), (start, types.int64), emit)


@intrinsic
def write(typer: Any, start: Any, offset: Any, value: Any) -> Any:
    def emit(builder: Any, _: Any, at: Any, by: Any, scalar: Any) -> None:
        builder.store(narrowed(builder, scalar, start), builder.gep(at, [by]))

    return emits(types.void, (start, types.int64, _value_type(start.dtype)), emit)


@intrinsic
def load(typer: Any, start: Any, offset: Any) -> Any:
    def emit(builder: Any, vector: Any, at: Any, by: Any) -> Any:
        source = vector_at(builder, at, by, _shaped(vector, at.type.pointee))
        return widened(builder, builder.load(source, align=1), start)

    return emits(vector_of(start.dtype), (start, types.int64), emit)


@intrinsic
def store(typer: Any, start: Any, offset: Any, value: Any) -> Any:
    def emit(builder: Any, _: Any, at: Any, by: Any, vector: Any) -> None:
        stored = narrowed(builder, vector, start)
        builder.store(stored, vector_at(builder, at, by, stored.type), align=1)

    return emits(types.void, (start, types.int64, value), emit)


@intrinsic
def load_first(typer: Any, start: Any, offset: Any, count: Any) -> Any:
    """Touch only `count` elements; the other lanes are zero."""

    def emit(builder: Any, vector: Any, at: Any, by: Any, lanes: Any) -> Any:
        kind = _shaped(vector, at.type.pointee)
        arguments = (vector_at(builder, at, by, kind), I32(1), _first_lanes(builder, lanes, kind.count), kind(None))
        return widened(builder, call_llvm(builder, "llvm.masked.load.{}.p0", kind, kind, *arguments), start)

    return emits(vector_of(start.dtype), (start, types.int64, types.int64), emit)


@intrinsic
def store_first(typer: Any, start: Any, offset: Any, value: Any, count: Any) -> Any:
    def emit(builder: Any, _: Any, at: Any, by: Any, vector: Any, lanes: Any) -> None:
        stored = narrowed(builder, vector, start)
        emit_store(builder, stored, vector_at(builder, at, by, stored.type), lanes)

    return emits(types.void, (start, types.int64, value, types.int64), emit)


@intrinsic
def store_up_to(typer: Any, start: Any, offset: Any, value: Any, count: Any) -> Any:
    """`store_first`, where most registers are whole: some CPUs are slow with a mask."""

    def emit(builder: Any, _: Any, at: Any, by: Any, vector: Any, lanes: Any) -> None:
        target = vector_at(builder, at, by, vector.type)
        with builder.if_else(builder.icmp_signed(">=", lanes, I64(vector.type.count))) as branches:
            for branch, first in zip(branches, (None, lanes), strict=True):
                with branch:
                    emit_store(builder, vector, target, first)

    return emits(types.void, (start, types.int64, value, types.int64), emit)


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

    return emits(then, (left, right, then, otherwise), emit)


@intrinsic
def if_equal(typer: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, _: Any, x: Any, y: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.fcmp_ordered("==", x, y), yes, no)

    return emits(then, (left, right, then, otherwise), emit)


@intrinsic
def transpose_square(typer: Any, target: Any, target_pitch: Any, source: Any, source_pitch: Any) -> Any:
    """Of as many rows as a register has lanes. Each stage swaps one bit of the row's number with the lane's."""
    lanes = vector_of(source.dtype).lanes

    def emit(builder: Any, _: Any, into: Any, into_pitch: Any, start: Any, pitch: Any) -> None:
        def row_at(first: Any, step: Any, row: int) -> Any:
            return vector_at(builder, first, builder.mul(step, I64(row)), ir.VectorType(start.type.pointee, lanes))

        rows = [builder.load(row_at(start, pitch, row), align=1) for row in range(lanes)]
        for bit in (1 << power for power in range(lanes.bit_length() - 1)):
            low = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
            picks = ir.VectorType(I32, lanes)(low), ir.VectorType(I32, lanes)([pick + bit for pick in low])
            rows = [builder.shuffle_vector(rows[r & ~bit], rows[r | bit], picks[bool(r & bit)]) for r in range(lanes)]
        for row, values in enumerate(rows):
            builder.store(values, row_at(into, into_pitch, row), align=1)

    return emits(types.void, (target, types.int64, source, types.int64), emit)


def _any(builder: Any, mask: Any) -> Any:
    bits = builder.bitcast(mask, ir.IntType(mask.type.count))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _is_nan(builder: Any, vector: Any) -> Any:
    if isinstance(vector.type.element, ir.IntType):
        return ir.VectorType(ir.IntType(1), vector.type.count)(None)
    return builder.fcmp_unordered("uno", vector, vector)


@intrinsic
def any_nan(typer: Any, values: Any) -> Any:
    return emits(types.boolean, (values,), lambda b, _, x: _any(b, _is_nan(b, x)))


@intrinsic
def keep_nan(typer: Any, probe: Any, values: Any) -> Any:
    """`probe`, but NaN wherever `values` is."""
    return emits(probe, (probe, values), lambda b, _, kept, x: b.select(_is_nan(b, x), x, kept))


def emit_across_lanes(builder: Any, x: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Combines a vector's two halves, and so on until one lane is left."""
    while (half := x.type.count // 2) > 0:
        picks = (ir.VectorType(I32, half)(list(range(first, first + half))) for first in (0, half))
        x = combine(*(builder.shuffle_vector(x, x, pick) for pick in picks))
    return builder.extract_element(x, I32(0))


@intrinsic
def sum_of_lanes(typer: Any, values: Any) -> Any:
    return emits(values.dtype, (values,), lambda b, _, x: emit_across_lanes(b, x, b.fadd))


@intrinsic
def log(typer: Any, values: Any) -> Any:
    return emits(values, (values,), lambda b, vector, x: call_llvm(b, "llvm.log.{}", vector, vector, x))


@intrinsic
def exp_of_nonpositive(typer: Any, power: Any) -> Any:
    """`exp`, by a polynomial after halving. Gives 0 for NaN and for what could not change a sum of 1."""
    bits, mantissa, degree, lowest = (32, 23, 6, -40.0) if power.dtype.bitwidth == 32 else (64, 52, 12, -300.0)

    def emit(builder: Any, vector: Any, x: Any) -> Any:
        def every(value: float) -> Any:
            return vector([value] * vector.count)

        def multiply_add(a: Any, b: Any, c: Any) -> Any:
            return call_llvm(builder, "llvm.fmuladd.{}", vector, vector, a, b, c)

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

    return emits(power, (power,), emit)
