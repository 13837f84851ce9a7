"""The backward pass's loop, which holds a filter's sums in registers, and the winners that it follows."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...runtime.products import (
    FLOATS,
    LANES,
    emit_add_product,
    emit_element,
    emit_floats,
    emit_load,
    emit_multiply_add,
    emit_zeros,
)
from ...runtime.simd import I64, Vector, apart, broadcast, emits, vector_at
from .backward_plan import MOST_REGISTERS

_BYTES = ir.VectorType(ir.IntType(8), LANES)


def _follow(
    builder: Any, registers: int, places: Any, flows: Any, count: Any, offsets: Any, frame: Any, sums: Any,
    spread: tuple[Any, Any] | None,
) -> None:  # fmt: skip
    reaches = [emit_element(builder, offsets, I64(number)) for number in range(registers)]
    totals = emit_zeros(builder, registers)
    weights = [emit_load(builder, spread[1], I64(number * LANES)) for number in range(registers)] if spread else []
    with cgutils.for_range_slice(builder, I64(0), builder.mul(count, I64(LANES)), I64(LANES)) as (at, _):
        place = builder.sext(emit_element(builder, places, at), I64)
        flow = broadcast(builder, emit_element(builder, flows, at), LANES)
        patch = builder.gep(frame, [place])
        for total, reach in zip(totals, reaches, strict=True):
            emit_add_product(builder, total, flow, emit_load(builder, patch, reach))
        if spread:
            patch = builder.gep(spread[0], [place])
            for weight, reach in zip(weights, reaches, strict=True):
                emit_floats(
                    builder, patch, reach, emit_multiply_add(builder, flow, weight, emit_load(builder, patch, reach))
                )
    for number, total in enumerate(totals):
        at = I64(number * LANES)
        emit_floats(builder, sums, at, builder.fadd(emit_load(builder, sums, at), builder.load(total)))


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
        return builder.sitofp(builder.load(vector_at(builder, start, at, _BYTES), align=1), FLOATS)

    return emits(Vector(types.float32, LANES), (winners, types.int64), emit)
