"""Bringing pictures to the model's size, channels and scale, in the same way for training and prediction."""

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
from .decode import Picture
from .scale import EIGHT_BITS, LEVELS, Scale, levels_of, type_code

RESIZE_RULE = "stretch the whole upright image to height x width, bilinear with antialiasing; never crop"
_FLOAT32_RANGE = 3.4e38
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


def _flattened(pixels: np.ndarray) -> np.ndarray:
    """Transparency becomes white, or black behind a shape that would vanish on white."""
    if pixels.dtype == np.uint8 and pixels[..., -1].min() == 255:
        return pixels[..., :-1]
    values = _unit_scale(pixels)
    colours, opacity = values[..., :-1], values[..., -1:]
    shown = colours * opacity
    is_pale = shown.mean() > 0.85 * opacity.mean()
    return shown if is_pale else shown + (1 - opacity)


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
    literal: bool = False  # every value is data, which is how runs of format 1 read theirs

    def __post_init__(self) -> None:
        if self.height * self.width > MAX_IMAGE_SIZE**2:
            raise ValueError(f"height and width must not come to more than {MAX_IMAGE_SIZE} x {MAX_IMAGE_SIZE} pixels")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def widened(self, channels: int, deep: bool) -> "Preprocessing":
        """What also holds colour, or more than 8 bits, without loss."""
        colour = self.channels == 1 and channels == 3
        return replace(self, channels=3 if colour else self.channels, dtype="float32" if deep else self.dtype)

    def conform(self, picture: Picture) -> np.ndarray:
        pixels = picture.pixels
        if picture.alpha and pixels.shape[2] != self.channels:
            pixels = _flattened(pixels)
        return self.conform_batch(pixels[None])[0]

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
        if channels != self.channels and {channels, self.channels} != {1, 3}:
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
        pixels = self.conform_values(pixels)
        if pixels.shape[1:3] != self.shape[:2]:
            images = torch.from_numpy(np.require(pixels, requirements=("C", "W"))).permute(0, 3, 1, 2)
            resized = functional.interpolate(images, self.shape[:2], mode="bilinear", antialias=True)
            pixels = resized.permute(0, 2, 3, 1).numpy()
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
        return (stored.float() - self.mean).mul_(self.scale).permute(0, 3, 1, 2)
