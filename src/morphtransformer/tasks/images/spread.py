"""A part of a source, of which each rank decodes a share. The pixels stay there: only facts about them travel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...data.collection import Collection
from ...data.examples import Examples
from ...data.reading import UnreadableError
from ...data.store import Stored, store
from ...data.twins import Grouping
from ...data.twins.likeness import Likeness
from ...run.config import RunConfig
from ...training.ranks import Ranks
from .decoded import Decoded, grouping_of, survey
from .memory import Recognised, recognise


class _Share(Collection):
    """Its images keep the names that they have in the whole."""

    def __init__(self, whole: Collection, span: slice) -> None:
        rows = np.arange(len(whole))[span]
        if isinstance(whole.images, np.ndarray):  # a view, since it may be a mapped file
            super().__init__(whole.images[span], whole.labels[span], whole.origin)
        else:  # shares of files that had one origin would push each other out of the cache
            share = whole.chosen(rows, f"{whole.origin}[{span.start}:{span.stop}]")
            super().__init__(share.images, share.labels, share.origin)
        self.groups, self._whole, self._rows = whole.groups[span], whole, rows

    def name(self, index: int) -> str:
        return self._whole.name(int(self._rows[index]))


def _stored(part: Collection, share: Collection, config: RunConfig, ranks: Ranks) -> tuple[Stored, Stored]:
    """The whole part without its pixels, and the share."""
    mine, failures = Stored(np.zeros(0), np.zeros(0, "<u8"), [], share.name), []
    try:
        mine = store(share, config.preprocessing) if len(share) else mine
    except UnreadableError as error:
        failures = error.failures
    if failures := [failure for some in ranks.gathered(failures) for failure in some]:
        raise UnreadableError(failures)
    digests, labels, levels = zip(*ranks.gathered((mine.digests, mine.labels, mine.levels)), strict=True)
    labels = [label for some in labels for label in some]
    return Stored(np.zeros((len(part), 0)), np.concatenate(digests), labels, part.name, np.concatenate(levels)), mine


@dataclass
class Spread:
    part: Collection
    images: Examples  # all of them, without pixels
    mine: Decoded  # which may have none
    ranks: Ranks

    @classmethod
    def for_run(cls, part: Collection, config: RunConfig, ranks: Ranks) -> Self:
        share = part if ranks.count == 1 else _Share(part, ranks.share_of(len(part)))
        stores = _stored(part, share, config, ranks)
        images, mine = (Examples.of([stored], config.classes, config.preprocessing) for stored in stores)
        # Left to itself, each share would be surveyed apart.
        return cls(part, images, Decoded([share], mine, None if share is part else survey(part)), ranks)

    def _of_each_share[Result](self, work: Callable[[Decoded], Result]) -> list[Result]:
        found = self.ranks.gathered([work(self.mine)] if len(self.mine.images) else [])
        return [result for some in found for result in some]

    def my_subset(self, chosen: np.ndarray) -> Examples:
        """`chosen` is a mask of all the images."""
        return self.mine.images.subset(chosen[self.ranks.share_of(len(chosen))])

    def recognised(self, memory: np.ndarray) -> Recognised:
        return Recognised(
            *map(np.concatenate, zip(*self._of_each_share(lambda mine: recognise(memory, mine)), strict=True))
        )

    def grouping(self, setting: object) -> Grouping:
        shares = self._of_each_share(lambda mine: mine.likeness)
        coarse, middle, fine, resolutions = zip(*shares, strict=True)
        likeness = Likeness(_joined(coarse), _joined(middle), _joined(fine), resolutions[0])
        given = self.part.groups or [""] * len(self.part)
        return self.ranks.on_first(lambda: grouping_of(likeness, self.images, given, setting))


def _joined(patterns: tuple[np.ndarray, ...]) -> np.ndarray:
    """One alone may be mapped from a file, and is not copied into memory."""
    return patterns[0] if len(patterns) == 1 else np.concatenate(patterns)
