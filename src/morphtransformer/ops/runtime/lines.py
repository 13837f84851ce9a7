"""Reading and writing a line of any length, a register at a time."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from .compiler import helper
from .simd import emits, lane_count, load, load_first, splat, store, store_first, vector_of


@intrinsic
def lanes_of(typer: Any, start: Any) -> Any:
    """`lane_count` as a constant, for loops that gain from being unrolled."""
    return emits(types.int64, (start,), lambda _, integer, __: integer(vector_of(start.dtype).lanes))


@helper
def load_within(line: Any, start: int, length: int) -> Any:
    """The lanes past the line's end are zero. Only there is a mask used, which is slow without AVX-512."""
    return load(line, start) if start + lanes_of(line) <= length else load_first(line, start, length - start)


@helper
def store_within(line: Any, start: int, length: int, values: Any) -> None:
    if start + lanes_of(line) <= length:
        store(line, start, values)
    else:
        store_first(line, start, values, length - start)


@helper
def fill(buffer: Any, length: int, value: Any) -> None:
    """Writes whole registers, so the buffer must have room for the last."""
    start, lanes = 0, lane_count(buffer)
    while start < length:
        store(buffer, start, splat(value))
        start += lanes
