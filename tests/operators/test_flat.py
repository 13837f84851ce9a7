"""Flat dilation, erosion and their compositions, against SciPy, scikit-image and brute force."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage import morphology
from torch.testing import assert_close

from morphtransformer import devices, flat

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INTEGERS = (torch.uint8, torch.int8, torch.uint16, torch.int16, torch.uint32, torch.int32, torch.uint64, torch.int64)


def limits(dtype):
    if dtype.is_floating_point:
        return -math.inf, math.inf
    return (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def random_case(seed, side, reach):
    """Small whole numbers with many ties, a footprint of some kind and its mask, and an origin."""
    rng = np.random.default_rng(seed)
    ndim = int(rng.integers(1, 4))
    extent = rng.integers(1, 2 + side ** (1 / ndim), ndim)
    image = rng.integers(0, 100, (*rng.integers(1, 4, rng.integers(3)), *extent))
    size = tuple(rng.integers(1, 2 + reach ** (1 / ndim), ndim).tolist())
    mask = [np.ones(size, bool), flat.ball(size[0] / 2, ndim).numpy(), rng.random(size) < rng.random()][seed % 3]
    mask.flat[rng.integers(mask.size)] = True
    origin = tuple(int(rng.integers(-(length // 2), (length + 1) // 2)) for length in mask.shape)
    return image, mask if seed % 3 else size, mask, origin


def scipy_filter(sign, image, mask, origin=0, border=None):
    operation = ndimage.grey_dilation if sign > 0 else ndimage.grey_erosion
    outside, axes = -sign * math.inf if border is None else border, range(-mask.ndim, 0)
    return operation(
        image.astype(float), footprint=mask, origin=origin, mode="constant", cval=outside, axes=tuple(axes)
    )


def ours(sign):
    return flat.dilate if sign > 0 else flat.erode


def check_values(seed, dtype, sign, border, layout, side, reach):
    image, footprint, mask, origin = random_case(seed, side, reach)
    image = image > 80 if dtype == torch.bool else image - 50 * dtype.is_signed
    x = torch.tensor(image).to(dtype)
    if layout == "channels last" and x.dim() > mask.ndim:
        x = x.movedim(-mask.ndim - 1, -1).contiguous().movedim(-1, -mask.ndim - 1)
    elif layout == "strided":
        x = torch.stack([x, x], -1)[..., 0]
    found = ours(sign)(x, footprint, origin=origin, border=border)
    expected = scipy_filter(sign, image, mask, origin, border).clip(*map(float, limits(dtype)))
    assert found.dtype == dtype and np.array_equal(found.double().cpu(), expected)
    assert found.is_contiguous() if layout == "strided" else found.stride() == x.stride()


CHOICES = (
    st.integers(0, 2**30),
    st.sampled_from([torch.bool, *FLOATS, *INTEGERS]),
    st.sampled_from([1, -1]),
    st.sampled_from([None, 0, 1]),
    st.sampled_from(["contiguous", "channels last", "strided"]),
)


@given(st.tuples(*CHOICES))
def test_values_are_scipys(backend, choices):
    check_values(*choices, side=200, reach=30)


@settings(max_examples=150)
@given(st.tuples(*CHOICES), st.integers(1, 5))
def test_values_across_tiles_and_threads(choices, threads):
    with devices.threads(threads):
        check_values(*choices, side=60_000, reach=400)


@pytest.mark.parametrize("footprint", [np.ones((40, 70), bool), flat.diamond(4).numpy(), np.ones((9, 1, 2), bool)])
def test_an_image_too_large_for_the_caches(footprint):
    image = np.random.default_rng(0).random((5, 70, 5003), np.float32)
    assert np.array_equal(flat.erode(torch.tensor(image), footprint), scipy_filter(-1, image, footprint))


@pytest.mark.parametrize("radius", [3, 12, 25])
@pytest.mark.parametrize("backend", ["numba", "torch"], indirect=True)
def test_a_point_grows_into_the_footprint(backend, radius):
    rng = np.random.default_rng(radius)
    blob = ndimage.gaussian_filter(rng.normal(size=(2 * radius + 1,) * 2), 3) > 0
    ring = flat.ball(radius) & ~torch.nn.functional.pad(flat.ball(radius - 2), (2,) * 4)
    for mask in (flat.ball(radius), flat.diamond(radius), flat.ball(radius, 3), ring, torch.tensor(blob)):
        point = torch.zeros_like(mask)
        point[(radius,) * mask.dim()] = True
        assert torch.equal(flat.dilate(point, mask), mask)


def brute_gradient(x, grad, mask, origin, sign, border):
    """Each output hands its gradient to the first pixel that it looks at and equals."""
    output, extent = scipy_filter(sign, x, mask, origin, border), x.shape[-mask.ndim :]
    offsets = sorted((-sign * (np.argwhere(mask) - np.array(mask.shape) // 2 - origin)).tolist())
    expected = np.zeros(x.shape)
    for place in np.ndindex(x.shape):
        for offset in offsets:
            seen = np.add(place[-mask.ndim :], offset)
            source = (*place[: -mask.ndim], *seen)
            if (seen >= 0).all() and (seen < extent).all() and x[source] == output[place]:
                expected[source] += grad[place]
                break
    return output, expected


@settings(max_examples=20)
@given(st.integers(0, 2**30), st.sampled_from(FLOATS), st.sampled_from([1, -1]), st.sampled_from([None, 2]))
def test_a_gradient_goes_to_the_first_winner(backend, seed, dtype, sign, border):
    image, footprint, mask, origin = random_case(seed, side=50, reach=20)
    image, grad = image % 5 - 1.0, image % 3
    image = np.where(grad == 1, -image, image)  # zeros of both signs tie
    x = torch.tensor(image, dtype=dtype, requires_grad=True)
    found = ours(sign)(x, footprint, origin=origin, border=border)
    found.backward(torch.tensor(grad, dtype=dtype))
    for tensor, expected in zip((found, x.grad), brute_gradient(image, grad, mask, origin, sign, border), strict=True):
        assert torch.equal(tensor, torch.tensor(expected, dtype=dtype))


@pytest.mark.parametrize("size", [(9, 31), (7, 3, 5)])
def test_gradients_are_max_pools_across_tiles(size):
    x = torch.randint(500, (2, 2, *[(150, 300), (20, 30, 40)][len(size) - 2])).float()
    x = x.movedim(1, -1).contiguous().movedim(-1, 1).requires_grad_()
    pool, grad = getattr(torch.nn.functional, f"max_pool{len(size)}d"), torch.randint(9, x.shape).float()
    expected = torch.autograd.grad(pool(x, size, 1, [side // 2 for side in size]), x, grad)
    assert_close(torch.autograd.grad(flat.dilate(x, size), x, grad), expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_nan_shows_in_every_window_that_holds_it(backend, dtype, sign):
    x = torch.tensor([math.inf, 1, -math.nan, math.nan, 2, -math.inf, math.inf, 3], dtype=dtype)
    expected = (
        [math.inf, *[math.nan] * 4, *[math.inf] * 3] if sign > 0 else [1, *[math.nan] * 4, -math.inf, -math.inf, 3]
    )
    for _ in range(2):
        found = ours(sign)(x, (3,), border=1 if sign > 0 else 9)
        assert_close(found, torch.tensor(expected, dtype=dtype), equal_nan=True)
        x.requires_grad_()
    found.backward(torch.ones_like(x))
    assert x.grad[2:4].tolist() == [3, 1]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_are_exact_to_their_limits(backend, dtype):
    low, high = limits(dtype)
    x = torch.tensor([low, low + 1, low, high - 1, high, high - 2], dtype=dtype)
    assert flat.dilate(x, (2,), border=low + 2).tolist() == [low + 1, low + 1, high - 1, high, high, high - 2]
    assert flat.erode(x, (2,), border=high - 3).tolist() == [low, low, low, low, high - 1, high - 2]


@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS])
@pytest.mark.parametrize("footprint", [(3,), np.array([1, 0, 0])])
@pytest.mark.parametrize("has_border", [True, False])
def test_differences_stop_at_the_limits_and_hats_are_never_negative(dtype, footprint, has_border):
    low, high = limits(dtype)
    values = list(itertools.product([low, low + 1, 0, high - 1, high], repeat=3))
    x, arguments = torch.tensor(values, dtype=dtype), dict(footprint=footprint, border=high if has_border else None)
    for operation, larger, smaller, least in [
        (flat.gradient, flat.dilate(x, **arguments), flat.erode(x, **arguments), low),
        (flat.top_hat, x, flat.opening(x, **arguments), 0),
        (flat.black_hat, flat.closing(x, **arguments), x, 0),
    ]:
        exact = np.array(larger.tolist(), object) - np.array(smaller.tolist(), object)
        found = operation(x, **arguments)
        assert found.dtype == dtype and found.tolist() == exact.clip(least, high).tolist()


def check_compositions(image, footprint, mask, origin, dtype, channels_last):
    low, high = map(float, limits(dtype))

    def filtered(sign, values):
        return scipy_filter(sign, values, mask, origin).clip(low, high)

    dilated, eroded = filtered(1, image), filtered(-1, image)
    opened, closed = filtered(1, eroded), filtered(-1, dilated)
    assert (opened <= image).all() and (image <= closed).all()
    x = torch.tensor(image).to(dtype)
    if channels_last and x.dim() > mask.ndim:
        x = x.movedim(-mask.ndim - 1, -1).contiguous().movedim(-1, -mask.ndim - 1)
    for operation, expected in {
        flat.opening: opened,
        flat.closing: closed,
        flat.gradient: dilated - eroded,
        flat.top_hat: image - opened,
        flat.black_hat: closed - image,
    }.items():
        found = operation(x, footprint, origin=origin)
        assert found.dtype == dtype and np.array_equal(found.double(), expected.clip(low, high))


@settings(max_examples=100)
@given(st.tuples(*CHOICES[:2]), st.booleans(), st.sampled_from([200, 30_000]), st.integers(1, 3))
def test_compositions_are_scipys(choices, channels_last, side, threads):
    seed, dtype = choices
    image, *footprint = random_case(seed, side, reach=150)
    image = image > 50 if dtype == torch.bool else 2 * image - 100 * dtype.is_signed  # a rise can exceed an int8
    with devices.threads(threads):
        check_compositions(image, *footprint, dtype, channels_last)


@pytest.mark.parametrize("size", [(7, 3, 3), (3, 3, 3), (9,)])
def test_compositions_of_a_volume(size):
    volume = np.random.default_rng(0).integers(-30_000, 30_000, (2, 12, 30, 70))
    check_compositions(volume, size, np.ones(size, bool), 0, torch.int16, False)


def test_a_border_does_not_make_a_hat_negative():
    x = torch.rand(6, 6)
    assert flat.top_hat(x, border=2).min() == 0 == flat.black_hat(x, border=-2).min()


def test_a_border_of_0_gives_scipys_binary_operations():
    mask, footprint = torch.rand(30, 40) < 0.8, torch.tensor([[0, 1], [1, 1], [1, 0]])
    for name in ("opening", "closing"):
        expected = getattr(ndimage, f"binary_{name}")(mask.numpy(), footprint.numpy())
        assert np.array_equal(getattr(flat, name)(mask, footprint, border=0), expected)


@pytest.mark.parametrize("radius", [0, 1, 2, 7])
def test_footprints_are_scikit_images(radius):
    for found, expected in [
        (flat.ball(radius), morphology.disk(radius)),
        (flat.ball(radius, 3), morphology.ball(radius)),
        (flat.diamond(radius), morphology.diamond(radius)),
        (flat.diamond(radius, ndim=3), morphology.octahedron(radius)),
    ]:
        assert found.dtype == torch.bool and np.array_equal(found, expected)


def test_every_way_to_give_a_footprint():
    x, ones = torch.rand(5, 6), np.ones((3, 3))
    ways = [
        np.int64(3),
        (3, 3),
        torch.Size([3, 3]),
        ones,
        -ones[::-1],
        ones.tolist(),
        torch.ones(3, 3).requires_grad_(),
    ]
    for footprint in ways:
        assert np.array_equal(flat.dilate(x, footprint), scipy_filter(1, x.numpy(), ones))


def test_a_footprint_that_is_changed_in_place_is_read_again():
    x, footprint = torch.arange(4), torch.tensor([False, True, False])
    assert flat.erode(x, footprint).tolist() == [0, 1, 2, 3]
    footprint[0] = True
    assert flat.erode(x, footprint).tolist() == [0, 0, 1, 2]


def test_footprints_larger_than_the_image(backend):
    x = torch.rand(2, 3, 4, requires_grad=True)
    for footprint in (10**9, flat.ball(30)):
        assert torch.equal(flat.dilate(x, footprint), x.amax((1, 2), keepdim=True).expand_as(x))
    beyond = flat.erode(x, np.arange(21) == 0)
    beyond.sum().backward()
    assert (beyond == math.inf).all() and not x.grad.any()


@pytest.mark.parametrize("size", [(0, 4, 4), (2, 0, 4), (4, 0)])
def test_empty_images(size):
    x = torch.zeros(size, requires_grad=True)
    flat.top_hat(x, flat.ball(1), border=0).sum().backward()
    assert x.grad.shape == flat.gradient(x.byte()).shape == size


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: flat.dilate(x, 0), "footprint is empty"),
        (lambda x: flat.dilate(x, (3, -1)), "footprint is empty"),
        (lambda x: flat.dilate(x, torch.zeros(3, 3)), "footprint is empty"),
        (lambda x: flat.dilate(x[:0], np.zeros(3)), "footprint is empty"),
        (lambda x: flat.dilate(x, (3, 3, 3)), "more axes than x"),
        (lambda x: flat.dilate(x[None, None], torch.ones(1, 1, 3, 3)), "leave out batch and channel axes"),
        (lambda x: flat.dilate(x, torch.ones(3, device="meta")), "meta device"),
        (lambda x: flat.dilate(x, 2.5), "an integer for a square"),
        (lambda x: flat.dilate(x, [3, 3]), "a tuple of sizes"),
        (lambda x: flat.erode(x, 4, origin=2), "from -2 to 1"),
        (lambda x: flat.erode(x, origin=(0, 0, 0)), "each of the footprint's 2 axes"),
        (lambda x: flat.erode(x.byte(), border=-1), "from 0 to 255"),
        (lambda x: flat.erode(x.bool(), border=0.5), "whole number"),
        (lambda x: flat.erode(x, border="reflect"), "border must be"),
        (lambda x: flat.erode(x.numpy()), "torch.as_tensor"),
        (lambda x: flat.erode(x.cfloat()), "complex"),
        (lambda x: flat.ball(-1), "radius"),
        (lambda x: flat.diamond(2, ndim=4), "ndim"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(torch.zeros(5, 5))
