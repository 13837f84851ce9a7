"""The innermost loops, unrolled into LLVM so that their running values stay in registers."""

import math
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic

from ...runtime.simd import I64, VECTOR_BYTES, apart, broadcast, call_llvm, emits, opaque, vector_at, vector_of

LONG_RUN = 8  # taps

# These add and take maxima on the same two ports. `x * 1 + w` is exact, and runs on the other two.
_ADD_BY_MULTIPLYING = (config.CPU_NAME or binding.get_host_cpu_name()) in ("znver3", "znver5")


def _store_where(builder: Any, mask: Any, value: Any, register: Any) -> None:
    builder.store(builder.select(mask, value, builder.load(register)), register)


@intrinsic(prefer_literal=True)
def block_maximum(typer: Any, height: Any, width: Any, lanes_over: Any, taps_a_run: Any, arguments: Any) -> Any:
    """The inner loop, for each block of some `vectors`: running maxima, held in registers across all the taps.

    Row `r`, column `c` maximises `pixels[positions[c] + tap_offsets[t]]` plus tap `t` of the weights at
    `weight_rows[r]`, and is stored at `r * row_step + places[c]`. What is not a vector is broadcast.
    A NaN sum never wins, which is what skips a `-inf` tap over an infinite pixel.

    A winner is the first tap of the winning `run` of taps, and none is kept if that is 0. The last run may overlap.
    """
    constants = (height, width, lanes_over, taps_a_run)
    rows, columns, mode, run = (constant.literal_value for constant in constants)
    pixel_vectors, weight_vectors = mode != "outputs", mode != "pixels"
    lanes = vector_of(arguments[3].dtype).lanes

    @apart(always=False)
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

        def compete(tap: Any) -> None:
            offset, number = entry(tap_offsets, tap), builder.load(counter)
            seen = [fetch(corner, offset, pixel_vectors) for corner in corners]
            for row, element in enumerate(elements):
                height = fetch(element, builder.mul(tap, I64(lanes if weight_vectors else 1)), weight_vectors)
                for column, pixel in enumerate(seen):
                    value, so_far = add(pixel, height), builder.load(maxima[row, column])
                    better = builder.fcmp_ordered(">", value, so_far)
                    builder.store(builder.select(better, value, so_far), maxima[row, column])
                    if run == 1:
                        _store_where(builder, better, number, leaders[row, column])
            builder.store(builder.add(number, numbers([1] * lanes)), counter)

        with cgutils.for_range_slice(builder, I64(0), taps, I64(max(run, 1))) as (first, _):
            if run <= 1:
                compete(first)
            else:
                last = builder.sub(taps, I64(run))
                first = builder.select(builder.icmp_signed("<", first, last), first, last)
                before = {cell: builder.load(maxima[cell]) for cell in cells}
                with cgutils.for_range(builder, opaque(builder, I64(run))) as loop:
                    compete(builder.add(first, loop.index))
                number = broadcast(builder, builder.trunc(first, numbers.element), lanes)
                for cell in cells:
                    better = builder.fcmp_ordered(">", builder.load(maxima[cell]), before[cell])
                    _store_where(builder, better, number, leaders[cell])

        stored = ir.VectorType(winners.type.pointee, lanes)
        for row, column in cells:
            place = builder.add(builder.mul(row_step, I64(row)), targets[column])
            builder.store(builder.load(maxima[row, column]), vector_at(builder, best, place, floats), align=1)
            if run:
                leader = builder.trunc(builder.load(leaders[row, column]), stored)
                builder.store(leader, vector_at(builder, winners, place, stored), align=1)

    return emits(types.void, (*constants, arguments), emit)


@intrinsic(prefer_literal=True)
def first_reaching(typer: Any, taps_a_run: Any, arguments: Any) -> Any:
    """Which tap of a run is the first whose `pixels[offsets[t]] + weights[t * step]` is `most`."""
    run = taps_a_run.literal_value

    def emit(builder: Any, _: Any, *values: Any) -> Any:
        pixels, offsets, weights, step, most = cgutils.unpack_tuple(builder, values[-1])
        pixels, weights = opaque(builder, pixels), opaque(builder, weights)  # or each load would add them up anew
        seen = heights = ir.VectorType(most.type, run)(ir.Undefined)
        for tap in map(I64, range(run)):
            pixel = builder.gep(pixels, [builder.load(builder.gep(offsets, [tap]))])
            seen = builder.insert_element(seen, builder.load(pixel), tap)
            heights = builder.insert_element(heights, builder.load(builder.gep(weights, [builder.mul(tap, step)])), tap)
        reaches = builder.fcmp_ordered("==", builder.fadd(seen, heights), broadcast(builder, most, run))
        return builder.cttz(builder.zext(builder.bitcast(reaches, ir.IntType(run)), I64), ir.IntType(1)(True))

    return emits(types.int64, (taps_a_run, arguments), emit)
