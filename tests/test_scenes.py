"""Hyperspectral scenes."""

import shutil

import numpy as np
import pytest
import scipy.io
from PIL import Image
from samples import scene
from scipy.spatial.distance import cdist

import morphtransformer as mt
from morphtransformer import InputError
from morphtransformer.tasks.scenes import classifier as scene_classifier
from morphtransformer.tasks.scenes.class_maps import write_class_map

CUBE, LABELS = scene()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene")
    cube = CUBE.copy()
    cube[20, 20], cube[9, 30, 3], cube[..., 5] = np.nan, np.nan, np.nan
    scipy.io.savemat(folder / "scene.mat", {"cube": cube, "truth": LABELS, "wavelengths": np.arange(12)})
    mt.train(folder / "scene.mat", folder / "run", labels=folder / "scene.mat", epochs=3, device="cpu")
    return mt.load(folder / "run"), folder / "scene.mat"


def test_the_default_split_keeps_test_pixels_away_from_training_ones(trained):
    classifier, cube = trained
    train, test = (np.load(classifier.run / f"{part}_mask.npy") for part in ("train", "test"))
    assert cdist(np.argwhere(train), np.argwhere(test), "chebyshev").min() == 6
    assert set(LABELS[train]) == set(LABELS[test]) == {1, 2, 5, 9} and train.sum() == 4 * 53
    metrics, again = classifier.metrics, classifier.evaluate(cube)
    assert metrics["overlap"] == 0 and metrics["count"] == test.sum() and metrics["accuracy"] > 0.9
    assert all(metrics[name] == again[name] for name in ("accuracy", "average_accuracy", "kappa", "count"))
    assert (classifier.predict(cube) == LABELS)[test].mean() == pytest.approx(metrics["accuracy"])


def test_the_map_does_not_depend_on_tiles(trained, monkeypatch, tmp_path):
    classifier, cube = trained
    classes = classifier.predict(cube)
    assert classes[20, 20] == 0 and set(np.unique(classes)) == {0, 1, 2, 5, 9}
    write_class_map(classes, tmp_path / "map.png")
    np.testing.assert_array_equal(Image.open(tmp_path / "map.png"), classes)
    whole = classifier.predict_proba(CUBE[:30, :19])
    monkeypatch.setattr(scene_classifier, "_TILE", 17)
    np.testing.assert_allclose(classifier.predict_proba(CUBE[:30, :19]), whole, atol=1e-5)


def test_a_random_split_reports_its_overlap(tmp_path, no_report):
    metrics = mt.train(np.moveaxis(CUBE, 2, 0), tmp_path, labels=LABELS, split="random", epochs=1, device="cpu").metrics
    assert metrics["overlap"] > 0.95 and metrics["count"] == 4 * round(0.9 * 23**2)


def test_a_scene_resumes_from_its_saved_split(trained, tmp_path, monkeypatch, no_report):
    classifier, cube = trained
    monkeypatch.setattr("morphtransformer.tasks.scenes.task.disjoint_split", None)
    run = shutil.copytree(classifier.run, tmp_path / "run")
    (run / "metrics.json").unlink()
    assert mt.train(cube, run, labels=cube, resume=True, split="disjoint").metrics == classifier.metrics
    with pytest.raises(InputError, match="data differs"):
        mt.train(cube, run, labels=LABELS.T, resume=True)


@pytest.mark.parametrize("change", [lambda x: x[3:40, :44], lambda x: np.rot90(x[:, 2:])])
def test_a_cropped_or_turned_training_scene_is_not_new_ground(trained, change):
    classifier, path = trained
    cube, learnt = scipy.io.loadmat(path)["cube"], change(np.load(classifier.run / "train_mask.npy"))
    metrics = classifier.evaluate(change(cube), change(LABELS))
    assert metrics["trained_on"] == learnt.sum() and 0 < metrics["overlap"] < 1
    assert metrics["without_twins"]["count"] == round(metrics["count"] * (1 - metrics["overlap"]))
    assert classifier.evaluate(change(cube) + 1, change(LABELS))["overlap"] == 0


def test_mistakes_are_named(trained, tmp_path):
    scipy.io.savemat(tmp_path / "two.mat", {"raw": CUBE, "clean": CUBE})
    with pytest.raises(InputError, match=r"several arrays.*'raw', 'clean'.*two.mat:clean"):
        mt.train(tmp_path / "two.mat", tmp_path / "run", labels=LABELS)
    with pytest.raises(InputError, match=r"\[48, 48, 12\] but the label map is \[47, 48\]"):
        mt.train(f"{tmp_path / 'two.mat'}:clean", tmp_path / "run", labels=LABELS[1:])
    with pytest.raises(InputError, match="has 11 bands, but the model was trained on 12"):
        trained[0].predict(CUBE[:12, :, 1:])
    np.save(tmp_path / "map.npy", LABELS)
    with pytest.raises(InputError, match="would overwrite"):
        trained[0].write_predictions([trained[1]], tmp_path / "map.npy")
    assert trained[0].evaluate(CUBE, LABELS)["count"] == trained[0].metrics["count"]
    with pytest.raises(InputError, match="--labels"):
        trained[0].evaluate(CUBE)


def test_no_data_through_a_whole_run(tmp_path, no_report):
    cube, labels = CUBE.copy(), LABELS.copy()
    cube[:4], cube[..., 2], labels[:, :3] = 7, -9999, 255
    np.save(tmp_path / "cube.npy", cube)
    classifier = mt.train(cube, tmp_path / "run", labels=labels, nodata=7, epochs=2, image_size=5, device="cpu")
    assert classifier.classes == ["1", "2", "5", "9"] and classifier.metrics["accuracy"] > 0.9
    assert classifier.evaluate(cube, labels)["count"] == classifier.metrics["count"]
    assert mt.train(cube, tmp_path / "run", labels=labels, resume=True).metrics == classifier.metrics
    mt.load(classifier.run).write_predictions([tmp_path / "cube.npy"], tmp_path / "map.tif")
    classes = np.asarray(Image.open(tmp_path / "map.tif"))
    assert not classes[:4].any() and classes[4:].all()
    cube[:4] = 8
    np.testing.assert_array_equal(mt.load(classifier.run, nodata=8).predict(cube), classes)


def test_a_run_that_took_fills_for_data_resumes_on_them(tmp_path, no_report, monkeypatch):
    cube, labels = CUBE.copy(), LABELS.copy()
    cube[:4], labels[:, :12] = -9999, 255
    with monkeypatch.context() as earlier:
        earlier.setattr("morphtransformer.tasks.scenes.cubes.fill_values", lambda *_: [])
        earlier.setattr("morphtransformer.tasks.scenes.cubes._label_fills", lambda *_: [])
        metrics = mt.train(cube, tmp_path, labels=labels, epochs=1, image_size=5, device="cpu").metrics
    classifier = mt.train(cube, tmp_path, labels=labels, resume=True)
    assert "255" in classifier.classes and classifier.metrics == metrics
    assert classifier.evaluate(cube, labels)["accuracy"] == metrics["accuracy"]
