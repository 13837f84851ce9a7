"""Recognising the images that a run, or a run that it started from, has met."""

import hashlib
import math
import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from ...data.decode import short_digest
from ...data.preprocessing import Preprocessing
from ...data.twins.likeness import SIGNATURE_BYTES
from ...data.twins.neighbours import neighbours
from ...run.folder import CONFIG, SEEN, SPLIT, Run, reading
from .decoded import Decoded

MEMORY = np.dtype(
    [
        ("digest", "<u8"),
        ("trained", "?"),
        ("signature", "u1", SIGNATURE_BYTES),
        ("reach", "u1"),  # the number of the signature's bits in which a copy may differ
        ("name", "<u8"),  # a hash of the user's name for its group; from format 1, of its path
        ("stored", "<u2", 4),  # from format 1: the height, width, channels and bytes that the digest was taken at
    ]
)
_BITS = 8 * SIGNATURE_BYTES
_COPY = 0.1  # of the distance to an image's look-alikes
_LEAST_REACH = 6


class Recognised(NamedTuple):
    """Masks of the images."""

    trained: np.ndarray  # as they are, or saved again
    held_out: np.ndarray  # likewise; an image that was on both sides of a stated split is in both
    related: np.ndarray  # in a group, by the user's name for it, that was trained on
    related_to_held_out: np.ndarray


def _hashes(names: Iterable[str]) -> np.ndarray:
    """0 for an empty name."""
    return np.fromiter(((name and short_digest(hashlib.sha256(os.fsencode(name)))) or 0 for name in names), "<u8")


def remember(decoded: Decoded, crowding: np.ndarray, trained: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """It keeps what the `earlier` memory was trained on, so a run knows its ancestors' images without them."""
    memory = np.zeros(len(trained), MEMORY)
    memory["digest"], memory["trained"], memory["signature"] = decoded.images.digests, trained, decoded.signatures
    memory["reach"] = np.maximum(_LEAST_REACH, np.arccos(1 - _COPY * crowding.clip(0)) / math.pi * _BITS)
    memory["name"] = _hashes(decoded.given_groups)
    has_known_name = (earlier["name"] == 0) | np.isin(earlier["name"], memory["name"])
    is_repeated = has_known_name & np.isin(earlier["digest"], memory["digest"])
    return np.concatenate([memory, earlier[earlier["trained"] & ~is_repeated]])


def memory_of(run: Run, descendants: tuple[str, ...] = ()) -> np.ndarray:
    """A run of format 1 kept none, so its split stands in, with those of its ancestors that are still there."""
    if run.has(SEEN):
        with reading(run.path / SEEN):
            return run.array(SEEN).astype(MEMORY, casting="no").reshape(-1)
    if not run.has(SPLIT):
        return np.zeros(0, MEMORY)
    listing, config = run.listing, run.config
    memory = np.zeros(len(listing.digests), MEMORY)
    memory["digest"], memory["trained"] = listing.digests, ~listing.is_held
    if config.split.digests == "stored":
        memory["name"] = _hashes(listing.paths)
        memory["stored"] = *config.preprocessing.shape, np.dtype(config.preprocessing.dtype).itemsize
    if (parent := config.settings.get("init")) and parent not in descendants and Run(parent).has(CONFIG):
        earlier = memory_of(Run(parent), (*descendants, parent))
        memory = np.concatenate([memory, earlier[earlier["trained"]]])
    return memory


def _copied_rows(signatures: np.ndarray, memory: np.ndarray) -> np.ndarray:
    """For each signature, the row of the memory that it is a copy of, or -1. A blank picture's is all 0."""
    pooled, found = np.concatenate([memory["signature"], signatures]), np.full(len(signatures), -1)
    numbers = np.flatnonzero(pooled.any(1))

    def vectors(rows: np.ndarray) -> torch.Tensor:
        return (torch.from_numpy(np.unpackbits(pooled[rows], axis=1)) - 0.5).mul_(2 / math.sqrt(_BITS))

    asking, among = numbers[numbers >= len(memory)], numbers[numbers < len(memory)]
    for part, near, distances in neighbours(vectors, asking, among, 1):
        is_copy = distances[:, 0] * _BITS / 2 < memory["reach"][near[:, 0]] + 0.5
        found[part[is_copy] - len(memory)] = near[is_copy, 0]
    return found


def _sides(values: np.ndarray, memory: np.ndarray, field: str) -> np.ndarray:
    return np.stack([np.isin(values, memory[field][side]) for side in (memory["trained"], ~memory["trained"])])


def recognise(memory: np.ndarray, decoded: Decoded) -> Recognised:
    images, is_old = decoded.images, memory["stored"].any(1)
    sides = _sides(images.digests, memory[~is_old], "digest")
    for height, width, channels, size in np.unique(memory["stored"][is_old], axis=0).tolist():
        stored = decoded.at(Preprocessing(height, width, channels, "uint8" if size == 1 else "float32", literal=True))
        sides |= _sides(stored.digests_of_stored(), memory[is_old], "digest")
    if is_old.any():  # those digests differ from one kind of CPU to the next, so a file at the same path counts too
        files = (path if os.path.isfile(path) else "" for path in map(images.name, range(len(images))))
        sides |= _sides(_hashes(files), memory[is_old], "name") & ~sides.any(0)
    if memory["signature"].any() and len(unknown := np.flatnonzero(~sides.any(0))):
        rows = _copied_rows(decoded.signatures[unknown], memory)
        sides[:, unknown] = (rows >= 0) & [memory["trained"][rows], ~memory["trained"][rows]]
    related = _sides(_hashes(decoded.given_groups), memory[~is_old & (memory["name"] != 0)], "name")
    return Recognised(*sides, *related)
