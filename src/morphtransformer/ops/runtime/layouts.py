"""Layers' tensors as the kernels read them, with their outputs padded to whole blocks."""

import ctypes
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import functional

from ..shortcuts import Norm
from .products import BLOCK

_memories: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()


def padded(tensor: Tensor, multiple: int = BLOCK) -> Tensor:
    """Along its last axis, with zeros."""
    missing = -tensor.shape[-1] % multiple
    return functional.pad(tensor, (0, missing)) if missing else tensor


def in_blocks(weight: Tensor) -> Tensor:
    """A convolution's, as `[blocks, rows, columns, inputs, BLOCK]`."""
    return padded(weight.permute(2, 3, 1, 0)).unflatten(3, (-1, BLOCK)).movedim(3, 0)


def norm_table(norm: Norm) -> Tensor:
    """`[3, outputs]`: the mean, the scale and the bias."""
    scale = (1 if norm.weight is None else norm.weight) / torch.sqrt(norm.variance + norm.eps)
    return padded(torch.stack([norm.mean, scale, torch.zeros_like(scale) if norm.bias is None else norm.bias]))


def _memory_of(weight: Tensor) -> dict[Any, Any]:
    """It lasts as long as the weight's storage. torch cannot swap a tensor that has a weak reference of its own."""
    return _memories.setdefault(weight.untyped_storage(), {})


def _bytes_of(tensor: Tensor) -> Any:
    """A `bytearray` is compared with these several times as quickly as NumPy or torch compares arrays."""
    return (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())


def remembered[T](lay_out: Callable[..., T], weight: Tensor, *others: Any) -> T:
    """`lay_out` of arguments that seldom change. Values are compared: a write to `data` leaves no other trace."""
    given = weight, *others
    tensors = [each for each in given if isinstance(each, Tensor)]
    if not all(each.is_contiguous() or each.is_contiguous(memory_format=torch.channels_last) for each in tensors):
        return lay_out(*given)
    forms = [(each.shape, each.stride()) if isinstance(each, Tensor) else each for each in given]
    contents, memory = list(map(_bytes_of, tensors)), _memory_of(weight)
    key = lay_out, weight.storage_offset()
    earlier, result = memory.get(key, (None, None))
    if earlier != (forms, contents):
        result = lay_out(*given)
        memory[key] = (forms, list(map(bytearray, contents))), result
    return result
