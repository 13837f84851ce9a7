"""The CPU back end: plans a call, and shares its images between threads."""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...runtime import threads
from ..neighbours import steps
from .kernel import PLAN, QUEUE_BYTES, SEED_ABOVE_MASK, spread_kernel

_PIXELS_PER_THREAD = 12_000  # waking a thread for fewer costs more than it saves
_SPARE_BYTES = 8 << 20  # what the queues of all threads may take, beside the size of an image each


def _code(dtype: torch.dtype, reverse: bool) -> dict[str, int]:
    unsigned = not dtype.is_signed and dtype != torch.bool
    flip = (-1 << 8 * dtype.itemsize - 1 if unsigned else 0) ^ -reverse
    if not dtype.is_floating_point:
        return {"negative": 0, "flip": flip, "infinity": 0}
    bits = torch.tensor(math.inf, dtype=dtype, device="cpu").view(getattr(torch, f"int{8 * dtype.itemsize}"))
    return {"negative": -1, "flip": flip, "infinity": int(bits)}


def _geometry(depth: int, height: int, width: int, connectivity: int) -> dict[str, Any]:
    """The steps to a pixel's neighbours, both in memory and in the flood's packed coordinates."""
    sizes = depth, height, width
    row_shift = width.bit_length() + 1
    plane_shift = row_shift + height.bit_length() + 1
    packing = np.array([1 << plane_shift, 1 << row_shift, 1])
    moves = np.array(steps(3, connectivity))
    moves = moves[(abs(moves) < sizes).all(1)]
    return {
        "steps": np.stack([moves @ (height * width, width, 1), moves @ packing], axis=1),
        "step_count": len(moves),
        "plane_shift": plane_shift,
        "row_shift": row_shift,
        "last": packing @ np.subtract(sizes, 1),
        "spare_bits": packing @ [1 << size.bit_length() for size in sizes],
    }


@functools.lru_cache(maxsize=512)
def _job(
    size: tuple[int, ...], dtype: torch.dtype, ndim: int, connectivity: int, holes: bool, workers: int
) -> tuple[Any, threads.Record, int, int]:
    """The kernel, its plan, its threads and the bytes of their queues."""
    depth, height, width = (1, 1, *size[-ndim:])[-3:]
    pixels = depth * height * width
    images = math.prod(size) // pixels
    workers = min(workers, images, 1 + images * pixels // _PIXELS_PER_THREAD)
    room = (_SPARE_BYTES // workers + pixels * dtype.itemsize) // QUEUE_BYTES
    capacity = 1 << min(room, pixels).bit_length() - 1
    plan = threads.Record(
        PLAN, images=images, pixels=pixels, depth=depth, height=height, width=width, ndim=ndim, capacity=capacity,
        **_code(dtype, holes), **_geometry(depth, height, width, connectivity),
    )  # fmt: skip
    return spread_kernel(8 * dtype.itemsize), plan, workers, workers * capacity * QUEUE_BYTES


def spread(seed: Tensor | None, mask: Tensor, output: Tensor, ndim: int, connectivity: int) -> bool:
    kernel, plan, workers, queue_bytes = _job(
        mask.shape, mask.dtype, ndim, connectivity, seed is None, torch.get_num_threads()
    )
    queues = threads.scratch(queue_bytes)
    addresses = 0 if seed is None else seed.data_ptr(), mask.data_ptr(), threads.with_huge_pages(output).data_ptr()
    return not threads.launch(kernel, workers, plan.address, *addresses, queues.data_ptr())[SEED_ABOVE_MASK]
