"""The operator: what it allocates, its border, its derivatives and its rule for `vmap`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from .. import register
from .composition import Composition
from .window import Window, comparable, from_comparable, is_interleaved, neutral, windows_for, winner_dtype


def _results(
    input: Tensor, footprint: Tensor | None, size: Sequence[int], origin: Sequence[int], sign: int,
    border: float | None, track: bool,
) -> list[Tensor]:  # fmt: skip
    """The output, and the winners if they are tracked."""
    keeps_strides = input.is_contiguous() or is_interleaved(input, len(size))
    output = torch.empty_like(input) if keeps_strides else input.new_empty(input.shape)
    return [output, input.new_empty(input.shape, dtype=winner_dtype(input.shape[-len(size) :]))] if track else [output]


def _add_border(output: Tensor, winners: Tensor | None, window: Window, sign: int, border: float) -> None:
    """The windows that leave the image are those of a frame of outputs, whatever the footprint's shape."""
    value = comparable(torch.tensor(border, dtype=output.dtype, device="cpu"))  # joins any device, with no copy
    for axis in range(-window.ndim, 0):
        pixels = output.shape[axis]
        before, after = (min(pixels, n) for n in (-window.first[axis], window.first[axis] + window.size[axis] - 1))
        for start, length in ((0, before), (pixels - after, after)):
            if length > 0:
                side = output.narrow(axis, start, length)
                found = comparable(side)
                best = torch.maximum(found, value) if sign > 0 else torch.minimum(found, value)
                if winners is not None:
                    lost = (best != found) & ~found.isnan()
                    winners.narrow(axis, start, length).masked_fill_(lost, math.prod(output.shape[-window.ndim :]))
                side.copy_(from_comparable(best, output.dtype))


def _as_bytes(footprint: Tensor | None) -> bytes | None:
    return None if footprint is None else (footprint if footprint.is_cpu else footprint.cpu()).numpy().tobytes()


def _forward(
    input: Tensor, footprint: Tensor | None, size: Sequence[int], origin: Sequence[int], sign: int,
    border: float | None, track: bool,
) -> list[Tensor]:  # fmt: skip
    whole, window = windows_for(input.shape, tuple(size), _as_bytes(footprint), tuple(origin), sign)
    results = _results(input, footprint, size, origin, sign, border, track)
    output, winners = results[0], results[1] if track else None
    if window is None:
        output.copy_(torch.tensor(neutral(input.dtype, sign), dtype=input.dtype))
        if winners is not None:
            winners.fill_(math.prod(input.shape[-len(size) :]))
    else:
        device = "cpu" if input.is_cpu else input.device.type  # asking for the type takes a microsecond
        register.backend(__package__, device).forward(input, output, winners, window, sign)
    if border is not None:
        _add_border(output, winners, whole, sign, border)
    return results


def at_once(
    input: Tensor, footprint: Tensor | None, size: tuple[int, ...], origin: tuple[int, ...], composition: Composition
) -> Tensor | None:
    """A whole filter with no border or gradient, if the back end can make it and nothing is watching the operator."""
    tensors = (input,) if footprint is None else (input, footprint)
    if not (register.is_plain_call(*tensors) and input.is_cpu):
        return None
    composed = getattr(register.backend(__package__, "cpu"), "composed", None)
    return composed(input, _as_bytes(footprint), size, origin, composition) if composed else None


def _mapped(info: Any, mapped: Any, input: Tensor, footprint: Tensor | None, *others: Any) -> Any:
    input = register.mapped_first(input, mapped[0], info.batch_size)
    if footprint is None or mapped[1] is None:
        results = extreme.op(input, footprint, *others)
    else:
        each = (extreme.op(*pair, *others) for pair in zip(input, footprint.movedim(mapped[1], 0), strict=True))
        results = [torch.stack(parts) for parts in zip(*each, strict=True)]
    return results, [0] * len(results)


extreme = register.Operator(
    "flat_extreme(Tensor input, Tensor? footprint, int[] size, int[] origin, int sign, Scalar? border, bool track)"
    " -> Tensor[]",
    _forward, _results, _mapped,
)  # fmt: skip


class _Extreme(Function):
    """With the winners fixed the operator only copies pixels, so torch's own operators are its derivatives."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return tuple(extreme.below_autograd(*arguments))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, outputs: Any) -> None:
        input, footprint, *ctx.settings, ctx.track = inputs
        ctx.mark_non_differentiable(*outputs[1:])
        ctx.set_materialize_grads(False)
        saved = outputs[1:] if ctx.track else (input, footprint)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> Any:
        if grad is None:
            return (None,) * 7
        winners = _flattened_winners(ctx)
        flows = grad.reshape(winners.shape).to(torch.promote_types(grad.dtype, torch.float32))
        sums = flows.new_zeros((*winners.shape[:-1], winners.shape[-1] + 1))  # the last is for outputs without a winner
        sums = sums.scatter_add(-1, winners, flows)
        return sums[..., :-1].reshape(grad.shape).to(grad.dtype), *(None,) * 6

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Any:
        winners = _flattened_winners(ctx)
        picked = torch.nn.functional.pad(tangent.reshape(winners.shape), (0, 1)).gather(-1, winners)
        return picked.view(tangent.shape), *(None,) * ctx.track


def _flattened_winners(ctx: Any) -> Tensor:
    # An untracked call could not tell that a derivative would be asked for.
    winners = ctx.saved_tensors[0] if ctx.track else extreme(*ctx.saved_tensors, *ctx.settings, True)[1]
    return winners.flatten(-len(ctx.settings[0])).long()


extreme.differentiate(_Extreme)
