"""Comparing pixels with a model's training data. On another scale they would get confident nonsense.

Values are as a model takes them: integer images divided by their type's maximum, and floats and cubes as they are.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..checks import Checked
from ..errors import InputError

# What is kept of each image. Its level is its mean absolute value, and `negative` is the part of that below zero.
LEVELS = np.dtype([("type", "S2"), ("low", "<f4"), ("high", "<f4"), ("level", "<f4"), ("negative", "<f4")])
EIGHT_BITS = b"u1"
FAR = 6  # times the typical level: more than a change of light, and less than the 16 between usual bit depths
_MARGIN = 3  # times the level of the faintest or the strongest class
SEVERAL = 4  # images; fewer may just be dark frames
_ABOUT_ONE = 1.2  # a reflectance may be a little over
_GLARE = 0.9  # of its brightest value; a frame with nothing darker is simply white
_SAMPLED_SPECTRA = 4096
REMEDY = "rescale to match, or train on this scale"


def type_code(dtype: np.dtype) -> bytes:
    """64-bit integers are Python's, holding 8-bit values."""
    is_8_bits = dtype.kind == "b" or (dtype.kind in "iu" and dtype.itemsize == 8)
    return EIGHT_BITS if is_8_bits else b"f" if dtype.kind == "f" else dtype.str[1:].encode()


def levels_of(values: np.ndarray, types: bytes | Sequence[bytes] = b"f") -> np.ndarray:
    """Of each of `[N, ...]` float images, which came in these types."""
    levels, within = np.zeros(len(values), LEVELS), tuple(range(1, values.ndim))
    levels["type"], levels["low"], levels["high"] = types, values.min(within), values.max(within)
    levels["level"] = mean = values.mean(within, np.float64)
    if (levels["low"] < 0).any():
        levels["level"] = np.abs(values).mean(within, np.float64)
        levels["negative"] = (levels["level"] - mean) / 2
    return levels


def spectra_levels(cube: Any) -> np.ndarray:
    """Of pixels from all over an `[H, W, bands]` cube. What is not finite is missing."""
    step = int(np.ceil(np.sqrt(cube.shape[0] * cube.shape[1] / _SAMPLED_SPECTRA)))
    spectra = np.ma.masked_invalid(np.asarray(cube[::step, ::step], np.float64).reshape(-1, cube.shape[2]))
    spectra = spectra[spectra.count(1) > 0]
    return levels_of(np.where(spectra.mask, spectra.mean(1, keepdims=True).filled(0), spectra.data))


def _shows_something(levels: np.ndarray) -> np.ndarray:
    """A blank image is on any scale. Resizing leaves it a little uneven."""
    return levels["high"] - levels["low"] > 1e-6 * np.abs(levels["high"])


def by_type(levels: np.ndarray) -> list[np.ndarray]:
    rows = np.flatnonzero(_shows_something(levels))
    return [rows[levels["type"][rows] == code] for code in np.unique(levels["type"][rows])]


def _span(low: float, high: float, code: bytes) -> str:
    """In the numbers that the user sees."""
    if code in (b"", b"f"):
        return f"{low:.4g} to {high:.4g}" if abs(high) < 1000 else f"{low:,.0f} to {high:,.0f}"
    kind = np.iinfo(code.decode())
    return f"{low * kind.max:,.0f} to {high * kind.max:,.0f} in {kind.dtype} (read as {low:.2g} to {high:.2g})"


def span_of(levels: np.ndarray) -> str:
    return _span(float(levels["low"].min()), float(levels["high"].max()), levels["type"][0])


@dataclass(frozen=True)
class Scale(Checked):
    """Of the training data."""

    types: tuple[str, ...]  # that it came in, if they are known
    low: float
    high: float
    faintest: float  # the level of a class
    typical: float
    strongest: float
    signed: bool | None  # much is below zero and no class looks like 0 to 1, or nothing is; None for anything between

    @classmethod
    def measured(cls, levels: np.ndarray, classes: np.ndarray | None = None) -> "Scale | None":
        """Without classes, the darkest and brightest few stand for them."""
        if not (shown := _shows_something(levels)).any():
            return None
        low, high, levels = float(levels["low"].min()), float(levels["high"].max()), levels[shown]
        if classes is None:
            members = np.array_split(np.argsort(levels["level"]), min(25, len(levels)))
        else:
            members = [np.flatnonzero(classes[shown] == number) for number in np.unique(classes[shown])]
        usual = [float(np.median(levels["level"][rows])) for rows in members]
        below_zero = levels["negative"] / levels["level"].clip(np.finfo(np.float32).tiny)
        is_beyond_unit = (levels["low"] < 0) | (levels["high"] > _ABOUT_ONE)
        is_signed = below_zero.mean() > 0.2 and all(is_beyond_unit[rows].mean() > 0.5 for rows in members)
        signed = True if is_signed else False if below_zero.max() < 0.02 else None
        types = tuple(code.decode() for code in np.unique(levels["type"]))
        return cls(types, low, high, min(usual), float(np.median(levels["level"])), max(usual), signed)

    @classmethod
    def estimated(cls, means: Sequence[float], deviations: Sequence[float], types: tuple[str, ...] = ()) -> "Scale":
        """For a run that kept only each channel's mean and deviation."""
        mean, level = float(np.mean(means)), float(np.mean(np.abs(means)))
        std = float(np.sqrt(np.mean(np.square(deviations)) + np.var(means)))
        could_be_unit = (
            std**2 <= mean * (1 - mean) + 1e-3
        )  # values from 0 to 1 vary no more than a coin with their mean
        is_standardised = not could_be_unit and abs(mean) < std / 2 and 0.2 < std < 1.5
        signed = True if is_standardised else False if mean > std or types else None
        low = mean - 2 * std if signed or mean < 0 else max(0, mean - 2 * std)
        # The more the values vary, the more of the images may be nearly black.
        faintest = max(level - 2 * std, level / 4 * min(1, level / std if std else 1) ** 2)
        if std > -mean > 0 and std > 10:  # the mark of a fill such as -9999, which hides the scale of the rest
            return cls(types, low, mean + 2 * std, 0, std / 2, min(std**2 / -mean, 1e37), None)
        return cls(types, low, mean + 2 * std, faintest, max(level, std / 2), level + std, signed)

    @property
    def _white(self) -> float:
        """Of the fewest bits that hold 16-bit training images, such as 12. Other types say nothing of it: 0."""
        return 2 ** np.ceil(np.log2(self.high * 65535)).item() / 65535 if self.types == ("u2",) and self.high > 0 else 0

    def _is_other_integer(self, codes: np.ndarray) -> np.ndarray:
        return (codes != b"f") & ~np.isin(codes, [code.encode() for code in self.types]) & bool(self.types)

    def _is_faint(self, level: np.ndarray, far: float = FAR) -> np.ndarray:
        return (level * far < self.typical) & (level * _MARGIN * far / FAR < self.faintest)

    def _is_strong(self, level: np.ndarray, far: float = FAR) -> np.ndarray:
        return (level > far * self.typical) & (level > _MARGIN * far / FAR * self.strongest)

    def plainly_off(self, levels: np.ndarray) -> np.ndarray:
        """A mask of the images that no darkness or glare explains, even one at a time."""
        codes, low, high, level, negative = (levels[field] for field in LEVELS.names or ())
        is_other_integer, is_unsigned = self._is_other_integer(codes), np.char.startswith(codes, b"u")
        is_past_white = is_other_integer | (self._white * 0.9 < self.high <= self._white)
        is_off = self._is_strong(level) | (is_past_white & self._is_strong(level, FAR / 2))
        is_off &= np.maximum(high, -low) > 2 * max(self.high, -self.low)
        is_off &= is_other_integer | (low < _GLARE * high) | (high > 5 * FAR * self.high)
        is_off |= is_other_integer & (codes != EIGHT_BITS) & self._is_faint(level)  # few bits in a wide type
        is_off |= (low >= 0) & (high > 0.25) & (high <= 1) & self._is_faint(level, 5 * FAR)  # brought to 0 to 1
        if self.signed or self.low < -0.25 or self.high > 2 or self.typical > 1:
            is_off |= is_unsigned & (is_other_integer | (not self.types))  # which always come to 0 to 1
        if self.signed is False:
            is_off |= negative > 0.2 * np.maximum(level, self.typical)
        return is_off & _shows_something(levels)

    def _are_off(self, levels: np.ndarray) -> bool:
        """Whether images of one type are so as a whole."""
        if len(levels) < SEVERAL:
            return False
        # Two bits more or fewer are a smaller step than FAR, but the brightest value gives them away.
        is_other_depth = bool(self._white) and not self._white / 4 < levels["high"].max() < 2 * self._white
        far = FAR / 2 if is_other_depth or self._is_other_integer(levels["type"][:1])[0] else FAR
        most = np.quantile(levels["level"], [0.5, 0.5] if is_other_depth else [0.75, 0.25])
        is_unsigned = bool(self.signed) and 0 <= levels["low"].min() <= levels["high"].max() <= _ABOUT_ONE
        is_signed = self.signed is False and levels["negative"].mean() > 0.2 * max(levels["level"].mean(), self.typical)
        return bool(self._is_faint(most[0], far) or self._is_strong(most[1], far) or is_unsigned or is_signed)

    def reason(self, levels: np.ndarray) -> str:
        own = _span(self.low, self.high, self.types[0].encode() if len(self.types) == 1 else b"")
        return f"values from {span_of(levels)} are on another scale than the training data's, about {own}"

    def refusal(self, levels: np.ndarray, name: Callable[[int], str]) -> InputError | None:
        """For images that are off as a whole. Each type is judged apart, so that a mixed folder hides nothing."""
        for rows in by_type(levels):
            if self._are_off(levels[rows]):
                return off_scale(name(int(rows[0])), len(rows), self.reason(levels[rows]))
        return None

    def check(self, levels: np.ndarray, name: Callable[[int], str]) -> None:
        if error := self.refusal(levels, name):
            raise error
        if len(rows := np.flatnonzero(self.plainly_off(levels))):
            raise off_scale(name(int(rows[0])), len(rows), self.reason(levels[rows[:1]]))

    def check_cube(self, cube: Any) -> None:
        levels = spectra_levels(cube)
        if self._are_off(levels := levels[_shows_something(levels)]):
            raise InputError(f"the cube's {self.reason(levels)}; {REMEDY}")


def off_scale(first: str, count: int, reason: str) -> InputError:
    return InputError(f"{first}{f' and {count - 1:,} more' * (count > 1)}: {reason}; {REMEDY}")
