"""Making a function a `torch.library` operator, which torch can compile, export, map and differentiate.

`torch.library.custom_op` is not used because its first call imports the compiler, which takes a second.
The operators' questions to torch's private dispatcher are all here.
"""

import contextvars
import functools
import importlib
import itertools
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.autograd import Function, forward_ad
from torch.overrides import has_torch_function

from .triton_probe import triton_obstacle

TORCH_BINARY = torch._C.__file__

_library = torch.library.Library("morphtransformer", "DEF")
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)


def _dense_keys(device: str) -> set[int]:
    """Of dense tensors; not subclasses, wrappers of transforms, or views that are still to be negated."""
    own, autocast, autograd = (
        DispatchKeySet(getattr(DispatchKey, kind + device)) for kind in ("", "Autocast", "Autograd")
    )
    tracked = own | autocast | autograd | DispatchKeySet(DispatchKey.ADInplaceOrView)
    return {(own | autocast).raw_repr(), tracked.raw_repr()}


_PLAIN_KEYS = _dense_keys("CPU") | _dense_keys("CUDA")

_ASKED_FOR_TORCH = "MORPHTRANSFORMER_PLAIN_TORCH"
_tracing = contextvars.ContextVar("tracing", default=False)  # torch hides a trace from the kernel that it calls
_said_slow = False


def is_plain_torch_asked_for() -> bool:
    return os.environ.get(_ASKED_FOR_TORCH) == "1"


@functools.cache
def _choose(package: str, device_type: str) -> tuple[ModuleType, str | None]:
    """A back end and, if it is the slow one unasked, why. Numba and Triton are slow to import, and so wait till now."""
    if is_plain_torch_asked_for():
        name, obstacle = "reference", None
    elif device_type == "cpu":
        name, obstacle = "cpu", None
    elif device_type == "cuda":
        obstacle = triton_obstacle()
        name = "reference" if obstacle else "gpu"
    else:
        name, obstacle = "reference", "the fused kernels are only for cpu and cuda; try the CPU, which may be faster"
    return importlib.import_module(f"{package}.{name}"), obstacle


def backend(package: str, device_type: str) -> ModuleType:
    """An operator's `cpu`, `gpu` or `reference`. The first to fall back on the last says so."""
    global _said_slow
    module, obstacle = _choose(package, device_type)
    if obstacle and not (_said_slow or _tracing.get() or torch.compiler.is_compiling()):
        _said_slow = True
        warnings.warn(
            f"morphtransformer is using its slow plain-torch back end on {device_type}: {obstacle}."
            f" Set {_ASKED_FOR_TORCH}=1 to choose that back end, on every device, without this warning.",
            stacklevel=2,
        )
    return module


def _are_dense(tensors: Sequence[Tensor | None]) -> bool:
    """Also, nothing watches the dispatcher."""
    if torch._C._len_torch_dispatch_stack() or torch._C._autograd._profiler_enabled():
        return False
    for tensor in tensors:
        if tensor is not None and torch._C._dispatch_keys(tensor).raw_repr() not in _PLAIN_KEYS:
            return False
    return True


def is_transformed() -> bool:
    return torch.compiler.is_compiling() or torch._C._is_tracing() or torch._C._are_functorch_transforms_active()


def is_plain_call(*tensors: Tensor) -> bool:
    """Whether a kernel may be called directly: nothing but reverse-mode autograd has a part in the call."""
    is_watched = is_transformed() or forward_ad._current_level >= 0 or has_torch_function(tensors)
    return not is_watched and _are_dense(tensors)


class _Recorded(Function):
    """Stands in for the function that is its last argument.

    Only `torch.func` needs a function to have a `setup_context`, which makes a call cost more than a small image does.
    """

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        inputs, ctx.function = arguments[:-1], arguments[-1]
        outputs = ctx.function.forward(*inputs)
        ctx.function.setup_context(ctx, inputs, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return *ctx.function.backward(ctx, *grads), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return ctx.function.jvp(ctx, *tangents[:-1])


class Operator:
    """`torch.ops.morphtransformer.<name>`, and the quickest correct way to call it.

    `schema` starts with the tensors. `kernel` computes, `results` only allocates what it would return, and
    `mapped` is the rule for `vmap`. Until `differentiate` is called, the tensors must not require gradients.
    """

    def __init__(
        self, schema: str, kernel: Callable[..., Any], results: Callable[..., Any], mapped: Callable[..., Any]
    ) -> None:
        self.op = getattr(torch.ops.morphtransformer, _library.define(schema, tags=_TAGS)).default
        self._kernel = kernel
        kinds = (str(argument.type) for argument in self.op._schema.arguments)
        self._tensors = len(list(itertools.takewhile(lambda kind: "Tensor" in kind, kinds)))
        self._transform = self._record = self.below_autograd
        _library.impl(self.op, kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(self.op, results, lib=_library)
        torch.library.register_vmap(self.op, mapped, lib=_library)

    def differentiate(self, function: type[Function]) -> None:
        """`function` has a `setup_context`, its `forward` calls `below_autograd`, and its `backward` gives a tuple."""

        def record(*arguments: Any) -> Any:
            return _Recorded.apply(*arguments, function)

        self._transform, self._record = function.apply, record
        _library.impl(self.op, record, "Autograd")

    def differentiate_once(self, backward: "Operator", refusal: str) -> None:
        """`backward` takes this operator's arguments, with the output's gradient after the tensors.

        `refusal` is the message for any other derivative, whose name fills its braces.
        """
        self.differentiate(_with_gradient(self, backward, refusal.format("forward-mode derivative")))
        backward.differentiate(_with_gradient(backward, None, refusal.format("second derivative")))

    def below_autograd(self, *arguments: Any) -> Any:
        """The dispatcher costs more than a small image does, so it is skipped when nothing is watching."""
        if _are_dense(arguments[: self._tensors]):
            return self._kernel(*arguments)
        with torch._C._AutoDispatchBelowAutograd():
            return self.op(*arguments)

    def __call__(self, *arguments: Any, recorded: bool = False) -> Any:
        """`recorded` says that a backward pass may follow."""
        if torch.compiler.is_compiling():
            return self.op(*arguments)
        if torch._C._is_tracing():
            outside = _tracing.set(True)
            try:
                return self.op(*arguments)
            finally:
                _tracing.reset(outside)
        if torch._C._are_functorch_transforms_active():
            return self._transform(*arguments)
        if has_torch_function(arguments[: self._tensors]):  # a subclass wraps the results; the kernel never sees it
            return self.op(*arguments)
        if recorded or forward_ad._current_level >= 0:
            return self._record(*arguments)
        return self.below_autograd(*arguments)


def _with_gradient(operator: Operator, gradient: Operator | None, refusal: str) -> type[Function]:
    class Differentiated(Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(*arguments: Any) -> Any:
            return operator.below_autograd(*arguments)

        @staticmethod
        def setup_context(ctx: Any, inputs: Any, outputs: Any) -> None:
            ctx.settings = inputs[operator._tensors :]
            if gradient:
                ctx.save_for_backward(*inputs[: operator._tensors])

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Any:
            if gradient is None:
                raise NotImplementedError(refusal)
            found = gradient(*ctx.saved_tensors, *grads, *ctx.settings, recorded=torch.is_grad_enabled())
            return *(found if isinstance(found, tuple) else [found]), *(None for _ in ctx.settings)

        @staticmethod
        def jvp(ctx: Any, *_: Any) -> Any:
            raise NotImplementedError(refusal)

    return Differentiated


def is_exporting_to_onnx() -> bool:
    """torch.onnx is slow to import, and nothing is being exported unless it has been."""
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def mapped_first(tensor: Tensor, mapped: int | None, count: int) -> Tensor:
    """For a rule of `vmap`: the tensor with the mapped dimension in front, whether it had one or not."""
    return tensor.expand(count, *tensor.shape) if mapped is None else tensor.movedim(mapped, 0)


def all_mapped_first(info: Any, mapped: Any, *tensors: Tensor) -> list[Tensor]:
    """`mapped_first` of each of an operator's leading tensors, from the first two arguments of its rule."""
    return [mapped_first(each, axis, info.batch_size) for each, axis in zip(tensors, mapped, strict=False)]
