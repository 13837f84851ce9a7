"""What every source turns into: images that are not read yet, and their labels."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .decode import ImageLike

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Labelled(NamedTuple):
    """An item of a torch Dataset, whose label is known only once it is read."""

    image: ImageLike
    label: str


@dataclass
class Collection:
    images: Any  # an [N, H, W, C] array, or a sequence of ImageLike or Labelled
    labels: list[str] = field(default_factory=list)
    origin: str = "image"  # where it came from: names images that have no path, and the cache of those that do

    def __len__(self) -> int:
        return len(self.images)

    def name(self, index: int) -> str:
        is_path = isinstance(self.images, list) and isinstance(self.images[index], str)
        return self.images[index] if is_path else f"{self.origin}[{index}]"


@dataclass
class Source:
    parts: dict[str, Collection]  # by "train", "validation" and "test"; unsplit data is all "train"
    class_order: tuple[str, ...] = ()
    flips: bool = False  # known to keep its class in a mirror
