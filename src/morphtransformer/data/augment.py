"""Augmentation of whole batches, on the device that holds them. It draws from torch's global generator."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

SHRUNK_SIDE = 0.75
_MIRRORED_SHARE = 0.3


def _reflected(places: Tensor, size: int) -> Tensor:
    return ((size - 1) - ((size - 1) - places.abs()).abs()).clamp_(min=0)


def shift_and_flip(stored: Tensor, reach: float, mirror: Tensor | None, turn: bool) -> Tensor:
    """Moves `[N, H, W, C]` images by up to `reach` of their size, in one gather.

    `mirror` says which to flip from left to right; `turn` also flips and transposes them at random.
    """
    count, height, width, channels = stored.shape

    def places(size: int, flipped: Tensor | None) -> Tensor:
        most = round(reach * size)
        line = torch.arange(size, device=stored.device) + torch.randint(
            -most, most + 1, (count, 1), device=stored.device
        )
        line = _reflected(line, size)
        return line if flipped is None else torch.where(flipped[:, None], size - 1 - line, line)

    upside_down, transposed = torch.rand(2, count, device=stored.device) < 0.5
    pixels = places(height, upside_down if turn else None)[:, :, None] * width + places(width, mirror)[:, None, :]
    if turn and height == width:
        pixels = torch.where(transposed[:, None, None], pixels.mT, pixels)
    pixels += torch.arange(count, device=stored.device)[:, None, None] * (height * width)
    return stored.reshape(-1, channels)[pixels]


def mirror_both_ways(stored: Tensor) -> Tensor:
    """Most images keep their way round, so classes that are each other's mirror image can still be told apart."""
    for axis, chosen in enumerate(torch.rand(2, len(stored), 1, 1, 1, device=stored.device) < _MIRRORED_SHARE, 1):
        stored = torch.where(chosen, stored.flip(axis), stored)
    return stored


def overlay(images: Tensor, others: Tensor, strongest: float) -> Tensor:
    """Adds a fainter image's pattern to each of `[N, C, H, W]` images, and keeps its mean and about its contrast."""
    strength = torch.rand(len(images), 1, 1, 1, device=images.device) * strongest
    mean, patterns = images.mean((2, 3), keepdim=True), others - others.mean((2, 3), keepdim=True)
    return (images - mean + strength * patterns) / (1 + strength**2).sqrt() + mean


def shrunk_size(size: Sequence[int]) -> list[int]:
    return [round(side * SHRUNK_SIDE) for side in size]


def shrink(images: Tensor) -> Tensor:
    """Every pixel still counts towards the result, so a small defect fades but does not vanish."""
    return functional.interpolate(images, shrunk_size(images.shape[2:]), mode="bilinear")


def vary_light(images: Tensor, strength: float) -> Tensor:
    """Changes the brightness and contrast of normalised `[N, C, H, W]` images."""
    brightness, contrast = (2 * torch.rand(2, len(images), 1, 1, 1, device=images.device) - 1) * strength
    return torch.addcmul(brightness, images, contrast.exp())


def erase_square(images: Tensor, side: float) -> Tensor:
    """Sets a random box of each normalised image to the mean."""

    def inside(size: int) -> Tensor:
        centres = torch.rand(len(images), 1, device=images.device) * size
        return (torch.arange(size, device=images.device) - centres).abs() < side * size / 2

    return images.masked_fill(inside(images.shape[2])[:, None, :, None] & inside(images.shape[3])[:, None, None, :], 0)


def swap_surroundings(images: Tensor, cuts: int) -> Tensor:
    """Each cut gives what lies on one side of an image's centre to another image of the batch."""
    rows, columns = (torch.arange(size, device=images.device) - size // 2 for size in images.shape[2:])
    for cut, angle in enumerate(torch.rand(cuts, len(images), 1, 1, 1, device=images.device) * math.tau, 1):
        images = torch.where(rows[:, None] * angle.cos() + columns * angle.sin() > 0.4, images.roll(cut, 0), images)
    return images
