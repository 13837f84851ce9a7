"""The operator and its backward pass: what they allocate, how they reach a back end, and their rules for `vmap`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import register
from .volumes import ByPlanes
from .window import NO_WINNER, Window, compute_dtype, empty_images, layout_of, winner_dtype


def kernels_for(device: torch.device, dimensions: int, beta: float) -> Any:
    backend = register.backend(__package__, device.type)
    return backend if dimensions == 4 or backend.takes_volumes(beta) else ByPlanes(backend)


def forward_results(
    input: Tensor, weight: Tensor, window: Sequence[int], beta: float, track: bool
) -> tuple[Tensor, Tensor]:
    size = Window(*window).output_size(input.shape, weight.shape)
    state_dtype = weight.dtype if beta else winner_dtype(weight.shape)
    state = empty_images(size, input, state_dtype) if track else input.new_empty((0,), dtype=state_dtype)
    return empty_images(size, input, input.dtype), state


def _forward(input: Tensor, weight: Tensor, window: Sequence[int], beta: float, track: bool) -> tuple[Tensor, Tensor]:
    window = window if isinstance(window, Window) else Window(*window)
    # The kernels follow raw addresses, and this operator can be called without `functional`'s checks.
    found = weight.dtype, weight.device, weight.dim(), weight.shape[1] * window.groups, weight.shape[0] % window.groups
    if found != (compute_dtype(input.dtype), input.device, input.dim(), input.shape[1], 0):
        raise ValueError("max_plus got a weight that does not suit its input; call functional.dilation2d")
    output, state = forward_results(input, weight, window, beta, track)
    if input.numel() and output.numel():
        kernels = kernels_for(input.device, input.dim(), beta)
        kernels.forward(input, weight.contiguous(), output, state if track else None, window, beta)
    else:
        output.fill_(-window.sign * torch.inf)
        state.fill_(NO_WINNER)
    return output, state


def _backward_results(
    grad: Tensor, state: Tensor, input: Tensor | None, weight: Tensor | None, input_size: Sequence[int],
    weight_size: Sequence[int], window: Sequence[int], beta: float, wanted: Sequence[bool],
) -> tuple[Tensor, Tensor]:  # fmt: skip
    return (
        empty_images(input_size, state, grad.dtype) if wanted[0] else grad.new_empty((0,)),
        grad.new_empty(weight_size if wanted[1] else (0,), dtype=compute_dtype(grad.dtype)),
    )


def _backward(*arguments: Any) -> tuple[Tensor, Tensor]:
    grad, state, input, weight, input_size, weight_size, window, beta, wanted = arguments
    if not (grad.numel() and all(input_size)):
        grad_input, grad_weight = _backward_results(*arguments)
        return grad_input.zero_(), grad_weight.zero_()
    kernels, window = kernels_for(grad.device, grad.dim(), beta), Window(*window)
    if beta:
        found = kernels.soft_backward(grad, state, input, weight.contiguous(), window, beta, wanted)
    else:
        found = kernels.hard_backward(grad, state, input_size, weight_size, window, wanted)
    return (
        found[0].contiguous(memory_format=layout_of(state)) if wanted[0] else grad.new_empty((0,)),
        found[1].contiguous() if wanted[1] else grad.new_empty((0,), dtype=compute_dtype(grad.dtype)),
    )


def _fold(tensor: Tensor, mapped: int | None, count: int, into: int) -> Tensor:
    """Under `vmap` the mapped dimension joins the groups."""
    return register.mapped_first(tensor, mapped, count).movedim(0, into).flatten(into, into + 1)


def _unfold(results: Sequence[Tensor], dimensions: Sequence[int | None], count: int) -> tuple[Any, Any]:
    pairs = zip(results, dimensions, strict=True)
    return tuple(r if d is None else r.unflatten(d, (count, r.shape[d] // count)) for r, d in pairs), tuple(dimensions)


def _more_groups(window: Sequence[int], count: int) -> Window:
    return Window(*window)._replace(groups=Window(*window).groups * count)


def _forward_mapped(
    info: Any, mapped: Any, input: Tensor, weight: Tensor, window: Sequence[int], beta: float, track: bool
) -> Any:
    count = info.batch_size
    input, weight = _fold(input, mapped[0], count, 1), _fold(weight, mapped[1], count, 0)
    return _unfold(
        forward.op(input, weight, _more_groups(window, count), beta, track), (1, 1 if track else None), count
    )


def _backward_mapped(info: Any, mapped: Any, *arguments: Any) -> Any:
    *tensors, (images, channels, *size), (outputs, *element), window, beta, wanted = arguments
    count = info.batch_size
    folded = [
        t if t is None else _fold(t, m, count, into) for t, m, into in zip(tensors, mapped, (1, 1, 1, 0), strict=False)
    ]
    sizes = (images, channels * count, *size), (outputs * count, *element)
    results = backward.op(*folded, *sizes, _more_groups(window, count), beta, wanted)
    return _unfold(results, (1 if wanted[0] else None, 0 if wanted[1] else None), count)


forward = register.Operator(
    "max_plus(Tensor input, Tensor weight, int[] window, float beta, bool track) -> (Tensor, Tensor)",
    _forward, forward_results, _forward_mapped,
)  # fmt: skip
backward = register.Operator(
    "max_plus_backward(Tensor grad, Tensor state, Tensor? input, Tensor? weight, SymInt[] input_size,"
    " SymInt[] weight_size, int[] window, float beta, bool[] wanted) -> (Tensor, Tensor)",
    _backward, _backward_results, _backward_mapped,
)  # fmt: skip
