"""The CPU back end: plans a call, and shares it between threads."""

import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...runtime import threads
from ...runtime.compiler import dtype_name
from ...runtime.simd import VECTOR_BYTES
from .envelope import MARGIN
from .kernel import PLAN, PLANES, SWEEPS, distance_kernel

_PIXELS_PER_THREAD = 24_000  # waking a thread for fewer costs more than it saves
_TASKS_PER_THREAD = 8  # evens out threads that start late, and parts that are mostly background


class _Job(NamedTuple):
    kernel: Any
    workers: int
    launches: tuple[tuple[threads.Record, int], ...]  # a plan, and the stages to run
    scratch_bytes: int


@functools.lru_cache(maxsize=512)
def _job(size: tuple[int, ...], spacing: tuple[float, ...], signed: bool, dtype: torch.dtype, workers: int) -> _Job:
    pixels = math.prod(size)
    axes = [axis for axis in zip(size[-len(spacing) :], spacing, strict=True) if axis[0] > 1]
    # A missing axis has one pixel. The sweeps are the cheapest pass, so they take the first of several.
    across = axes.pop() if axes else (1, 1.0)
    deep = axes.pop(0) if axes else (1, across[1])
    down = axes.pop() if axes else (1, deep[1])
    images = pixels // (deep[0] * down[0] * across[0])

    strip = VECTOR_BYTES // dtype.itemsize
    heights = -(-max(down[0], across[0]) // 64) * 64 + 3 * MARGIN
    strip_length = min(2 * strip, across[0]) * down[0]
    scratch_bytes = -(-(2 * heights + strip_length) * dtype.itemsize // 128) * 128
    workers = min(workers, 1 + pixels // _PIXELS_PER_THREAD, images * deep[0])

    def plan(runs: int, parts: int) -> threads.Record:
        return threads.Record(
            PLAN, images=images, depth=deep[0], height=down[0], width=across[0], signed=signed, runs=runs, parts=parts,
            heights=heights, strip=strip, scratch_bytes=scratch_bytes,
            columns=(True, (deep[1] / down[1]) ** 2, False, 1),
            rows=(down[0] == 1, (down[1] / across[1]) ** 2, True, across[1]),
        )  # fmt: skip

    tasks = workers * _TASKS_PER_THREAD
    launches: tuple[tuple[threads.Record, int], ...]
    if workers == 1 or images >= tasks // 2:
        launches = ((plan(min(images, tasks), 1), SWEEPS | PLANES),)
    else:
        launches = (plan(images, workers // math.gcd(workers, images)), SWEEPS), (plan(images, tasks), PLANES)
    return _Job(distance_kernel(dtype_name(dtype)), workers, launches, scratch_bytes)


def transform(mask: Tensor, output: Tensor, spacing: tuple[float, ...], signed: bool) -> None:
    kernel, workers, launches, scratch_bytes = _job(mask.shape, spacing, signed, output.dtype, torch.get_num_threads())
    scratch = threads.scratch(workers * scratch_bytes)
    addresses = mask.data_ptr(), threads.with_huge_pages(output).data_ptr(), scratch.data_ptr()
    for plan, stages in launches:
        threads.launch(kernel, workers, plan.address, stages, *addresses)
