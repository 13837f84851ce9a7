"""One contract for every preset and switch."""

import math

import pytest
import timm
import torch

import morphtransformer as mt
import morphtransformer.timm_models
from morphtransformer.models import PRESETS
from morphtransformer.models.mixers import Mixer
from morphtransformer.models.quick_linear import QuickLinear
from morphtransformer.nn import Morphology2d

SWITCHES = [
    *({"mixer": mixer} for mixer in ("identity", "avgpool", "maxpool", "conv", "attention")),
    {"across_channels": True, "conv_after": True, "kernel_sizes": 3},
    {"pass_through": True, "overlap": False, "small_first_kernel": False, "pool": "max"},
    {"operations": "erosion", "attention": True, "beta": 2, "downsample": "maxpool"},
    {"stem_stride": 4, "traces": 2, "grey": True, "residues": True},
    {"stem_stride": 4, "traces": 1, "mixer": "conv", "downsample": "conv"},
]


@pytest.mark.parametrize(
    ("name", "changes"), [*((name, {}) for name in PRESETS), *(("morph_nano", s) for s in SWITCHES)]
)
def test_every_parameter_gets_a_gradient(name, changes):
    model = mt.create_model(name, num_classes=5, **changes)
    torch.nn.functional.cross_entropy(model(torch.randn(4, 3, 32, 32)), torch.arange(4)).backward()
    assert [name for name, parameter in model.named_parameters() if not parameter.grad.abs().sum() > 0] == []


@pytest.mark.parametrize("name", ["morph_nano", "morph_paper"])
@pytest.mark.parametrize(
    ("channels", "size"), [(1, (1, 1)), (1, (8, 8)), (3, (33, 20)), (200, (11, 11)), (7, (64, 190)), (3, (512, 512))]
)
def test_any_size_and_channel_count(name, channels, size):
    model = mt.create_model(name, num_classes=3, in_chans=channels, img_size=size).eval()
    with torch.no_grad():
        assert model(torch.randn(1, channels, *size)).shape == model(torch.randn(1, channels, 5, 18)).shape == (1, 3)


@pytest.mark.parametrize(
    ("name", "least", "most"), [("morph_nano", 0.2, 0.3), ("morph_tiny", 1.5, 2.1), ("morph_small", 10, 12.5)]
)
def test_sizes_and_morphology_in_every_block(name, least, most):
    model = mt.create_model(name)
    assert least < sum(parameter.numel() for parameter in model.parameters()) / 1e6 < most
    mixers = [module for module in model.modules() if isinstance(module, Mixer)]
    assert [[type(b).__name__ for b in mixer.branches[:2]] for mixer in mixers] == [["Dilation2d", "Erosion2d"]] * sum(
        PRESETS[name].depths
    )
    sizes = [mixer.branches[0].kernel_size[0] for mixer in mixers]
    assert sizes == sorted(sizes) and set(sizes) == set((3, 5, 7)[: len(sizes)])


@pytest.mark.parametrize("downsample", ["maxpool", "conv"])
@pytest.mark.parametrize("strides", [(2, 2, 2), (1, 3, 4)])
def test_the_controls_leave_no_morphology_and_the_same_maps(downsample, strides):
    changes, x = {"img_size": 128, "traces": 1, "strides": strides}, torch.randn(2, 3, 61, 96)
    ours, control = mt.create_model(**changes), mt.create_model(mixer="conv", downsample=downsample, **changes)
    assert not any(isinstance(module, Morphology2d) for module in control.modules())
    assert [each.shape for each in control.feature_maps(x)] == [each.shape for each in ours.feature_maps(x)]


@pytest.mark.parametrize("size", [(1, 2), (13, 24), (19, 31)])
@pytest.mark.parametrize("downsample", ["dilation", "maxpool"])
def test_an_even_entry_kernel_gives_the_same_maps_as_an_odd_one(size, downsample):
    changes, x = {"stem": "none", "strides": (2, 3, 2), "downsample": downsample}, torch.randn(2, 3, *size)
    even, odd = (mt.create_model(entry_kernel=kernel, **changes) for kernel in (2, 3))
    assert even.stages[1].entry.conv.kernel_size == (2, 2)
    assert [each.shape for each in even.feature_maps(x)] == [each.shape for each in odd.feature_maps(x)]


def test_soft_pooling_is_the_log_of_the_mean_exponential():
    model = mt.create_model(num_classes=0, widths=(8, 8, 8))
    maps = (100 * torch.randn(2, 8, 3, 5)).requires_grad_()  # exp alone would overflow
    found, expected = model.forward_head(maps), maps.logsumexp((2, 3)) - math.log(15)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), maps) for each in (found, expected)))


def test_elements_start_as_domes():
    entry = mt.create_model(element_std=1e-9, element_dome=0.5).stages[0].entry
    dome = torch.tensor([[-1, -0.5, -1], [-0.5, 0, -0.5], [-1, -0.5, -1]])
    torch.testing.assert_close(entry.pool.weight, dome.expand(32, 1, 3, 3))


@pytest.mark.parametrize("size", [(32, 32), (28, 31), (33, 45)])
def test_each_stage_halves_a_whitened_image_and_rounds_up(size):
    backbone = timm.create_model("morph_nano", img_size=size, features_only=True)
    expected = [tuple(math.ceil(side / reduction) for side in size) for reduction in (2, 4, 8)]
    assert [each.shape[2:] for each in backbone(torch.randn(2, 3, *size))] == expected


@pytest.mark.parametrize(
    ("size", "changes", "reductions"),
    [
        (32, {"stem_stride": 4}, [4, 8, 16, 32]),
        (32, {"stem_stride": 3}, [3, 6, 12, 24]),
        (224, {"stem": "none"}, [2, 4, 8]),
        (224, {"stem": "whitening"}, [2, 4, 8]),
        (224, {"stem_stride": 1, "strides": (1, 3, 2)}, [1, 1, 3, 6]),
    ],
)
def test_the_model_reports_its_own_strides_and_maps(size, changes, reductions):
    x, model = torch.randn(2, 3, 96, 96), mt.create_model(img_size=size, **changes)
    backbone = timm.create_model("morph_nano", img_size=size, features_only=True, **changes)
    assert [info["reduction"] for info in model.feature_info] == backbone.feature_info.reduction() == reductions
    expected = [(2, info["num_chs"], 96 // r, 96 // r) for info, r in zip(model.feature_info, reductions, strict=True)]
    assert [each.shape for each in model.feature_maps(x)] == [each.shape for each in backbone(x)] == expected


def test_a_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"takes \[N, 3, H, W\], not \[2, 32, 32, 3\]"):
        mt.create_model()(torch.zeros(2, 32, 32, 3))


@pytest.mark.parametrize("name", ["morph_nano", "morph_paper"])
def test_timm(name):
    assert set(PRESETS) <= set(timm.list_models("morph_*")) == set(morphtransformer.timm_models.default_cfgs)
    x = torch.randn(2, 1, 64, 96)
    assert timm.create_model(name, in_chans=1, num_classes=7)(x).shape == (2, 7)
    pooled = timm.create_model(name, in_chans=1, num_classes=0)
    assert pooled(x).shape == (2, pooled.head_hidden_size)
    for indices in ({}, {"out_indices": (1, 2)}):
        backbone = timm.create_model(name, in_chans=1, features_only=True, **indices)
        described = zip(backbone.feature_info.channels(), backbone.feature_info.reduction(), strict=True)
        assert [each.shape for each in backbone(x)] == [(2, c, 64 // r, 96 // r) for c, r in described]
    assert len(backbone(x)) == 2


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("shape", [(5,), (3, 5), (2, 3, 5), (2, 3, 4, 5), (0, 5)])
@pytest.mark.parametrize("bias", [True, False])
def test_a_quick_linear_layer_gives_the_product_and_its_gradient(shape, bias):
    layer, x = QuickLinear(5, 7, bias), torch.randn(shape[::-1]).permute(*reversed(range(len(shape))))
    with torch.no_grad():
        torch.testing.assert_close(layer(x), x @ layer.weight.T + (layer.bias if bias else 0))
    layer(x).sum().backward()
    torch.testing.assert_close(layer.weight.grad[0], x.reshape(-1, 5).sum(0))
