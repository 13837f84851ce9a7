"""What the shared suite cannot show about the Triton kernels."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from oracle import brute_dilation, with_gradients
from torch.testing import assert_close

from morphtransformer.functional import dilation2d

gpu = pytest.importorskip("morphtransformer.ops.max_plus.gpu")
on_triton = pytest.mark.parametrize("backend", ["triton"], indirect=True)


def test_every_kernel_compiles_for_ampere_and_hopper(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    script = Path(__file__).with_name("compile_ahead.py")
    compilers = [
        subprocess.Popen(
            [sys.executable, script, capability],
            env=environment | {"TRITON_CACHE_DIR": str(tmp_path)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for capability in ("80", "90")
    ]
    for compiler in compilers:
        compiled = set(compiler.communicate()[0].split())
        assert compiler.returncode == 0
        assert compiled == {
            *("forward", "gather_input_gradient", "gather_weight_gradient", "scatter_gradients"),
            *("best_at_offsets", "erode", "grow", "undo_growth", "undo_dilation", "undo_erosion"),
            *("lower_envelope", "sweep"),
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
