"""SiLU and its parts, on a register of float32."""

from typing import Any

import numpy as np

from .compiler import helper
from .simd import exp_of_nonpositive, if_greater, load, splat


@helper
def sigmoid(z: Any) -> Any:
    zero, one = splat(np.float32(0)), splat(np.float32(1))
    small = exp_of_nonpositive(if_greater(z, zero, zero - z, z))
    return if_greater(z, zero, one, small) / (one + small)


@helper
def normed_silu(values: Any, table: Any, pitch: int) -> Any:
    """`table` points into a `layouts.norm_table`."""
    normed = (values - load(table, 0)) * load(table, pitch) + load(table, 2 * pitch)
    return normed * sigmoid(normed)
