"""The filters that are made of dilations and erosions by one footprint."""

from typing import NamedTuple


class Composition(NamedTuple):
    """Each side dilates the image for a sign of 1 and erodes it for -1, in turn. With no signs it is the image."""

    signs: tuple[int, ...]
    subtracted: tuple[int, ...] | None = None


DILATION, EROSION = Composition((1,)), Composition((-1,))
OPENING, CLOSING = Composition((-1, 1)), Composition((1, -1))
GRADIENT = Composition(DILATION.signs, EROSION.signs)
TOP_HAT, BLACK_HAT = Composition((), OPENING.signs), Composition(CLOSING.signs, ())
