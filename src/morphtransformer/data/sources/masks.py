"""Segmentation masks that lie among the photos.

A name only raises the suspicion, since `with_mask/1.jpg` is a photo. The pixels decide: a mask is made of flat
regions, and its photo is not. So a data set of silhouettes has no masks.
"""

import functools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ..collection import say_left_out, split_named
from ..decode import decode
from .listing import below

_MASK_WORD = re.compile(
    r"(?<![a-z])(?:(?:seg|bin|binary|gt)?masks?|msk|gts?|gtfine|ground[\W_]?truths?|segs?|segmaps?|segmentations?"
    r"|labels?|labelmaps?|lbl|anno?|annots?|annotations?|trimaps?|mattes?|rois?)(?![a-z])"
)
_EVERYDAY_WORD = re.compile(r"(label|annotation|matte|roi)s?")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")
_LAST_WORD = re.compile(r"[\W_]+(\d*[a-z][a-z\d]*)$")
_LOSSY = (".jpg", ".jpeg", ".jpe", ".jfif", ".heic", ".heif", ".avif")
_SAMPLED = 48  # of the files that are named alike


class _Look(NamedTuple):
    aspect: float  # either way up, since only a photo is turned by its EXIF
    levels: int
    evenness: float  # the share of the pixels that equal their neighbour
    extremes: float  # the share that are nearly the darkest or the brightest
    mid_tones: float  # their share of what is not background

    @property
    def is_flat(self) -> bool:
        """A few values, or regions of one value with soft edges."""
        is_two_toned = self.extremes > 0.85 and self.mid_tones < 0.5
        return self.levels <= 4 or self.evenness > (0.6 if self.levels <= 32 or is_two_toned else 0.9)

    def is_richer_than(self, mask: "_Look") -> bool:
        """Plainly so. A small object on white is flat too, but it has shades."""
        is_rougher = not self.is_flat and (self.evenness < mask.evenness - 0.15 or self.extremes < mask.extremes - 0.3)
        return is_rougher or (self.levels > 32 and self.mid_tones > mask.mid_tones + 0.5)


class _Suspect(NamedTuple):
    path: str
    photos: list[str]  # that it may belong to
    is_named: bool = False  # as a mask
    is_beside: bool = False  # a file that has its name without the mask word


def _look(path: str) -> _Look | None:
    try:
        pixels = decode(path, (128, 128)).pixels
    except InputError:  # reported with all the others
        return None
    rows = pixels[:: len(pixels) // 64 + 1]
    values, evenness = np.unique(rows[..., :3]), (rows[:, 1:] == rows[:, :-1]).all(2).sum() / rows[..., 0].size
    low, high = float(values[0]), float(values[-1])
    dark, bright = ((abs(rows[..., :3] - end) <= (high - low) / 8).all(2).mean() for end in (low, high))
    extremes = min(1, dark + bright)
    aspect = max(pixels.shape[:2]) / min(pixels.shape[:2])
    return _Look(aspect, len(values), evenness, extremes, (1 - extremes) / max(1 - max(dark, bright), 1e-6))


def _is_mask(suspect: _Suspect, look: Callable[[str], _Look | None]) -> bool:
    if not (own := look(suspect.path)):
        return False
    is_spoilt = suspect.path.lower().endswith(_LOSSY) and own.extremes > 0.85 and own.mid_tones < 0.5  # by compression
    if not (own.is_flat or is_spoilt):
        return False
    if suspect.is_beside:
        return True
    photos = [photo for photo in map(look, suspect.photos) if photo]
    richer = [photo for photo in photos if photo.is_richer_than(own)]
    if suspect.is_named:
        return 2 * len(richer) > len(photos)
    return any(abs(photo.aspect / own.aspect - 1) < 0.02 for photo in richer)


def _spread[Item](items: Sequence[Item], most: int) -> list[Item]:
    return list(items) if len(items) <= most else [items[i * (len(items) - 1) // (most - 1)] for i in range(most)]


def _lowered(name: str) -> str:
    """`imgMask` is two words."""
    return name if name.islower() else _HUMP.sub("_", name).lower()


def _suspects(root: str | Path, images: Sequence[str]) -> list[list[_Suspect]]:
    """In families that are named alike."""

    @functools.cache
    def words_of(folder: str) -> list[str]:
        return _MASK_WORD.findall(_lowered(below(root, folder)))

    @functools.cache
    def may_be_class(folder: str) -> bool:
        """Scans of labels are flat too."""
        *above, _ = below(root, folder).split(os.sep)
        words = words_of(folder)
        return bool(words) and all(map(_EVERYDAY_WORD.fullmatch, words)) and all(map(split_named, above))

    named: list[tuple[str, str, str, str]] = []
    plain: dict[str, list[tuple[str, str]]] = {}  # by the path without its extension
    for path in images:
        folder, _, name = path.rpartition(os.sep)
        stem, dot, extension = _lowered(name).rpartition(".")
        stem, extension = (stem, dot + extension) if dot else (extension, "")
        if words_of(folder) or _MASK_WORD.search(stem):
            named.append((path, folder, stem, extension))
        else:
            plain.setdefault(folder + os.sep + stem, []).append((path, extension))

    families: dict[tuple[str, ...], list[_Suspect]] = {}
    for key, files in plain.items():
        for path, extension in files:
            if extension in _LOSSY:
                continue
            if len(files) > 1:  # X.png beside X.jpg
                photos = [other for other, _ in files if other != path]
                families.setdefault((extension,), []).append(_Suspect(path, photos))
            elif (end := _LAST_WORD.search(key, key.rfind(os.sep) + 2)) and key[: end.start()] in plain:
                photos = [other for other, _ in plain[key[: end.start()]]]  # X_lesion.png beside X.png
                families.setdefault((extension, end[1].rstrip("0123456789")), []).append(_Suspect(path, photos))
    # A stray photo does not make masks of a set of drawings that have "label" in their names.
    others = _spread([files[0][0] for files in plain.values()], 9) if 50 * len(plain) > len(named) else []
    names = {key[key.rfind(os.sep) :] for key in plain} if named else set()
    for path, folder, stem, extension in named:
        core = os.sep + _MASK_WORD.sub("", stem).strip(" _-.")
        if core not in names and may_be_class(folder):
            continue
        is_beside = folder + core in plain or os.path.dirname(folder) + core in plain
        family = (extension, "", *words_of(folder), *_MASK_WORD.findall(stem))
        families.setdefault(family, []).append(_Suspect(path, others, True, is_beside))
    return list(families.values())


def masks_among(root: str | Path, images: Sequence[str]) -> set[str]:
    look, masks = functools.cache(_look), set()
    for family in _suspects(root, images):
        verdicts = {_is_mask(suspect, look) for suspect in _spread(family, _SAMPLED)}
        if True in verdicts:
            masks |= {suspect.path for suspect in family if False not in verdicts or _is_mask(suspect, look)}
    return masks


def without_masks(root: str | Path, images: list[str]) -> list[str]:
    if masks := masks_among(root, images):
        say_left_out(len(masks), "mask", f"of other images, such as {min(masks)}")
    return [path for path in images if path not in masks]
