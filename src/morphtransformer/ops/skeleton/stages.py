"""The arithmetic of one step of the soft skeleton, and of its derivative, for one pixel.

    eroded = the minimum of `image` over a cross
    rise = relu(image - the maximum of `eroded` over a cube)
    skeleton += relu(rise - skeleton * rise)

and the next step starts from `eroded`. Gradients follow the formula in `max_pool` exactly: a tie within a window goes
to its first pixel, and a tie between the cross's arms is shared.

A stage takes `where`, the rank, and a `Field` for each input, and returns its outputs. It is written in the operations
that tensors and the CPU kernel's registers have in common, so both run it. A back end is a module with one function:

`run(stage, ndim, inputs, outputs)`
    on contiguous `[images, depth, rows, columns]` tensors of float32 or float64. An output may be an input that is only
    read at the pixel itself.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

Offset = tuple[int, ...]
Where = Callable[[Any, Any, Any], Any]
Stage = Callable[..., tuple[Any, ...]]

_HERE = (0, 0, 0)
SHARE_BITS = 3  # each pixel of the cross gets 0 to 4 quarters of a gradient; all of them fit one float32 exactly


class Field(Protocol):
    def __call__(self, offset: Offset = _HERE, outside: float = 0.0) -> Any: ...


def _cross(ndim: int) -> list[Offset]:
    """The centre, and then the pixel before it and the one after it on each axis."""
    return [_HERE, *(tuple(step * (a == axis) for a in range(3)) for axis in range(3 - ndim, 3) for step in (-1, 1))]


def _cube(ndim: int) -> list[Offset]:
    return list(itertools.product(*[(0,)] * (3 - ndim), *[(-1, 0, 1)] * ndim))


def _mirrored(offset: Offset) -> Offset:
    return tuple(-step for step in offset)


def _best(where: Where, field: Field, offsets: Sequence[Offset], sign: int, labels: Sequence[float] = ()) -> Any:
    """The maximum or minimum, in which a NaN wins, and the label of its first offset if there are labels."""
    if len(offsets) == 1:
        return field(offsets[0], -sign * math.inf), labels[0] if labels else None
    half = len(offsets) // 2  # a tree keeps the processor busier than a chain does
    first, first_label = _best(where, field, offsets[:half], sign, labels[:half])
    second, second_label = _best(where, field, offsets[half:], sign, labels[half:])
    wins = (second > first if sign > 0 else second < first) | (second != second)
    return where(wins, second, first), where(wins, second_label, first_label) if labels else None


def _relu(where: Where, value: Any) -> Any:
    return where(value <= 0.0, 0.0, value)


def erode(where: Where, ndim: int, image: Field) -> tuple[Any]:
    return (_best(where, image, _cross(ndim), -1)[0],)


def grow(where: Where, ndim: int, image: Field, eroded: Field, skeleton: Field) -> tuple[Any]:
    rise = _relu(where, image() - _best(where, eroded, _cube(ndim), 1)[0])
    return (skeleton() + _relu(where, rise - skeleton() * rise),)


def undo_growth(where: Where, ndim: int, image: Field, eroded: Field, skeleton: Field, grad: Field) -> tuple[Any, ...]:
    """From the new skeleton's gradient: the old one's, that of `rise`, and which pixel of the cube won."""
    opened, winner = _best(where, eroded, _cube(ndim), 1, [float(number) for number in range(3**ndim)])
    rise = _relu(where, image() - opened)
    passed = where(rise - skeleton() * rise <= 0.0, 0.0, grad())
    return grad() - passed * rise, where(rise <= 0.0, 0.0, passed - passed * skeleton()), winner


def undo_dilation(where: Where, ndim: int, image: Field, flow: Field, winner: Field, later: Field) -> tuple[Any, Any]:
    """The gradient of `eroded`, with what `later` steps gave it, and how the cross shares that out."""
    total = later()
    for number, offset in enumerate(map(_mirrored, _cube(ndim))):
        total = total - where(winner(offset) == float(number), flow(offset), 0.0)
    cross, arms = _cross(ndim), [(2 * axis + 1, 0, 2 * axis + 2) for axis in range(ndim)]

    def share(earlier: Any, arm: Any) -> Any:
        (best, shares), (value, all_of_it) = earlier, arm
        halves = (shares + all_of_it) * 0.5
        return where(value < best, value, best), where(value < best, all_of_it, where(value == best, halves, shares))

    wholes = [4.0 * 2 ** (SHARE_BITS * number) for number in range(len(cross))]
    found = (_best(where, image, [cross[n] for n in arm], -1, [wholes[n] for n in arm]) for arm in arms)
    return total, functools.reduce(share, found)[1]


def undo_erosion(where: Where, ndim: int, flow: Field, total: Field, shares: Field) -> tuple[Any]:
    """The gradient of `image`."""
    grad = flow()
    for number, offset in enumerate(map(_mirrored, _cross(ndim))):
        quarters = (shares(offset).int() >> SHARE_BITS * number) & (2**SHARE_BITS - 1)
        grad = grad + total(offset) * quarters * 0.25
    return (grad,)
