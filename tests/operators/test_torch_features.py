"""What works with a convolution works with these layers."""

import pytest
import torch
from oracle import brute_dilation, with_gradients
from torch.autograd import forward_ad
from torch.testing import assert_close

from morphtransformer import flat, nn
from morphtransformer import functional as M
from morphtransformer.ops.max_plus import library

BETAS = pytest.mark.parametrize("beta", [None, 2.0])


def operands(dtype=torch.float32):
    return torch.randn(2, 4, 5, 4, dtype=dtype, requires_grad=True), torch.randn(
        2, 2, 3, 2, dtype=dtype, requires_grad=True
    )


def network(beta):
    return torch.nn.Sequential(
        nn.Dilation2d(3, 4, 3, stride=2, beta=beta),
        torch.nn.ReLU(inplace=True),
        nn.TopHat2d(4, 4, (2, 3), groups=4, beta=beta),
    )


@BETAS
def test_gradcheck(beta):
    assert torch.autograd.gradcheck(
        lambda x, w: M.erosion2d(x, w, groups=2, beta=beta),
        operands(torch.float64),
        check_forward_ad=not beta,
        check_batched_grad=True,
    )


def test_the_hard_maximum_has_second_derivatives():
    def squared(x, w):
        return M.erosion2d(x, w, stride=(2, 1), groups=2) ** 2

    assert torch.autograd.gradgradcheck(squared, operands(torch.float64), check_fwd_over_rev=True)


def test_the_soft_maximum_refuses_derivatives_that_it_lacks():
    x, w = operands()
    (grad,) = torch.autograd.grad(M.dilation2d(x, w, groups=2, beta=1).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        grad.square().sum().backward()
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda x: M.dilation2d(x, w, groups=2, beta=1), (x,), (x,))


def test_jvp_without_requires_grad():
    x, w = (tensor.detach() for tensor in operands())
    tangent = torch.randn_like(x)
    expected = torch.func.jvp(lambda x: brute_dilation(x, w, groups=2), (x,), (tangent,))[1]
    assert_close(torch.func.jvp(lambda x: M.dilation2d(x, w, groups=2), (x,), (tangent,))[1], expected)
    with forward_ad.dual_level():
        assert_close(
            forward_ad.unpack_dual(M.dilation2d(forward_ad.make_dual(x, tangent), w, groups=2)).tangent, expected
        )


@BETAS
@pytest.mark.parametrize("mapped", [(0, None), (None, 0), (0, 0)])
def test_vmap_and_per_sample_gradients(beta, mapped):
    x, w = (t.detach() if dim is None else torch.randn(3, *t.shape) for t, dim in zip(operands(), mapped, strict=True))

    def gradients(operation):
        loss = torch.func.grad_and_value(lambda x, w: operation(x, w, groups=2, beta=beta).square().mean(), (0, 1))
        return torch.vmap(loss, mapped)(x, w)

    assert_close(gradients(M.dilation2d), gradients(brute_dilation))


@BETAS
def test_backward_through_vmap(beta):
    x, w = torch.randn(3, 4, 5, 4), torch.randn(2, 4, 3, 3)
    found = with_gradients(torch.vmap(M.dilation2d, (0, None)), x, w, beta=beta)
    assert_close(found, with_gradients(brute_dilation, x, w, beta=beta), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("beta", "layout"), [(0.0, torch.channels_last), (2.0, torch.contiguous_format)])
def test_opcheck(beta, layout):
    x, w = operands()
    x = x.detach().to(memory_format=layout).requires_grad_()
    results = torch.library.opcheck(library.forward.op, (x, w, [1, 2, 1, 1, 0, 1, 1, 1, 2, -1], beta, True))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize(("beta", "compiler"), [(None, "inductor"), (2.0, "aot_eager")])
def test_compile(beta, compiler):
    model = network(beta)
    compiled = torch.compile(model, fullgraph=True, backend=compiler)
    for size in [(2, 3, 8, 9)] + [(3, 3, 11, 7)] * (compiler != "inductor"):
        x = torch.randn(size).to(memory_format=torch.channels_last)
        found, expected = (torch.autograd.grad(f(x).square().sum(), model.parameters()) for f in (compiled, model))
        assert_close(found, expected)


@BETAS
def test_export_with_dynamic_shapes(beta):
    model, x, free = network(beta), torch.randn(5, 3, 12, 7), torch.export.Dim.DYNAMIC
    program = torch.export.export(model, (torch.randn(2, 3, 8, 8),), dynamic_shapes=[{0: free, 2: free, 3: free}])
    assert_close(program.module()(x), model(x))


def test_meta_device():
    layer = nn.Erosion2d(3, 8, 3, stride=2, device="meta")
    y = layer(torch.empty(2, 3, 9, 10, device="meta"))
    y.sum().backward()
    assert (y.shape, y.device.type, layer.weight.grad.shape) == ((2, 8, 5, 5), "meta", layer.weight.shape)


@BETAS
def test_autocast_does_not_round_the_weights(beta):
    layer, x = nn.Dilation2d(3, 4, 3, beta=beta), torch.randn(2, 3, 6, 6).bfloat16()
    with torch.autocast("cpu"):
        y = layer(x)
        y.sum().backward()
    assert_close(y, brute_dilation(x.float(), layer.weight, beta=beta).bfloat16())
    assert_close(layer.weight.grad.sum(), torch.tensor(float(y.numel())))


def test_a_footprint_survives_weight_decay():
    layer = nn.Dilation2d(1, 1, 3, footprint=torch.eye(3))
    x = torch.randn(1, 1, 5, 5)
    layer(x).sum().backward()
    torch.optim.SGD(layer.parameters(), 0.1, weight_decay=0.1).step()
    assert layer.weight.isfinite().all()
    assert_close(layer(x), brute_dilation(x, layer.weight + M.flat_element(torch.eye(3))))


@pytest.mark.parametrize("name", nn.__all__)
def test_each_module_matches_its_function(name):
    rank = int(name[-2])
    layer, x = getattr(nn, name)(4, 6, (3, 2, 2)[:rank], dilation=2, groups=2), torch.randn(4, *(7, 6, 3)[:rank])
    function = getattr(M, name.replace("Hat", "_hat").lower())
    assert_close(layer(x), function(x, layer.weight, dilation=2, groups=2))


class Tagged(torch.Tensor):
    """Carries its tag from operands to results, and is as particular about `new_empty` as MONAI's `MetaTensor`."""

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), keywords=None):
        result = super().__torch_function__(function, types, arguments, keywords)
        tags = [argument.tag for argument in arguments if hasattr(argument, "tag")]
        for tensor in result if isinstance(result, tuple) else (result,):
            if tags and isinstance(tensor, Tagged):
                tensor.tag = tags[0]
        return result

    def new_empty(self, size, **keywords):
        return super().new_empty(tuple(size), **keywords)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Dilation1d(2, 2, 3),
        lambda: nn.Erosion2d(2, 2, 3, beta=2.0),
        lambda: nn.TopHat2d(2, 2, 3),
        lambda: nn.Closing3d(2, 2, 2),
        lambda: flat.distance_transform,
        lambda: flat.fill_holes,
        lambda: lambda x: flat.reconstruct(x - 1, x),
    ],
)
def test_a_tensor_subclass_survives(make, training):
    operation = make()
    plain = torch.randn(2, *[4] * getattr(operation, "rank", 2), requires_grad=True)
    x = plain.as_subclass(Tagged)
    x.tag = "affine"
    with torch.set_grad_enabled(training):
        found, expected = operation(x), operation(plain)
    assert type(found) is Tagged and found.tag == "affine" and torch.equal(found, expected)
    if expected.requires_grad:
        assert torch.equal(*(torch.autograd.grad(y.square().sum(), plain)[0] for y in (found, expected)))


def test_symbolic_trace():
    model, x = network(None).append(nn.Gradient2d(4, 4, 3, footprint=torch.eye(3))), torch.randn(2, 3, 8, 9)
    assert torch.equal(torch.fx.symbolic_trace(model)(x), model(x))


def test_hats_are_never_negative():
    x, w = torch.rand(1, 4, 32, 32) / 10, torch.randn(4, 1, 3, 3)
    assert (x - M.opening2d(x, w, groups=4)).min() < 0  # by rounding
    assert M.top_hat2d(x, w, groups=4).min() == M.black_hat2d(x, w, groups=4).min() == 0


@pytest.mark.filterwarnings("error")
def test_a_weight_of_ones_is_added_but_warned_of():
    x, ones = torch.zeros(1, 4, 4), torch.ones(1, 1, 3, 3)
    with pytest.warns(UserWarning, match="flat.dilate") as caught:
        assert (M.dilation2d(x, ones) == 1).all()
    assert caught[0].filename == __file__
    for meant in (torch.nn.Parameter(ones, False), ones * 0, ones.cumsum(2) / 3, ones.to("meta")):
        M.dilation2d(x.to(meant.device), meant)
    torch.vmap(M.dilation2d, (None, 0))(x, ones[None])


@pytest.mark.parametrize(
    ("x", "w", "settings", "message"),
    [
        (torch.zeros(5, 5), None, {}, r"\[N, C, H, W\]"),
        (torch.zeros(1, 3, 5, 5), None, {}, "needs an input of 2 channels"),
        (torch.zeros(2, 5, 5, dtype=torch.uint8), None, {}, r"flat.dilate.*input.float\(\)"),
        (torch.zeros(5, 5, dtype=torch.bool), torch.ones(3, 3), {}, "flat.dilate"),
        (None, torch.ones(2, 2, 3, 3, dtype=torch.bool), {}, "flat_element"),
        (None, torch.zeros(2, 2, 3, 3, device="meta"), {}, "input is on cpu but weight is on meta"),
        (None, torch.zeros(3, 3), {}, "weight must be.*flat.dilate"),
        (None, None, {"groups": 3}, "groups"),
        (None, None, {"stride": 0}, "stride"),
        (None, None, {"padding": "full"}, "padding"),
        (None, None, {"padding": "valid", "dilation": 3}, "spans 7 x 7"),
        (None, None, {"beta": 0}, "beta"),
    ],
)
def test_mistakes_are_named(x, w, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        M.dilation2d(torch.zeros(2, 5, 5) if x is None else x, torch.zeros(2, 2, 3, 3) if w is None else w, **settings)
