"""The learnable operations on signals and volumes."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import brute_dilation, brute_erosion, with_gradients
from torch.testing import assert_close

from morphtransformer import functional as M
from morphtransformer import nn
from morphtransformer.ops.max_plus import reference, volumes

RANKS = pytest.mark.parametrize("rank", [1, 3])


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


@st.composite
def problems(draw):
    torch.manual_seed(draw(st.integers(0, 1000)))
    rank = draw(st.sampled_from([1, 3, 3]))

    def sizes(least, most):
        return st.tuples(*[st.integers(least, most)] * rank)

    groups, inputs, outputs = draw(st.sampled_from([(1, 1, 1), (3, 1, 1), (1, 2, 3), (2, 1, 2)]))
    kernel, dilation = draw(sizes(1, 3)), draw(sizes(1, 2))
    padding = draw(st.just("same") | st.just("valid") | sizes(0, 3))
    reach = [0 if padding == "same" else d * (k - 1) for d, k in zip(dilation, kernel, strict=True)]
    x = torch.randn(draw(st.integers(1, 2)), groups * inputs, *map(sum, zip(draw(sizes(1, 5)), reach, strict=True)))
    x, w = channels_last(x) if draw(st.booleans()) else x, torch.randn(groups * outputs, inputs, *kernel)
    if draw(st.booleans()):  # ties, and taps outside the element
        x, w = x.round(), w.round().masked_fill(w < -0.5, -math.inf)
    name, brute = draw(st.sampled_from([("dilation", brute_dilation), ("erosion", brute_erosion)]))
    arguments = dict(stride=draw(sizes(1, 3)), padding=padding, dilation=dilation, groups=groups)
    return getattr(M, f"{name}{rank}d"), brute, x, w, arguments


@settings(max_examples=15)
@given(problems(), st.sampled_from([None, math.nan, math.inf]))
def test_hard_maximum_equals_brute_force(backend, problem, special):
    ours, brute, x, w, arguments = problem
    x = x if special is None else x.masked_fill(x > 1.8, special)
    found, expected = (with_gradients(f, x, w, **arguments) for f in (ours, brute))
    assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@settings(max_examples=6)
@given(problems(), st.sampled_from([1.0, 200.0]))
def test_soft_maximum_equals_logsumexp(backend, problem, beta):
    ours, brute, x, w, arguments = problem
    expected = with_gradients(brute, x.double(), w.double(), beta=beta, **arguments)
    assert_close(with_gradients(ours, x, w, beta=beta, **arguments), expected, rtol=1e-3, atol=2e-3, check_dtype=False)


@pytest.mark.parametrize("beta", [None, 2.0])
@pytest.mark.parametrize("chunk", [1, 900, 5000])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
@pytest.mark.parametrize("arguments", [{}, {"stride": (2, 1, 1), "padding": (5, 0, 1), "dilation": (2, 1, 1)}])
@pytest.mark.parametrize("backend", ["numba", "torch"], indirect=True)
def test_volumes_are_cut_into_chunks_and_keep_their_layout(backend, monkeypatch, chunk, beta, layout, arguments):
    monkeypatch.setattr(volumes, "_CHUNK", chunk)
    monkeypatch.setattr(reference, "takes_volumes", lambda _: False)
    x, w = torch.randn(3, 4, 7, 5, 6).to(memory_format=layout), torch.randn(4, 1, 3, 3, 3)
    found, expected = (with_gradients(f, x, w, groups=4, beta=beta, **arguments) for f in (M.erosion3d, brute_erosion))
    assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert found[0].is_contiguous(memory_format=layout) and found[1].is_contiguous(memory_format=layout)


@pytest.mark.parametrize("beta", [None, 2.0])
def test_one_nan_shows_in_every_window_that_holds_it(backend, beta):
    x = torch.randn(1, 1, 5, 4, 4)
    x[0, 0, 1, 3, 0] = math.nan
    found = M.dilation3d(x, torch.randn(1, 1, 3, 3, 3), beta=beta).isnan()
    assert found.sum() == 12 and found[0, 0, :3, 2:, :2].all()


def test_bfloat16_volumes_are_rounded_once():
    x, w = torch.randn(2, 3, 5, 4, 6).bfloat16(), torch.randn(3, 1, 3, 3, 3)
    y, grad_x, grad_w = with_gradients(brute_dilation, x.float(), w, groups=3)
    assert_close(
        with_gradients(M.dilation3d, x, w, groups=3), (y.bfloat16(), grad_x.bfloat16(), grad_w), rtol=0, atol=0
    )


@RANKS
def test_opening_and_closing_are_ordered_and_idempotent(rank):
    # Eighths add exactly, so the laws hold with no rounding.
    x, w = ((torch.randn(size) * 8).round() / 8 for size in [(2, *[6] * rank), (3, 2, *(2, 3, 4)[:rank])])
    opening, closing = getattr(M, f"opening{rank}d"), getattr(M, f"closing{rank}d")
    opened, closed = opening(x, w), closing(x, w)
    assert (opened <= x).all() and (x <= closed).all() and (opened < closed).any()
    assert torch.equal(opening(opened, w), opened) and torch.equal(closing(closed, w), closed)
    assert torch.equal(getattr(M, f"top_hat{rank}d")(x, w), x - opened)
    assert torch.equal(getattr(M, f"black_hat{rank}d")(x, w), closed - x)
    edges = brute_dilation(x[None], w) - brute_erosion(x[None], w)
    assert torch.equal(getattr(M, f"gradient{rank}d")(x, w), edges[0])


@RANKS
def test_derivatives_in_every_mode(rank):
    x, w = (
        torch.randn(size, dtype=torch.float64, requires_grad=True)
        for size in [(1, 4, *[3] * rank), (2, 2, *[2] * rank)]
    )

    def squared(x, w):
        return getattr(M, f"erosion{rank}d")(x, w, stride=(2, 1, 1)[:rank], groups=2) ** 2

    assert torch.autograd.gradcheck(squared, (x, w), check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(squared, (x, w), fast_mode=True)


@RANKS
def test_compile_and_vmap(rank):
    layer, x = getattr(nn, f"TopHat{rank}d")(2, 2, 3, groups=2), torch.randn(3, 2, *[4] * rank)
    compiled, mapped = torch.compile(layer, fullgraph=True, backend="aot_eager"), torch.vmap(layer)
    expected, *found = (torch.autograd.grad(f(x).square().sum(), layer.weight) for f in (layer, compiled, mapped))
    assert_close(found, [expected] * 2)


@RANKS
def test_onnx(rank):
    runtime = pytest.importorskip("onnxruntime")
    layer, x = (
        getattr(nn, f"Erosion{rank}d")(2, 4, (3, 1, 2)[:rank], 2, groups=2).eval(),
        torch.randn(2, 2, *[5] * rank),
    )
    model = torch.onnx.export(layer, (x,), verbose=False).model_proto.SerializeToString()
    (found,) = runtime.InferenceSession(model).run(None, {"input": x.numpy()})
    assert_close(torch.from_numpy(found), brute_erosion(x, layer.weight, stride=2, groups=2))


def test_empty_volumes():
    y, grad_x, grad_w = with_gradients(M.dilation3d, torch.randn(1, 2, 0, 4, 4), torch.randn(3, 2, 3, 3, 3))
    assert y.shape == (1, 3, 0, 4, 4) and grad_x.numel() == 0 and (grad_w == 0).all()


def test_mistakes_name_the_rank():
    with pytest.raises(ValueError, match=r"kD, kH, kW"):
        M.dilation3d(torch.zeros(1, 1, 4, 4, 4), torch.zeros(1, 1, 3, 3))
    with pytest.raises(ValueError, match=r"\[N, C, L\]"):
        M.dilation1d(torch.zeros(1, 1, 4, 4), torch.zeros(1, 1, 3))
    with pytest.raises(ValueError, match="3 of them"):
        nn.Dilation3d(1, 1, (3, 3))
