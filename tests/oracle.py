"""Morphology by brute force, sharing no code with the package."""

import math

import torch
from torch.nn import functional as F


def brute_dilation(x, w, stride=1, padding="same", dilation=1, groups=1, beta=None):
    rank = w.dim() - 2

    def each_axis(value):
        return (value,) * rank if isinstance(value, int) else value

    stride, dilation = each_axis(stride), each_axis(dilation)
    reach = [d * (k - 1) for d, k in zip(dilation, w.shape[2:], strict=True)]
    if padding == "same":
        sides = [side for r in reversed(reach) for side in (r // 2, r - r // 2)]
    else:
        sides = [side for side in reversed(each_axis(0 if padding == "valid" else padding)) for _ in range(2)]

    def windows(images):
        """`[N, groups, 1, taps, *outputs]`"""
        seen = F.pad(images, sides)
        for axis in range(rank):
            places = torch.arange(seen.shape[2 + 2 * axis], device=x.device).unfold(0, reach[axis] + 1, stride[axis])
            seen = seen[(slice(None),) * (2 + 2 * axis) + (places[:, :: dilation[axis]].T,)]
        seen = seen.permute(0, 1, *range(2, seen.dim(), 2), *range(3, seen.dim(), 2))
        return seen.flatten(1, rank + 1).unflatten(1, (groups, 1, -1))

    heights = w.reshape(groups, len(w) // groups, -1, *[1] * rank)
    counts = (windows(torch.ones_like(x)) > 0) & (heights != -math.inf)
    sums = torch.where(counts, windows(x) + heights, -math.inf)
    if beta:
        empty = (sums == -math.inf).all(3, keepdim=True)
        best = (torch.logsumexp(beta * sums.masked_fill(empty, 0), 3) / beta).masked_fill(empty[:, :, :, 0], -math.inf)
    else:
        best = sums.gather(3, sums.argmax(3, keepdim=True))[:, :, :, 0]  # argmax takes the first on a tie
        best = torch.where(best == -math.inf, -math.inf, best)
    return best.flatten(1, 2)


def brute_erosion(x, w, **settings):
    return -brute_dilation(-x, w, **settings)


def with_gradients(operation, x, w, grad=None, **settings):
    x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
    y = operation(x, w, **settings)
    if grad is None:
        grad = torch.arange(y.numel(), device=y.device).remainder(7).sub(2).view(y.shape)
    return y.detach(), *torch.autograd.grad(y, (x, w), grad.to(y.dtype))
