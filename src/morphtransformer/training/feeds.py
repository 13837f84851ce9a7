"""What the loop draws its batches from."""

import numpy as np
import torch
from torch import Tensor

from ..data import augment
from ..data.examples import Batch, Examples
from ..data.preprocessing import Normalise
from ..run.recipe import Recipe

_RESIDENT_SHARE = 0.3  # of a GPU's free memory
_UPLOAD_IMAGES = 1024
_MOST_FAVOUR = 50  # so that a class of one stray image does not fill the batches


class Feed:
    def __init__(self, examples: Examples, device: torch.device) -> None:
        self.targets, self.device = examples.targets, device
        self._class_sizes = np.bincount(examples.targets)[examples.targets]

    def __len__(self) -> int:
        return len(self.targets)

    def order(self, generator: np.random.Generator, balance: float) -> np.ndarray:
        """An epoch's examples. With `balance`, those of rare classes repeat, in the place of some of common ones."""
        shuffled = generator.permutation(len(self))
        if not balance:
            return shuffled
        shares = np.minimum((self._class_sizes.max() / self._class_sizes[shuffled]) ** balance, _MOST_FAVOUR).cumsum()
        evenly = (np.arange(len(self)) + generator.random()) / len(self) * shares[-1]
        return generator.permutation(shuffled[np.searchsorted(shares, evenly).clip(max=len(self) - 1)])

    def on_device(self, values: np.ndarray | Tensor) -> Tensor:
        """Pinned, so that the host does not wait for the GPU."""
        tensor, is_cuda = torch.as_tensor(values), self.device.type == "cuda"
        return (tensor.pin_memory() if is_cuda else tensor).to(self.device, non_blocking=is_cuda)

    def inputs(self, chosen: np.ndarray) -> Tensor:
        raise NotImplementedError

    def plain(self, chosen: np.ndarray) -> Batch:
        return Batch(self.inputs(chosen), self.on_device(self.targets[chosen]))

    def augmented(self, chosen: np.ndarray, epoch: int, done: float) -> Batch:
        return self.plain(chosen)


class ImageFeed(Feed):
    """Images live on a GPU if they fit, and otherwise stay in their mapped file."""

    def __init__(self, images: Examples, recipe: Recipe, device: torch.device) -> None:
        super().__init__(images, device)
        self._images, self._recipe = images, recipe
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
            return self.on_device(self._images.take(chosen))
        return self._resident[self.on_device(chosen)]

    def inputs(self, chosen: np.ndarray) -> Tensor:
        return self._normalise(self._stored(chosen))

    def augmented(self, chosen: np.ndarray, epoch: int, done: float) -> Batch:
        recipe, stored = self._recipe, self._stored(chosen)
        if recipe.shift or recipe.flips:
            # Each image alternates between its two sides, which repeats less than a coin toss does.
            mirror = self.on_device((chosen + epoch) % 2 == 1) if recipe.flips else None
            stored = augment.shift_and_flip(stored, recipe.shift, mirror, recipe.turns)
        if done < recipe.mirrored_until:
            stored = augment.mirror_both_ways(stored)
        images = self._normalise(stored)
        if recipe.overlay:
            others = self._stored(torch.randint(len(self), (len(chosen),)).numpy())
            images = augment.overlay(images, self._normalise(others), recipe.overlay)
        if recipe.cuts:
            images = augment.swap_surroundings(images, recipe.cuts)
        if recipe.light:
            images = augment.vary_light(images, recipe.light)
        if recipe.erase:
            images = augment.erase_square(images, recipe.erase)
        if done < recipe.shrunk_until:
            images = augment.shrink(images)
        return Batch(images, self.on_device(self.targets[chosen]))
