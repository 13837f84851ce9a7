"""The CPU back end: plans a call, and shares its images between threads."""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...runtime import threads
from ...runtime.simd import VECTOR_BYTES
from ..neighbours import steps
from .kernel import PLAN, SEED_ABOVE_MASK, spread_kernel

_PIXELS_PER_THREAD = 12_000  # waking a thread for fewer costs more than it saves
_SPARE_BYTES = 8 << 20  # what the queues of all threads may take, beside the size of an image each


def _code(dtype: torch.dtype, reverse: bool) -> dict[str, int]:
    unsigned = not dtype.is_signed and dtype != torch.bool
    flip = (-1 << 8 * dtype.itemsize - 1 if unsigned else 0) ^ -reverse
    if not dtype.is_floating_point:
        return {"negative": 0, "flip": flip, "infinity": 0}
    bits = torch.tensor(math.inf, dtype=dtype, device="cpu").view(getattr(torch, f"int{8 * dtype.itemsize}"))
    return {"negative": -1, "flip": flip, "infinity": int(bits)}


def _packing(sizes: tuple[int, int, int], lanes: int) -> dict[str, int]:
    """The flood's coordinates: plane, row and column in one integer, with a spare bit above each."""
    depth, height, width = sizes
    row_shift = (width + lanes).bit_length() + 1
    plane_shift = row_shift + height.bit_length() + 1
    return {
        "plane_shift": plane_shift,
        "row_shift": row_shift,
        "last": (depth - 1 << plane_shift) + (height - 1 << row_shift) + width - 1,
        "spare_bits": sum(1 << bit for bit in (row_shift - 1, plane_shift - 1, plane_shift + depth.bit_length())),
    }


def _geometry(sizes: tuple[int, int, int], connectivity: int, lanes: int) -> dict[str, Any]:
    """The steps from a pixel and from a register to their neighbours, both in memory and in coordinates."""
    packing = _packing(sizes, lanes)
    units = [(sizes[1] * sizes[2], 1 << packing["plane_shift"]), (sizes[2], 1 << packing["row_shift"]), (1, 1)]
    moves = np.array(steps(3, connectivity))
    moves = moves[(abs(moves) < sizes).all(1)]
    moves = moves[np.argsort(moves[:, 2] != 0, kind="stable")]  # first those that stay in their columns
    straight, has_diagonals = moves[:, 2] == 0, np.count_nonzero(moves, axis=1) < connectivity
    # What a step offers: the lanes that were filled; those beside them; or one end lane, at the other end.
    offers = -1 * straight, -1 * (straight & has_diagonals), np.choose(moves[:, 2] + 1, [1 << lanes - 1, 0, 1])
    return packing | {
        "steps": moves @ units,
        "register_steps": np.column_stack([moves * (1, 1, lanes) @ units, *offers]),
        "step_count": len(moves),
        "straight_steps": straight.sum(),
    }


def _queues(pixels: int, budget: int) -> dict[str, int]:
    """A heap's entry takes 16 bytes, and the ring's 32."""
    capacity = min(1 + budget // 24, pixels)
    ring_length = max(1 << (capacity // 8).bit_length(), 32)
    return {"capacity": capacity, "ring_length": ring_length, "queue_bytes": 16 * capacity + 32 * ring_length}


@functools.lru_cache(maxsize=512)
def _job(
    size: tuple[int, ...], dtype: torch.dtype, ndim: int, connectivity: int, holes: bool, workers: int
) -> tuple[Any, threads.Record, int, int]:
    """The kernel, its plan, its threads and the bytes of their queues."""
    depth, height, width = (1, 1, *size[-ndim:])[-3:]
    pixels = depth * height * width
    images = math.prod(size) // pixels
    workers = min(workers, images, 1 + images * pixels // _PIXELS_PER_THREAD)
    queues = _queues(pixels, _SPARE_BYTES // workers + pixels * dtype.itemsize)
    geometry = _geometry((depth, height, width), connectivity, VECTOR_BYTES // max(dtype.itemsize, 4))
    plan = threads.Record(
        PLAN, images=images, pixels=pixels, depth=depth, height=height, width=width, ndim=ndim,
        **queues, **geometry, **_code(dtype, holes),
    )  # fmt: skip
    return spread_kernel(8 * dtype.itemsize), plan, workers, workers * queues["queue_bytes"]


def _with_true_as_1(images: Tensor) -> Tensor:
    """Pillow stores True as 255, and the kernel compares bytes."""
    if images.dtype != torch.bool or images.numpy().view(np.uint8).max() <= 1:
        return images
    return images.view(torch.uint8) != 0


def spread(seed: Tensor | None, mask: Tensor, output: Tensor, ndim: int, connectivity: int) -> bool:
    kernel, plan, workers, queue_bytes = _job(
        mask.shape, mask.dtype, ndim, connectivity, seed is None, torch.get_num_threads()
    )
    seed, mask = seed if seed is None else _with_true_as_1(seed), _with_true_as_1(mask)
    queues = threads.scratch(queue_bytes)
    addresses = threads.address_of(seed), mask.data_ptr(), threads.with_huge_pages(output).data_ptr()
    return not threads.launch(kernel, workers, plan.address, *addresses, queues.data_ptr())[SEED_ABOVE_MASK]
