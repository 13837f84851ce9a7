"""The GPU back end: chooses block shapes and launches the Triton kernels."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton import knobs, runtime

from ...triton_launch import cdiv, launch, next_power_of_2
from ..window import Gradients, Window, compute_dtype, empty_images, is_channels_last
from . import tiled_kernels, triton_kernels
from .tiling import UNROLLED_TAPS, Tiling, tiling_for

LARGEST_SHORT_OFFSET = 2**31 - 2**20  # leaves room for the lanes past a tensor's end
_BLOCK = 1024  # outputs a program, 8 a thread
_SHARED_FROM = 8  # channels a group
_PROGRAMS = 1024  # enough to fill the largest GPUs
_TAP_BLOCK = 16
_WARP = 32
FORWARD_THREADS = 4 * _WARP
BACKWARD_THREADS = _WARP  # which sums the weight's gradient with no barrier
BACKWARD_PROGRAMS = 4096  # each is one warp


def _launch(kernel: Any, grid: tuple[int, ...], tensors: Sequence[Tensor | None], *rest: Any, **constants: Any) -> None:
    present = [tensor for tensor in tensors if tensor is not None]
    extent = max(max(t.numel(), t.untyped_storage().nbytes() // t.itemsize) for t in present)
    launch(kernel, grid, tensors, *rest, LONG=extent > LARGEST_SHORT_OFFSET, **constants)


class _Problem(NamedTuple):
    input_size: Sequence[int]
    weight_size: Sequence[int]
    window: Window
    channels_last: bool

    def launch(
        self,
        kernel: Any,
        tensors: Sequence[Tensor | None],
        strided: Sequence[Tensor | None],
        grid: tuple[int, ...],
        *rest: int,
        **constants: Any,
    ) -> None:
        window, (outputs, inputs, kernel_h, kernel_w) = self.window, self.weight_size
        images, _, height, width = window.output_size(self.input_size, self.weight_size)
        sizes = images, *self.input_size[2:], height, width, inputs, outputs // window.groups, window.groups
        steps = (window.stride_h, window.stride_w, window.top, window.left, window.dilation_h, window.dilation_w)
        strides = [(0, 0, 0, 0) if tensor is None else tensor.stride() for tensor in strided]
        constants |= {"KH": kernel_h, "KW": kernel_w, "SIGN": window.sign}
        _launch(kernel, grid, tensors, *strides, sizes, steps, *rest, **constants)

    def tiling(self, backward: bool) -> Tiling | None:
        return tiling_for(tuple(self.input_size), tuple(self.weight_size), self.window, self.channels_last, backward)

    def blocks(self, images: Tensor, size: int = _BLOCK) -> tuple[int, int, dict[str, Any]]:
        """How many blocks of pixels and of channels cover `images`, and their shape."""
        groups, channels = self.window.groups, images.shape[1]
        shared = groups == 1 or channels // groups >= _SHARED_FROM
        span = channels // groups if shared else channels
        # Neighbouring threads should touch neighbouring memory.
        width = min(next_power_of_2(span), 32 if shared or self.channels_last else 1, max(1, size // 4))
        shape = {"PIXELS": size // width, "CHANNELS": width, "SHARED": shared}
        return (cdiv(images.numel() // channels, size // width), cdiv(span, width) * (groups if shared else 1), shape)


def takes_volumes(beta: float) -> bool:
    return False


def _forward_tiles(
    input: Tensor, weight: Tensor, output: Tensor, winners: Tensor | None, tiling: Tiling, sign: int
) -> None:
    elements = weight.flatten(1)
    if tiling.channels_last:  # neighbouring threads read neighbouring channels' weights
        elements = elements.T.contiguous().T
    cover = tiling.cover(output.shape)
    programs = cdiv(cover[0] * output.shape[1] // tiling.depth, FORWARD_THREADS)
    _launch(
        tiled_kernels.forward_tiles, (programs,), (input, elements, output, winners), *input.shape[2:],
        *output.shape[2:], *cover, *input.stride(), *output.stride(), *elements.stride(),
        T=tiling, SIGN=sign, THREADS=FORWARD_THREADS, num_warps=FORWARD_THREADS // _WARP,
    )  # fmt: skip


def forward(input: Tensor, weight: Tensor, output: Tensor, state: Tensor | None, window: Window, beta: float) -> None:
    problem = _Problem(input.shape, weight.shape, window, is_channels_last(input))
    if not beta and (tiling := problem.tiling(backward=False)):
        return _forward_tiles(input, weight, output, state, tiling, window.sign)
    pixel_blocks, channel_blocks, shape = problem.blocks(output)
    tensors = input, weight, output, state, weight.new_full((1,), beta) if beta else None
    problem.launch(
        triton_kernels.forward, tensors, (input, output), (pixel_blocks * channel_blocks,), channel_blocks,
        SOFT=beta > 0, TRACK=state is not None, **shape,
    )  # fmt: skip


def _copies(weight_size: Sequence[int], wanted: int) -> int:
    """Partial sums of the weight's gradient, within 16 MB."""
    return max(1, min(wanted, (1 << 22) // math.prod(weight_size)))


def _gather(problem: _Problem, sources: Sequence[Any], dtype: torch.dtype, wanted: Sequence[bool]) -> Gradients:
    grad, state, input, _, betas = sources
    grad_input = grad_weight = None
    if wanted[0]:
        grad_input = empty_images(problem.input_size, state, dtype)
        pixel_blocks, channel_blocks, shape = problem.blocks(grad_input)
        problem.launch(
            triton_kernels.gather_input_gradient, (*sources, grad_input), (grad, state, input, grad_input),
            (pixel_blocks * channel_blocks,), channel_blocks, SOFT=betas is not None, **shape,
        )  # fmt: skip
    if wanted[1]:
        pixel_blocks, channel_blocks, shape = problem.blocks(grad, 4 * _BLOCK // _TAP_BLOCK)
        programs = channel_blocks * cdiv(math.prod(problem.weight_size[1:]), _TAP_BLOCK)
        blocks_per_run = cdiv(pixel_blocks, _copies(problem.weight_size, cdiv(_PROGRAMS, programs)))
        sums = grad.new_empty((cdiv(pixel_blocks, blocks_per_run), *problem.weight_size), dtype=compute_dtype(dtype))
        problem.launch(
            triton_kernels.gather_weight_gradient, (*sources, sums), (grad, state, input), (programs, len(sums)),
            channel_blocks, blocks_per_run, SOFT=betas is not None, TAPS=_TAP_BLOCK, **shape,
        )  # fmt: skip
        grad_weight = sums.sum(0)
    return grad_input, grad_weight


def _channel_lanes(channels: int) -> int:
    """As many of a warp's threads as leave the fewest idle, but enough to fill a sector of memory."""
    return next_power_of_2(channels) if channels <= 8 else min((_WARP, 16, 8), key=lambda lanes: -channels % lanes)


def _backward_tiles(
    problem: _Problem, grad: Tensor, winners: Tensor, tiling: Tiling, wanted: Sequence[bool]
) -> Gradients:
    size, cover = problem.input_size, tiling.cover(problem.input_size)
    lanes = _channel_lanes(size[1]) if tiling.channels_last else 1
    blocks, channel_blocks = cdiv(cover[0] * lanes, BACKWARD_THREADS), cdiv(size[1], lanes)
    blocks_per_run = max(1, blocks * channel_blocks // BACKWARD_PROGRAMS) if tiling.outputs == 1 else 1
    runs = cdiv(blocks, blocks_per_run)
    grad_input = empty_images(size, winners, grad.dtype) if wanted[0] else None
    parts = runs, tiling.kernel_h * tiling.kernel_w, tiling.outputs, tiling.groups, tiling.inputs
    sums = grad.new_empty(parts, dtype=compute_dtype(grad.dtype)) if wanted[1] else None
    _launch(
        tiled_kernels.backward_tiles, (runs * channel_blocks,), (grad, winners.view(torch.uint8), grad_input, sums),
        *size[2:], *grad.shape[2:], *cover, *grad.stride(), *winners.stride(),
        *(winners if grad_input is None else grad_input).stride(), blocks_per_run,
        T=tiling, SIGN=problem.window.sign, THREADS=BACKWARD_THREADS, LANES=lanes, num_warps=BACKWARD_THREADS // _WARP,
    )  # fmt: skip
    return grad_input, None if sums is None else sums.permute(0, 3, 2, 4, 1).sum(0).reshape(problem.weight_size)


def _has_atomics(tensor: Tensor) -> bool:
    """Triton's atomic additions name a memory order, which NVIDIA's GPUs have had since sm_70."""
    if knobs.runtime.interpret:
        return True
    with torch.cuda.device_of(tensor):
        target = runtime.driver.active.get_current_target()
    return bool(target.backend != "cuda" or target.arch >= 70)


def hard_backward(
    grad: Tensor,
    winners: Tensor,
    input_size: Sequence[int],
    weight_size: Sequence[int],
    window: Window,
    wanted: Sequence[bool],
) -> Gradients:
    problem = _Problem(input_size, weight_size, window, is_channels_last(winners))
    few_taps = math.prod(weight_size[1:]) <= UNROLLED_TAPS  # past this, visiting each costs more than atomic additions
    if few_taps and (tiling := problem.tiling(backward=True)):
        return _backward_tiles(problem, grad, winners, tiling, wanted)
    if few_taps or torch.are_deterministic_algorithms_enabled() or not _has_atomics(grad):
        return _gather(problem, (grad, winners, None, None, None), grad.dtype, wanted)
    dtype, (pixel_blocks, channel_blocks, shape) = compute_dtype(grad.dtype), problem.blocks(grad)
    copies = _copies(weight_size, min(pixel_blocks, 32))
    grad_input = empty_images(input_size, winners, dtype).zero_() if wanted[0] else None
    sums = grad.new_zeros((copies, *weight_size), dtype=dtype) if wanted[1] else None
    problem.launch(
        triton_kernels.scatter_gradients, (grad, winners, grad_input, sums), (grad, winners, grad_input),
        (pixel_blocks * channel_blocks,), channel_blocks, copies, TO_INPUT=wanted[0], TO_WEIGHT=wanted[1], **shape,
    )  # fmt: skip
    return None if grad_input is None else grad_input.to(grad.dtype), None if sums is None else sums.sum(0)


def soft_backward(
    grad: Tensor, state: Tensor, input: Tensor, weight: Tensor, window: Window, beta: float, wanted: Sequence[bool]
) -> Gradients:
    best = torch.empty_like(state)
    forward(input, weight, best, None, window, 0.0)
    flows = torch.where(best.isfinite(), grad / state, 0)
    problem = _Problem(input.shape, weight.shape, window, is_channels_last(state))
    return _gather(problem, (flows, best, input, weight, weight.new_full((1,), beta)), grad.dtype, wanted)
