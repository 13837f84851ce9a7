"""Choosing a pretrained backbone, and the head on it. Random weights stand in for the published ones."""

import csv
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from samples import arrays, stop_at

import morphtransformer as mt
from morphtransformer import InputError
from morphtransformer.inference.export import export_onnx
from morphtransformer.models.from_timm import DINO_BASE, DINO_SMALL
from morphtransformer.models.head import SPOTTERS
from morphtransformer.settings import Settings
from morphtransformer.tasks.images import choice, frozen
from morphtransformer.tasks.images.features import FeatureFeed
from morphtransformer.tasks.images.prepare import open_data, training_data
from morphtransformer.training.ranks import Ranks

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(autouse=True)
def random_weights(monkeypatch):
    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda *_, **__: None)


def train(data, out, **settings):
    return mt.train(data, out, **{"backbone": "test_resnet", "image_size": 32, "epochs": 3, "device": "cpu"} | settings)


def blank_set(count, side, channels, dtype=np.uint8):
    return np.broadcast_to(np.ones((side, side, channels), dtype), (count, side, side, channels)), np.arange(count) % 2


@pytest.mark.parametrize(
    ("data", "settings", "cached", "backbone", "reason"),
    [
        ((40, 64, 3), {}, {DINO_BASE, DINO_SMALL}, DINO_BASE, "small set"),
        ((40, 64, 3), {}, {DINO_SMALL}, DINO_SMALL, "small set"),
        ((40, 64, 1), {}, {DINO_BASE, DINO_SMALL}, DINO_SMALL, "small set"),
        ((700, 64, 3), {}, {DINO_BASE, DINO_SMALL}, DINO_SMALL, "small set"),
        ((40, 64, 3), {"time": 30}, {DINO_BASE, DINO_SMALL}, DINO_SMALL, "small set"),
        ((40, 64, 3), {"time": 5}, {DINO_BASE, DINO_SMALL}, None, "--time is too short"),
        ((40, 64, 3), {}, set(), None, "none could be downloaded"),
        ((40, 32, 3), {}, {DINO_BASE}, None, "tiny"),
        ((40, 64, 6), {}, {DINO_BASE}, None, "6 bands"),
        ((40, 64, 3, np.uint16), {}, {DINO_BASE}, None, "deeper"),
        ((10_002, 48, 1), {}, {DINO_SMALL}, None, "over 10,000"),
        ((40, 64, 3), {"model": "morph_nano"}, {DINO_BASE}, None, ""),
        ((40, 64, 3), {"mixer": "conv"}, {DINO_BASE}, None, ""),
    ],
)
def test_the_data_chooses_the_model(monkeypatch, capsys, data, settings, cached, backbone, reason):
    monkeypatch.setattr(choice, "has_weights", cached.__contains__)
    settings = Settings(device="cpu", **settings)
    assert choice.with_chosen_model(settings, open_data(blank_set(*data), settings)).backbone == backbone
    assert reason in capsys.readouterr().err


def test_offline_the_default_trains_from_scratch_and_says_so(tmp_path, capsys):
    assert mt.train(arrays(size=(48, 48)), tmp_path, epochs=1, device="cpu").config.model == "morph_nano"
    assert "from scratch, since no pretrained weights" in capsys.readouterr().err


def test_a_named_backbone_that_cannot_be_had_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda *_, **__: (tmp_path / "none").read_bytes())
    with pytest.raises(InputError, match="could not download"):
        train(arrays(), tmp_path / "run")


@pytest.mark.parametrize(("backbone", "size"), [("test_resnet", 32), ("vit_tiny_patch16_224", 24)])
def test_a_backbone_stays_frozen_and_the_run_needs_no_download(tmp_path, monkeypatch, backbone, size):
    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda model, *_, **__: published.append(model))
    published, images = [], arrays()[0]
    trained = train(arrays(), tmp_path / "a", backbone=backbone, image_size=size)
    monkeypatch.setattr("timm.models._builder.load_pretrained", None)
    loaded = mt.load(tmp_path / "a")
    assert len(published) == trained.metrics["accuracy"] == loaded.evaluate(arrays())["accuracy"] == 1
    assert all(spotter.classify.weight.any() for spotter in loaded.model.head.spotters)
    np.testing.assert_array_equal(loaded.predict_proba(images), trained.predict_proba(images))
    later = train(arrays(kinds=3), tmp_path / "b", init=tmp_path / "a", backbone=None, image_size=size)
    assert later.metrics["accuracy"] == 1
    torch.testing.assert_close(later.model.backbone.state_dict(), trained.model.backbone.state_dict())
    assert torch.equal(later.model.local_axes, trained.model.local_axes)


def test_a_head_resumes_to_the_same_files(tmp_path, monkeypatch):
    monkeypatch.setattr(frozen, "SAVE_SECONDS", 0)
    train(arrays(), tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at(patch, 2, KeyboardInterrupt)
        train(arrays(), tmp_path / "cut")
    for _ in range(2):  # the second time it is finished
        train(arrays(), tmp_path / "cut", resume=True)
        for name in ("model.safetensors", "confidence.safetensors", "suspects.csv"):
            assert (tmp_path / "cut" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes(), name


def test_uneven_classes_give_the_spotters_mirror_images(tmp_path):
    images, labels = arrays(10, size=(32, 32))
    classifier = train((images, np.arange(20) % 4 == 1), tmp_path)
    settings = Settings(holdout=0)
    stored = replace(
        training_data(open_data((images, labels), settings), settings, {})[0].train,
        preprocessing=classifier.config.preprocessing,
    )
    feed = FeatureFeed(
        classifier.model, stored, Ranks(torch.device("cpu")), replace(classifier.config.recipe, overlay=0)
    )
    views = torch.from_numpy(np.stack([images[3], images[3, :, ::-1], images[3, ::-1]]))
    expected = classifier.model.features(classifier.normalise(views))
    for done, seen in (0.0, {0, 1, 2}), (0.9, {0}):
        distances = torch.cdist(feed.augmented(np.full(40, 3), 0, done).inputs, expected).min(1)
        assert set(distances.indices.tolist()) == seen and distances.values.max() < 0.01 * expected[0].norm()


def test_a_spotter_learns_nothing_from_its_own_fold():
    outputs = torch.randn(3, SPOTTERS, 2, requires_grad=True)
    frozen._judge(outputs, torch.tensor([[0, 2], [1, 0], [1, -1]]), 0)[0].backward()
    assert (~outputs.grad.any(2)).nonzero().tolist() == [[0, 2], [1, 0]]


def test_wrong_labels_head_the_suspects_and_onnx_agrees(tmp_path):
    images, labels = arrays(20, kinds=3)
    labels[[4, 31]] = 0
    classifier = train((images, labels), tmp_path / "run", holdout=0)
    with (tmp_path / "run/suspects.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 60
    assert {(row["path"].rpartition("[")[2], row["suggested"]) for row in rows[:2]} == {("4]", "1"), ("31]", "1")}
    export_onnx(classifier.predictor, classifier.classes, {}, tmp_path / "a.onnx", unfamiliar=True)
    given = np.concatenate([arrays(2, size=(32, 32))[0], np.zeros((1, 32, 32, 3), np.uint8)])
    probabilities, unfamiliar = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"images": given})
    np.testing.assert_allclose(probabilities, classifier.predict_proba(given), atol=1e-4)
    assert unfamiliar[-1] and unfamiliar.tolist() == classifier.unfamiliar(given).tolist()
