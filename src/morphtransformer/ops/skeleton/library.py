"""The operator and its backward pass, as runs of stages. They take float32 and float64.

The backward pass needs a *history*: the image after each erosion, and then the skeleton after each step but the last.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from .. import register
from ..flat.window import three_axes
from . import stages

_LIMIT = "soft_skeleton has no {}; use reverse-mode first derivatives, or compose it from flat.erode and flat.dilate"


def _volumes(input: Tensor, ndim: int) -> Tensor:
    return input.reshape(-1, *three_axes(input.shape[-ndim:])).contiguous()


def _runner(input: Tensor, ndim: int) -> Callable[..., None]:
    run = register.backend(__package__, input.device.type).run
    return lambda stage, *inputs, into: run(stage, ndim, inputs, into)


def _forward_results(input: Tensor, iterations: int, ndim: int, track: bool) -> tuple[Tensor, Tensor]:
    return input.new_empty(input.shape), input.new_empty((2 * iterations + 1 if track else 0, *input.shape))


def _forward(input: Tensor, iterations: int, ndim: int, track: bool) -> tuple[Tensor, Tensor]:
    if input.dtype not in (torch.float32, torch.float64):  # the kernels follow raw addresses
        raise TypeError(f"this operator does not take {input.dtype}; call flat.soft_skeleton")
    output, history = _forward_results(input, iterations, ndim, track)
    if not input.numel():
        return output, history
    run, image, steps = _runner(input, ndim), _volumes(input, ndim), iterations + 1
    skeleton = result = output.view_as(image).zero_()
    if track:
        if history.is_cpu:
            from ..runtime.threads import with_huge_pages  # brings Numba, which is slow to import

            with_huge_pages(history)
        kept = history.view(-1, *image.shape).unbind()
        erosions, skeletons = kept[:steps], (*kept[steps:], result)
    else:
        erosions, skeletons = (torch.empty_like(image), torch.empty_like(image)) * steps, (result,) * steps
    for eroded, grown in zip(erosions, skeletons, strict=False):
        run(stages.erode, image, into=[eroded])
        run(stages.grow, image, eroded, skeleton, into=[grown])
        image, skeleton = eroded, grown
    return output, history


def _backward_results(grad: Tensor, input: Tensor, history: Tensor, ndim: int) -> Tensor:
    return input.new_empty(input.shape)


def _backward(grad: Tensor, input: Tensor, history: Tensor, ndim: int) -> Tensor:
    result = _backward_results(grad, input, history, ndim)
    if not input.numel():
        return result
    run, first, steps = _runner(input, ndim), _volumes(input, ndim), len(history) // 2 + 1
    kept = history.contiguous().view(-1, *first.shape).unbind()
    later = result.view_as(first).zero_()
    skeleton_grad, flow, winner, total, shares = (torch.empty_like(first) for _ in range(5))
    images, grad = (first, *kept[:steps]), _volumes(grad, ndim)
    for step in reversed(range(steps)):
        skeleton = kept[steps + step - 1] if step else total.zero_()
        run(stages.undo_growth, *images[step : step + 2], skeleton, grad, into=[skeleton_grad, flow, winner])
        run(stages.undo_dilation, images[step], flow, winner, later, into=[total, shares])
        run(stages.undo_erosion, flow, total, shares, into=[later])
        grad = skeleton_grad
    return result


def _forward_mapped(info: Any, mapped: Any, input: Tensor, *others: Any) -> Any:
    return forward.op(input.movedim(mapped[0], 0), *others), (0, 1)


def _backward_mapped(info: Any, mapped: Any, *arguments: Any) -> Any:
    *tensors, ndim = arguments
    grad, input, history = (register.mapped_first(t, m, info.batch_size) for t, m in zip(tensors, mapped, strict=False))
    return backward.op(grad, input, history.movedim(0, 1), ndim), 0


forward = register.Operator(
    "soft_skeleton(Tensor input, int iterations, int ndim, bool track) -> (Tensor, Tensor)",
    _forward, _forward_results, _forward_mapped,
)  # fmt: skip
backward = register.Operator(
    "soft_skeleton_backward(Tensor grad, Tensor input, Tensor history, int ndim) -> Tensor",
    _backward, _backward_results, _backward_mapped,
)  # fmt: skip


class _Skeleton(Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return forward.below_autograd(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, outputs: Any) -> None:
        input, ctx.iterations, ctx.ndim, ctx.track = inputs
        ctx.mark_non_differentiable(outputs[1])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(input, outputs[1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> Any:
        if grad is None:
            return (None,) * 4
        input, history = ctx.saved_tensors
        if not ctx.track:  # the call could not tell that a derivative would be asked for
            history = forward(input, ctx.iterations, ctx.ndim, True)[1]
        return backward(grad, input, history, ctx.ndim, recorded=torch.is_grad_enabled()), None, None, None

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> Any:
        raise NotImplementedError(_LIMIT.format("forward-mode derivative"))


class _SkeletonBackward(Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return backward.below_autograd(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, outputs: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise NotImplementedError(_LIMIT.format("second derivative"))

    jvp = backward


forward.differentiate(_Skeleton)
backward.differentiate(_SkeletonBackward)
