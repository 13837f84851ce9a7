"""What stands for no data: NaN, a mask, a value that a file or the user names, and a fill far outside the data."""

from collections.abc import Iterator, Sequence

import numpy as np

_ABSURD = 1e19  # NumPy's 1e20, netCDF's 9.97e36 and the ends of the floats
_NINES = (999, 9999, 99_999, 999_999, 9_999_999)
_CUSTOMARY = {*_NINES[1:], *(-nines for nines in _NINES), -32767, -32768, -(2**31), 1 - 2**31}
_SATURATED = (32767, 65535, 2**31 - 1, 2**32 - 1)  # fills among many bands, but highlights in a photo
_PHOTO_BANDS = 3
_FEW_VALUES = 32  # among so few, wide gaps are usual
_MOST_FILLS = 4
_BLOCK_VALUES = 1 << 20


def blocks(pixels: np.ndarray) -> Iterator[np.ndarray]:
    """Some rows at a time, so that a large image needs no large temporary array."""
    step = max(1, _BLOCK_VALUES // pixels[0].size)
    return (pixels[start : start + step] for start in range(0, len(pixels), step))


def is_missing(pixels: np.ndarray, fills: Sequence[float] = ()) -> np.ndarray:
    values = np.ma.getdata(pixels)
    found = ~np.isfinite(values) if values.dtype.kind == "f" else np.zeros(values.shape, bool)
    if np.ma.isMaskedArray(pixels):
        found |= np.ma.getmask(pixels)
    with np.errstate(over="ignore"):
        for fill in fills:
            found |= values == fill
    return found


def _extent(pixels: np.ndarray, fills: Sequence[float]) -> tuple[float, float] | None:
    kept = (np.ma.getdata(block)[~is_missing(block, fills)] for block in blocks(pixels))
    ends = [end.item() for values in kept if values.size for end in (values.min(), values.max())]
    return (min(ends), max(ends)) if ends else None


def fills_pixels_or_bands(pixels: np.ndarray, value: float) -> bool:
    """Whether some pixels have it in every band, or a band has it everywhere. Measurements do neither."""
    in_pixels, in_bands = 0, np.ones(pixels.shape[2], bool)
    for block in blocks(pixels):
        absent = is_missing(block)
        found = is_missing(block, [value])
        in_pixels += int((found.all(2) & ~absent.all(2)).sum())
        in_bands &= found.all((0, 1)) & ~absent.all((0, 1))
    return in_pixels > 1 or bool(in_bands.any())


def _is_fill(pixels: np.ndarray, value: float, gap: float, spread: float) -> bool:
    """For the lowest or highest value, which lies `gap` beyond the others."""
    has_many_bands = pixels.shape[2] > _PHOTO_BANDS
    if value == 0 or gap < spread / 20 or (value in _SATURATED and not has_many_bands):
        return False
    if value in _CUSTOMARY and gap > spread:
        return True
    if sum(np.count_nonzero(block == value) for block in blocks(pixels)) < 2:
        return False
    if value in _CUSTOMARY or value in _SATURATED:
        return value < 0 or gap > spread / 2
    if abs(value) >= _NINES[0] and gap > 100 * spread:
        return True
    if not has_many_bands or gap < spread / 2 or not fills_pixels_or_bands(pixels, value):
        return False
    step = 1 + int(np.sqrt(pixels.size / _BLOCK_VALUES))
    return len(np.unique(np.ma.getdata(pixels[::step, ::step]))) > _FEW_VALUES


def fill_values(pixels: np.ndarray, named: Sequence[float] = ()) -> list[float]:
    """The `named` ones, and those that lie far outside the rest of `[H, W, bands]`. It never guesses 0."""
    fills = list(named)
    while pixels.dtype.itemsize > 1 and len(fills) < len(named) + _MOST_FILLS and (ends := _extent(pixels, fills)):
        low, high = ends
        found = [end for end in ends if abs(end) >= _ABSURD or (low == high < 0 and end in _CUSTOMARY)]
        if not found and (inner := _extent(pixels, [*fills, low, high])):
            sides = (low, inner[0] - low, high - inner[0]), (high, high - inner[1], inner[1] - low)
            found = [value for value, gap, spread in sides if _is_fill(pixels, value, gap, spread)]
        if not found:
            break
        fills.append(found[0])
    return fills


def may_have_fills(images: np.ndarray) -> bool:
    """False only if no image of `[N, H, W, bands]` has NaN or a fill. A sample's gaps are at least as wide as all."""
    within = (1, 2, 3)
    lows, highs = images.min(within).tolist(), images.max(within).tolist()  # quicker than arrays, for one image
    if not all(abs(end) < _ABSURD and end not in _CUSTOMARY for end in lows + highs):
        return True
    if images.shape[3] <= _PHOTO_BANDS:  # any other fill leaves the rest within a hundredth of one end
        centres = images[:, images.shape[1] // 2, images.shape[2] // 2, 0].tolist()
        if all(
            max(high, -low) < _NINES[0] or min(centre - low, high - centre) > (high - low) / 100
            for low, centre, high in zip(lows, centres, highs, strict=True)
        ):
            return False
    low, high = np.array([lows, highs], np.float64)
    sample = images[:, :: 1 + images.shape[1] // 16, :: 1 + images.shape[2] // 16].reshape(len(images), -1)
    is_inner = (sample > low[:, None]) & (sample < high[:, None])
    inner_low, inner_high = np.where(is_inner, sample, np.inf).min(1), np.where(is_inner, sample, -np.inf).max(1)
    stands_out = (low != 0) & (inner_low - low >= (high - inner_low) / 2)
    stands_out |= (high != 0) & (high - inner_high >= (inner_high - low) / 2)
    return bool(stands_out.any())
