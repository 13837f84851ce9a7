"""Checking what the learnable operations are given, in any rank, and turning it into a `Window`."""

import functools
import math
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .window import Window

Size = int | Sequence[int]
_Kind = tuple[Sequence[int], torch.dtype, torch.device]  # of a tensor

_IMAGE_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_AXES = {1: ["L"], 2: ["H", "W"], 3: ["D", "H", "W"]}
_FLAT = "flat.dilate(input, footprint), flat.erode and their kin"
_looked_at: set[tuple[int, ...]] = set()


def sizes(name: str, value: Size, least: int, rank: int) -> tuple[int, ...]:
    if type(value) is int and value >= least:
        return (value,) * rank
    given: tuple[Any, ...] = tuple(value) if isinstance(value, (tuple, list)) else (value,) * rank
    if len(given) == rank:
        for size in given:
            if not (hasattr(type(size), "__index__") and size >= least):
                break
        else:
            return tuple(map(operator.index, given))
    raise ValueError(f"{name} must be an integer of at least {least}, or {rank} of them, not {value!r}")


def check_beta(beta: float | None) -> float:
    if beta is None:
        return 0.0
    if isinstance(beta, Tensor):
        raise TypeError("beta must be a number, not a tensor: it gets no gradient")
    if not 0 < beta < math.inf:
        raise ValueError(f"beta must be a positive number, or None for the hard maximum, not {beta!r}")
    return float(beta)


def _check_tensors(input: _Kind, weight: _Kind, groups: int, rank: int) -> None:
    (size, dtype, device), (element, weight_dtype, weight_device) = input, weight
    if dtype not in _IMAGE_DTYPES:
        raise TypeError(
            f"input must be floating point, not {dtype}; for masks and integers use {_FLAT},"
            " or to learn an element pass input.float()"
        )
    if len(element) != rank + 2 or 0 in element[1:]:
        raise ValueError(
            f"weight must be [out, in / groups, k{', k'.join(_AXES[rank])}], not {list(element)};"
            f" for a fixed shape use {_FLAT}"
        )
    if not 1 <= len(size) - rank <= 2:
        axes = ", ".join(_AXES[rank])
        raise ValueError(f"input must be [N, C, {axes}] or [C, {axes}], not {list(size)}")
    if not weight_dtype.is_floating_point:
        raise TypeError(
            f"weight must be floating point, not {weight_dtype}; for a fixed shape use {_FLAT}, or flat_element(mask)"
        )
    if device != weight_device:
        raise ValueError(f"input is on {device} but weight is on {weight_device}; move one with .to(device)")
    if groups < 1 or element[0] % groups:
        raise ValueError(f"groups must be a positive divisor of weight's {element[0]} output channels, not {groups}")
    if size[-1 - rank] != element[1] * groups:
        raise ValueError(
            f"weight {list(element)} with groups={groups} needs an input of {element[1] * groups} channels,"
            f" but input {list(size)} has {size[-1 - rank]}; change groups or the weight's second dimension,"
            f" or for a fixed shape use {_FLAT}"
        )


def _warn_of_a_footprint(weight: Tensor) -> None:
    """Other libraries take zeros and ones as a shape. Here they would be added to the pixels, with no error."""
    if torch.jit.is_tracing():
        return
    if not weight.is_cpu:  # reading it waits for the device, so that is done once for each shape
        if weight.shape in _looked_at:
            return
        _looked_at.add(weight.shape)
    try:
        is_footprint = weight.max().item() == 1 and bool((weight == weight.bool()).all())
    except RuntimeError:  # mapped, or without values
        return
    if is_footprint:
        warnings.warn(
            f"this weight of zeros and ones is added to the pixels; if it is meant as a shape, use {_FLAT}",
            stacklevel=5,
        )


def _window(kernel: Sequence[int], stride: Size, padding: str | Size, dilation: Size, groups: int, sign: int) -> Window:
    rank = len(kernel) - 2
    strides, gaps = sizes("stride", stride, 1, rank), sizes("dilation", dilation, 1, rank)
    if not isinstance(padding, str):
        before = after = sizes("padding", padding, 0, rank)
    elif padding == "valid":
        before = after = (0,) * rank
    elif padding == "same":
        reaches = [gap * (int(taps) - 1) for gap, taps in zip(gaps, kernel[2:], strict=True)]
        before, after = tuple(reach // 2 for reach in reaches), tuple((reach + 1) // 2 for reach in reaches)
    else:
        raise ValueError(f"padding must be 'same', 'valid', an integer or {rank} of them, not {padding!r}")
    return Window.of(list(zip(strides, before, after, gaps, strict=True)), groups, sign)


def _check_fit(input_size: Sequence[int], kernel: Sequence[int], window: Window) -> None:
    rank = len(kernel) - 2
    for axis, (_, before, after, gap) in enumerate(window.axes(rank), -rank):
        if input_size[axis] + before + after <= gap * (kernel[axis] - 1):
            spans = (str(gap * (taps - 1) + 1) for (*_, gap), taps in zip(window.axes(rank), kernel[2:], strict=True))
            raise ValueError(
                f"the element spans {' x '.join(spans)} pixels, more than the padded input {list(input_size)};"
                " use padding='same' or a smaller element"
            )


def _checked_window(
    rank: int, sign: int, input: _Kind, weight: _Kind, stride: Size, padding: str | Size, dilation: Size, groups: int
) -> Window:
    _check_tensors(input, weight, groups, rank)
    window = _window(weight[0], stride, padding, dilation, groups, sign)
    if padding != "same":
        _check_fit(input[0], weight[0], window)
    return window


_remembered_window = functools.lru_cache(maxsize=1024, typed=True)(_checked_window)  # costs more than a small image


def window_for(
    rank: int, sign: int, input: Tensor, weight: Tensor, stride: Size, padding: str | Size, dilation: Size, groups: int
) -> Window:
    kinds = (input.shape, input.dtype, input.device), (weight.shape, weight.dtype, weight.device)
    arguments = rank, sign, *kinds, stride, padding, dilation, groups
    if torch.compiler.is_compiling():
        return _checked_window(*arguments)
    try:
        window = _remembered_window(*arguments)
    except TypeError:  # a list, or a symbolic size
        window = None
    window = window or _checked_window(*arguments)
    if type(weight) is Tensor and not weight.requires_grad and weight.shape[1] == 1:
        _warn_of_a_footprint(weight)
    return window
