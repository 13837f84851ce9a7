"""Morphology by brute force, sharing no code with the package."""

import math

import torch
from torch.nn import functional as F


def pair(value):
    return (value, value) if isinstance(value, int) else value


def brute_dilation(x, w, stride=1, padding="same", dilation=1, groups=1, beta=None):
    stride, dilation = pair(stride), pair(dilation)
    reach = [d * (k - 1) for d, k in zip(dilation, w.shape[2:], strict=True)]
    if padding == "same":
        sides = [reach[1] // 2, reach[1] - reach[1] // 2, reach[0] // 2, reach[0] - reach[0] // 2]
    else:
        rows, columns = pair(0 if padding == "valid" else padding)
        sides = [columns, columns, rows, rows]

    def windows(images):
        return F.unfold(F.pad(images, sides), w.shape[2:], dilation, 0, stride).unflatten(1, (groups, 1, -1))

    heights = w.reshape(groups, len(w) // groups, -1, 1)
    counts = (windows(torch.ones_like(x)) > 0) & (heights != -math.inf)
    sums = torch.where(counts, windows(x) + heights, -math.inf)
    if beta:
        empty = (sums == -math.inf).all(3, keepdim=True)
        best = (torch.logsumexp(beta * sums.masked_fill(empty, 0), 3) / beta).masked_fill(empty[:, :, :, 0], -math.inf)
    else:
        best = sums.gather(3, sums.argmax(3, keepdim=True))[:, :, :, 0]  # argmax takes the first on a tie
        best = torch.where(best == -math.inf, -math.inf, best)
    rows = (x.shape[2] + sides[2] + sides[3] - reach[0] - 1) // stride[0] + 1
    return best.flatten(1, 2).unflatten(2, (rows, -1))


def brute_erosion(x, w, **settings):
    return -brute_dilation(-x, w, **settings)


def with_gradients(operation, x, w, grad=None, **settings):
    x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
    y = operation(x, w, **settings)
    if grad is None:
        grad = torch.arange(y.numel(), device=y.device).remainder(7).sub(2).view(y.shape)
    return y.detach(), *torch.autograd.grad(y, (x, w), grad.to(y.dtype))
