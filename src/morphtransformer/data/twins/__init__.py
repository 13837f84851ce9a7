"""Near-duplicates, and the groups of images that must stay on one side of a split."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .likeness import Likeness
from .links import Links, components, find_links

_CLEAR = 0.5  # the slack of a link that is beyond doubt
_DOUBTFUL_GROUP = 100  # the largest that the other links may make: look-alikes would chain into hundreds
_GIVEN_SHARE = 0.1  # of the images: how far twins may merge the user's own groups
_WHOLE_CLASS = 0.75
_LEAST_GIVEN_LIMIT = 30


class Grouping(NamedTuple):
    groups: np.ndarray  # each image's, as the number of one of its images
    links: Links  # identical images included
    crowding: np.ndarray  # each image's distance to its look-alikes
    units: np.ndarray  # what a split keeps whole: the groups, unless they leave nothing to hold out

    def twins_of(self, mask: np.ndarray) -> np.ndarray:
        """The images that share a group with one in the mask, or are linked to one across the user's groups."""
        linked = components(len(mask), self.links.pairs[:, self.links.slack < _CLEAR])
        found = np.isin(self.groups, self.groups[mask]) | np.isin(linked, linked[mask])
        found[self.links.pairs[mask[self.links.pairs[::-1]]]] = True
        return found


def _to_first(values: np.ndarray) -> np.ndarray:
    """For each value, the first place that holds it."""
    _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
    return firsts[inverse]


def _merged(groups: np.ndarray, links: Links, most: float) -> np.ndarray:
    """Follows the links, closest first, each unless its group would grow past `most`."""
    parents, sizes = groups.tolist(), np.bincount(groups, minlength=len(groups)).tolist()

    def root(image: int) -> int:
        while parents[image] != image:
            image = parents[image]
        return image

    order = np.argsort(links.slack, kind="stable")
    for one, other in links.pairs[:, order].T.tolist():
        small, large = sorted((root(one), root(other)), key=sizes.__getitem__)
        if small != large and sizes[small] + sizes[large] <= most:
            parents[small] = large
            sizes[large] += sizes[small]
    return _to_first(np.fromiter(map(root, range(len(groups))), np.int64))


def _groups(links: Links, given: Sequence[str], count: int) -> np.ndarray:
    is_clear = links.slack < _CLEAR
    if not any(given):
        start = _to_first(components(count, links.pairs[:, is_clear]))
        return _merged(start, links.where(~is_clear), _DOUBTFUL_GROUP)
    names = np.array(given)
    start = np.where(names == "", np.arange(count), _to_first(names))
    is_followed = is_clear | (names[links.pairs] == "").any(0)
    return _merged(start, links.where(is_followed), max(_LEAST_GIVEN_LIMIT, _GIVEN_SHARE * count))


def _is_each_class_one(groups: np.ndarray, targets: np.ndarray) -> bool:
    (classes, _), sizes = np.unique(np.stack([targets, groups]), axis=1, return_counts=True)
    whole = (sizes > _WHOLE_CLASS * np.bincount(targets)[classes]) & (sizes > 1)
    return bool(whole.sum() == len(np.unique(classes)))


def group(likeness: Likeness, digests: np.ndarray, targets: np.ndarray, given: Sequence[str], search: bool) -> Grouping:
    """`given` are the user's names of groups, if any; an empty name is none. Only copies count without `search`."""
    count, originals = len(digests), _to_first(digests)
    is_copy = originals != np.arange(count)
    distinct = np.flatnonzero(~is_copy & likeness.coarse.any((1, 2)) & search)
    near, crowding = find_links(likeness, distinct, targets)
    copies = Links(np.stack([originals, np.arange(count)]), np.zeros(count)).where(is_copy)
    links = Links.joined([copies, near])
    groups = _groups(links, given, count)
    # If every class is one group, that may simply be what a class looks like, as under a fixed camera.
    is_whole = not any(given) and _is_each_class_one(groups[~is_copy], targets[~is_copy])
    return Grouping(groups, links, crowding[originals], originals if is_whole else groups)
