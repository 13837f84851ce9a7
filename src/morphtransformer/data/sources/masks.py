"""Segmentation masks that lie among the photos.

A name only raises the suspicion, since `with_mask/1.jpg` is a photo. The pixels decide: a mask is made of flat
regions, and its photo is not. So a data set of silhouettes has no masks.
"""

import functools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from ...errors import InputError
from ..collection import say_left_out
from ..decode import decode
from .listing import below

_MASK_WORD = re.compile(
    r"(?<![a-z])(?:(?:seg|bin|binary|gt)?masks?|msk|gts?|gtfine|ground[\W_]?truths?|segs?|segmaps?|segmentations?"
    r"|labels?|labelmaps?|lbl|anno?|annots?|annotations?|trimaps?|mattes?|rois?)(?![a-z])"
)
_LAST_WORD = re.compile(r"(.+)[\W_]+(\d*[a-z][a-z\d]*)")
_LOSSY = (".jpg", ".jpeg", ".jpe", ".jfif", ".heic", ".heif", ".avif")
_SAMPLED = 48  # of the files that are named alike
_Item = TypeVar("_Item")


class _Look(NamedTuple):
    aspect: float
    is_flat: bool  # a few values, or regions of one value with soft edges
    is_two_toned: bool  # nearly, as a mask is once it has been saved as a JPEG


class _Suspect(NamedTuple):
    path: str
    photos: list[str]  # that it may belong to
    is_named: bool = False  # as a mask
    is_beside: bool = False  # in the same class as those photos


def _look(path: str) -> _Look | None:
    try:
        pixels = decode(path, (128, 128)).pixels
    except InputError:  # reported with all the others
        return None
    rows = pixels[:: len(pixels) // 64 + 1]
    same = (rows[:, 1:] == rows[:, :-1]).all(2)
    values = np.unique(rows[..., :3])
    is_flat = same.size > 0 and (len(values) <= 4 or same.mean() > (0.6 if len(values) <= 32 else 0.9))
    low, high = float(values[0]), float(values[-1])
    is_extreme = (rows <= low + (high - low) / 8) | (rows >= high - (high - low) / 8)
    return _Look(pixels.shape[1] / pixels.shape[0], bool(is_flat), bool(is_extreme.mean() > 0.85))


def _is_mask(suspect: _Suspect, look: Callable[[str], _Look | None]) -> bool:
    own = look(suspect.path)
    if not own or not (own.is_flat or (suspect.is_named and own.is_two_toned)):
        return False
    if suspect.is_named and suspect.is_beside:
        return True
    photos = [photo for photo in map(look, suspect.photos) if photo]
    if suspect.is_named:
        return 2 * sum(not (photo.is_flat or (photo.is_two_toned and not own.is_flat)) for photo in photos) > len(
            photos
        )
    return any(not photo.is_flat and abs(photo.aspect / own.aspect - 1) < 0.02 for photo in photos)


def _spread(items: Sequence[_Item], most: int) -> list[_Item]:
    return list(items) if len(items) <= most else [items[i * (len(items) - 1) // (most - 1)] for i in range(most)]


def _suspects(root: str | Path, images: Sequence[str]) -> list[list[_Suspect]]:
    """In families that are named alike."""

    @functools.cache
    def place(folder: str) -> tuple[str, list[str], list[str]]:
        """The folder without its mask folders, the mask words of the first folder, and those of the others."""
        names = below(root, folder).lower().split(os.sep)
        words = [_MASK_WORD.findall(name) for name in names]
        return names[0], words[0], [word for some in words[1:] for word in some]

    named: list[tuple[str, str, str, str]] = []
    plain: dict[str, list[tuple[str, str]]] = {}  # by the path without its extension
    for path in images:
        folder, _, name = path.rpartition(os.sep)
        stem, dot, extension = name.lower().rpartition(".")
        stem, extension = (stem, dot + extension) if dot else (extension, "")
        if any(place(folder)[1:]) or _MASK_WORD.search(stem):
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
            elif not key.rpartition(os.sep)[2].isdigit() and (end := _LAST_WORD.fullmatch(key)) and end[1] in plain:
                photos = [other for other, _ in plain[end[1]]]  # X_lesion.png beside X.png
                families.setdefault((extension, end[2].rstrip("0123456789")), []).append(_Suspect(path, photos))
    if named:
        stems = {(place(key.rpartition(os.sep)[0])[0], key.rpartition(os.sep)[2]) for key in plain}
        others = _spread([files[0][0] for files in plain.values()], 9)
        for path, folder, stem, extension in named:
            first, first_words, deeper_words = place(folder)
            core = _MASK_WORD.sub("", stem).strip(" _-.")
            words = (*first_words, *deeper_words, *_MASK_WORD.findall(stem))
            families.setdefault((extension, "", *words), []).append(
                _Suspect(path, others, True, (first, core) in stems)
            )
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
