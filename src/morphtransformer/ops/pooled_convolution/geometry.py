"""The sizes of one call. Pairs are rows and columns."""

import math
from typing import NamedTuple

from ..runtime.sizes import ceil_div

Pair = tuple[int, ...]


class Geometry(NamedTuple):
    image: tuple[int, ...]  # channels, rows and columns
    outputs: int
    kernel: Pair  # the convolution's, as are its step and padding
    step: Pair
    padding: Pair
    element: Pair  # the dilation's, which pads as "same" does
    stride: Pair

    @property
    def padded_size(self) -> Pair:
        return tuple(side + 2 * padding for side, padding in zip(self.image[1:], self.padding, strict=True))

    @property
    def convolved_size(self) -> Pair:
        axes = zip(self.padded_size, self.kernel, self.step, strict=True)
        return tuple((side - taps) // step + 1 for side, taps, step in axes)

    @property
    def output_size(self) -> Pair:
        return tuple((side - 1) // stride + 1 for side, stride in zip(self.convolved_size, self.stride, strict=True))

    @property
    def reach(self) -> Pair:
        """Of a window, above and to the left of its pixel."""
        return tuple((taps - 1) // 2 for taps in self.element)

    @property
    def kernel_taps(self) -> int:
        """The steps down that a filter spans."""
        return ceil_div(self.kernel[0], self.step[0])

    @property
    def taps(self) -> int:
        return math.prod(self.element)
