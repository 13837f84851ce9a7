"""Multiplying a tile of pixels by a block of filters, with the sums in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .simd import I64, VECTOR_BYTES, WIDE, apart, broadcast, call_llvm, emits, vector_at

LANES = VECTOR_BYTES // 4
BLOCK = 2 * LANES  # output channels that are multiplied together,
TILE = 8 if WIDE else 6  # for so many pixels

FLOATS = ir.VectorType(ir.FloatType(), LANES)


def emit_element(builder: Any, start: Any, offset: Any) -> Any:
    return builder.load(builder.gep(start, [offset]))


def emit_load(builder: Any, start: Any, offset: Any) -> Any:
    return builder.load(vector_at(builder, start, offset, FLOATS), align=1)


def emit_floats(builder: Any, start: Any, offset: Any, values: Any) -> None:
    builder.store(values, vector_at(builder, start, offset, FLOATS), align=1)


def emit_zeros(builder: Any, count: int) -> list[Any]:
    return [cgutils.alloca_once_value(builder, FLOATS(None)) for _ in range(count)]


def emit_multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return call_llvm(builder, "llvm.fmuladd.{}", FLOATS, FLOATS, left, right, addend)


def emit_add_product(builder: Any, total: Any, left: Any, right: Any) -> None:
    builder.store(emit_multiply_add(builder, left, right, builder.load(total)), total)


def _multiply(
    builder: Any, registers: int, products: Any, frame: Any, offsets: Any, filters: Any, rows: Any, run: Any, pitch: Any
) -> None:
    corners = [builder.gep(frame, [emit_element(builder, offsets, I64(number))]) for number in range(TILE)]
    sums = [emit_zeros(builder, BLOCK // LANES) for _ in corners]
    running = cgutils.alloca_once_value(builder, filters)
    with cgutils.for_range(builder, rows) as row:
        start = builder.mul(row.index, pitch)
        with cgutils.for_range_slice(builder, start, builder.add(start, run), I64(1)) as (x, _):
            at = builder.load(running)
            weights = [emit_load(builder, at, I64(half * LANES)) for half in range(registers)]
            builder.store(builder.gep(at, [I64(BLOCK)]), running)
            for corner, totals in zip(corners, sums, strict=True):
                value = broadcast(builder, emit_element(builder, corner, x), LANES)
                for total, weight in zip(totals[:registers], weights, strict=True):
                    emit_add_product(builder, total, value, weight)
    for number, totals in enumerate(sums):
        for half, total in enumerate(totals):
            emit_floats(builder, products, I64(number * BLOCK + half * LANES), builder.load(total))


@intrinsic
def multiply_tile(typer: Any, arguments: Any) -> Any:
    """A `BLOCK` of channels for a `TILE` of places in the frame.

    `arguments` are the number of channels that are left, and then those of `_multiply` from `products` on.
    """

    @apart(always=True)
    def emit(builder: Any, channels: Any, *values: Any) -> None:
        with builder.if_else(builder.icmp_signed(">", channels, I64(LANES))) as branches:
            for branch, registers in zip(branches, (2, 1), strict=True):
                with branch:
                    _multiply(builder, registers, *values)

    return emits(types.void, (arguments,), emit)
