"""The sieve's instructions. A block of outputs is one vector, which LLVM spreads over as many registers as it needs."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...runtime.products import LANES, emit_element, emit_load
from ...runtime.simd import I64, Vector, apart, broadcast, call_llvm, emit_across_lanes, emits, vector_at
from ..window import NO_WINNER
from .sieve_plan import WORD


@intrinsic(prefer_literal=True)
def block_of(typer: Any, value: Any, lanes: Any) -> Any:
    vector = Vector(types.float32, lanes.literal_value)
    return emits(vector, (types.float32, lanes), lambda b, kind, scalar, _: broadcast(b, scalar, kind.count))


@intrinsic
def candidate(typer: Any, like: Any, value: Any, rows: Any, row: Any) -> Any:
    """`value` plus one of the `rows`, which are each as long as `like`."""

    def emit(builder: Any, kind: Any, _: Any, scalar: Any, start: Any, number: Any) -> Any:
        heights = builder.load(vector_at(builder, start, builder.mul(number, I64(kind.count)), kind), align=1)
        return builder.fadd(broadcast(builder, scalar, kind.count), heights)

    return emits(like, (like, types.float32, rows, types.int64), emit)


@intrinsic
def lane_numbers(typer: Any) -> Any:
    return emits(Vector(types.float32, LANES), (), lambda _, kind: kind(list(range(LANES))))


@intrinsic
def least_lane(typer: Any, values: Any) -> Any:
    """None may be NaN."""

    def emit(builder: Any, _: Any, x: Any) -> Any:
        def lesser(low: Any, high: Any) -> Any:
            return builder.select(builder.fcmp_ordered("<", low, high), low, high)

        return emit_across_lanes(builder, x, lesser)

    return emits(values.dtype, (values,), emit)


@intrinsic
def no_winners(typer: Any, like: Any) -> Any:
    return emits(Vector(types.int32, like.lanes), (like,), lambda _, kind, __: kind([NO_WINNER] * kind.count))


@intrinsic
def next_winners(typer: Any, winners: Any, best: Any, values: Any, index: Any) -> Any:
    """After the tap at `index` gave `values`. Taps come in any order, and the lowest wins a tie."""

    def emit(builder: Any, kind: Any, earlier: Any, highest: Any, found: Any, number: Any) -> Any:
        own = broadcast(builder, number, kind.count)
        lowest = call_llvm(builder, "llvm.smin.{}", kind, kind, earlier, own)
        kept = builder.select(builder.fcmp_ordered("==", found, highest), lowest, earlier)
        return builder.select(builder.fcmp_ordered(">", found, highest), own, kept)

    return emits(winners, (winners, best, values, types.int32), emit)


@intrinsic
def store_winners(typer: Any, integers: Any, offset: Any, winners: Any) -> Any:
    def emit(builder: Any, _: Any, start: Any, at: Any, wide: Any) -> None:
        stored = builder.trunc(wide, ir.VectorType(start.type.pointee, wide.type.count))
        builder.store(stored, vector_at(builder, start, at, stored.type), align=1)

    return emits(types.void, (integers, types.int64, winners), emit)


@intrinsic
def mark_reaching(typer: Any, arguments: Any) -> Any:
    """For `count` windows, `step` apart: sets a bit for each tap whose pixel and ceiling reach the window's bound."""

    @apart(always=True)
    def emit(builder: Any, marks: Any, words: Any, count: Any, frame: Any, step: Any, *tables: Any) -> None:
        bounds, tap_offsets, ceilings = tables
        bits = ir.IntType(LANES)
        with cgutils.for_range(builder, words) as word:
            taps = [builder.add(builder.mul(word.index, I64(WORD)), I64(lane)) for lane in range(0, WORD, LANES)]
            starts = [builder.gep(frame, [emit_element(builder, tap_offsets, tap)]) for tap in taps]
            tops = [emit_load(builder, ceilings, tap) for tap in taps]
            with cgutils.for_range(builder, count) as window:
                bound = broadcast(builder, emit_element(builder, bounds, window.index), LANES)
                own = builder.gep(marks, [builder.add(builder.mul(window.index, words), word.index)])
                for part, (start, top) in enumerate(zip(starts, tops, strict=True)):
                    sums = builder.fadd(emit_load(builder, start, builder.mul(window.index, step)), top)
                    mask = builder.bitcast(builder.fcmp_ordered(">=", sums, bound), bits)
                    builder.store(mask, builder.gep(builder.bitcast(own, bits.as_pointer()), [I64(part)]))

    return emits(types.void, (arguments,), emit)


@intrinsic
def count_bits(typer: Any, bits: Any) -> Any:
    return emits(types.int64, (types.int64,), lambda b, _, x: b.ctpop(x))


@intrinsic
def lowest_bit(typer: Any, bits: Any) -> Any:
    return emits(types.int64, (types.int64,), lambda b, _, x: b.cttz(x, cgutils.true_bit))
