"""What a max-plus kernel is called with."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ...runtime import threads

IMAGES = np.dtype([(name, np.int64) for name in ("address", "image", "channel", "row", "column", "plane")])
NAN_PIXEL, IRREGULAR_WEIGHT, FINISHED_TASKS, GAVE_UP = (threads.FIRST_FREE_COUNTER + each for each in range(4))
CALL = threads.call_record(
    "plan images tasks parts scratch weight weight_sums",
    *((name, IMAGES) for name in ("input", "output", "state", "grad_input")),
)
STRIP_CALL = threads.call_record("plan tasks scratch weight source state result")  # its plan knows the strides
_NO_IMAGES = (0,) * (IMAGES.itemsize // 8)


def number_types(dtype: str) -> tuple[Any, Any]:
    """The NumPy types in which a kernel finds a torch dtype in memory, and computes with it."""
    return (np.uint16, np.float32) if dtype == "bfloat16" else (np.dtype(dtype).type,) * 2


class Job(NamedTuple):
    """A kernel and how its work is shared: `runs` ranges of the batch, each in `parts` ranges of channels."""

    kernel: Any
    plan: Any
    threads: int
    images: int
    runs: int
    parts: int
    scratch_bytes: int = 0  # for each thread


def launch(job: Job, weight: Tensor | None, weight_sums: Tensor | None, *images: Tensor | None) -> Sequence[int]:
    """Run a job on `CALL`'s tensors, to its end. Returns the counters."""
    kernel, plan, workers, count, runs, parts, scratch_bytes = job
    workers = min(workers, runs * parts)
    scratch = threads.scratch(workers * scratch_bytes)
    fields = [threads.address_of(tensor) for tensor in (scratch, weight, weight_sums)]
    for tensor in images:
        if tensor is None:
            fields += _NO_IMAGES
        elif len(strides := tensor.stride()) == 4:
            fields += tensor.data_ptr(), *strides, 0
        else:
            fields += tensor.data_ptr(), *strides[:2], *strides[3:], strides[2]
    return threads.launch(kernel, workers, plan.address, count, runs * parts, parts, *fields)


def launch_strips(job: Job, weight: Tensor, source: Tensor, state: Tensor | None, result: Tensor) -> Sequence[int]:
    kernel, plan, workers, _, tasks, _, scratch_bytes = job
    scratch = threads.scratch(workers * scratch_bytes)
    return threads.launch(
        kernel, workers, plan.address, tasks, scratch.data_ptr(), weight.data_ptr(), source.data_ptr(),
        threads.address_of(state), result.data_ptr(),
    )  # fmt: skip
