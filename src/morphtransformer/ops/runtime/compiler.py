"""Compiling a kernel once, and keeping it on disk."""

import functools
import hashlib
import inspect
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import torch

_compiling = threading.Lock()

helper = functools.partial(
    numba.njit, error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False
)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@functools.cache
def _sources_hash(folder: Path) -> str:
    files = [*sorted(folder.glob("*.py")), *sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:8]


def compiled(build: Callable[..., Callable[[Any], None]]) -> Callable[..., Any]:
    """Turn a factory of kernels into a cached factory of compiled ones. A kernel takes the address of its call."""
    # Numba's cache notices a change only in the kernel's own file, but its key covers the kernel's name.
    sources = _sources_hash(Path(inspect.getfile(build)).parent)

    @functools.cache
    def kernel_for(*variant: Any) -> Any:
        kernel = build(*variant)
        kernel.__qualname__ = "_".join([build.__name__, *map(str, variant), sources])
        signature = numba.void(numba.int64)
        with _compiling:
            try:
                return numba.cfunc(signature, cache=True, error_model="numpy", _nrt=False)(kernel)
            except (RuntimeError, OSError):  # no folder to cache in, or a full one
                return numba.cfunc(signature, error_model="numpy", _nrt=False)(kernel)

    return kernel_for
