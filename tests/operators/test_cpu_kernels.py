"""What is particular to the CPU's kernels: reading tensors where they lie, and finding winners by runs of taps."""

import ctypes
import math
import mmap
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import brute_dilation, brute_erosion, with_gradients
from torch.testing import assert_close

from morphtransformer.functional import dilation2d, erosion2d

LAYOUTS = [torch.contiguous_format, torch.channels_last]
OPERATIONS = [(dilation2d, brute_dilation), (erosion2d, brute_erosion)]


def assert_equal(found, expected):
    assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def pairs(*choices):
    return st.tuples(st.sampled_from(choices), st.sampled_from(choices))


@st.composite
def views(draw, size):
    """Whole numbers, so that there are ties and every sum is exact, cut out of a larger tensor."""
    margins = draw(st.sampled_from([(0, 0, 0), (0, 0, 0), (5, 0, 0), (0, 2, 3)]))
    whole = torch.randn(size[0], *(n + extra for n, extra in zip(size[1:], margins, strict=True))).mul(3).round()
    return whole.to(memory_format=draw(st.sampled_from(LAYOUTS)))[:, margins[0] :, margins[1] :, margins[2] :]


@settings(max_examples=100)
@given(st.data())
def test_per_channel_windows_of_any_shape_and_strides(data):
    draw = data.draw
    torch.manual_seed(draw(st.integers(0, 1000)))
    channels, (ours, brute) = draw(st.sampled_from([1, 3, 8, 16, 21, 40])), draw(st.sampled_from(OPERATIONS))
    x = draw(views((draw(st.sampled_from([2, 4, 8])), channels, *draw(pairs(2, 3, 4, 8, 15, 16, 35)))))
    w = torch.randn(channels, 1, *draw(pairs(1, 2, 3, 5, 7))).mul(2).round() - 0.5
    x.masked_fill_(x > 7, draw(st.sampled_from([7, 7, math.nan, math.inf, -math.inf])))
    window = {"stride": draw(pairs(1, 1, 2, 3)), "dilation": draw(pairs(1, 1, 2)), "groups": channels}
    window["padding"] = draw(st.sampled_from(["same", (6, 9)]))
    output = ours(x, w, **window)
    grad = draw(views(output.shape))
    expected = with_gradients(brute, x, w, grad, **window)
    assert_equal(output, expected[0])
    assert_equal(with_gradients(ours, x, w, grad, **window), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("element", [(16, 59, 3, 3), (5, 21, 5, 5), (3, 1, 23, 25)])
def test_the_first_of_many_tied_taps_wins(element, layout):
    x = torch.randn(2, element[1], 11, 13).round().to(memory_format=layout)
    w = torch.randn(element).round()
    w[0], w[1, -1, -1, -1], x[1, :, 5] = -math.inf, 9, math.inf
    assert_equal(with_gradients(dilation2d, x, w), with_gradients(brute_dilation, x, w))


@pytest.mark.parametrize("side", [27, 30, 35])
def test_many_taps_where_registers_overlap(side):
    x, w = torch.randn(1, 3, side, side).to(memory_format=torch.channels_last), torch.randn(3, 1, 23, 23)
    w[:, :, -1, -1] = 9
    window = {"stride": 2, "groups": 3}
    assert_equal(with_gradients(dilation2d, x, w, **window), with_gradients(brute_dilation, x, w, **window))


@pytest.mark.parametrize(("dtype", "special"), [(torch.float16, 0), (torch.float32, math.nan)])
@pytest.mark.parametrize("view", [lambda x: x[:, ::2], lambda x: x[:, :4, 4:5, 4:5].expand(-1, -1, 9, 9)])
def test_views_whose_copies_have_another_layout(view, dtype, special):
    x, w = torch.randn(2, 8, 9, 9).mul(3).round().to(dtype, memory_format=torch.channels_last), torch.randn(4, 1, 3, 3)
    x[0, 2, 4, 4] = special
    output, grad_x, grad_w = with_gradients(brute_dilation, view(x).float(), w, groups=4)
    assert_equal(with_gradients(dilation2d, view(x), w, groups=4), (output.to(dtype), grad_x.to(dtype), grad_w))


def test_an_output_without_a_gradient_gives_the_weight_none():
    class Stop(torch.autograd.Function):
        forward, backward = staticmethod(lambda _, x: x.clone()), staticmethod(lambda *_: None)

    w = torch.randn(2, 1, 3, 3, requires_grad=True)
    Stop.apply(dilation2d(torch.randn(1, 2, 5, 5), w, groups=2)).sum().backward()
    assert w.grad is None


def fenced(values, at_end):
    """A copy that touches a page whose reading would kill the process."""
    room = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = torch.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), dtype=torch.uint8)
    for fence in (0, mmap.PAGESIZE + room):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.data_ptr() + fence), mmap.PAGESIZE, 0)
    start = mmap.PAGESIZE + (room - values.nbytes) * at_end
    return (
        memory[start : start + values.nbytes].view(values.dtype).as_strided(values.shape, values.stride()).copy_(values)
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs mprotect")
@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("size", [(1, 1, 9, 2), (8, 2, 3, 3), (2, 3, 7, 19), (1, 21, 5, 4)])
def test_nothing_is_read_outside_a_tensor(size, layout, at_end):
    x, grad = (torch.randn(size).round().to(memory_format=layout) for _ in range(2))
    w = torch.randn(size[1], 1, 3, 3, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda winners: fenced(winners, at_end), lambda winners: winners):
        output = dilation2d(pixels := fenced(x, at_end).requires_grad_(), w, groups=size[1])
    found = output, *torch.autograd.grad(output, (pixels, w), fenced(grad, at_end))
    assert_equal(found, with_gradients(brute_dilation, x, w, grad, groups=size[1]))
