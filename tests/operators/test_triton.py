"""What the shared suite cannot show about the Triton kernels."""

import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from oracle import brute_dilation, brute_erosion, with_gradients
from torch.testing import assert_close

from morphtransformer.functional import dilation2d, erosion2d
from morphtransformer.ops.max_plus.window import Window

gpu = pytest.importorskip("morphtransformer.ops.max_plus.gpu")
tiling = pytest.importorskip("morphtransformer.ops.max_plus.gpu.tiling")
on_triton = pytest.mark.parametrize("backend", ["triton"], indirect=True)


def test_every_kernel_compiles_for_pascal_and_hopper(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    script = Path(__file__).with_name("compile_ahead.py")
    compilers = {
        capability: subprocess.Popen(
            [sys.executable, script, capability],
            env=environment | {"TRITON_CACHE_DIR": str(tmp_path)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for capability in ("61", "90")
    }
    for capability, compiler in compilers.items():
        compiled = set(compiler.communicate()[0].split())
        assert compiler.returncode == 0
        assert compiled == {
            *("forward_tiles", "backward_tiles", "forward", "gather_input_gradient", "gather_weight_gradient"),
            *(["scatter_gradients"] if capability == "90" else []),
            *("best_at_offsets", "erode", "grow", "undo_growth", "undo_dilation", "undo_erosion"),
            *("lower_envelope", "sweep", "geodesic_sweep", "geodesic_gather"),
        }


@on_triton
@pytest.mark.parametrize("beta", [None, 2.0])
def test_64_bit_offsets(backend, monkeypatch, beta):
    monkeypatch.setattr(gpu, "LARGEST_SHORT_OFFSET", 0)
    x, w = torch.randn(2, 6, 5, 4), torch.randn(3, 6, 3, 3)
    assert_close(
        with_gradients(dilation2d, x, w, beta=beta),
        with_gradients(brute_dilation, x, w, beta=beta),
        rtol=1e-4,
        atol=1e-4,
    )


@pytest.fixture
def as_if_large(monkeypatch):
    """Small tensors get the tiles and the runs of large ones."""
    monkeypatch.setattr(gpu, "tiling_for", tiling.tiling_for.__wrapped__)
    monkeypatch.setattr(tiling, "BUSY_THREADS", 1)
    monkeypatch.setattr(gpu, "BACKWARD_THREADS", 32)
    monkeypatch.setattr(gpu, "BACKWARD_PROGRAMS", 1)


@on_triton
@pytest.mark.parametrize(
    ("size", "element", "layout", "settings"),
    [
        ((5, 1, 16, 8), (1, 1, 3, 3), torch.contiguous_format, {}),
        ((1, 7, 15, 11), (7, 1, 3, 2), torch.channels_last, {"groups": 7}),
        ((1, 2, 16, 8), (4, 1, 3, 3), torch.channels_last, {"groups": 2, "stride": 2}),
        ((2, 1, 8, 5), (4, 1, 2, 2), torch.contiguous_format, {"dilation": 2}),
        ((1, 1, 8, 8), (1, 1, 8, 7), torch.contiguous_format, {}),  # a row at a time
        ((1, 1, 1, 9), (1, 1, 1, 50), torch.contiguous_format, {}),  # too wide for tiles
    ],
)
def test_large_tiles(backend, as_if_large, size, element, layout, settings):
    x, w = torch.randn(size).round().to(memory_format=layout), torch.randn(element).round()
    w[w < -1] = -math.inf
    found = with_gradients(erosion2d, x, w, **settings)
    assert_close(found, with_gradients(brute_erosion, x, w, **settings), rtol=0, atol=0)


@on_triton
def test_a_large_tile_with_nan_starts_again(backend, as_if_large):
    x, w = torch.randn(1, 1, 2, 5), torch.randn(4, 1, 1, 2)
    x[0, 0, 1, 1], x[0, 0, 0, 3], w[2, 0, 0, 1] = math.nan, math.inf, -math.inf
    assert_close(with_gradients(dilation2d, x, w), with_gradients(brute_dilation, x, w), rtol=0, atol=0, equal_nan=True)


def test_division_by_multiplying_is_exact():
    for number in (*range(1, 300), 65535, 65537, 2**30 + 1, 2**31 - 1):
        _, inverse, shift = tiling.divisor(number)
        assert -(2**31) <= inverse < 0
        last = (2**31 - 1) // number * number
        for n in (0, number - 1, number, last - 1, last, 2**31 - 1):
            assert 2 * n * (inverse + 2**32) >> 32 + shift == n // number


def test_batch_and_image_sizes_share_kernels():
    window = Window.of([(1, 1, 1, 1)] * 2, groups=64, sign=1)
    sizes = [(batch, 64, side, side + 16) for batch in (8, 33, 128) for side in (32, 48, 64, 224)]
    assert len({tiling.tiling_for(size, (64, 1, 3, 3), window, True, False) for size in sizes}) == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_tensor_of_more_than_two_billion_elements():
    if torch.cuda.mem_get_info()[0] < 30 << 30:
        pytest.skip("needs 30 GB of GPU memory")
    x = torch.randn(130, 64, 512, 512, device="cuda", dtype=torch.float16, requires_grad=True)
    w = torch.randn(64, 1, 3, 3, device="cuda")
    y = dilation2d(x, w, groups=64)
    (grad,) = torch.autograd.grad(y, x, torch.ones((), device="cuda", dtype=y.dtype).expand_as(y))
    expected = with_gradients(dilation2d, x[-1].clone(), w, torch.ones_like(y[-1]), groups=64)
    assert torch.equal(y[-1], expected[0]) and torch.equal(grad[-1], expected[1])
