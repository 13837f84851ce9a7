"""The hard maximum when nothing is compiling, tracing or watching it.

The operator's layers cost more than a small image does. So what a kind of call needs is worked out once, and the back
end is then called directly.
"""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from ..register import is_plain_call
from . import library
from .window import Window


class _Routine(NamedTuple):
    kernels: Any
    window: Window
    sizes: tuple[torch.Size, torch.Size]  # of the input and the weight
    output_size: torch.Size
    output_strides: tuple[int, ...]
    winner_dtype: torch.dtype


@functools.lru_cache(maxsize=1024)
def _routine(
    sizes: tuple[torch.Size, torch.Size], strides: tuple[int, ...], device: torch.device, window: Window
) -> _Routine | None:
    """None if there is nothing to compute."""
    input, weight = torch.empty_strided(sizes[0], strides, device="meta"), torch.empty(sizes[1], device="meta")
    output, winners = library.forward_results(input, weight, window, 0.0, True)
    if not (input.numel() and output.numel()):
        return None
    kernels = library.kernels_for(device, input.dim(), 0.0)
    return _Routine(kernels, window, sizes, output.shape, output.stride(), winners.dtype)


class _MaxPlus(Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, routine: _Routine) -> Tensor:
        output = input.new_empty_strided(routine.output_size, routine.output_strides)
        winners = torch.empty_like(output, dtype=routine.winner_dtype)
        routine.kernels.forward(input, weight, output, winners, routine.window, 0.0)
        ctx.save_for_backward(winners)
        ctx.set_materialize_grads(False)
        ctx.routine = routine
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return None, None, None
        routine, (winners,), wanted = ctx.routine, ctx.saved_tensors, ctx.needs_input_grad[:2]
        recorded = torch.is_grad_enabled()
        if not recorded and is_plain_call(grad):
            grads = routine.kernels.hard_backward(grad, winners, *routine.sizes, routine.window, wanted)
        else:
            grads = library.backward(
                grad, winners, None, None, *routine.sizes, routine.window, 0.0, wanted, recorded=recorded
            )
        return grads[0] if wanted[0] else None, grads[1] if wanted[1] else None, None


def max_plus(input: Tensor, weight: Tensor, window: Window) -> Tensor | None:
    """For checked arguments. None if the call is for the operator."""
    if not is_plain_call(input, weight):
        return None
    routine = _routine((input.shape, weight.shape), input.stride(), input.device, window)
    if routine is None:
        return None
    if torch.is_grad_enabled() and (input.requires_grad or weight.requires_grad):
        return _MaxPlus.apply(input, weight.contiguous(), routine)
    output = input.new_empty_strided(routine.output_size, routine.output_strides)
    routine.kernels.forward(input, weight.contiguous(), output, None, window, 0.0)
    return output
