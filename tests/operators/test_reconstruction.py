"""Reconstruction and hole filling on every back end, against scikit-image, SciPy and plain iteration."""

import functools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.morphology import reconstruction
from torch.testing import assert_close

from morphtransformer import devices, flat
from morphtransformer.ops.reconstruction import reference

DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.uint32, torch.float32]
RARER_DTYPES = [torch.int16, torch.uint16, torch.float16, torch.bfloat16, torch.int64, torch.uint64, torch.float64]


def each_image(function, *tensors, ndim):
    size = tensors[0].shape
    images = zip(*(tensor.double().reshape(-1, *size[-ndim:]).numpy(force=True) for tensor in tensors), strict=True)
    return torch.as_tensor(np.stack([function(*image) for image in images])).double().view(size)


def expected_reconstruction(seed, mask, ndim=2, connectivity=1):
    footprint = ndimage.generate_binary_structure(ndim, connectivity)
    return each_image(functools.partial(reconstruction, footprint=footprint), seed, mask, ndim=ndim)


def expected_filling(x, ndim=2, connectivity=1):
    footprint = ndimage.generate_binary_structure(ndim, connectivity)

    def fill(image):
        if x.dtype == torch.bool:
            return ndimage.binary_fill_holes(image, footprint)
        seed = image.copy()
        seed[(slice(1, -1),) * ndim] = image.max()
        return reconstruction(seed, image, "erosion", footprint)

    return each_image(fill, x, ndim=ndim)


def check(seed, mask, **settings):
    for found, expected in [
        (flat.reconstruct(seed, mask, **settings), expected_reconstruction(seed, mask, **settings)),
        (flat.fill_holes(mask, **settings), expected_filling(mask, **settings)),
    ]:
        assert found.dtype == mask.dtype and torch.equal(found.double(), expected)


def operands(size, dtype, share=0.5, seeds=0.1):
    """A seed and a mask whose values span the dtype's range."""
    mask = torch.rand(size, dtype=torch.float64)
    seed = mask * torch.rand(size).sqrt() * (torch.rand(size) < seeds)
    if dtype == torch.bool:
        return seed > 1 - share, mask > 1 - share
    least, most = (-99, 99) if dtype.is_floating_point else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return (least + seed * float(most - least)).to(dtype), (least + mask * float(most - least)).to(dtype)


@st.composite
def problems(draw, sides):
    torch.manual_seed(draw(st.integers(0, 1000)))
    ndim = draw(st.integers(1, 3))
    size = *draw(st.sampled_from([(), (2,), (1, 3)])), *(draw(st.integers(1, sides[ndim - 1])) for _ in range(ndim))
    share, seeds = draw(st.sampled_from([0.3, 0.45, 0.6, 0.8])), draw(st.sampled_from([0.002, 0.1, 1]))
    tensors = operands(size, draw(st.sampled_from(DTYPES)), share, seeds)
    return tensors, dict(ndim=ndim, connectivity=draw(st.integers(1, ndim)))


@settings(max_examples=12)
@given(problems((70, 8, 4)))
def test_small_images_equal_the_references(backend, problem):
    check(*problem[0], **problem[1])


@settings(max_examples=50)
@given(problems((3000, 150, 24)), st.sampled_from([1, 2, 5]))
def test_larger_images_equal_the_references_on_any_thread_count(problem, count):
    with devices.threads(count):
        check(*problem[0], **problem[1])


@pytest.mark.parametrize("dtype", RARER_DTYPES)
def test_rarer_dtypes(backend, dtype):
    if (backend, dtype) == ("triton", torch.bfloat16) and not torch.cuda.is_available():
        pytest.skip("Triton's interpreter has no bfloat16 comparisons")
    check(*operands((4, 19), dtype))


def test_diagonals_longer_than_a_block(backend):
    mask = torch.eye(40, dtype=torch.bool).roll(3, 1) | torch.eye(40, dtype=torch.bool).flip(0)
    seed = torch.zeros_like(mask)
    seed[0, 3] = True
    check(seed, mask, connectivity=2)


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32])
def test_a_path_with_more_turns_than_there_are_sweeps(dtype):
    mask = torch.zeros(9, 301, dtype=torch.bool)
    mask[1:-1, ::2] = mask[1, 1::4] = mask[-2, 3::4] = True
    seed = torch.zeros_like(mask)
    seed[1, 0] = True
    assert torch.equal(flat.reconstruct(seed.to(dtype), mask.to(dtype)), mask.to(dtype))


@pytest.mark.parametrize("connectivity", [1, 2])
def test_long_corridors_with_gaps_in_their_walls(connectivity):
    mask = (torch.rand(3, 1, 100) < 0.5) ^ (torch.rand(3, 120, 100) < 0.01)
    heights = mask * torch.where(torch.rand(mask.shape) < 0.02, 1, 2).byte()
    seed = heights * (torch.rand(mask.shape) < 0.0005)
    check(seed, heights, connectivity=connectivity)


def test_queues_that_overflow(monkeypatch):
    from morphtransformer.ops.reconstruction import cpu

    monkeypatch.setattr(cpu, "_SPARE_BYTES", 0)
    monkeypatch.setattr(cpu, "_job", cpu._job.__wrapped__)
    check(*operands((3, 9, 8, 7), torch.uint8, seeds=0.02), ndim=3, connectivity=2)
    check(*operands((40, 7), torch.uint8, seeds=1))


@pytest.mark.parametrize("backend", ["torch", "triton"], indirect=True)
@pytest.mark.parametrize("chunk", [12, 48])
def test_batches_are_cut_into_chunks_and_images_into_bands(backend, monkeypatch, chunk):
    monkeypatch.setattr(reference, "_CHUNK_BYTES", chunk)
    check(*operands((3, 6, 4), torch.uint8), connectivity=1 + (backend == "torch"))


def test_a_nan_fills_its_own_image(backend):
    seed, mask = operands((3, 4, 5), torch.float32)
    clean = flat.reconstruct(seed[2], mask[2]), flat.fill_holes(mask[1:])
    mask[0, 1, 1] = seed[1, 3, 0] = math.nan
    found = flat.reconstruct(seed, mask), flat.fill_holes(mask)
    assert found[0][:2].isnan().all() and found[1][0].isnan().all()
    assert torch.equal(found[0][2], clean[0]) and torch.equal(found[1][1:], clean[1])


def test_infinities_and_signed_zeros(backend):
    seed, mask = torch.tensor([[math.inf, -math.inf, -math.inf, 0.0], [math.inf, math.inf, -math.inf, -0.0]])
    assert flat.reconstruct(seed, mask, ndim=1).tolist() == [math.inf, math.inf, -math.inf, 0]


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float32])
def test_a_seed_above_its_mask_is_refused(backend, dtype):
    seed, mask = torch.zeros(2, 2, 3, 70, dtype=dtype)
    seed[1, 2, 69] = 1
    with pytest.raises(ValueError, match=r"seed exceeds mask.*torch.minimum"):
        flat.reconstruct(seed, mask)


def test_strided_mixed_and_empty_tensors():
    seed, mask = (tensor.permute(1, 2, 0)[:, ::2] for tensor in operands((20, 3, 30), torch.float32))
    check(seed, mask)
    assert torch.equal(flat.reconstruct(seed > 1, mask.abs()), flat.reconstruct((seed > 1).float(), mask.abs()))
    empty = torch.ones(2, 0, 4, requires_grad=True)
    (flat.reconstruct(empty, empty) + flat.fill_holes(empty)).sum().backward()
    assert empty.grad.shape == empty.shape


def iterated(seed, mask, connectivity):
    """The definition, through which torch finds the gradient by itself."""
    places = torch.as_tensor(ndimage.generate_binary_structure(2, connectivity)).flatten()
    for _ in range(seed[0].numel()):
        windows = torch.nn.functional.pad(seed, [1] * 4, value=-math.inf).unfold(1, 3, 1).unfold(2, 3, 1)
        seed = torch.minimum(windows.flatten(3)[..., places].amax(3), mask)
    return seed


@pytest.mark.parametrize("connectivity", [1, 2])
def test_gradients_equal_those_of_the_definition(backend, connectivity):
    mask = torch.randn(2, 5, 6, requires_grad=True)
    seed, grad = (mask.detach() - 3 * torch.rand(2, 5, 6)).requires_grad_(), torch.randn(2, 5, 6)
    found, expected = (f(seed, mask, connectivity=connectivity) for f in (flat.reconstruct, iterated))
    assert_close(torch.autograd.grad(found, (seed, mask), grad), torch.autograd.grad(expected, (seed, mask), grad))


def test_gradcheck_in_every_mode():
    mask = torch.randn(3, 4, 4, dtype=torch.float64, requires_grad=True)
    seed = (mask.detach() - 0.1 - 3 * torch.rand(3, 4, 4)).requires_grad_()
    for function, inputs in [(functools.partial(flat.reconstruct, ndim=3), (seed, mask)), (flat.fill_holes, (mask,))]:
        assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
        assert torch.autograd.gradgradcheck(lambda *x, f=function: f(*x) ** 2, inputs, fast_mode=True)


def test_ties_lose_no_gradient_and_a_nan_passes_none():
    x = torch.randint(3, (2, 9, 9)).float()
    x[1, 4, 4] = math.nan
    flat.fill_holes(x.requires_grad_()).sum().backward()
    assert x.grad.sum((1, 2)).tolist() == [81, 0]
    assert (x.grad[0] * x[0]).sum() == flat.fill_holes(x[0]).sum()


def test_vmap_and_compile_in_both_passes():
    x = torch.randn(3, 6, 7, requires_grad=True)

    def loss(x):
        return (flat.reconstruct(x - 1, x, connectivity=2) * flat.fill_holes(x)).sum()

    (expected,) = torch.autograd.grad(loss(x), x)
    assert_close(torch.vmap(torch.func.grad(loss))(x), expected)
    assert_close(torch.autograd.grad(torch.vmap(loss)(x).sum(), x)[0], expected)
    assert_close(torch.autograd.grad(torch.compile(loss, fullgraph=True, backend="aot_eager")(x), x)[0], expected)
    masks, seed = x > 0, torch.zeros(6, 7, dtype=torch.bool)
    assert torch.equal(torch.vmap(flat.fill_holes, 2)(masks.permute(1, 2, 0)), flat.fill_holes(masks))
    assert not torch.vmap(flat.reconstruct, (None, 0))(seed, masks).any()


@pytest.mark.parametrize(
    ("seed", "settings", "message"),
    [
        (torch.zeros(3, 4), {}, "same shape"),
        (torch.zeros(3, 3, device="meta"), {}, "seed is on meta"),
        (torch.zeros(3, 3), {"ndim": 3}, "fewer than ndim=3"),
        (torch.zeros(3, 3), {"connectivity": 8}, "connectivity must be from 1"),
    ],
)
def test_mistakes_are_named(seed, settings, message):
    with pytest.raises(ValueError, match=message):
        flat.reconstruct(seed, torch.ones(3, 3), **settings)
