"""Finding training images that are on two scales."""

import itertools
from collections.abc import Callable

import numpy as np

from ..errors import InputError
from .scale import EIGHT_BITS, FAR, SEVERAL, by_type, span_of

_BETWEEN_DEPTHS = (16, 64, 256)


def _across_a_gap(levels: np.ndarray, rows: np.ndarray, classes: np.ndarray) -> list[np.ndarray]:
    """The two sides, if these images are alike but for a factor. A dark class or a few dark frames are not that."""
    peaks = np.maximum(levels["high"], -levels["low"]).astype(float)
    rows, fewest = rows[np.argsort(peaks[rows])], max(SEVERAL, len(rows) // 20)
    peaks = peaks[rows]
    gaps = peaks[1:] / peaks[:-1]
    for cut in fewest + np.flatnonzero(gaps[fewest - 1 :] > 1.3):
        faint, strong = sides = np.split(rows, [cut])
        tops, middles = peaks[-1] / peaks[cut - 1], np.median(peaks[cut:]) / np.median(peaks[:cut])
        # Where brightness varies much the gap is narrow, but both sides stop at their own depth's white.
        is_of_depth = any(abs(tops / step - 1) < 0.03 and 2 / 3 < middles / step < 3 / 2 for step in _BETWEEN_DEPTHS)
        if gaps[cut - 1] < FAR and not is_of_depth:
            continue
        contrast = np.median(levels["level"][strong]) / np.median(levels["level"][faint]) / middles
        is_unit = 0.25 < peaks[cut - 1] <= 1 and np.median(peaks[cut:]) > 64
        share_classes = len(strong) >= fewest and len(np.intersect1d(classes[faint], classes[strong])) > 1
        if 2 / 3 < contrast < 3 / 2 and (is_unit or share_classes):
            return sides
    return []


def check_one_scale(levels: np.ndarray, classes: np.ndarray, name: Callable[[int], str]) -> None:
    """Refuses training images that are on two."""

    def apart(one: np.ndarray, other: np.ndarray) -> bool:
        """Of two types, of which the second may be a lone dark frame."""
        ratios = [np.median(levels[field][one]) / np.median(levels[field][other]) for field in ("level", "high")]
        is_dark_frame = len(other) < SEVERAL and levels["type"][other[0]] in (EIGHT_BITS, b"f")
        return (
            min(ratios) > FAR / 2
            and levels["high"][one].max() > 3 * levels["high"][other].max() > 0
            and not is_dark_frame
        )

    kinds = by_type(levels)
    with np.errstate(divide="ignore", invalid="ignore"):
        mixes = [[faint, strong] for strong, faint in itertools.permutations(kinds, 2) if apart(strong, faint)]
    for sides in filter(None, mixes + [_across_a_gap(levels, rows, classes) for rows in kinds]):
        told = (f"{len(rows):,} from {span_of(levels[rows])}, such as {name(int(rows[0]))}" for rows in sides)
        raise InputError(f"the images are on two scales: {', and '.join(told)}; bring them all to one")
