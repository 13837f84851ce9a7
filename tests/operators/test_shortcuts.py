"""The operators that stand in for pairs of layers on a CPU, against torch's own layers in float64 and brute force."""

import copy
import gc
import math
import weakref
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import brute_dilation
from torch import nn
from torch.func import functional_call, stack_module_state
from torch.nn import functional
from torch.testing import assert_close

from morphtransformer import create_model, devices
from morphtransformer.models import shortcuts
from morphtransformer.nn import Dilation2d
from morphtransformer.ops.pooled_convolution.eager import pooled_convolution
from morphtransformer.ops.runtime import layouts

BLOCK_LAYERS = "mixer.branches.2", "expand", "norm", "act", "reduce"


def images(*size):
    return torch.randn(size).contiguous(memory_format=torch.channels_last)


def whole_numbers(rng, *size):
    """Sums of these are exact, and often tie."""
    return torch.tensor(rng.integers(-2, 3, size), dtype=torch.float32)


@settings(max_examples=60)
@given(st.integers(0, 2**30), st.integers(1, 3), st.booleans())
def test_a_pooled_convolution_and_its_gradients_are_brute_forces(seed, threads, spreads):
    rng = np.random.default_rng(seed)
    inputs, outputs = rng.choice([1, 3, 16, 21, 40]), rng.choice([1, 7, 24, 32, 50]).item()
    kernel, element, step, stride = (tuple(rng.integers(1, most, 2).tolist()) for most in (7, 5, 4, 4))
    padding, size = tuple(rng.integers(0, 3, 2).tolist()), rng.integers(kernel, 22)
    x = whole_numbers(rng, threads + rng.integers(6), inputs, *size).requires_grad_(spreads)
    weight = whole_numbers(rng, outputs, inputs, *kernel).requires_grad_()
    heights = whole_numbers(rng, outputs, 1, *element).requires_grad_()
    expected = brute_dilation(functional.conv2d(x, weight, None, step, padding), heights, stride=stride, groups=outputs)
    sources, grad = (x, weight, heights)[not spreads :], whole_numbers(rng, *expected.shape)
    with devices.threads(threads):
        found = pooled_convolution(x, weight, heights, step, padding, stride)
        assert torch.equal(found, expected)
        assert_close(*(torch.autograd.grad(each, sources, grad) for each in (found, expected)), rtol=0, atol=0)
        with torch.no_grad():
            assert torch.equal(pooled_convolution(x, weight, heights, step, padding, stride), expected)
    with devices.threads(5), torch.no_grad():  # they share one image's rows
        assert torch.equal(pooled_convolution(x[:1], weight, heights, step, padding, stride), expected[:1])


def settled_norm(channels, affine):
    norm = nn.BatchNorm2d(channels, eps=0.01, affine=affine).eval()
    for each in (norm.running_mean, *norm.parameters()):
        each.data.normal_()
    norm.running_var.uniform_(0.1, 3)
    return norm


def in_double(layers, x):
    return copy.deepcopy(nn.Sequential(*layers)).double()(x.double()).float()


@given(st.integers(0, 2**30), st.integers(1, 3), st.booleans(), st.booleans())
@torch.no_grad()
def test_a_whole_entry_is_its_layers(seed, threads, pools, affine):
    rng = np.random.default_rng(seed)
    inputs, outputs = rng.choice([3, 16, 21]).item(), rng.choice([1, 24, 50]).item()
    kernel, step = rng.integers(1, 7).item(), rng.integers(1, 3).item()
    conv = nn.Conv2d(inputs, outputs, kernel, step, kernel // 2, bias=False)
    pool = Dilation2d(outputs, outputs, 3, 2, groups=outputs) if pools else nn.Identity()
    layers = conv, pool, settled_norm(outputs, affine), nn.SiLU()
    x = images(rng.integers(1, 14), inputs, *rng.integers(2, 20, 2))
    expected = in_double(layers, x)
    with devices.threads(threads), mock.patch.object(functional, "conv2d", None):
        assert_close(shortcuts.entered(x, *layers), expected, rtol=1e-4, atol=1e-4)


@given(st.integers(0, 2**30), st.integers(1, 3), st.booleans())
@torch.no_grad()
def test_a_residual_mlp_is_its_layers(seed, threads, affine):
    rng = np.random.default_rng(seed)
    width, hidden = rng.choice([1, 5, 16, 40, 64], 2).tolist()
    expand, reduce = nn.Conv2d(width, hidden, 1, bias=False), nn.Conv2d(hidden, width, 1, bias=False)
    layers, size = (expand, settled_norm(hidden, affine), nn.SiLU(), reduce), rng.integers(1, 8, 3)
    x, residual = (images(size[0], width, *size[1:]) for _ in range(2))
    expected = residual + in_double(layers, x)
    with devices.threads(threads), mock.patch.object(functional, "conv2d", None):
        assert_close(shortcuts.through_mlp(x, residual, *layers), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("side", [32, 64, 128])
@torch.no_grad()
def test_a_prediction_follows_every_change_to_the_weights(side):
    model, x = create_model("morph_nano", img_size=side, widths=(8, 16, 16)).eval(), torch.randn(2, 3, side, side)
    for tensor in (each for each in model.state_dict().values() if each.is_floating_point()):
        model(x)
        tensor.numpy()[-1] += 0.5  # unseen by torch
        assert_close(model(x), in_double([model], x), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_an_image_is_unchanged_by_its_neighbours():
    model, x = create_model("morph_nano", img_size=36).eval(), torch.randn(3, 3, 36, 36)
    before = model(x)
    x[1] = 1e20
    assert torch.equal(model(x)[::2], before[::2])
    x[1] = math.nan
    assert_close(model(x), before.index_fill(0, torch.tensor(1), math.nan), equal_nan=True)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("where", ["pixel", "weight", "element"])
def test_values_that_are_not_finite_show_as_in_the_layers(where, value):
    conv, pool, x = nn.Conv2d(3, 20, 3, bias=False), Dilation2d(20, 20, 3, 2, groups=20), images(16, 3, 27, 27)
    {"pixel": x, "weight": conv.weight, "element": pool.weight}[where].data[-1, 0, 1, 1] = value
    assert_close(shortcuts.convolved_and_pooled(x, conv, pool), pool(conv(x)), equal_nan=True)


def passes_of(work, x, norm):
    x = x.clone().requires_grad_()
    output = work(x, norm)
    grads = torch.autograd.grad(output, [x, *norm.parameters()], torch.cos(torch.arange(output.numel())).view_as(x))
    with torch.no_grad():
        later = work(x, norm.eval())
    return [each.double() for each in (output, *grads, later, *norm.buffers())]


@pytest.mark.parametrize("channels", [1, 24, 37, 160])
@pytest.mark.parametrize("options", [{}, {"momentum": None}, {"affine": False, "eps": 0.1}])
def test_a_normed_silu_is_batch_norm_and_silu(channels, options, monkeypatch):
    norm = nn.BatchNorm2d(channels, **options)
    for parameter in norm.parameters():
        parameter.data.normal_()
    x = (3 * torch.randn(5, 7000 // channels, 3, channels) + 10).permute(0, 3, 1, 2)
    expected = passes_of(lambda x, norm: functional.silu(norm(x)), x.double(), copy.deepcopy(norm).double())
    monkeypatch.delattr(functional, "batch_norm")
    with devices.threads(2):
        found = passes_of(lambda x, norm: shortcuts.normed_and_activated(x, norm, nn.SiLU()), x, norm)
    assert_close(found, expected, rtol=1e-4, atol=3e-4)


def test_a_far_mean_does_not_drown_the_variance():
    x, norm = (torch.randn(8, 64, 64, 4) + 3000).permute(0, 3, 1, 2), nn.BatchNorm2d(4, momentum=1)
    shortcuts.normed_and_activated(x, norm, nn.SiLU())
    assert_close(norm.running_var, x.double().var((0, 2, 3)).float())


@pytest.mark.parametrize("size", [(1, 1, 1, 1), (3, 24, 7, 9), (2, 40, 56, 56)])
def test_each_images_means_are_those_of_doubles(size):
    x = images(*size) + 2
    expected = x.double().mean((2, 3)).float(), x.double().square().mean((2, 3)).float()
    assert_close(shortcuts.means_and_mean_squares(x), expected, rtol=1e-5, atol=1e-5)


def gradients(loss, model, **options):
    return torch.autograd.grad(loss, [*model.parameters()], **options)


def first_derivatives(model, x):
    return torch.autograd.grad(model(x).square().mean(), [x, *model.parameters()])


def second_derivatives(model, x):
    (slope,) = torch.autograd.grad(model(x).square().mean(), x, create_graph=True)
    return gradients(slope.square().sum(), model)


def batched_derivatives(model, x):
    output = model(x)
    return torch.autograd.grad(output, x, torch.eye(output.numel())[:3].view(3, *output.shape), is_grads_batched=True)


def an_unrolled_step(model, x):
    (slope,) = torch.autograd.grad(model(x).square().mean(), x, create_graph=True)
    return gradients(model(x + slope).square().mean(), model, create_graph=True)


def two_crops(model, x):
    """The small one is left to the layers, which save their running statistics."""
    return gradients(model(x[:2, :, :16, :16]).square().mean() + model(x).square().mean(), model)


def saved_in_another_layout(model, x):
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor.detach().contiguous(), lambda tensor: tensor):
        loss = model(x).square().mean()
    return gradients(loss, model)


def changed_layers(model, x):
    model = copy.deepcopy(model)
    first, second, third = (stage.entry for stage in model.stages)
    first.norm.bias, first.conv.stride = None, 1
    second.act.forward, third.pool.stride = torch.relu, 1
    third.norm.running_mean = third.norm.running_var = None
    return gradients(model(x).square().mean(), model)


USES = [
    first_derivatives, second_derivatives, batched_derivatives, an_unrolled_step, two_crops, saved_in_another_layout,
    changed_layers,
]  # fmt: skip


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("size", [(32, 3, 24, 24), (4, 3, 128, 128)])
def test_a_network_has_the_derivatives_of_its_layers(use, size, monkeypatch):
    model = create_model("morph_nano", img_size=size[2], widths=(8, 32, 16))
    x = torch.randn(size, requires_grad=True)
    with devices.threads(1):
        found = torch.cat([each.flatten() for each in use(model, x)])
    monkeypatch.setattr(shortcuts, "takes", lambda *_: False)
    expected = torch.cat([each.flatten() for each in use(model, x)])
    assert (found - expected).norm() < 0.01 * expected.norm()  # rounding can change a close winner


@pytest.mark.parametrize("learns", [True, False])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_maps_have_the_layout_of_the_layers(channels, layout, learns, monkeypatch):
    model = create_model("morph_nano", in_chans=channels, img_size=128).to(memory_format=layout)
    model, x = model.train(learns).requires_grad_(learns), torch.randn(4, channels, 128, 128)
    with devices.threads(1):
        found = [each.stride() for each in model.feature_maps(x)]
    monkeypatch.setattr(shortcuts, "takes", lambda *_: False)
    assert found == [each.stride() for each in model.feature_maps(x)]


@pytest.mark.parametrize("learns", [True, False])
@pytest.mark.parametrize(
    "name", ["entry.conv", "entry.pool", "entry.norm", "entry.act", *(f"block0.mix.{each}" for each in BLOCK_LAYERS)]
)
def test_a_hook_on_one_of_the_layers_is_called(name, learns):
    model, seen = create_model("morph_nano", img_size=32).train(learns).requires_grad_(learns), []
    model.stages[1].get_submodule(name).register_forward_hook(lambda *call: seen.append(len(call[2])))
    model(torch.randn(16, 3, 32, 32))
    assert seen == [16]


@pytest.mark.parametrize("count", [1, 16])
@torch.no_grad()
def test_an_ensemble_can_be_mapped(count):
    models, x = [create_model("morph_nano", img_size=32).eval() for _ in range(2)], torch.randn(count, 3, 32, 32)
    found = torch.vmap(lambda *state: functional_call(models[0], state, x))(*stack_module_state(models))
    assert_close(found, torch.stack([model(x) for model in models]), rtol=1e-4, atol=1e-4)


def test_the_whitening_stem_follows_a_norm_that_was_replaced():
    stem, x = create_model("morph_nano", img_size=32).eval().stem, images(2, 3, 32, 32)
    stem.norm = settled_norm(24, affine=True)
    assert_close(stem(x), functional.silu(stem.norm(functional.conv2d(x, stem.filters))), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_packed_weights_last_as_long_as_their_model():
    model = create_model("morph_nano", img_size=32).eval()
    model(torch.randn(1, 3, 32, 32))
    packed = weakref.ref(layouts.remembered(torch.neg, model.stages[0].entry.conv.weight))
    assert packed() is not None
    del model
    gc.collect()
    assert packed() is None


def test_plain_torch_can_be_asked_for(monkeypatch):
    monkeypatch.setenv("MORPHTRANSFORMER_PLAIN_TORCH", "1")
    assert not shortcuts.takes(torch.randn(16, 3, 8, 8))
