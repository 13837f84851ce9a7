"""Running a kernel on torch's own threads, and the memory that it works in.

Numba's thread pool ignores `torch.set_num_threads`, changes torch's count when it starts, and dies in
a forked process. So a kernel is a serial C callback that takes tasks from a shared counter, and any
number of threads may enter it.
"""

import array
import ctypes
import functools
import mmap
import os
import struct
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..register import TORCH_BINARY
from .compiler import helper

NEXT_TASK, NEXT_THREAD, FIRST_FREE_COUNTER = range(3)
_COUNTERS = 8  # a cache line of their own
_KEPT_SCRATCH_BYTES = 1 << 20
_HUGE_TENSOR_BYTES = 32 << 20  # from here glibc maps fresh memory every time

_this_thread = threading.local()
_first_process = os.getpid()


def call_record(integers: str, *others: tuple[str, np.dtype]) -> np.dtype:
    """What a kernel finds at its address: counters that start at 0, then the fields that `launch` was given."""
    return np.dtype([("counters", np.int64, _COUNTERS), *((name, np.int64) for name in integers.split()), *others])


class Record:
    """A kernel's settings at a fixed address, and the tables that they point to."""

    def __init__(self, dtype: np.dtype, **fields: Any) -> None:
        self._tables = {
            name: np.ascontiguousarray(value, np.int64)
            for name, value in fields.items()
            if isinstance(value, np.ndarray)
        }
        fields |= {name: table.ctypes.data for name, table in self._tables.items()}
        self._record = np.array(tuple(fields[name] for name in dtype.names or ()), dtype)
        self.address: int = self._record.ctypes.data


@functools.cache
def _process() -> ctypes.CDLL:
    """The symbols of torch and of the libraries that it loads."""
    return ctypes.CDLL(TORCH_BINARY)


@functools.cache
def _openmp_parallel() -> Any:
    """The entry to the OpenMP pool that torch's operators use. A second pool would fight it for cores."""
    parallel = getattr(_process(), "GOMP_parallel", None)
    if parallel is not None:
        parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        parallel.restype = None
    return parallel


def with_huge_pages(fresh: Tensor, least_bytes: int = _HUGE_TENSOR_BYTES) -> Tensor:
    """First touching a large tensor in 4 kB pages takes longer than a kernel does. NumPy gives this advice too."""
    if fresh.nbytes >= least_bytes and hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -fresh.data_ptr() % mmap.PAGESIZE
        start, length = ctypes.c_void_p(fresh.data_ptr() + skipped), ctypes.c_size_t(fresh.nbytes - skipped)
        _process().madvise(start, length, mmap.MADV_HUGEPAGE)
    return fresh


def address_of(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def scratch(size: int) -> Tensor:
    """At least `size` bytes, for one launch. Hold the tensor until that ends."""
    if size > _KEPT_SCRATCH_BYTES:
        return with_huge_pages(torch.empty(size, dtype=torch.uint8, device="cpu"))
    try:
        return _this_thread.scratch
    except AttributeError:
        _this_thread.scratch = torch.empty(_KEPT_SCRATCH_BYTES, dtype=torch.uint8, device="cpu")
        return _this_thread.scratch


@functools.cache
def _packer(fields: int) -> Callable[..., bytes]:
    return struct.Struct(f"{8 * _COUNTERS}x{fields}q").pack


def _own_pool(workers: int) -> ThreadPoolExecutor:
    """Each calling thread keeps its own, as with OpenMP, so that none waits for another. A fork copies no worker."""
    process, size, pool = getattr(_this_thread, "pool", (None, 0, None))
    if pool is None or process != os.getpid() or size < workers:
        pool = ThreadPoolExecutor(workers, "morphtransformer")  # the old one's workers end when it is dropped
        _this_thread.pool = os.getpid(), workers, pool
    return pool


def _run_on_own_pool(function: Callable[[int], None], address: int, threads: int) -> None:
    pool, entries = _own_pool(threads - 1), []
    try:
        with suppress(RuntimeError):  # at exit a pool takes no work; this thread then takes every task
            for _ in range(threads - 1):
                entries.append(pool.submit(function, address))
        function(address)
    finally:
        wait(entries)  # after Ctrl-C too, since they work in the caller's memory


def launch(kernel: Any, threads: int, *fields: int) -> Sequence[int]:
    """Run a kernel on a `call_record` of `fields`, to its end. Returns the counters."""
    call = array.array("q", _packer(len(fields))(*fields))
    address = call.buffer_info()[0]
    if threads == 1:
        kernel.ctypes(address)
    elif os.getpid() == _first_process and _openmp_parallel():  # OpenMP's threads do not survive a fork
        _openmp_parallel()(kernel.address, address, threads, 0)
    else:
        _run_on_own_pool(kernel.ctypes, address, threads)
    return call


@helper
def share_of(count: int, part: int, parts: int) -> tuple[int, int]:
    return count * part // parts, count * (part + 1) // parts
