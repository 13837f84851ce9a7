"""What the operators share that only stand in for several layers, in plain eager calls on a CPU in float32.

The layers themselves serve every other call, so these need no rule for a compiler, a transform or an export.
"""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .register import is_plain_call, is_plain_torch_asked_for


class Norm(NamedTuple):
    """A batch norm that goes by its running statistics."""

    mean: Tensor
    variance: Tensor
    weight: Tensor | None
    bias: Tensor | None
    eps: float


@functools.cache
def kernels_of(package: str) -> Any:
    return importlib.import_module(f"{package}.cpu")  # Numba is slow to import


def takes(images: Tensor, *others: Tensor) -> bool:
    return (
        is_plain_call(images, *others)
        and all(tensor.is_cpu and tensor.dtype is torch.float32 for tensor in (images, *others))
        and images.dim() == 4
        and not (torch.is_autocast_enabled("cpu") or is_plain_torch_asked_for())
    )


def is_tracked(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


def is_plain_backward(grad: Tensor) -> bool:
    """False for a higher or a batched derivative."""
    return not torch.is_grad_enabled() and is_plain_call(grad)


def gradients_of(
    layers: Callable[..., Tensor], inputs: Sequence[Tensor], wanted: Sequence[bool], grad: Tensor
) -> list[Tensor | None]:
    """For a backward pass that is not plain: the layers are run after all."""
    recorded = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        inputs = [tensor.view_as(tensor) for tensor in inputs]  # the search stops here, short of hooks and earlier uses
        output = layers(*inputs)
    sources = [tensor for tensor, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]
    grads = iter(torch.autograd.grad(output, sources, grad, create_graph=recorded))
    return [next(grads) if is_wanted else None for is_wanted in wanted]
