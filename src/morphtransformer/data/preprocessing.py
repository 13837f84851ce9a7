"""Bringing pictures to the model's size, channels and scale, in the same way for training and prediction."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
import torch
from annotated_types import Ge, Le
from torch import Tensor, nn
from torch.nn import functional

from ..checks import Checked
from ..errors import InputError
from ..settings import MAX_IMAGE_SIZE
from .decode import Decoder, Picture
from .decode.picture import STRIP_VALUES, strips
from .scale import EIGHT_BITS, LEVELS, Scale, levels_of, type_code

RESIZE_RULE = "stretch the whole upright image to height x width, bilinear with antialiasing; never crop"
_FLOAT32_RANGE = 3.4e38
_WHOLE_VALUES = STRIP_VALUES  # a picture of no more is conformed in one piece
_LUMA = (0.299, 0.587, 0.114)


def is_deep(dtype: np.dtype) -> bool:
    return dtype not in (np.uint8, np.bool_)


def _unit_scale(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.kind not in "biuf":
        raise InputError(f"pixels must be numbers, not {pixels.dtype}")
    values = pixels.astype(np.float32)
    if pixels.dtype.kind in "iu":  # no camera has 64 bits: those are Python's integers, holding 8-bit values
        values /= 255 if pixels.dtype.itemsize == 8 else np.iinfo(pixels.dtype).max
    elif not np.isfinite(values).all():
        raise InputError("holds NaN or infinite pixels; replace them with numbers")
    return values


def _backdrop(parts: list[np.ndarray]) -> float | None:
    """White, or black behind a shape that would vanish on white. None if nothing shows through."""
    if all(part.dtype == np.uint8 and part[..., -1].min() == 255 for part in parts):
        return None
    shown = covered = 0.0
    for values in map(_unit_scale, parts):
        shown += (values[..., :-1] * values[..., -1:]).mean() * len(values)
        covered += values[..., -1].mean() * len(values)
    return 0 if shown > 0.85 * covered else 1


def _flattened(pixels: np.ndarray, backdrop: float | None) -> np.ndarray:
    if backdrop is None:
        return pixels[..., :-1]
    values = _unit_scale(pixels)
    shown = values[..., :-1] * values[..., -1:]
    return shown + (1 - values[..., -1:]) if backdrop else shown


def _resized(pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    if pixels.shape[1:3] == size:
        return pixels
    if (
        pixels.shape[1] * size[1] > max(4 * STRIP_VALUES, pixels.shape[1] * pixels.shape[2])
        and size[0] < pixels.shape[1]
    ):
        pixels = _resized(pixels, (size[0], pixels.shape[2]))  # torch would widen a tall, thin picture first
    images = torch.from_numpy(np.require(pixels, requirements=("C", "W"))).permute(0, 3, 1, 2)
    return functional.interpolate(images, size, mode="bilinear", antialias=True).permute(0, 2, 3, 1).numpy()


@dataclass(frozen=True)
class Preprocessing(Checked):
    """Images are stored as `[height, width, channels]` in `dtype`. `mean` and `std` are on a scale of 0 to 1."""

    height: Annotated[int, Ge(1)]
    width: Annotated[int, Ge(1)]
    channels: Annotated[int, Ge(1)]
    dtype: Literal["uint8", "float32"]  # the second for deeper data
    mean: tuple[Annotated[float, Ge(-_FLOAT32_RANGE), Le(_FLOAT32_RANGE)], ...] = ()
    std: tuple[Annotated[float, Ge(1 / _FLOAT32_RANGE), Le(_FLOAT32_RANGE)], ...] = ()
    scale: Scale | None = None  # of the training data, as it was given
    nodata: float | None = None  # a value that the user named as missing
    literal: bool = False  # files and values are taken just as format 1 took them
    declared_depth: bool = True  # of a TIFF; a deep model of format 1 learnt without it

    def __post_init__(self) -> None:
        if self.height * self.width > MAX_IMAGE_SIZE**2:
            raise ValueError(f"height and width must not come to more than {MAX_IMAGE_SIZE} x {MAX_IMAGE_SIZE} pixels")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def decoders(self) -> tuple[Decoder, ...]:
        """To try in turn. A model of format 1 may have learnt a TIFF's rows, or its sibling files, as bands."""
        own: Decoder = "current" if self.declared_depth else "undeclared depth"
        return ("format 1", own) if self.literal else (own,) if self.declared_depth else (own, "format 1")

    def takes_channels(self, channels: int) -> bool:
        return channels == self.channels or {channels, self.channels} == {1, 3}

    def widened(self, channels: int, deep: bool) -> "Preprocessing":
        """What also holds colour, or more than 8 bits, without loss."""
        colour = self.channels == 1 and channels == 3
        return replace(self, channels=3 if colour else self.channels, dtype="float32" if deep else self.dtype)

    def conform(self, picture: Picture) -> np.ndarray:
        """A large one is narrowed a strip at a time. Resizing goes across and then down, so nothing changes."""
        pixels = picture.pixels
        if pixels.size <= _WHOLE_VALUES and not picture.alpha:
            return self.conform_batch(pixels[None])[0]
        parts = [pixels[rows] for rows in strips(len(pixels), pixels[0].size)]
        flat: Iterable[np.ndarray] = parts
        if picture.alpha and pixels.shape[2] != self.channels:
            flat = map(functools.partial(_flattened, backdrop=_backdrop(parts)), parts)
        if len(parts) == 1:
            return self.conform_batch(next(iter(flat))[None])[0]
        width = min(self.width, pixels.shape[1])
        narrowed = [_resized(self.conform_values(part[None]), (len(part), width)) for part in flat]
        return self._fitted(np.concatenate(narrowed, 1))[0]

    def levels(self, given: np.ndarray) -> np.ndarray:
        """Of a batch as it was given. 8-bit images need none to suit an 8-bit model, and count as blank."""
        code = type_code(given.dtype)
        if self.dtype != "uint8":
            return levels_of(self.conform_batch(given), code)
        if code == EIGHT_BITS:
            return np.zeros(len(given), LEVELS)
        rows, columns = (slice(None, None, 1 + side // 128) for side in given.shape[1:3])
        return levels_of(_unit_scale(given[:, rows, columns]), code)  # before rounding makes faint ones black

    @property
    def training_scale(self) -> Scale:
        return self.scale or Scale.estimated(self.mean, self.std, ("u1",) if self.dtype == "uint8" else ())

    def conform_values(self, pixels: np.ndarray) -> np.ndarray:
        """All of `conform_batch` that can fail."""
        channels = pixels.shape[3]
        if not self.takes_channels(channels):
            raise InputError(f"has {channels} channels, but the model's images have {self.channels}")
        if pixels.dtype == np.bool_:
            pixels = pixels.astype(np.uint8) * np.uint8(255)
        if channels > self.channels:
            pixels = _unit_scale(pixels) @ np.array(_LUMA, np.float32)[:, None]
        elif pixels.dtype != np.uint8 or self.dtype != "uint8":
            pixels = _unit_scale(pixels)
        if pixels.dtype != self.dtype:
            if pixels.min() < -0.01 or pixels.max() > 1.01:
                raise InputError(
                    f"has values from {pixels.min():.3g} to {pixels.max():.3g}, but the model was trained on 8-bit"
                    " images; give uint8, or floats from 0 to 1"
                )
            pixels = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
        return pixels

    def conform_batch(self, pixels: np.ndarray) -> np.ndarray:
        return self._fitted(self.conform_values(pixels))

    def _fitted(self, pixels: np.ndarray) -> np.ndarray:
        pixels = _resized(pixels, self.shape[:2])
        return pixels.repeat(3, axis=3) if pixels.shape[3] < self.channels else pixels

    def measured_on(self, stored: Tensor) -> "Preprocessing":
        values = stored.flatten(0, 2).double() / (255 if self.dtype == "uint8" else 1)
        std, mean = torch.std_mean(values, 0, correction=0)
        # A channel that never varied in training must not be blown up when it does later.
        std = torch.where(std > 1e-6 * std.max(), std, std.max()) if std.max() > 0 else torch.ones_like(std)
        return replace(self, mean=tuple(mean.tolist()), std=tuple(std.tolist()))


class Normalise(nn.Module):
    """From stored `[N, H, W, C]` images to a model's float32 `[N, C, H, W]` input."""

    mean: Tensor
    scale: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        full = 255 if preprocessing.dtype == "uint8" else 1
        # A whole row of constants, because broadcasting over three channels is several times slower.
        mean, std = (
            torch.tensor([values] * preprocessing.width, dtype=torch.float32) * full
            for values in (preprocessing.mean, preprocessing.std)
        )
        self.register_buffer("mean", mean, persistent=False)
        self.register_buffer("scale", 1 / std, persistent=False)

    def forward(self, stored: Tensor) -> Tensor:
        return stored.to(torch.float32, copy=True).sub_(self.mean).mul_(self.scale).permute(0, 3, 1, 2)
