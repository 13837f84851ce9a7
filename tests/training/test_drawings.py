"""What `train` makes of large images: traces for drawings, and residues for grey pictures."""

import numpy as np
import pytest
import torch
from samples import SMALL, photo

import morphtransformer as mt

pytestmark = pytest.mark.usefixtures("no_report")


def wires(count, side=64):
    """Two wires, and two dots that are on the same one or not."""
    images, kinds = np.zeros((count, side, side), np.uint8), np.arange(count) % 2
    generator = np.random.default_rng(0)
    for image, kind in zip(images, kinds, strict=True):
        rows = generator.integers(8, 24), generator.integers(40, 56)
        image[rows, 6:-6] = 160
        image[rows[0] - 2 : rows[0] + 3, 4:9] = image[rows[kind] - 2 : rows[kind] + 3, -9:-4] = 255
    return images, kinds


def photos(colour):
    images = np.stack([np.asarray(photo(seed, 64)) for seed in range(8)])
    return images if colour else images[..., :1].repeat(3, 3), np.arange(8) % 2


def specks_on_a_faint_texture():
    images = np.random.default_rng(0).integers(124, 133, (8, 64, 64), np.uint8)
    images[:, 9, 9] = 255
    return images, np.arange(8) % 2


def train(data, out, **settings):
    usual = {"model": "morph_nano", "architecture": SMALL, "epochs": 1, "holdout": 0, "groups": "none", "device": "cpu"}
    return mt.train(data, out, **usual | settings)


@pytest.mark.parametrize(
    ("data", "traces", "residues"),
    [
        (wires(8), 2, False),
        ((255 - wires(8)[0], wires(8)[1]), 2, False),
        (photos(colour=True), 0, False),
        (photos(colour=False), 0, True),
        (specks_on_a_faint_texture(), 0, True),
    ],
)
def test_the_images_choose_the_stem(tmp_path, data, traces, residues):
    architecture = train(data, tmp_path).config.architecture
    assert (architecture.traces, architecture.residues) == (traces, residues)
    assert architecture.entry_kernel == (2 if residues else 3)


def test_the_user_has_the_last_word(tmp_path):
    assert train(photos(colour=True), tmp_path / "on", architecture=SMALL | {"traces": 1}).model.stem.tracer
    assert not train(wires(8), tmp_path / "off", architecture=SMALL | {"traces": 0}).model.stem.tracer


@pytest.mark.parametrize("polarity", [1, -1])
def test_a_new_tracer_follows_a_line_and_stops_at_a_gap(polarity):
    images = torch.zeros(2, 1, 96, 96)
    images[:, :, [20, 21, 70, 71], 8:88], images[:, :, 17:25, 4:12] = 0.8, 1
    images[1, :, 20:22, 40:52] = 0
    tracer, found = mt.create_model(in_chans=1, img_size=128, traces=2).stem.tracer, []
    tracer.pool.register_forward_pre_hook(lambda _, inputs: found.append(inputs[0].detach()))
    tracer(polarity * images)
    (whole, cut), elsewhere = found[0][:, :, 20, 80], found[0][0, :, 70, 80]
    assert (whole > elsewhere + 1).all()
    torch.testing.assert_close(cut, elsewhere, atol=0.5, rtol=0)


def test_one_coloured_speck_keeps_the_colours_and_the_earlier_weights(tmp_path):
    images, labels = photos(colour=False)
    earlier = train((images, labels), tmp_path / "grey")
    images[5, 30, 30, 0] ^= 64
    assert earlier.config.architecture.grey and not train((images, labels), tmp_path / "new").config.architecture.grey
    later = mt.train((images, labels), tmp_path / "later", init=earlier.run, epochs=1, lr=1e-9, holdout=0, device="cpu")
    x = torch.randn(4, 3, 64, 64)
    assert not later.config.architecture.grey
    torch.testing.assert_close(later.model.train()(x), earlier.model.train()(x), atol=1e-3, rtol=0)
