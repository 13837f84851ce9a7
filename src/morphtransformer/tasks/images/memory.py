"""Recognising the images that a run, or a run that it started from, has met."""

import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ...data.examples import Examples
from ...data.twins.likeness import SIGNATURE_BYTES
from ...data.twins.neighbours import neighbours
from ...run.folder import CONFIG, SEEN, SPLIT, Run, reading
from .decoded import Decoded

# `reach` is the number of the signature's bits in which a copy may differ.
MEMORY = np.dtype([("digest", "<u8"), ("trained", "?"), ("signature", "u1", SIGNATURE_BYTES), ("reach", "u1")])
_BITS = 8 * SIGNATURE_BYTES
_COPY = 0.1  # of the distance to an image's look-alikes
_LEAST_REACH = 6


class Recognised(NamedTuple):
    """Masks of the images that a run trained on or held out, as they are or saved again."""

    trained: np.ndarray
    held_out: np.ndarray


def remember(images: Examples, signatures: np.ndarray, crowding: np.ndarray, trained: np.ndarray) -> np.ndarray:
    memory = np.zeros(len(images), MEMORY)
    memory["digest"], memory["trained"], memory["signature"] = images.digests, trained, signatures
    memory["reach"] = np.maximum(_LEAST_REACH, np.arccos(1 - _COPY * crowding.clip(0)) / math.pi * _BITS)
    return memory


def memory_of(run: Run) -> np.ndarray:
    """Empty for a run that has none."""
    with reading(run.path / SEEN):
        return run.array(SEEN).astype(MEMORY, casting="no").reshape(-1) if run.has(SEEN) else np.zeros(0, MEMORY)


def lineage(run: Run) -> Iterator[Run]:
    """The run, and those before it that are still there. A memory holds its ancestors', but format 1 had none."""
    visited = set()
    while run.has(CONFIG) and (place := run.path.resolve()) not in visited:
        visited.add(place)
        yield run
        if "init" not in run.config.settings:
            break
        run = Run(Path(run.config.settings["init"]))


def _matches(signatures: np.ndarray, memory: np.ndarray) -> np.ndarray:
    """For each signature, the row of the memory that it is a copy of, or -1. A blank picture's is all 0."""
    pooled, found = np.concatenate([memory["signature"], signatures]), np.full(len(signatures), -1)
    numbers = np.flatnonzero(pooled.any(1))

    def vectors(rows: np.ndarray) -> torch.Tensor:
        return (torch.from_numpy(np.unpackbits(pooled[rows], axis=1)) - 0.5).mul_(2 / math.sqrt(_BITS))

    for part, near, distances in neighbours(
        vectors, numbers[numbers >= len(memory)], numbers[numbers < len(memory)], 1
    ):
        is_copy = distances[:, 0] * _BITS / 2 < memory["reach"][near[:, 0]] + 0.5
        found[part[is_copy] - len(memory)] = near[is_copy, 0]
    return found


def listed_digests(run: Run, decoded: Decoded) -> np.ndarray:
    """The images' digests as the run's split lists them.

    Those of format 1 differ from one kind of CPU to the next, so there a file at the very same path counts too.
    """
    digests = decoded.digests_as_in(run.config)
    if run.config.split.digests == "original":
        return digests
    by_path, names = run.digests_by_path(), map(decoded.images.name, range(len(digests)))
    known = set(by_path.values())
    pairs = zip(digests.tolist(), names, strict=True)
    return np.array([d if d in known or not os.path.isfile(n) else by_path.get(n, d) for d, n in pairs], np.uint64)


def recognise(run: Run, decoded: Decoded) -> Recognised:
    memory, digests = memory_of(run), decoded.images.digests
    trained, held_out = (np.isin(digests, memory["digest"][side]) for side in (memory["trained"], ~memory["trained"]))
    for each in itertools.islice(lineage(run), 1, None) if len(memory) else lineage(run):
        if each.has(SPLIT) and (each is run or not each.has(SEEN)):
            sides, theirs = each.sides(), listed_digests(each, decoded)
            trained |= np.isin(theirs, sides.train)
            held_out |= np.isin(theirs, sides.held_out) & (each is run)
    if len(memory) and len(unknown := np.flatnonzero(~trained & ~held_out)):
        rows = _matches(decoded.signatures[unknown], memory)
        trained[unknown], held_out[unknown] = (rows >= 0) & [memory["trained"][rows], ~memory["trained"][rows]]
    return Recognised(trained, held_out & ~trained)
