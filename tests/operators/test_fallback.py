"""Falling back on plain torch, and saying so."""

import importlib
import sys
import sysconfig
import warnings

import pytest
import torch
from oracle import brute_dilation

from morphtransformer import flat
from morphtransformer.functional import dilation2d
from morphtransformer.nn import Dilation2d
from morphtransformer.ops import register, triton_probe

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="breaks Triton, which may already have started")
CHOOSE = register._choose.__wrapped__


@pytest.fixture
def pretend(monkeypatch):
    """Makes a fresh process of this one, in which CPU tensors count as those of the device given."""
    monkeypatch.setattr(register, "_said_slow", False)
    monkeypatch.setattr(register, "triton_obstacle", triton_probe.triton_obstacle.__wrapped__)
    return lambda device: monkeypatch.setattr(register, "_choose", lambda package, _: CHOOSE(package, device))


def said(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return [str(each.message) for each in caught if "plain-torch" in str(each.message)]


def dilate():
    x, w = torch.randn(1, 2, 5, 5), torch.randn(2, 2, 3, 3)
    assert torch.equal(dilation2d(x, w), brute_dilation(x, w))


@pytest.mark.parametrize(
    "call",
    [
        dilate,
        lambda: flat.dilate(torch.ones(4, 4)),
        lambda: flat.distance_transform(torch.eye(4)),
        lambda: flat.fill_holes(torch.eye(4)),
        lambda: flat.soft_skeleton(torch.eye(4), 1),
    ],
)
def test_any_operator_warns_and_only_once(pretend, call):
    pretend("mps")
    (message,) = said(call)
    assert "try the CPU" in message
    assert not said(call) + said(dilate)


def test_without_triton(pretend, monkeypatch):
    pretend("cuda")
    monkeypatch.setitem(sys.modules, "triton", None)
    assert "install triton" in said(dilate)[0]


@pytest.mark.parametrize("missing", ["Python.h", "compiler"])
def test_when_triton_cannot_build(pretend, monkeypatch, tmp_path, missing):
    triton = pytest.importorskip("triton")
    pretend("cuda")
    monkeypatch.setattr(triton.backends.backends["nvidia"].driver, "is_active", lambda: True)
    monkeypatch.setattr(importlib.import_module("triton.backends.nvidia.driver"), "library_dirs", list)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    if missing == "compiler":
        monkeypatch.setenv("CC", str(tmp_path / "compiler"))
    else:
        monkeypatch.setattr(sysconfig, "get_paths", lambda **_: {"include": str(tmp_path)})
    (message,) = said(dilate)
    assert "cannot build its launcher" in message and "python3-dev" in message


def test_it_is_silent_when_asked_for(pretend, monkeypatch):
    pretend("cuda")
    monkeypatch.setenv("MORPHTRANSFORMER_PLAIN_TORCH", "1")
    assert not said(dilate)
    assert CHOOSE("morphtransformer.ops.max_plus", "cpu")[0].__name__.endswith("reference")


def test_it_is_silent_while_tracing_and_exporting(pretend, tmp_path):
    pretend("mps")
    layer, x = Dilation2d(2, 2, 3), torch.randn(1, 2, 5, 5)
    assert not said(lambda: torch.onnx.export(layer, (x,), tmp_path / "traced.onnx", dynamo=False))
    assert not said(lambda: torch.export.export(layer, (x,)))
    assert said(lambda: layer(x))
