"""What the loop draws its batches from."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ..data import augment
from ..data.image_set import ImageSet
from ..data.preprocessing import Normalise
from .recipes import Recipe

_RESIDENT_SHARE = 0.3  # of a GPU's free memory
_UPLOAD_IMAGES = 1024


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Pinned, so that the host does not wait for the GPU."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


class Feed(Protocol):
    labels: np.ndarray

    def plain(self, chosen: np.ndarray) -> Tensor: ...

    def augmented(self, chosen: np.ndarray, epoch: int) -> Tensor: ...


class ImageFeed:
    """Images live on a GPU if they fit, and otherwise stay in their mapped file."""

    def __init__(self, images: ImageSet, recipe: Recipe, device: torch.device) -> None:
        self.labels, self._images, self._recipe, self._device = images.labels, images, recipe, device
        self._normalise = Normalise(images.preprocessing).to(device)
        self._resident = None
        if device.type == "cuda" and len(images):
            first = images.take(slice(1))
            if first.nbytes * len(images) < _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
                self._resident = torch.empty(len(images), *first.shape[1:], dtype=first.dtype, device=device)
                for start in range(0, len(images), _UPLOAD_IMAGES):
                    self._resident[start : start + _UPLOAD_IMAGES] = images.take(slice(start, start + _UPLOAD_IMAGES))

    def _stored(self, chosen: np.ndarray) -> Tensor:
        if self._resident is None:
            return to_device(self._images.take(chosen), self._device)
        return self._resident[to_device(torch.from_numpy(chosen), self._device)]

    def plain(self, chosen: np.ndarray) -> Tensor:
        return self._normalise(self._stored(chosen))

    def augmented(self, chosen: np.ndarray, epoch: int) -> Tensor:
        recipe, stored = self._recipe, self._stored(chosen)
        if recipe.shift or recipe.flips:
            # Each image alternates between its two sides, which repeats less than a coin toss does.
            mirror = to_device(torch.from_numpy((chosen + epoch) % 2 == 1), self._device) if recipe.flips else None
            stored = augment.shift_and_flip(stored, recipe.shift, mirror, recipe.turns)
        images = self._normalise(stored)
        if recipe.cuts:
            images = augment.swap_surroundings(images, recipe.cuts)
        if recipe.light:
            images = augment.vary_light(images, recipe.light)
        return augment.erase_square(images, recipe.erase) if recipe.erase else images
