"""Uneven classes."""

import numpy as np
import pytest
import torch
from samples import SMALL

import morphtransformer as mt
from morphtransformer.data import augment

pytestmark = pytest.mark.usefixtures("no_report")


def marked(kinds, seed):
    """Grain with a bright corner that opens to the right for 0, and to the left for 1."""
    generator = np.random.default_rng(seed)
    images = generator.normal(100, 12, (len(kinds), 56, 56))
    for image, kind, (top, left) in zip(images, kinds, generator.integers(4, 28, (len(kinds), 2)), strict=True):
        image[top : top + 24, left : left + 4] = image[top + 20 : top + 24, left : left + 24] = 220
        image[:] = image[:, ::-1] if kind else image
    return images.clip(0, 255).astype(np.uint8), kinds


def test_a_rare_class_that_mirrors_a_common_one_is_found(tmp_path):
    data = marked(np.repeat([0, 1], [140, 20]), 0)
    classifier = mt.train(data, tmp_path, model="morph_nano", architecture=SMALL, epochs=30, holdout=0, device="cpu")
    assert classifier.config.recipe.mirrored_until and classifier.config.architecture.residues
    assert classifier.evaluate(marked(np.arange(60) % 2, 1))["balanced_accuracy"] > 0.9


def test_margins_do_not_pile_up_from_run_to_run(tmp_path):
    data, settings = marked(np.repeat([0, 1], [40, 4]), 0), {"epochs": 1, "lr": 1e-9, "holdout": 0, "image_size": 8}
    first = mt.train(data, tmp_path / "a", architecture=SMALL, **settings)
    second = mt.train(data, tmp_path / "b", init=tmp_path / "a", **settings)
    assert first.config.recipe.margins[1] > first.config.recipe.margins[0]
    torch.testing.assert_close(second.model.head.bias, first.model.head.bias)


def test_an_overlay_keeps_the_mean_and_stays_the_fainter():
    images, others = torch.randn(2, 50, 1, 40, 40) + torch.randn(2, 50, 1, 1, 1)
    mixed = augment.overlay(images, others, 0.7)
    torch.testing.assert_close(mixed.mean((2, 3)), images.mean((2, 3)))
    for each in zip(mixed, images, others, strict=True):
        _, own, other = torch.corrcoef(torch.stack(each).flatten(1))[0]
        assert own > 0.75 > other
