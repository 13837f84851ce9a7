"""The CPU's kernel that leaves out the taps that cannot win, against brute force."""

import functools
import math
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import brute_dilation, brute_erosion, with_gradients
from torch.testing import assert_close

from morphtransformer import devices
from morphtransformer.functional import dilation2d, erosion2d
from morphtransformer.ops.max_plus import cpu
from morphtransformer.ops.max_plus.cpu import jobs, sieve_plan

assert_same = functools.partial(assert_close, rtol=0, atol=0, equal_nan=True)


@pytest.fixture
def always_sieved(monkeypatch):
    monkeypatch.setattr(sieve_plan, "_most_tried", lambda *_: 1 << 30)
    monkeypatch.setattr(sieve_plan, "_LEAST_WINDOWS", 0)
    monkeypatch.setattr(sieve_plan, "_LEAST_SUMS", 0)
    monkeypatch.setattr(sieve_plan, "_TILE_PIXELS", 24)
    monkeypatch.setattr(sieve_plan, "_TILE_WIDTH", 7)
    monkeypatch.setattr(cpu, "sieve_job", jobs.sieve_job.__wrapped__)
    monkeypatch.setattr(cpu, "hard_forward_job", None)


@settings(max_examples=30)
@given(seed=st.integers(0, 2**30), threads=st.integers(1, 3), erodes=st.booleans(), last=st.booleans())
def test_values_and_gradients_are_brute_forces(always_sieved, seed, threads, erodes, last):
    rng = np.random.default_rng(seed)
    kernel, stride, dilation = (tuple(rng.integers(1, most, 2).tolist()) for most in (5, 4, 3))
    groups, outputs = rng.integers(1, 3).item(), rng.choice([17, 32, 41]).item()
    channels = math.ceil(128 / math.prod(kernel)) + rng.integers(20)  # winners of one dtype: each compiles a kernel
    spread, size = rng.choice([2, 30]), rng.integers(7, 16, 2)  # whole numbers, which often tie
    x = torch.tensor(rng.integers(-spread, spread, (rng.integers(1, 3), groups * channels, *size)), dtype=torch.float32)
    w = torch.tensor(rng.integers(-2, 3, (groups * outputs, channels, *kernel)), dtype=torch.float32)
    x[torch.from_numpy(rng.random(x.shape) < rng.choice([0, 0.5]))] = math.inf if erodes else -math.inf
    w[torch.from_numpy(rng.random(w.shape) < rng.choice([0, 0.2, 0.99]))] = -math.inf
    x = x.contiguous(memory_format=torch.channels_last) if last else x
    window = {"stride": stride, "dilation": dilation, "groups": groups, "padding": ["same", 0, 5][rng.integers(3)]}
    ours, brute = (erosion2d, brute_erosion) if erodes else (dilation2d, brute_dilation)
    with devices.threads(threads):
        assert_same(with_gradients(ours, x, w, **window), with_gradients(brute, x, w, **window))


def test_few_outputs_in_bfloat16(always_sieved):
    x, w = torch.randn(2, 30, 9, 11).bfloat16()[:, 3:24], torch.randn(11, 21, 3, 3)
    assert_same(dilation2d(x, w), brute_dilation(x.float(), w).bfloat16())


@pytest.mark.parametrize("trouble", [None, "blank image", "NaN pixel", "infinite pixel", "NaN weight"])
def test_tiles_take_over_only_where_the_sieve_is_of_no_use(trouble):
    x, w = torch.randn(1, 64, 16, 16), 0.1 * torch.randn(64, 64, 3, 3)
    if trouble == "blank image":
        x.zero_()
    elif trouble:
        (w if "weight" in trouble else x)[-1, 5, -1, -1] = math.nan if "NaN" in trouble else math.inf
    with mock.patch.object(cpu, "hard_forward_job", wraps=cpu.hard_forward_job) as tiles:
        assert_same(with_gradients(dilation2d, x, w), with_gradients(brute_dilation, x, w))
    assert tiles.called == bool(trouble)
