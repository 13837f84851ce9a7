"""The innermost loops, unrolled into LLVM so that their running values stay in registers."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic

from ...runtime.simd import I64, VECTOR_BYTES, WIDE, broadcast, call_llvm, emits, opaque, vector_at, vector_of

# These add and take maxima on the same two ports. `x * 1 + w` is exact, and runs on the other two.
_ADD_BY_MULTIPLYING = (config.CPU_NAME or binding.get_host_cpu_name()) in ("znver3", "znver5")


def _apart(emit: Callable[..., None]) -> Callable[..., None]:
    """Gives `emit(builder, *the last argument's values)` a function of its own, where there are only 16 registers.

    Inlined or unrolled, a loop would lose them to the constants of the kernel around it.
    """

    def call(builder: Any, _: Any, *values: Any) -> None:
        arguments = cgutils.unpack_tuple(builder, values[-1])
        if WIDE:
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

    return call


@intrinsic(prefer_literal=True)
def block_maximum(typer: Any, height: Any, width: Any, lanes_over: Any, tracked: Any, arguments: Any) -> Any:
    """The inner loop, for each block of some `vectors`: running maxima, held in registers across all the taps.

    Row `r`, column `c` maximises `pixels[positions[c] + tap_offsets[t]]` plus tap `t` of the weights at
    `weight_rows[r]`, and is stored at `r * row_step + places[c]`. What is not a vector is broadcast.
    A NaN sum never wins, which is what skips a `-inf` tap over an infinite pixel.
    """
    constants = (height, width, lanes_over, tracked)
    rows, columns, mode, track = (constant.literal_value for constant in constants)
    pixel_vectors, weight_vectors = mode != "outputs", mode != "pixels"
    lanes = vector_of(arguments[3].dtype).lanes

    @_apart
    def emit(builder: Any, positions: Any, places: Any, vectors: Any, *others: Any) -> None:
        with cgutils.for_range_slice(builder, I64(0), vectors, I64(columns)) as (first, _):
            emit_block(builder, builder.gep(positions, [first]), builder.gep(places, [first]), *others)

    def emit_block(builder: Any, positions: Any, places: Any, *others: Any) -> None:
        pixels, tap_offsets, taps, weights, weight_rows, best, winners, row_step = others
        floats = ir.VectorType(pixels.type.pointee, lanes)
        numbers = ir.VectorType(ir.IntType(VECTOR_BYTES * 8 // lanes), lanes)

        def entry(table: Any, index: Any) -> Any:
            return builder.load(builder.gep(table, [index]))

        def fetch(start: Any, offset: Any, as_vector: bool) -> Any:
            if as_vector:
                return builder.load(vector_at(builder, start, offset, floats), align=1)
            return broadcast(builder, entry(start, offset), lanes)

        one = broadcast(builder, builder.sitofp(opaque(builder, I64(1)), floats.element), lanes)

        def add(pixel: Any, height: Any) -> Any:
            if _ADD_BY_MULTIPLYING:
                return call_llvm(builder, "llvm.fmuladd.{}", floats, floats, pixel, one, height)
            return builder.fadd(pixel, height)

        # Loads wait for the addresses of earlier stores on many machines, so all tables are read first.
        targets = [entry(places, I64(column)) for column in range(columns)]
        corners = [builder.gep(pixels, [entry(positions, I64(column))]) for column in range(columns)]
        elements = [builder.gep(weights, [entry(weight_rows, I64(row))]) for row in range(rows)]
        cells = [(row, column) for row in range(rows) for column in range(columns)]
        maxima = {cell: cgutils.alloca_once_value(builder, floats([-math.inf] * lanes)) for cell in cells}
        leaders = {cell: cgutils.alloca_once_value(builder, numbers([-1] * lanes)) for cell in cells}
        counter = cgutils.alloca_once_value(builder, numbers(None))
        with cgutils.for_range(builder, taps) as loop:
            offset, tap = entry(tap_offsets, loop.index), builder.load(counter)
            seen = [fetch(corner, offset, pixel_vectors) for corner in corners]
            for row, element in enumerate(elements):
                height = fetch(element, builder.mul(loop.index, I64(lanes if weight_vectors else 1)), weight_vectors)
                for column, pixel in enumerate(seen):
                    value, so_far = add(pixel, height), builder.load(maxima[row, column])
                    better = builder.fcmp_ordered(">", value, so_far)
                    builder.store(builder.select(better, value, so_far), maxima[row, column])
                    leader = leaders[row, column]
                    builder.store(builder.select(better, tap, builder.load(leader)), leader)
            builder.store(builder.add(tap, numbers([1] * lanes)), counter)

        stored = ir.VectorType(winners.type.pointee, lanes)
        for row, column in cells:
            place = builder.add(builder.mul(row_step, I64(row)), targets[column])
            builder.store(builder.load(maxima[row, column]), vector_at(builder, best, place, floats), align=1)
            if track:
                leader = builder.trunc(builder.load(leaders[row, column]), stored)
                builder.store(leader, vector_at(builder, winners, place, stored), align=1)

    return emits(types.void, (*constants, arguments), emit)


@intrinsic(prefer_literal=True)
def route_tile(typer: Any, tap_count: Any, is_pooling: Any, arguments: Any) -> Any:
    """Sends a tile's gradients to the pixels that won them. Returns what flowed through each tap."""
    taps, pooling, vector = tap_count.literal_value, is_pooling.literal_value, vector_of(arguments[0].dtype)

    def emit(builder: Any, result_type: Any, *values: Any) -> Any:
        grads, winners, positions, masks, vectors, tap_offsets, result = cgutils.unpack_tuple(builder, values[-1])
        floats, numbers = result_type.element, ir.VectorType(winners.type.pointee, vector.lanes)
        order = range(taps) if pooling else reversed(range(taps))  # a mirrored window starts at the last tap
        offsets = [builder.load(builder.gep(tap_offsets, [I64(tap)])) for tap in order]
        flows = [cgutils.alloca_once_value(builder, floats(None)) for _ in range(taps)]
        with cgutils.for_range(builder, vectors) as loop:
            position, bits = (builder.load(builder.gep(table, [loop.index])) for table in (positions, masks))
            bits = builder.trunc(bits, ir.IntType(vector.lanes))
            mask, total = builder.bitcast(bits, ir.VectorType(ir.IntType(1), vector.lanes)), floats(None)
            for tap, (offset, flow) in enumerate(zip(offsets, flows, strict=True)):
                place = builder.add(position, offset)
                source = position if pooling else place
                winner = builder.load(vector_at(builder, winners, source, numbers), align=1)
                won = builder.and_(mask, builder.icmp_signed("==", winner, numbers([tap] * vector.lanes)))
                grad = builder.load(vector_at(builder, grads, source, floats), align=1)
                grad = builder.select(won, grad, floats(None))
                builder.store(builder.fadd(builder.load(flow), grad), flow)
                if pooling:
                    target = vector_at(builder, result, place, floats)
                    builder.store(builder.fadd(builder.load(target, align=1), grad), target, align=1)
                else:
                    total = builder.fadd(total, grad)
            if not pooling:
                builder.store(total, vector_at(builder, result, position, floats), align=1)
        return cgutils.pack_array(builder, [builder.load(flow) for flow in flows])

    return emits(types.UniTuple(vector, taps), (tap_count, is_pooling, arguments), emit)
