"""Values and gradients on every back end, against brute force and SciPy."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import brute_dilation, brute_erosion, with_gradients
from scipy import ndimage
from torch.testing import assert_close

from morphtransformer import functional as M

pytestmark = pytest.mark.usefixtures("backend")
INF = math.inf
OPERATIONS = [(M.dilation2d, brute_dilation), (M.erosion2d, brute_erosion)]
LAYOUTS = [torch.contiguous_format, torch.channels_last]


def assert_equal(found, expected):
    assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@st.composite
def problems(draw):
    torch.manual_seed(draw(st.integers(0, 1000)))
    groups, inputs, outputs = draw(st.sampled_from([(1, 1, 1), (3, 1, 1), (7, 1, 1), (1, 3, 7), (2, 2, 1), (2, 1, 9)]))
    kernel, dilation, padding = (
        draw(pairs(1, 4)),
        draw(pairs(1, 3)),
        draw(st.just("same") | st.just("valid") | pairs(0, 4)),
    )
    size = [
        n + (0 if padding == "same" else d * (k - 1))
        for n, d, k in zip(draw(pairs(1, 19)), dilation, kernel, strict=True)
    ]
    x = torch.randn(draw(st.integers(1, 3)), groups * inputs, *size).to(memory_format=draw(st.sampled_from(LAYOUTS)))
    w = torch.randn(groups * outputs, inputs, *kernel)
    if draw(st.booleans()):  # ties, and taps outside the element
        x, w = x.round(), w.round().masked_fill(w < -0.5, -INF)
    return x, w, dict(stride=draw(pairs(1, 3)), padding=padding, dilation=dilation, groups=groups)


@given(problems(), st.sampled_from(OPERATIONS), st.sampled_from([None, math.nan, INF, -INF]))
def test_hard_maximum_equals_brute_force(problem, operations, special):
    x, w, settings = problem
    if special is not None:
        x = x.masked_fill(x > 1.8, special)
    expected = with_gradients(operations[1], x, w, **settings)
    assert_equal(with_gradients(operations[0], x, w, **settings), expected)
    assert_equal(operations[0](x, w, **settings), expected[0])


@given(problems(), st.sampled_from(OPERATIONS), st.sampled_from([0.05, 1.0, 20.0, 500.0]))
def test_soft_maximum_equals_logsumexp(problem, operations, beta):
    x, w, settings = problem
    found = with_gradients(operations[0], x, w, beta=beta, **settings)
    expected = with_gradients(operations[1], x.double(), w.double(), beta=beta, **settings)
    assert_close(found[0], expected[0].float(), rtol=1e-5, atol=1e-5)
    assert_close(found[1:], expected[1:], rtol=1e-3, atol=2e-3, check_dtype=False)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("size", "element", "groups"),
    [
        ((2, 200, 5, 7), (200, 1, 3, 2), 200),
        ((1, 200, 3, 4), (3, 200, 1, 2), 1),
        ((2, 3, 14, 11), (30, 3, 3, 3), 1),
        ((1, 24, 6, 9), (24, 1, 5, 4), 24),
        ((1, 2, 101, 150), (2, 1, 3, 3), 2),  # several tiles
        ((1, 1, 4, 5), (1, 1, 12, 13), 1),  # an element larger than the image
    ],
)
def test_wide_and_large_shapes(backend, size, element, groups, layout):
    if backend == "triton" and not torch.cuda.is_available() and groups == 200 and layout == LAYOUTS[0]:
        size, element, groups = (2, 11, 5, 7), (11, 1, 3, 2), 11  # the interpreter runs a program a channel
    x, w = torch.randn(size).to(memory_format=layout), torch.randn(element)
    found = with_gradients(M.erosion2d, x, w, groups=groups)
    assert_equal(found, with_gradients(brute_erosion, x, w, groups=groups))
    assert found[0].is_contiguous(memory_format=layout)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("size", [(2, 19, 7, 10), (2, 32, 56, 55), (1, 3, 151, 190)])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"),
    [(2, 2, "same"), (2, 2, "valid"), (3, 3, (1, 2)), (3, 2, "same"), (3, 2, "valid"), (3, (1, 2), (2, 0))],
)
@pytest.mark.parametrize("backend", ["numba"], indirect=True)
def test_pooling_windows(size, kernel, stride, padding, layout):
    x, w = torch.randn(size).to(memory_format=layout).bfloat16(), torch.randn(size[1], 1, kernel, kernel)
    settings = {"stride": stride, "padding": padding, "groups": size[1]}
    y, grad_x, grad_w = with_gradients(brute_erosion, x.float(), w, **settings)
    assert_equal(with_gradients(M.erosion2d, x, w, **settings), (y.bfloat16(), grad_x.bfloat16(), grad_w))


@pytest.mark.parametrize("kernel", [(3, 3), (2, 5), (4, 4)])
def test_scipy_agrees(kernel):
    x, w = torch.randn(1, 9, 13, dtype=torch.float64), torch.randn(1, 1, *kernel, dtype=torch.float64)
    image, element = x[0].numpy(force=True), w[0, 0].numpy(force=True)
    # SciPy's dilation flips the element, and its erosion centres an even one on the other side.
    dilated = ndimage.grey_dilation(image, structure=element[::-1, ::-1], mode="constant", cval=-INF)
    eroded = ndimage.grey_erosion(
        image, structure=element, mode="constant", cval=INF, origin=[k % 2 - 1 for k in kernel]
    )
    np.testing.assert_array_equal(M.dilation2d(x, w)[0].cpu(), dilated)
    np.testing.assert_array_equal(M.erosion2d(x, w)[0].cpu(), eroded)


def test_sliced_and_expanded_tensors():
    x, w = (
        torch.randn(2, 9, 12, 14).to(memory_format=torch.channels_last)[:, 2:7, ::2, 1:],
        torch.randn(5, 1, 3, 3).mT,
    )
    grad = torch.ones(()).expand(x.shape)
    assert_equal(
        with_gradients(M.dilation2d, x, w, grad, groups=5), with_gradients(brute_dilation, x, w, grad, groups=5)
    )


def test_infinity_has_no_finite_stand_in():
    x, w = torch.tensor([[[0, 5e4, 0]]]), torch.tensor([[[[0, -INF, 0]]]])
    assert M.dilation2d(x, w).tolist() == [[[5e4, 0, 5e4]]]


def test_the_border_never_wins():
    flat = M.flat_element(torch.ones(1, 1, 3, 3, dtype=torch.bool))
    assert (M.dilation2d(-1 - torch.rand(1, 4, 4), flat) < 0).all()
    assert (M.opening2d(torch.zeros(1, 4, 4), flat) == 0).all()


@pytest.mark.parametrize(("element", "groups"), [((2, 1, 3, 3), 2), ((2, 1, 2, 4), 2), ((3, 2, 2, 3), 1)])
@pytest.mark.parametrize("dilation", [1, 2])
def test_opening_and_closing_are_ordered_and_idempotent(element, groups, dilation):
    # Eighths add exactly, so the laws hold with no rounding.
    x, w = (torch.randn(1, 2, 8, 7) * 8).round() / 8, (torch.randn(element) * 8).round() / 8
    opened, closed = M.opening2d(x, w, dilation, groups), M.closing2d(x, w, dilation, groups)
    assert (opened <= x).all() and (x <= closed).all() and (opened < closed).any()
    assert_equal(M.opening2d(opened, w, dilation, groups), opened)
    assert_equal(M.closing2d(closed, w, dilation, groups), closed)
    assert_equal(M.top_hat2d(x, w, dilation, groups), x - opened)
    assert_equal(M.black_hat2d(x, w, dilation, groups), closed - x)
    settings = dict(dilation=dilation, groups=groups)
    assert_equal(M.gradient2d(x, w, **settings), brute_dilation(x, w, **settings) - brute_erosion(x, w, **settings))


def test_erosion_then_dilation_both_learn():
    first, second = (torch.randn(2, 2, 3, 3, requires_grad=True) for _ in range(2))
    M.dilation2d(M.erosion2d(torch.randn(1, 2, 6, 6), first), second).sum().backward()
    assert (first.grad.sum(), second.grad.sum()) == (-72, 72)


def test_a_batchs_weight_gradient_is_the_sum_of_its_images():
    x, w, grad = torch.randn(3, 2, 6, 5), torch.randn(4, 2, 3, 3), torch.randn(3, 4, 6, 5)
    singly = sum(with_gradients(M.dilation2d, x[i], w, grad[i])[2] for i in range(3))
    assert_close(with_gradients(M.dilation2d, x, w, grad)[2], singly)


@pytest.mark.parametrize("beta", [None, 2.0])
def test_an_empty_window_has_no_gradient(beta):
    y, grad_x, grad_w = with_gradients(M.dilation2d, torch.randn(1, 2, 4, 4), torch.full((2, 2, 3, 3), -INF), beta=beta)
    assert (y == -INF).all() and (grad_x == 0).all() and (grad_w == 0).all()


@pytest.mark.parametrize("beta", [None, 2.0])
def test_one_nan_shows_in_every_window_that_holds_it(beta):
    x, cross = torch.randn(1, 7, 7), torch.tensor([[0, 1, 0], [1, 1, 1], [0, 1, 0]]).bool()
    x[0, 3, 3] = math.nan
    found = M.erosion2d(x, M.flat_element(cross[None, None]), beta=beta).isnan()
    assert found.sum() == 5 and torch.equal(found[0, 2:5, 2:5], cross)


@pytest.mark.parametrize("special", [math.nan, INF])
def test_a_diverged_weight_shows(special):
    x, w = torch.randn(1, 2, 5, 5), torch.randn(2, 1, 3, 3)
    w[1, 0, 0, 0] = special
    assert_equal(M.dilation2d(x, w, groups=2), brute_dilation(x, w, groups=2))
    assert_close(M.dilation2d(x, w, groups=2, beta=1), brute_dilation(x, w, groups=2, beta=1), equal_nan=True)


@pytest.mark.parametrize(("scale", "grad_scale"), [(3, 1), (1e3, 1e-20), (1e30, 1), (1, 1e15), (1, 1e-20)])
def test_soft_maximum_at_extreme_scales(scale, grad_scale):
    x, w, grad = torch.randn(2, 4, 9, 9) * scale, torch.randn(3, 4, 3, 3), torch.randn(2, 3, 9, 9)
    y, *gradients = with_gradients(M.dilation2d, x, w, grad * grad_scale, beta=20)
    expected = with_gradients(brute_dilation, x.double(), w.double(), grad, beta=20)
    assert_close(y, expected[0].float(), rtol=1e-6, atol=1e-5)
    assert_close([g / grad_scale for g in gradients], list(expected[1:]), rtol=1e-2, atol=1e-2, check_dtype=False)


@pytest.mark.parametrize("beta", [None, 3.0])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(backend, dtype, beta):
    if (backend, dtype) == ("triton", torch.bfloat16) and not torch.cuda.is_available():
        pytest.skip("Triton's interpreter truncates bfloat16")
    x, w = torch.randn(2, 3, 6, 5).to(dtype), torch.randn(4, 3, 3, 3).to(dtype)
    precise = torch.promote_types(dtype, torch.float32)
    expected = with_gradients(brute_dilation, x.to(precise), w.to(precise), beta=beta)
    assert_close(with_gradients(M.dilation2d, x, w, beta=beta), [tensor.to(dtype) for tensor in expected])


@pytest.mark.parametrize("beta", [None, 1.0])
@pytest.mark.parametrize("size", [(0, 2, 5, 5), (1, 2, 0, 5)])
def test_empty_input(size, beta):
    y, grad_x, grad_w = with_gradients(M.dilation2d, torch.randn(size), torch.randn(3, 2, 3, 3), beta=beta)
    assert y.shape == (size[0], 3, *size[2:]) and grad_x.shape == size and (grad_w == 0).all()


def test_deterministic_algorithms_are_honoured():
    x, w, grad = torch.randn(2, 6, 9, 9), torch.randn(2, 6, 3, 3), torch.randn(2, 2, 9, 9)
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (with_gradients(M.dilation2d, x, w, grad) for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert_equal(first, second)
    assert_close(first, with_gradients(brute_dilation, x, w, grad))
