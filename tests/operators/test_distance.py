"""The distance transform on every back end, against SciPy."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from torch.testing import assert_close

from morphtransformer import devices, flat
from morphtransformer.ops.distance import library, reference


def scipy_distances(mask, ndim=2, spacing=None, signed=False):
    def one_side(image):
        return np.full(image.shape, math.inf) if image.all() else ndimage.distance_transform_edt(image, spacing)

    images = (mask != 0).reshape(-1, *mask.shape[-ndim:]).numpy(force=True)
    found = [one_side(image) - (one_side(~image) if signed else 0) for image in images]
    return torch.as_tensor(np.stack(found), device=mask.device).view(mask.shape)


def check(mask, **settings):
    found, expected = flat.distance_transform(mask, **settings), scipy_distances(mask, **settings)
    assert_close(found, expected.to(found.dtype), rtol=4 * torch.finfo(found.dtype).eps, atol=0)


@st.composite
def problems(draw, sides):
    torch.manual_seed(draw(st.integers(0, 1000)))
    ndim = draw(st.integers(1, 3))
    size = [draw(st.integers(1, sides[ndim - 1])) for _ in range(ndim)]
    batch = draw(st.sampled_from([(), (2,), (1, 3)]))
    mask = torch.rand(*batch, *size) < draw(st.sampled_from([0.002, 0.5, 0.9, 0.99, 0.9995]))
    spacing = draw(st.none() | st.tuples(*[st.sampled_from([0.01, 0.7, 1.0, 2.5, 30.0])] * ndim))
    return mask, dict(ndim=ndim, spacing=spacing, signed=draw(st.booleans()))


@settings(max_examples=15)
@given(problems((80, 12, 5)))
def test_small_masks_equal_scipy(backend, problem):
    check(problem[0], **problem[1])


@settings(max_examples=30)
@given(problems((3000, 250, 40)), st.sampled_from([1, 2, 5]))
def test_larger_masks_equal_scipy_on_any_thread_count(problem, count):
    with devices.threads(count):
        check(problem[0], **problem[1])


def test_winners_far_from_their_blocks(backend):
    mask = torch.ones(9, 150, dtype=torch.bool)
    mask[0, 149] = mask[8, 140] = mask[4, 3] = False
    check(mask, spacing=(20, 1))


def test_unit_spacing_is_correctly_rounded():
    mask = torch.rand(200, 333) < 0.9999
    assert torch.equal(flat.distance_transform(mask), scipy_distances(mask).float())


def test_lines_are_cut_into_chunks():
    mask, output = torch.rand(3, 7, 6, 5) < 0.9, torch.empty(3, 7, 6, 5)
    reference.transform(mask, output, (1.0, 2.0, 3.0), True, chunk=16)
    assert_close(output, scipy_distances(mask, 3, (1, 2, 3), True).float())


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float16, torch.float64])
def test_any_nonzero_is_inside(backend, dtype):
    mask = torch.tensor([[0, 2, 255, 1], [7, 1, 1, 0]]).to(dtype)
    check(mask, spacing=0.3)
    assert flat.distance_transform(mask).dtype == (dtype if dtype == torch.float64 else torch.float32)


def test_nan_is_nonzero_and_there_is_no_gradient():
    found = flat.distance_transform(torch.tensor([0, math.nan, 0.5], requires_grad=True), ndim=1)
    assert found.tolist() == [0, 1, 2] and not found.requires_grad


def test_no_other_side_is_infinitely_far(backend):
    masks = torch.tensor([True, False])[:, None, None].expand(2, 3, 4)
    assert flat.distance_transform(masks).flatten(1).unique(dim=1).tolist() == [[math.inf], [0]]
    assert flat.distance_transform(masks, signed=True).flatten(1).unique(dim=1).tolist() == [[math.inf], [-math.inf]]


def test_very_long_axes_are_computed_in_float64(monkeypatch):
    monkeypatch.setattr(library, "_LONGEST_IN_FLOAT32", 10)
    mask = torch.rand(30, 40) < 0.99
    assert torch.equal(flat.distance_transform(mask, spacing=0.5), scipy_distances(mask, spacing=0.5).float())


def test_strided_and_empty_masks():
    check((torch.rand(20, 3, 30) < 0.9).permute(1, 2, 0)[:, ::2], spacing=np.array([2.0, 1.0]))
    assert flat.distance_transform(torch.ones(2, 0, 4)).shape == (2, 0, 4)


def test_vmap_compile_and_meta():
    mask = torch.rand(5, 3, 6) < 0.8

    def transform(mask):
        return flat.distance_transform(mask, spacing=(1, 2.5), signed=True)

    assert torch.equal(torch.vmap(transform, 1)(mask), transform(mask.transpose(0, 1)))
    assert torch.equal(torch.compile(transform, fullgraph=True, backend="aot_eager")(mask), transform(mask))
    assert transform(mask.to("meta")).shape == mask.shape


@pytest.mark.parametrize(
    ("mask", "settings", "message"),
    [
        (np.ones((3, 3)), {}, "torch.as_tensor"),
        (torch.ones(3, 3, dtype=torch.complex64), {}, "real"),
        (torch.ones(3), {}, "fewer than ndim=2"),
        (torch.ones(3, 3, 3, 3), {"ndim": 4}, "1, 2 or 3"),
        (torch.ones(3, 3), {"spacing": (1, 1, 1)}, "2 of them"),
        (torch.ones(3, 3), {"spacing": (1, 0)}, "positive"),
        (torch.ones(3, 3), {"spacing": math.nan}, "positive"),
    ],
)
def test_mistakes_are_named(mask, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        flat.distance_transform(mask, **settings)
