"""The layers' tensors, laid out as the forward kernel reads them."""

import copy
import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...runtime.sizes import round_up
from ..geometry import Norm
from .forward_plan import BLOCK
from .winograd import filter_mixture

_REMEMBERED_LAYERS = 16


class Constants(NamedTuple):
    filters: Tensor  # [blocks, points * phases, columns * channels * BLOCK]
    heights: Tensor  # [taps, outputs]
    norm: Tensor | None  # [3, outputs]: the mean, the scale and the bias


def padded(tensor: Tensor, length: int) -> Tensor:
    """Along its last axis, with zeros."""
    return tensor if tensor.shape[-1] == length else functional.pad(tensor, (0, length - tensor.shape[-1]))


def _norm_table(norm: Norm) -> Tensor:
    scale = (1 if norm.weight is None else norm.weight) / torch.sqrt(norm.variance + norm.eps)
    return torch.stack([norm.mean, scale, torch.zeros_like(scale) if norm.bias is None else norm.bias])


@torch.no_grad()
def constants_of(weight: Tensor, element: Tensor | None, norm: Norm | None, step: int) -> Constants:
    outputs = round_up(len(weight), BLOCK)
    blocks = padded(weight.permute(2, 3, 1, 0), outputs).unflatten(3, (-1, BLOCK)).movedim(3, 0)
    # No setting of torch lowers the precision of a product of doubles.
    rows = blocks.to(torch.float64, memory_format=torch.contiguous_format).flatten(2)
    filters = torch.bmm(filter_mixture(weight.shape[2], step).expand(len(rows), -1, -1), rows).float()
    heights = weight.new_zeros(1, outputs) if element is None else padded(element.flatten(1).mT, outputs).contiguous()
    return Constants(filters, heights, None if norm is None else padded(_norm_table(norm), outputs))


@functools.lru_cache(maxsize=_REMEMBERED_LAYERS)
def _memory_of(address: int) -> dict[str, Any]:
    return {}


def _is_same(earlier: Any, now: Any) -> bool:
    return np.array_equal(earlier, now) if isinstance(now, np.ndarray) else type(earlier) is type(now) and earlier == now


def remembered_constants(weight: Tensor, element: Tensor | None, norm: Norm | None, step: int) -> Constants:
    """For tensors that seldom change. Their values are compared, since a write to `data` leaves no other trace."""
    given = weight, element, step, *(norm or [None] * len(Norm._fields))
    values = [each.numpy(force=True) if isinstance(each, Tensor) else each for each in given]
    memory = _memory_of(weight.data_ptr())
    earlier, constants = memory.get("last", (None, None))
    if earlier is None or not all(map(_is_same, earlier, values)):
        constants = constants_of(weight, element, norm, step)
        memory["last"] = copy.deepcopy(values), constants
    return constants
