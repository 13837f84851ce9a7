"""Flat morphology under torch's transforms, with subclasses, and on threads and in forks."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from torch.utils.data import DataLoader

from morphtransformer import devices, flat
from morphtransformer.ops.flat.library import extreme

OPERATIONS = pytest.mark.parametrize(
    "operation",
    [lambda x: flat.top_hat(x, flat.ball(1), border=0.5), lambda x: flat.soft_skeleton(x, 2)],
    ids=["top hat", "skeleton"],
)


def test_derivatives_of_every_mode():
    x = torch.randn(2, 4, 5, dtype=torch.float64, requires_grad=True)

    def squared(x):
        return flat.gradient(x, (2, 3), border=0.3) ** 2

    assert torch.autograd.gradcheck(squared, x, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(squared, x, check_fwd_over_rev=True, fast_mode=True)
    assert_close(torch.func.jacfwd(squared)(x.detach()), torch.autograd.functional.jacobian(squared, x))


@OPERATIONS
def test_vmap_and_per_sample_gradients(operation):
    x = torch.rand(6, 3, 7, requires_grad=True)
    expected = operation(x.movedim(1, 0))
    (grad,) = torch.autograd.grad(expected.square().sum(), x)
    found = torch.vmap(operation, 1)(x)
    assert_close((found, *torch.autograd.grad(found.square().sum(), x)), (expected, grad))
    assert_close(torch.vmap(torch.func.grad(lambda x: operation(x).square().sum()), 1, 1)(x), grad)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.uint16])
def test_vmap_over_footprints(dtype):
    x, footprints = torch.randint(2, (6, 7)).to(dtype), torch.eye(3)[:, None].expand(3, 2, 3)
    found = torch.vmap(flat.gradient, (None, 0))(x, footprints)
    assert found.tolist() == [flat.gradient(x, footprint).tolist() for footprint in footprints]


def test_compile_with_changing_shapes():
    cross = flat.diamond(1).numpy()

    def chain(x):
        edges = flat.gradient(flat.closing(x, cross, border=0.5), (2, 3), origin=(-1, 1))
        return flat.soft_skeleton(edges, 2) * flat.dilate(x > 0.7, flat.ball(2)) + flat.black_hat(x)

    compiled = torch.compile(chain, fullgraph=True, backend="aot_eager", dynamic=True)
    for size in [(2, 3, 8, 9), (4, 5, 11, 7)]:
        x = torch.rand(size).to(memory_format=torch.channels_last).requires_grad_()
        found, expected = ((y := f(x), *torch.autograd.grad(y.square().sum(), x)) for f in (compiled, chain))
        assert_close(found, expected)


def test_opcheck():
    x = torch.rand(2, 3, 5, 6).to(memory_format=torch.channels_last).requires_grad_()
    results = torch.library.opcheck(extreme.op, (x, flat.ball(1), [3, 3], [0, 1], -1, 0.5, True))
    assert set(results.values()) == {"SUCCESS"}


@OPERATIONS
def test_meta_device(operation):
    x = torch.empty(2, 9, 10, device="meta", requires_grad=True)
    operation(x).sum().backward()
    assert x.grad.shape == x.shape


class Labelled(torch.Tensor):
    pass


@OPERATIONS
@pytest.mark.parametrize("training", [True, False])
def test_subclasses_survive(operation, training):
    x = torch.rand(2, 6, 7, requires_grad=True)
    with torch.set_grad_enabled(training):
        found, expected = operation(x.as_subclass(Labelled)), operation(x)
    assert type(found) is Labelled and torch.equal(found, expected)
    if training:
        assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (found, expected)))


@OPERATIONS
def test_calls_from_several_threads(operation):
    images = torch.rand(16, 60, 70)
    with ThreadPoolExecutor(4) as pool:
        assert torch.equal(torch.stack(list(pool.map(operation, images))), operation(images))


def fingerprint(x):
    return flat.soft_skeleton(flat.opening(x, flat.ball(4)), 1).numpy().tobytes()


@pytest.mark.skipif(sys.platform != "linux", reason="uses fork")
def test_forked_workers():
    x = torch.rand(300, 300)
    with devices.threads(2):
        expected = fingerprint(x)  # starts the parent's threads, which a fork does not copy
    workers = dict(num_workers=2, timeout=60, multiprocessing_context="fork")
    assert list(DataLoader([x] * 2, None, collate_fn=fingerprint, **workers)) == [expected] * 2


@pytest.mark.parametrize("name", [name for name in flat.__all__ if name not in ("ball", "diamond")])
def test_a_mask_from_pillow_whose_true_is_255(backend, name):
    clean = torch.rand(9, 70, device="cpu") < 0.7
    raw = torch.from_numpy(np.array(Image.fromarray(clean.numpy())))
    assert raw.view(torch.uint8).max() == 255

    def result(mask):
        mask = mask.to(torch.get_default_device())
        arguments = {"reconstruct": (flat.erode(mask), mask), "soft_skeleton": (mask, 2)}.get(name, (mask,))
        return getattr(flat, name)(*arguments).cpu().numpy().astype(float) != 0

    np.testing.assert_array_equal(result(raw), result(clean))


def test_a_hat_of_0_still_passes_its_gradient():
    x = torch.ones(3, requires_grad=True)  # both steps' ties lead back to the first pixel
    assert torch.autograd.grad(flat.top_hat(x, (3,)), x, torch.tensor([1.0, 2, 4]))[0].tolist() == [-6, 2, 4]


def test_numpy_integers_nested_lists_and_vectorised_jacobians():
    x = torch.rand(4, 5)
    assert torch.equal(flat.fill_holes(x, ndim=np.int64(2), connectivity=np.int64(1)), flat.fill_holes(x))
    assert_close(*(torch.autograd.functional.jacobian(flat.fill_holes, x, vectorize=fast) for fast in (True, False)))
    compiled = torch.compile(lambda x: flat.dilate(x, [[1, 0], [1, 1]]), fullgraph=True, backend="eager")
    assert torch.equal(compiled(x), flat.dilate(x, torch.tensor([[1, 0], [1, 1]])))
