"""The soft skeleton, against its published formula in `max_pool`."""

import functools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

from morphtransformer import devices, flat


def published(x, iterations, ndim):
    def pool(images, size):
        return getattr(functional, f"max_pool{ndim}d")(images, size, 1, [side // 2 for side in size])

    arms = [[3 if other == axis else 1 for other in range(ndim)] for axis in range(ndim)]
    skeleton = torch.zeros_like(x)
    for _ in range(iterations + 1):
        eroded = functools.reduce(torch.minimum, (-pool(-x, arm) for arm in arms))
        rise = (x - pool(eroded, [3] * ndim)).relu()
        x, skeleton = eroded, skeleton + (rise - skeleton * rise).relu()
    return skeleton


def check_both_passes(x, iterations, ndim):
    grad = torch.randn_like(x.requires_grad_())
    found, expected = flat.soft_skeleton(x, iterations, ndim=ndim), published(x, iterations, ndim)
    assert torch.equal(found, expected)
    assert_close(*(torch.autograd.grad(y, x, grad) for y in (found, expected)))


@pytest.mark.parametrize("backend", ["numba", "torch"], indirect=True)
@settings(max_examples=30)
@given(st.lists(st.integers(1, 40), min_size=2, max_size=3), st.integers(0, 4), st.sampled_from([2, 5, 10**6]))
def test_values_and_gradients_with_and_without_ties(backend, extent, iterations, levels):
    extent = [1 + side // 4 for side in extent[:-1]] + extent[-1:]
    check_both_passes(torch.randint(levels, (2, 1, *extent)) / (levels - 1), iterations, len(extent))


@pytest.mark.parametrize("backend", ["triton"], indirect=True)
@pytest.mark.parametrize(("extent", "iterations"), [((19,), 2), ((7, 9), 1), ((4, 5, 6), 0)])
def test_triton(backend, extent, iterations):
    check_both_passes(torch.randint(5, (2, 1, *extent)) / 4, iterations, len(extent))


def test_signals_in_float64():
    check_both_passes(torch.rand(2, 3, 50, dtype=torch.float64), 3, 1)


def test_a_strided_batch_in_several_chunks_and_threads():
    with devices.threads(3):
        check_both_passes(torch.rand(5, 1, 250, 200).mT, 2, 2)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float16])
def test_a_bar_thins_to_its_centre_line(dtype):
    bar, line = torch.zeros(2, 9, 20, dtype=dtype)
    bar[2:7], line[4] = 1, 1
    assert_close(flat.soft_skeleton(bar, 2), line)
    assert not flat.soft_skeleton(bar, 1).any()


def test_a_nan_spreads_as_in_the_formula():
    x = torch.rand(1, 12, 40)
    x[0, 5, 20] = torch.nan
    assert_close(flat.soft_skeleton(x, 1), published(x, 1, 2), equal_nan=True)


def test_an_empty_batch():
    x = torch.zeros(0, 4, 4, requires_grad=True)
    flat.soft_skeleton(x, 2).sum().backward()
    assert x.grad.shape == x.shape


def test_derivatives_that_it_lacks_are_refused():
    x = torch.rand(5, 5, requires_grad=True)
    (grad,) = torch.autograd.grad(flat.soft_skeleton(x, 1).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        grad.sum().backward()
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda x: flat.soft_skeleton(x, 1), (x,), (x,))


@pytest.mark.parametrize(
    ("iterations", "ndim", "message"), [(-1, 2, "iterations"), (1.5, 2, "iterations"), (1, 3, "ndim")]
)
def test_mistakes_are_named(iterations, ndim, message):
    with pytest.raises(ValueError, match=message):
        flat.soft_skeleton(torch.zeros(5, 5), iterations, ndim=ndim)


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_a_bool_mask_gives_what_its_floats_give(ndim):
    mask = torch.rand(2, 9, 12, 14) < 0.93
    expected = flat.soft_skeleton(mask.float(), 2, ndim=ndim).bool()
    compiled = torch.compile(flat.soft_skeleton, fullgraph=True, backend="aot_eager")
    for skeleton in (flat.soft_skeleton, torch.vmap(flat.soft_skeleton, in_dims=(0, None)), compiled):
        assert torch.equal(skeleton(mask, 2, ndim=ndim), expected)
