"""Derivatives. Each output is a copy of one pixel of the seed or the mask, so they are a gather and a scatter."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from . import library
from .neighbours import regions, steps


def _sources(ctx: Any) -> Tensor:
    """Where each output comes from, in its image's row of: nothing, then the mask's pixels, then the seed's.

    Neighbours that are not at their caps have the same level. Each such plateau got it from a seed within or from a
    cap on its rim, and a second reconstruction spreads the number of that pixel over it.
    """
    output, mask, *seed = (tensor.detach() for tensor in ctx.saved_tensors)
    size = output.shape[-ctx.ndim :]
    pixels = math.prod(size)
    dtype = torch.int32 if pixels < 1 << 30 else torch.int64
    numbers = torch.arange(1, pixels + 1, dtype=dtype, device=output.device).view(size)
    capped = output == mask
    own = torch.where(capped, numbers, torch.where(output == seed[0], numbers + pixels, 0) if seed else 0)
    rims, offers = own * capped, own.clone()
    for step in steps(ctx.ndim, ctx.connectivity):
        source, target = regions(step)
        offers[target].clamp_min_(rims[source] * (output[source] == output[target]))
    free = ~capped
    spread = library.reconstruct(offers * free, free.to(dtype) * (2 * pixels), ctx.ndim, ctx.connectivity)
    return torch.where(own > 0, own, spread).flatten(-ctx.ndim).long()


class _Spread(Function):
    generate_vmap_rule = True

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        *images, ctx.ndim, ctx.connectivity = inputs
        ctx.save_for_backward(output, *reversed(images))
        ctx.save_for_forward(output, *reversed(images))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        sources, inputs = _sources(ctx), len(ctx.saved_tensors) - 1
        flows = grad.reshape(sources.shape).to(torch.promote_types(grad.dtype, torch.float32))
        *batch, pixels = flows.shape
        sums = flows.new_zeros((*batch, 1 + inputs * pixels)).scatter_add(-1, sources, flows)
        grads = (sums.narrow(-1, 1 + k * pixels, pixels).to(grad.dtype).reshape(grad.shape) for k in range(inputs))
        return *reversed(list(grads)), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        rows = [tangent.flatten(-ctx.ndim) for tangent in reversed(tangents[:-2])]
        row = torch.nn.functional.pad(torch.cat(rows, -1), (1, 0))
        return row.gather(-1, _sources(ctx)).reshape(tangents[0].shape)


class _Reconstruct(_Spread):
    @staticmethod
    def forward(seed: Tensor, mask: Tensor, ndim: int, connectivity: int) -> Tensor:
        return library.reconstruct.below_autograd(seed, mask, ndim, connectivity)


class _FillHoles(_Spread):
    @staticmethod
    def forward(images: Tensor, ndim: int, connectivity: int) -> Tensor:
        return library.fill_holes.below_autograd(images, ndim, connectivity)


library.reconstruct.differentiate(_Reconstruct)
library.fill_holes.differentiate(_FillHoles)


def reconstruct(seed: Tensor, mask: Tensor, ndim: int, connectivity: int) -> Tensor:
    recorded = (seed.requires_grad or mask.requires_grad) and torch.is_grad_enabled()
    return library.reconstruct(seed, mask, ndim, connectivity, recorded=recorded)


def fill_holes(images: Tensor, ndim: int, connectivity: int) -> Tensor:
    return library.fill_holes(images, ndim, connectivity, recorded=images.requires_grad and torch.is_grad_enabled())
