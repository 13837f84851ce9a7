"""Plain statistics of an image, which need no training: its colours, and its contrast at several scales."""

import functools

import torch
from torch import Tensor

_WIDEST_CELL, _FEWEST_CELLS = 4, 8
_SCALES = 4
_FAINT, _FAINT_EDGE = 0.01, 0.003  # in the training images' deviations


def _deviation(x: Tensor) -> Tensor:
    return (x - x.mean((2, 3), keepdim=True)).square().mean((1, 2, 3)).sqrt()


def _run_sums(x: Tensor, dim: int, length: int) -> Tensor:
    """Of each whole run of `length` values along `dim`. torch pools a few channels several times more slowly."""
    runs = x.narrow(dim, 0, x.shape[dim] // length * length).unflatten(dim, (-1, length))
    return functools.reduce(torch.add, runs.unbind(dim + 1))


def _cell_means(images: Tensor, height: int, width: int) -> Tensor:
    """Rows are added up first, while the channels are still last."""
    planes = _run_sums(images, 2, height).contiguous()
    return _run_sums(planes, 3, width) / (height * width)


def look_of(images: Tensor) -> Tensor:
    """`[N, D]`, for normalised `[N, C, H, W]` images. The first column is the logarithm of the contrast.

    They are of the means of small cells, which leaves out most of a dead sensor's noise.
    """
    cells = _cell_means(images, *(min(_WIDEST_CELL, max(1, side // _FEWEST_CELLS)) for side in images.shape[2:]))
    grey = cells.mean(1, keepdim=True)
    columns = [(_deviation(each) + _FAINT).log() for each in (cells, cells - grey)]
    for scale in range(_SCALES):
        if min(grey.shape[2:]) < 2:
            break
        for steps in (grey[:, :, 1:] - grey[:, :, :-1], grey[..., 1:] - grey[..., :-1]):
            edges = steps.flatten(1).abs() + _FAINT_EDGE
            strength = edges.mean(1).log()
            columns += [
                strength,
                edges.square().mean(1).log() / 2 - strength,
            ]  # the second is high for a few sharp edges
            if scale == 0:
                columns.append(edges.log().mean(1))  # low where much is flat
        grey = _cell_means(grey, 2, 2)
    return torch.cat([torch.stack(columns, 1), cells.mean((2, 3))], 1)
