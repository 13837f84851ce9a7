"""The CPU back end: a Numba kernel for each stage."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..runtime.compiler import compiled, dtype_name
from ..runtime.simd import VECTOR_BYTES, pointer, record_at
from ..runtime.threads import call_record, launch, share_of
from ..runtime.tickets import own_tasks
from .lanes import run_stage
from .stages import Stage

CALL = call_record("lines depth height width tasks a b c d e f g")  # the letters are the inputs, then the outputs
_MOST_TENSORS = 7
_PIXELS_PER_THREAD = 16_000  # waking a thread for less costs more than it saves
_TASKS_PER_THREAD = 4  # evens out threads that start late or run slowly


@compiled
def stage_kernel(name: str, ndim: int, dtype: str) -> Any:
    """A task is a range of the rows of all images."""
    real, lanes = np.dtype(dtype).type, VECTOR_BYTES // np.dtype(dtype).itemsize

    def kernel(address: int) -> None:
        call, counters = record_at(address, CALL), pointer(address, np.int64)
        depth, height, width, like = call.depth, call.height, call.width, pointer(call.a, real)
        tensors = call.a, call.b, call.c, call.d, call.e, call.f, call.g
        for task in own_tasks(counters, call.tasks):
            first, end = share_of(call.lines, task, call.tasks)
            for line in range(first, end):
                z, y = line // height % depth, line % height
                is_inner = (ndim < 2 or 0 < y < height - 1) and (ndim < 3 or 0 < z < depth - 1)
                x = 0
                while x < width:
                    run_stage(name, ndim, True, like, tensors, (line * width + x, z, y, x, depth, height, width))
                    x += lanes
                    while is_inner and x + lanes < width:
                        run_stage(name, ndim, False, like, tensors, (line * width + x, z, y, x, depth, height, width))
                        x += lanes

    return kernel


@functools.lru_cache(maxsize=256)
def _job(stage: Stage, ndim: int, shape: Sequence[int], dtype: torch.dtype, threads: int) -> tuple[Any, ...]:
    images, depth, height, width = shape
    lines = images * depth * height
    threads = min(threads, lines, 1 + lines * width // _PIXELS_PER_THREAD)
    kernel = stage_kernel(stage.__name__, ndim, dtype_name(dtype))
    return kernel, threads, lines, depth, height, width, threads * _TASKS_PER_THREAD


def run(stage: Stage, ndim: int, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    job = _job(stage, ndim, inputs[0].shape, inputs[0].dtype, torch.get_num_threads())
    unused = (0,) * (_MOST_TENSORS - len(inputs) - len(outputs))
    launch(*job, *map(Tensor.data_ptr, inputs), *map(Tensor.data_ptr, outputs), *unused)
