"""The loops over one band of `strip_plan.py`, unrolled into LLVM so that a strip's results stay in registers."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...runtime import simd
from ...runtime.simd import I64, WIDE, apart, broadcast, call_llvm, emits, vector_at, vector_of
from .strip_plan import CACHE_LINE, COLUMN, PASS, PASS_HEIGHTS, STRIP

# What both loops are given, before their own arguments.
_WALK = (
    "strips", "strip_count", "passes", "pass_count", "columns", "edges", "lines", "line_step", "tap_step", "pitch",
    "result_step", "result_rows", "source_ahead", "source_lines", "result_ahead", "result_lines",
)  # fmt: skip


class _Band:
    """Emits the walk over a band, for a source in memory of the Numba type `stored`."""

    def __init__(self, builder: Any, rows: int, stored: Any, values: Sequence[Any], real: Any) -> None:
        self.builder, self.rows, self.stored = builder, rows, stored
        self.walk = SimpleNamespace(**dict(zip(_WALK, values, strict=True)))
        lanes = vector_of(stored.dtype).lanes
        self.floats = ir.VectorType(real, lanes)
        self.numbers = ir.VectorType(ir.IntType(simd.VECTOR_BYTES * 8 // lanes), lanes)

    def _row_of(self, table: Any, index: Any, names: Sequence[str]) -> SimpleNamespace:
        start = self.builder.gep(table, [self.builder.mul(index, I64(len(names)))])
        return SimpleNamespace(**{name: self.entry(start, I64(place)) for place, name in enumerate(names)})

    def entry(self, table: Any, index: Any) -> Any:
        return self.builder.load(self.builder.gep(table, [index]))

    def vector(self, start: Any, offset: Any, kind: Any) -> Any:
        return self.builder.load(vector_at(self.builder, start, offset, kind), align=1)

    def registers(self, start: Any) -> list[Any]:
        return [cgutils.alloca_once_value(self.builder, start) for _ in range(self.rows)]

    def _prefetch(self, start: Any, count: Any, strip: Any) -> None:
        """This strip's share of what the next band needs, in the order of memory."""
        builder = self.builder
        with cgutils.for_range(builder, count) as loop:
            line = builder.add(builder.mul(strip, count), loop.index)
            place = builder.add(start, builder.mul(line, I64(CACHE_LINE)))
            simd.emit_prefetch(builder, builder.inttoptr(place, cgutils.voidptr_t))

    @contextmanager
    def each_strip(self) -> Iterator[SimpleNamespace]:
        with cgutils.for_range(self.builder, self.walk.strip_count) as loop:
            self._prefetch(self.walk.source_ahead, self.walk.source_lines, loop.index)
            self._prefetch(self.walk.result_ahead, self.walk.result_lines, loop.index)
            yield self._row_of(self.walk.strips, loop.index, STRIP)

    def each_column(self, strip: SimpleNamespace, heights: Sequence[int], emit: Callable[..., None]) -> None:
        """`emit(column, taps, lines)` for each pass and column. Row `r` pairs `taps[t]` with `lines[r + t]`."""
        builder, walk = self.builder, self.walk
        with cgutils.for_range(builder, walk.pass_count) as loop:
            this = self._row_of(walk.passes, loop.index, PASS)
            for height in heights:
                with (
                    builder.if_then(builder.icmp_signed("==", this.height, I64(height))),
                    cgutils.for_range_slice(builder, strip.first_column, strip.end_column, I64(1)) as (index, _),
                ):
                    column = self._row_of(walk.columns, index, COLUMN)
                    first = builder.add(this.tap, column.tap)
                    taps = [builder.add(first, builder.mul(walk.tap_step, I64(tap))) for tap in range(height)]
                    step = walk.line_step if height == 1 else I64(1)
                    places = (builder.add(this.line, builder.mul(step, I64(i))) for i in range(self.rows + height - 1))
                    emit(column, taps, [builder.gep(walk.lines, [builder.mul(place, I64(2))]) for place in places])

    def read(self, line: Any, which: int, like: Any, offset: Any) -> Any:
        """From a line of the source or, if `which` is 1, of the winners."""
        start = self.builder.inttoptr(self.entry(line, I64(which)), like.type)
        return self.vector(start, offset, ir.VectorType(like.type.pointee, self.floats.count))

    def at_tap(self, table: Any, tap: Any, strip: SimpleNamespace) -> Any:
        """The place of the strip's weights, or of their sums."""
        offset = self.builder.add(self.builder.mul(tap, self.walk.pitch), strip.channel)
        return vector_at(self.builder, table, offset, self.floats)

    def store(self, strip: SimpleNamespace, target: Any, values: Sequence[Any]) -> None:
        """A mask is used only where it is needed, since it is slow without AVX-512."""
        builder = self.builder
        is_whole = builder.icmp_signed("==", strip.lanes, I64(self.floats.count))
        with builder.if_else(is_whole) as branches:
            for branch, count in zip(branches, (None, strip.lanes), strict=True):
                with branch:
                    for row, value in enumerate(values):
                        with builder.if_then(builder.icmp_signed(">", self.walk.result_rows, I64(row)), likely=True):
                            offset = builder.add(strip.result, builder.mul(self.walk.result_step, I64(row)))
                            simd.emit_store(builder, value, vector_at(builder, target, offset, value.type), count)


def _pairs(rows: int, taps: int, line: int) -> list[tuple[int, int]]:
    """The rows that read a line, each with its tap."""
    return [(line - tap, tap) for tap in range(taps) if 0 <= line - tap < rows]


@intrinsic(prefer_literal=True)
def band_maximum(typer: Any, height: Any, tracked: Any, arguments: Any) -> Any:
    """`arguments` end with the weights, the sign, the output and the winners. A NaN sum never wins."""
    rows, track, stored = height.literal_value, tracked.literal_value, arguments[-2]

    @apart(always=True)
    def emit(builder: Any, *values: Any) -> None:
        weights, sign, output, winners = values[len(_WALK) :]
        band = _Band(builder, rows, stored, values[: len(_WALK)], weights.type.pointee)
        floats, numbers, lanes = band.floats, band.numbers, band.floats.count
        signs, edges = broadcast(builder, sign, lanes), builder.bitcast(band.walk.edges, weights.type)
        with band.each_strip() as strip:
            maxima, leaders = band.registers(floats([-math.inf] * lanes)), band.registers(numbers([-1] * lanes))

            def compete(column: SimpleNamespace, taps: list[Any], lines: list[Any]) -> None:
                edge, offset = band.vector(edges, column.edge, floats), builder.add(strip.source, column.source)
                heights = [builder.fadd(builder.load(band.at_tap(weights, tap, strip), align=1), edge) for tap in taps]
                number = broadcast(builder, builder.trunc(taps[0], numbers.element), lanes)
                for place, line in enumerate(lines):
                    pixels = simd.widened(builder, band.read(line, 0, output, offset), stored)
                    for row, tap in _pairs(rows, len(taps), place):
                        value = call_llvm(builder, "llvm.fmuladd.{}", floats, floats, pixels, signs, heights[tap])
                        better = builder.fcmp_ordered(">", value, so_far := builder.load(maxima[row]))
                        builder.store(builder.select(better, value, so_far), maxima[row])
                        builder.store(builder.select(better, number, builder.load(leaders[row])), leaders[row])

            band.each_column(strip, (1,) if track else PASS_HEIGHTS, compete)
            results = (builder.fmul(builder.load(each), signs) for each in maxima)
            band.store(strip, output, [simd.narrowed(builder, each, stored) for each in results])
            if track:
                narrow = ir.VectorType(winners.type.pointee, lanes)
                band.store(strip, winners, [builder.trunc(builder.load(each), narrow) for each in leaders])

    return emits(types.void, (height, tracked, arguments), emit)


@intrinsic(prefer_literal=True)
def band_gradients(typer: Any, height: Any, arguments: Any) -> Any:
    """`arguments` end with the weights' sums, the input's gradient, and a pointer of the winners' type."""
    rows, stored = height.literal_value, arguments[-2]

    @apart(always=True)
    def emit(builder: Any, *values: Any) -> None:
        sums, result, winners = values[len(_WALK) :]
        band = _Band(builder, rows, stored, values[: len(_WALK)], sums.type.pointee)
        floats, numbers, lanes = band.floats, band.numbers, band.floats.count
        edges = builder.bitcast(band.walk.edges, numbers.element.as_pointer())

        def added(total: Any, grads: Any, won: Any) -> Any:
            if WIDE:  # one masked addition
                return builder.select(won, builder.fadd(total, grads), total)
            return builder.fadd(total, builder.select(won, grads, floats(None)))

        with band.each_strip() as strip:
            totals = band.registers(floats(None))

            def collect(column: SimpleNamespace, taps: list[Any], lines: list[Any]) -> None:
                edge, flows = band.vector(edges, column.edge, numbers), [floats(None)] * len(taps)
                ids = [builder.add(broadcast(builder, builder.trunc(t, numbers.element), lanes), edge) for t in taps]
                source, state = builder.add(strip.source, column.source), builder.add(strip.state, column.state)
                for place, line in enumerate(lines):
                    grads = simd.widened(builder, band.read(line, 0, result, source), stored)
                    winner = builder.sext(band.read(line, 1, winners, state), numbers)
                    for row, tap in _pairs(rows, len(taps), place):
                        won = builder.icmp_signed("==", winner, ids[tap])
                        builder.store(added(builder.load(totals[row]), grads, won), totals[row])
                        flows[tap] = added(flows[tap], grads, won)
                for tap, flow in zip(taps, flows, strict=True):
                    place = band.at_tap(sums, tap, strip)
                    builder.store(builder.fadd(builder.load(place, align=1), flow), place, align=1)

            band.each_column(strip, PASS_HEIGHTS, collect)
            band.store(strip, result, [simd.narrowed(builder, builder.load(each), stored) for each in totals])

    return emits(types.void, (height, arguments), emit)
