"""Choosing a device, and what to do with it."""

import ctypes
import functools
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from .errors import InputError

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def choose_device(name: str | torch.device | None, index: int = 0) -> torch.device:
    """The named device or, with no name, the accelerator if there is one. `index` is the process's own."""
    accelerator = torch.accelerator.current_accelerator(check_available=True) if str(name) != "cpu" else None
    # On a Mac's GPU morphology has only the slow, plain-torch back end.
    usual = accelerator if accelerator and accelerator.type != "mps" else torch.device("cpu")
    try:
        device = usual if name in (None, "auto") else torch.device(name)
    except RuntimeError:
        raise InputError(f"unknown device {name!r}; use cpu, cuda, cuda:1 or mps") from None
    if device.type == "cpu":
        return device
    count = torch.accelerator.device_count() if accelerator and accelerator.type == device.type else 0
    if device.index is None and index >= count > 0:
        raise InputError(
            f"this machine has more ranks than GPUs, of which torch sees {count};"
            f" use --nproc-per-node {count}, or --device cpu"
        )
    device = torch.device(device.type, index if device.index is None else device.index)
    if device.index >= count:
        raise InputError(f"the device {device} is missing: torch sees {count} of type {device.type}; use --device cpu")
    return device


def has_fast_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return (
        device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


@contextmanager
def threads(count: int | None) -> Iterator[None]:
    if count is not None and count < 1:
        raise InputError(f"--threads must be at least 1, not {count}")
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@functools.cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each step's tensors back to the system, which then has to clear them again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it takes
        libc.mallopt(_M_TOP_PAD, 256 << 20)  # a larger tensor stays in the heap too, if there is room at its top
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)


@functools.cache
def survive_forks() -> None:
    """OpenMP's threads do not outlive a fork, and torch would wait for them for ever. So a child gets one thread."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def reset_peak_memory(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.init()  # unlike most of torch.cuda, the reset does not start it, and fails without it
        torch.cuda.reset_peak_memory_stats(device)
    elif sys.platform == "linux":
        with suppress(OSError):  # some sandboxes lack it
            Path("/proc/self/clear_refs").write_text("5")


def peak_memory_mb(device: torch.device) -> float | None:
    """Of a GPU's tensors, or else of this whole process. Windows does not say."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    if sys.platform == "linux":  # getrusage would report the parent's peak, if that was higher
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**10
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
