"""Derivatives of the operator, in every mode that torch has. One that is not implemented raises."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from . import library
from .reference import at_winners
from .window import Window, compute_dtype

_SOFT_LIMIT = "the soft maximum has no {}; use beta=None, or reverse-mode first derivatives"


class _MaxPlus(Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(input: Tensor, weight: Tensor, window: Sequence[int], beta: float, track: bool) -> Any:
        return library.forward.below_autograd(input, weight, window, beta, track)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, outputs: Any) -> None:
        input, weight, ctx.window, ctx.beta, ctx.track = inputs
        ctx.sizes, ctx.dtype = (input.shape, weight.shape), input.dtype
        ctx.mark_non_differentiable(outputs[1])
        ctx.set_materialize_grads(False)
        # The hard maximum needs only its winners, so the input can be freed or changed in place.
        saved = (outputs[1], input, weight) if ctx.beta or not ctx.track else (outputs[1], None, None)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> Any:
        if grad is None:
            return (None,) * 5
        wanted = ctx.needs_input_grad[:2]
        grads = library.backward(
            grad, *_saved(ctx), *ctx.sizes, ctx.window, ctx.beta, wanted, recorded=torch.is_grad_enabled()
        )
        return grads[0] if wanted[0] else None, grads[1] if wanted[1] else None, None, None, None

    @staticmethod
    def jvp(ctx: Any, input: Tensor | None, weight: Tensor | None, *_: None) -> Any:
        if ctx.beta:
            raise NotImplementedError(_SOFT_LIMIT.format("forward-mode derivative"))
        return _gather(ctx, input, weight, _saved(ctx)[0]), None


class _MaxPlusBackward(Function):
    """With the winners fixed the hard maximum is linear, so this and `_gather` are each other's derivative."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return library.backward.below_autograd(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, outputs: Any) -> None:
        grad, state, _, _, *ctx.sizes, ctx.window, ctx.beta, ctx.wanted = inputs
        ctx.dtype = grad.dtype
        ctx.save_for_backward(state)
        ctx.save_for_forward(state)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        if ctx.beta:
            raise NotImplementedError(_SOFT_LIMIT.format("second derivative"))
        input, weight = (grad if wanted else None for grad, wanted in zip(grads, ctx.wanted, strict=True))
        return _gather(ctx, input, weight, *ctx.saved_tensors), *(None,) * 8

    @staticmethod
    def jvp(ctx: Any, grad: Tensor, *_: Any) -> Any:
        if ctx.beta:
            raise NotImplementedError(_SOFT_LIMIT.format("second derivative"))
        return library.backward(
            grad, *ctx.saved_tensors, None, None, *ctx.sizes, ctx.window, ctx.beta, ctx.wanted, recorded=True
        )


def _saved(ctx: Any) -> tuple[Tensor, Tensor | None, Tensor | None]:
    state, input, weight = ctx.saved_tensors
    if not ctx.track:  # the call could not tell that a derivative would be asked for
        state = library.forward(input, weight, ctx.window, ctx.beta, True)[1]
    return (state, input, weight) if ctx.beta else (state, None, None)


def _gather(ctx: Any, input: Tensor | None, weight: Tensor | None, winners: Tensor) -> Tensor:
    if input is None:
        input = torch.zeros(ctx.sizes[0], dtype=ctx.dtype, device=winners.device)
    if weight is None:
        weight = torch.zeros(ctx.sizes[1], dtype=compute_dtype(ctx.dtype), device=winners.device)
    return at_winners(input, weight, winners, Window(*ctx.window))


library.forward.differentiate(_MaxPlus)
library.backward.differentiate(_MaxPlusBackward)


def max_plus(input: Tensor, weight: Tensor, window: Window, beta: float) -> Tensor:
    # A trace must be the same with and without gradients, so its backward pass finds the winners again.
    track = torch.is_grad_enabled() and (input.requires_grad or weight.requires_grad) and not torch.jit.is_tracing()
    return library.forward(input, weight, window, beta, track, recorded=track)[0]
