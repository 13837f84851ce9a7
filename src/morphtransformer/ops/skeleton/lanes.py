"""Running a stage on a vector register: Python's operators write LLVM instructions in place of computing."""

import functools
import inspect
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..runtime.simd import I32, I64, broadcast, call_llvm, emits, vector_at, vector_of
from . import stages


class _Lanes:
    def __init__(self, builder: Any, values: Any) -> None:
        self.builder, self.values = builder, values

    def _apply(self, instruction: str, comparison: tuple[str, ...], other: Any) -> "_Lanes":
        emit = getattr(self.builder, instruction)
        return _Lanes(self.builder, emit(*comparison, self.values, _as(self.values.type, other)))

    __add__ = functools.partialmethod(_apply, "fadd", ())
    __sub__ = functools.partialmethod(_apply, "fsub", ())
    __mul__ = functools.partialmethod(_apply, "fmul", ())
    __and__ = functools.partialmethod(_apply, "and_", ())
    __or__ = functools.partialmethod(_apply, "or_", ())
    __rshift__ = functools.partialmethod(_apply, "ashr", ())
    __lt__ = functools.partialmethod(_apply, "fcmp_ordered", ("<",))
    __le__ = functools.partialmethod(_apply, "fcmp_ordered", ("<=",))
    __gt__ = functools.partialmethod(_apply, "fcmp_ordered", (">",))
    __eq__: Any = functools.partialmethod(_apply, "fcmp_ordered", ("==",))
    __ne__: Any = functools.partialmethod(_apply, "fcmp_unordered", ("!=",))

    def int(self) -> "_Lanes":
        return _Lanes(self.builder, self.builder.fptosi(self.values, ir.VectorType(I32, self.values.type.count)))


def _as(vector: Any, operand: Any) -> Any:
    """A number fills every lane, and integers join floats as floats."""
    if not isinstance(operand, _Lanes):
        return vector([operand] * vector.count)
    return operand.values if operand.values.type == vector else operand.builder.sitofp(operand.values, vector)


@intrinsic(prefer_literal=True)
def run_stage(typer: Any, name: Any, ndim: Any, at_edge: Any, like: Any, addresses: Any, place: Any) -> Any:
    """One register of pixels. Unless it is `at_edge`, all their neighbours must be in the image.

    `addresses` are those of the stage's inputs and outputs, which are arrays such as `like`. `place` is (the
    first pixel's index, z, y, x, depth, height, width).
    """
    stage = getattr(stages, name.literal_value)
    inputs = len(inspect.signature(stage).parameters) - 2

    def emit(builder: Any, *values: Any) -> None:
        start, table, (index, *position) = values[-3], values[-2], cgutils.unpack_tuple(builder, values[-1])
        (z, y, x), (depth, height, width) = position[:3], position[3:]
        floats = ir.VectorType(start.type.pointee, vector_of(like.dtype).lanes)
        numbers = ir.VectorType(I32, floats.count)

        def located(tensor: int, offset: stages.Offset) -> Any:
            rows = builder.add(builder.mul(I64(offset[0]), height), I64(offset[1]))
            step = builder.add(builder.mul(rows, width), I64(offset[2]))
            first = builder.inttoptr(builder.extract_value(table, tensor), start.type)
            return vector_at(builder, builder.gep(first, [step]), index, floats)

        @functools.cache
        def inside(offset: stages.Offset) -> Any:
            limit = builder.trunc(width, I32)
            for at, step, size in zip((z, y), offset, (depth, height), strict=False):
                if step:
                    limit = builder.select(builder.icmp_unsigned("<", builder.add(at, I64(step)), size), limit, I32(0))
            columns = numbers([lane + offset[2] for lane in range(floats.count)])
            columns = builder.add(columns, broadcast(builder, builder.trunc(x, I32), floats.count))
            return builder.icmp_unsigned("<", columns, broadcast(builder, limit, floats.count))

        def read(tensor: int, offset: stages.Offset = (0, 0, 0), outside: float = 0.0) -> _Lanes:
            if not at_edge.literal_value:
                return _Lanes(builder, builder.load(located(tensor, offset), align=1))
            arguments = located(tensor, offset), I32(1), inside(offset), _as(floats, outside)
            return _Lanes(builder, call_llvm(builder, "llvm.masked.load.{}.p0", floats, floats, *arguments))

        def where(condition: _Lanes, yes: Any, no: Any) -> _Lanes:
            return _Lanes(builder, builder.select(condition.values, _as(floats, yes), _as(floats, no)))

        results = stage(where, ndim.literal_value, *(functools.partial(read, tensor) for tensor in range(inputs)))
        for tensor, result in enumerate(results, inputs):
            target = located(tensor, (0, 0, 0))
            if at_edge.literal_value:
                arguments = result.values, target, I32(1), inside((0, 0, 0))
                call_llvm(builder, "llvm.masked.store.{}.p0", floats, ir.VoidType(), *arguments)
            else:
                builder.store(result.values, target, align=1)

    return emits(types.void, (name, ndim, at_edge, like, addresses, place), emit)
