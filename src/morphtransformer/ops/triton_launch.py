"""Launching a Triton kernel. Triton's own search for its compiled form takes longer than a small kernel runs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from triton.compiler import CompiledKernel

_ALIGNMENT = 16  # bytes; Triton compiles a kernel again for a pointer that lacks it


def cdiv(count: int, each: int) -> int:
    """Triton's is wrapped for use in kernels, which makes it slow outside them."""
    return -(-count // each)


def next_power_of_2(number: int) -> int:
    return 1 << (number - 1).bit_length()


class _Launcher:
    """For calls that differ only in what their tensors hold."""

    def __init__(self, kernel: Any, grid: tuple[int, ...], _kinds: tuple[Any, ...], /, *rest: Any, **constants: Any):
        self._kernel, self._grid, self._rest, self._constants = kernel, grid, rest, constants
        self._run: Callable[..., None] | None = None

    def __call__(self, tensors: Sequence[Tensor | None]) -> None:
        if self._run:
            return self._run(*tensors, *self._in_order)
        compiled = self._kernel[self._grid](*tensors, *self._rest, **self._constants)
        if isinstance(compiled, CompiledKernel):  # the interpreter has none
            named = self._kernel.arg_names[len(tensors) + len(self._rest) :]
            self._in_order: tuple[Any, ...] = (*self._rest, *(self._constants[name] for name in named))
            self._run = compiled[(*self._grid, 1, 1)[:3]]


_launcher = functools.lru_cache(maxsize=4096)(_Launcher)


def launch(kernel: Any, grid: tuple[int, ...], tensors: Sequence[Any], *rest: Any, **constants: Any) -> None:
    """`kernel[grid](*tensors, *rest, **constants)`, on the first tensor's device. The others may be None."""
    device = tensors[0].get_device()
    kinds = device, *[None if each is None else (each.dtype, each.data_ptr() % _ALIGNMENT) for each in tensors]
    launcher = _launcher(kernel, grid, kinds, *rest, **constants)
    if device < 0 or device == torch.cuda.current_device():
        return launcher(tensors)
    with torch.cuda.device(device):
        launcher(tensors)
