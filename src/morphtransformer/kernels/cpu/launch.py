"""Compiling a kernel once, and running it on torch's own threads.

Numba's thread pool ignores `torch.set_num_threads`, changes torch's count when it starts, and dies in
a forked process. So a kernel is a serial C callback that takes tasks from a shared counter, and any
number of threads may enter it.
"""

import array
import ctypes
import functools
import hashlib
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

IMAGES = np.dtype([(name, np.int64) for name in ("address", "image", "channel", "row", "column")])
NEXT_TASK, NEXT_THREAD, SAW_NAN = range(3)
CALL = np.dtype(
    [("counters", np.int64, 8)]  # a cache line of their own
    + [(name, np.int64) for name in ("plan", "weight", "weight_sums", "scratch", "images", "tasks", "parts")]
    + [(name, IMAGES) for name in ("input", "output", "state", "grad_input")]
)
_NO_IMAGES = (0,) * len(IMAGES)

# Numba's cache notices a change only in the kernel's own file, but its key covers the kernel's name.
_SOURCES = hashlib.sha256(
    b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))
).hexdigest()
_compiling = threading.Lock()
_first_process = os.getpid()

helper = functools.partial(
    numba.njit,
    error_model="numpy",
    forceinline=True,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    _nrt=False,
)


def compiled(build: Callable[..., Callable[[Any], None]]) -> Callable[..., Any]:
    """Turn a factory of kernels into a cached factory of compiled ones."""

    @functools.cache
    def kernel_for(*variant: Any) -> Any:
        kernel = build(*variant)
        kernel.__qualname__ = "_".join([build.__name__, *map(str, variant), _SOURCES[:8]])
        signature = numba.void(numba.int64)
        with _compiling:
            try:
                return numba.cfunc(signature, cache=True, error_model="numpy", _nrt=False)(kernel)
            except (RuntimeError, OSError):  # no folder to cache in, or a full one
                return numba.cfunc(signature, error_model="numpy", _nrt=False)(kernel)

    return kernel_for


@functools.cache
def _openmp_parallel() -> Any:
    """The entry to the OpenMP pool that torch's operators use. A second pool would fight it for cores."""
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if parallel is not None:
        parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        parallel.restype = None
    return parallel


def launch(
    kernel: Any,
    threads: int,
    *,
    plan: int,
    tasks: int,
    parts: int,
    scratch_bytes: int = 0,
    weight: Tensor | None = None,
    weight_sums: Tensor | None = None,
    images: tuple[Tensor | None, Tensor, Tensor | None, Tensor | None],
) -> bool:
    """Run `kernel` to its end. Returns whether it met a NaN pixel."""
    threads = min(threads, tasks)
    scratch = torch.empty(threads * scratch_bytes, dtype=torch.uint8, device="cpu") if scratch_bytes else None
    fields = [0] * 8 + [plan]
    fields += [0 if tensor is None else tensor.data_ptr() for tensor in (weight, weight_sums, scratch)]
    fields += (images[1].shape[0], tasks, parts)
    for tensor in images:
        fields += _NO_IMAGES if tensor is None else (tensor.data_ptr(), *tensor.stride())
    call = array.array("q", fields)
    address = call.buffer_info()[0]
    if threads == 1:
        _callable(kernel.address)(address)
    elif os.getpid() == _first_process and _openmp_parallel():  # OpenMP's threads do not survive a fork
        _openmp_parallel()(kernel.address, address, threads, 0)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(_callable(kernel.address), [address] * threads))
    return call[SAW_NAN] > 0


_callable = functools.cache(ctypes.CFUNCTYPE(None, ctypes.c_void_p))
