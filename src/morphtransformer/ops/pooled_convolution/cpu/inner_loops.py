"""The loops that hold a block of sums in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...runtime.simd import I64, Vector, apart, broadcast, call_llvm, emits, vector_at
from .backward_plan import MOST_REGISTERS
from .forward_plan import BLOCK, TILE
from .frames import LANES

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_BYTES = ir.VectorType(ir.IntType(8), LANES)


def _element(builder: Any, start: Any, offset: Any) -> Any:
    return builder.load(builder.gep(start, [offset]))


def _load(builder: Any, start: Any, offset: Any) -> Any:
    return builder.load(vector_at(builder, start, offset, _FLOATS), align=1)


def _store(builder: Any, start: Any, offset: Any, values: Any) -> None:
    builder.store(values, vector_at(builder, start, offset, _FLOATS), align=1)


def _zeros(builder: Any, count: int) -> list[Any]:
    return [cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in range(count)]


def _multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return call_llvm(builder, "llvm.fmuladd.{}", _FLOATS, _FLOATS, left, right, addend)


def _add_product(builder: Any, total: Any, left: Any, right: Any) -> None:
    builder.store(_multiply_add(builder, left, right, builder.load(total)), total)


def _convolve(
    builder: Any, registers: int, products: Any, frame: Any, offsets: Any, filters: Any, rows: Any, run: Any, pitch: Any
) -> None:
    corners = [builder.gep(frame, [_element(builder, offsets, I64(number))]) for number in range(TILE)]
    sums = [_zeros(builder, BLOCK // LANES) for _ in corners]
    running = cgutils.alloca_once_value(builder, filters)
    with cgutils.for_range(builder, rows) as row:
        start = builder.mul(row.index, pitch)
        with cgutils.for_range_slice(builder, start, builder.add(start, run), I64(1)) as (x, _):
            at = builder.load(running)
            weights = [_load(builder, at, I64(half * LANES)) for half in range(registers)]
            builder.store(builder.gep(at, [I64(BLOCK)]), running)
            for corner, totals in zip(corners, sums, strict=True):
                value = broadcast(builder, _element(builder, corner, x), LANES)
                for total, weight in zip(totals[:registers], weights, strict=True):
                    _add_product(builder, total, value, weight)
    for number, totals in enumerate(sums):
        for half, total in enumerate(totals):
            _store(builder, products, I64(number * BLOCK + half * LANES), builder.load(total))


@intrinsic
def convolve_tile(typer: Any, arguments: Any) -> Any:
    """A `BLOCK` of channels for a `TILE` of places in the frame.

    `arguments` are the number of channels that are left, and then those of `_convolve` from `products` on.
    """

    @apart(always=True)
    def emit(builder: Any, channels: Any, *values: Any) -> None:
        with builder.if_else(builder.icmp_signed(">", channels, I64(LANES))) as branches:
            for branch, registers in zip(branches, (2, 1), strict=True):
                with branch:
                    _convolve(builder, registers, *values)

    return emits(types.void, (arguments,), emit)


def _follow(
    builder: Any, registers: int, places: Any, flows: Any, count: Any, offsets: Any, frame: Any, sums: Any,
    spread: tuple[Any, Any] | None,
) -> None:  # fmt: skip
    reaches = [_element(builder, offsets, I64(number)) for number in range(registers)]
    totals = _zeros(builder, registers)
    weights = [_load(builder, spread[1], I64(number * LANES)) for number in range(registers)] if spread else []
    with cgutils.for_range_slice(builder, I64(0), builder.mul(count, I64(LANES)), I64(LANES)) as (at, _):
        place = builder.sext(_element(builder, places, at), I64)
        flow = broadcast(builder, _element(builder, flows, at), LANES)
        patch = builder.gep(frame, [place])
        for total, reach in zip(totals, reaches, strict=True):
            _add_product(builder, total, flow, _load(builder, patch, reach))
        if spread:
            patch = builder.gep(spread[0], [place])
            for weight, reach in zip(weights, reaches, strict=True):
                _store(builder, patch, reach, _multiply_add(builder, flow, weight, _load(builder, patch, reach)))
    for number, total in enumerate(totals):
        at = I64(number * LANES)
        _store(builder, sums, at, builder.fadd(_load(builder, sums, at), builder.load(total)))


@intrinsic
def follow_winners(typer: Any, arguments: Any) -> Any:
    """For some registers of one filter, and `count` outputs whose `places` and `flows` are a register apart.

    Adds each winning patch of the image to the filter's `sums`, and the filter to that patch of any `frame_sums`.
    """

    @apart(always=True)
    def emit(builder: Any, wanted: Any, *values: Any) -> None:
        places, flows, count, offsets, frame, sums, frame_sums, weights = values
        for registers in range(1, MOST_REGISTERS + 1):
            with (
                builder.if_then(builder.icmp_signed("==", wanted, I64(registers))),
                builder.if_else(cgutils.is_null(builder, frame_sums)) as branches,
            ):
                for branch, spread in zip(branches, (None, (frame_sums, weights)), strict=True):
                    with branch:
                        _follow(builder, registers, places, flows, count, offsets, frame, sums, spread)

    return emits(types.void, (arguments,), emit)


@intrinsic
def store_taps(typer: Any, winners: Any, offset: Any, taps: Any) -> Any:
    """Winners are floats in registers, and bytes in memory."""

    def emit(builder: Any, _: Any, start: Any, at: Any, values: Any) -> None:
        builder.store(builder.fptosi(values, _BYTES), vector_at(builder, start, at, _BYTES), align=1)

    return emits(types.void, (winners, types.int64, taps), emit)


@intrinsic
def load_taps(typer: Any, winners: Any, offset: Any) -> Any:
    def emit(builder: Any, _: Any, start: Any, at: Any) -> Any:
        return builder.sitofp(builder.load(vector_at(builder, start, at, _BYTES), align=1), _FLOATS)

    return emits(Vector(types.float32, LANES), (winners, types.int64), emit)
