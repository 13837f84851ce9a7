"""Compiling a kernel once, and running it on torch's own threads.

Numba's thread pool ignores `torch.set_num_threads`, changes torch's count when it starts, and dies in
a forked process. So a kernel is a serial C callback that takes tasks from a shared counter, and any
number of threads may enter it.
"""

import array
import ctypes
import functools
import hashlib
import mmap
import os
import struct
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

IMAGES = np.dtype([(name, np.int64) for name in ("address", "image", "channel", "row", "column")])
NEXT_TASK, NEXT_THREAD, NAN_PIXEL, IRREGULAR_WEIGHT = range(4)
CALL = np.dtype(
    [("counters", np.int64, 8)]  # a cache line of their own
    + [(name, np.int64) for name in ("plan", "images", "tasks", "parts", "scratch", "weight", "weight_sums")]
    + [(name, IMAGES) for name in ("input", "output", "state", "grad_input")]
)
_pack_call = struct.Struct(f"64x{CALL.itemsize // 8 - 8}q").pack
_NO_IMAGES = (0,) * (IMAGES.itemsize // 8)
_KEPT_SCRATCH_BYTES = 1 << 20
_HUGE_TENSOR_BYTES = 32 << 20  # from here glibc maps fresh memory every time

# Numba's cache notices a change only in the kernel's own file, but its key covers the kernel's name.
_SOURCES = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))).hexdigest()
_compiling = threading.Lock()
_this_thread = threading.local()
_first_process = os.getpid()

helper = functools.partial(
    numba.njit, error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False
)


def number_types(dtype: str) -> tuple[Any, Any]:
    """The NumPy types in which a kernel finds a torch dtype in memory, and computes with it."""
    return (np.uint16, np.float32) if dtype == "bfloat16" else (np.dtype(dtype).type,) * 2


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
def _process() -> ctypes.CDLL:
    """The symbols of torch and of the libraries that it loads."""
    return ctypes.CDLL(torch._C.__file__)


@functools.cache
def _openmp_parallel() -> Any:
    """The entry to the OpenMP pool that torch's operators use. A second pool would fight it for cores."""
    parallel = getattr(_process(), "GOMP_parallel", None)
    if parallel is not None:
        parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        parallel.restype = None
    return parallel


class Job(NamedTuple):
    """A kernel and how its work is shared: `runs` ranges of the batch, each in `parts` ranges of channels."""

    kernel: Any
    plan: Any
    threads: int
    images: int
    runs: int
    parts: int
    scratch_bytes: int = 0  # for each thread


def with_huge_pages(fresh: Tensor) -> Tensor:
    """First touching a large tensor in 4 kB pages takes longer than a kernel does. NumPy gives this advice too."""
    if fresh.nbytes >= _HUGE_TENSOR_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -fresh.data_ptr() % mmap.PAGESIZE
        start, length = ctypes.c_void_p(fresh.data_ptr() + skipped), ctypes.c_size_t(fresh.nbytes - skipped)
        _process().madvise(start, length, mmap.MADV_HUGEPAGE)
    return fresh


def _scratch(size: int) -> Tensor:
    if size > _KEPT_SCRATCH_BYTES:
        return torch.empty(size, dtype=torch.uint8, device="cpu")
    if not hasattr(_this_thread, "scratch"):
        _this_thread.scratch = torch.empty(_KEPT_SCRATCH_BYTES, dtype=torch.uint8, device="cpu")
    return _this_thread.scratch


def launch(job: Job, weight: Tensor | None, weight_sums: Tensor | None, *images: Tensor | None) -> Sequence[int]:
    """Run a job on `CALL`'s tensors, to its end. Returns the counters."""
    kernel, plan, threads, count, runs, parts, scratch_bytes = job
    threads = min(threads, runs * parts)
    scratch = _scratch(threads * scratch_bytes)
    fields = [0 if tensor is None else tensor.data_ptr() for tensor in (scratch, weight, weight_sums)]
    for tensor in images:
        fields += _NO_IMAGES if tensor is None else (tensor.data_ptr(), *tensor.stride())
    call = array.array("q", _pack_call(plan.address, count, runs * parts, parts, *fields))
    address = call.buffer_info()[0]
    if threads == 1:
        kernel.ctypes(address)
    elif os.getpid() == _first_process and _openmp_parallel():  # OpenMP's threads do not survive a fork
        _openmp_parallel()(kernel.address, address, threads, 0)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(kernel.ctypes, [address] * threads))
    return call
