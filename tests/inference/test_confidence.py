"""Calibration, unfamiliar images, and the probe that judges labels."""

import csv
import multiprocessing
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import SMALL, examples, photo, save, stripes
from sklearn.linear_model import Ridge

import morphtransformer as mt
from morphtransformer import InputError
from morphtransformer.data.folds import dealt_groups
from morphtransformer.inference import calibration, ridge
from morphtransformer.inference.familiarity import Familiarity, _limits
from morphtransformer.tasks.images.review import suspects_in
from morphtransformer.training.feeds import Feed

seeds = st.integers(0, 2**16)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = tmp_path_factory.mktemp("confidence") / "run"
    mt.train(stripes(60), run, epochs=6, architecture=SMALL, device="cpu")
    return run


@given(seeds)
def test_calibration_keeps_the_label_and_falls_with_strangeness(seed):
    torch.manual_seed(seed)
    logits, sharpness = 4 * torch.randn(50, 7), torch.randn(7).exp()
    found = [calibration.calibrated(logits, sharpness, torch.full((50,), each)) for each in (0.0, 1.0, 1.3, 50.0)]
    for probabilities in found:
        assert torch.equal(probabilities.argmax(1), logits.argmax(1))
        torch.testing.assert_close(probabilities.sum(1), torch.ones(50))
    assert (torch.stack(found).amax(2).diff(dim=0) < 0).all() and found[-1].max() < 1 / 7 + 0.01


def test_the_temperature_that_made_the_labels_is_found():
    logits, familiar = 2 * torch.randn(6000, 4), torch.zeros(6000)
    targets = torch.multinomial(logits.softmax(1), 1)[:, 0]
    sharpness = calibration.fit_sharpness(3 * logits, familiar, targets, torch.ones(4))
    torch.testing.assert_close(sharpness, torch.full((4,), 1 / 3), atol=0.03, rtol=0)
    confidence = calibration.cross_fitted(3 * logits, familiar, targets, torch.ones(4), np.arange(6000)).numpy()
    assert calibration.calibration_error(confidence, (logits.argmax(1) == targets).numpy()) < 0.025


def test_a_few_right_answers_do_not_make_certainty():
    logits, familiar = 30 * torch.eye(3).repeat(3, 1), torch.zeros(9)
    sharpness = calibration.fit_sharpness(logits, familiar, logits.argmax(1), torch.ones(3))
    assert 0.9 < calibration.calibrated(logits, sharpness, familiar).max() < 0.995


def test_the_error_and_the_thresholds_by_hand():
    confidence, right = np.array([0.55, 0.55, 0.95, 1.0]), np.array([True, False, True, False])
    assert calibration.calibration_error(confidence, right) == pytest.approx((0.1 + 0.95) / 4)
    rows = {
        row["confidence"]: (row["answered"], row["accuracy"]) for row in calibration.by_threshold(confidence, right)
    }
    assert (rows[0], rows[0.9], rows[0.99]) == ((1, 0.5), (0.5, 0.5), (0.25, 0))


@pytest.mark.parametrize("width", [6, 60])
def test_the_probes_left_out_answers_are_those_of_refitting(width):
    features, targets, groups = torch.randn(30, width), torch.arange(30) % 4 % 3, np.arange(30) ** 2 % 11
    probe = ridge.solve_probe(features, targets, groups, 3, penalties=[0.2])
    deviation = features.std(0, correction=0)
    rows = (features - features.mean(0)) / (deviation + 0.1 * deviation.mean())
    rows = np.column_stack([rows / rows.std(0, correction=0).norm(), np.full(30, 10.0)])
    wanted, weights = np.eye(3)[targets], 1 / np.bincount(targets)[targets] * 10

    def fitted(chosen):
        return Ridge(0.2, fit_intercept=False).fit(rows[chosen], wanted[chosen], weights[chosen]).predict(rows)

    expected = np.stack([fitted(groups != group)[number] for number, group in enumerate(groups)])
    scale = float(probe.left_out.norm()) / np.linalg.norm(expected)
    np.testing.assert_allclose(probe.left_out / scale, expected, atol=1e-4)
    np.testing.assert_allclose(
        (features.double() @ probe.weight.T + probe.bias) / scale, fitted(groups >= 0), atol=1e-4
    )


@given(seeds)
def test_folds_keep_groups_whole_and_leave_every_class_something(seed):
    generator = np.random.default_rng(seed)
    groups = generator.integers(0, 12, 40)
    targets = generator.integers(0, 5, 12)[groups]
    folds = dealt_groups(targets, groups, 4)
    assert all(len(set(folds[groups == group])) == 1 for group in set(groups))
    assert all(set(targets[folds != fold]) == set(targets) for fold in range(4))


@given(seeds)
def test_balanced_epochs_draw_the_classes_evenly(seed):
    targets = np.repeat([0, 1, 2], [200, 30, 10])
    order = Feed(examples(targets), torch.device("cpu")).order(np.random.default_rng(seed), 1.0)
    assert len(order) == 240 and set(order) >= set(range(200, 240))
    assert np.abs(np.bincount(targets[order]) - 80).max() < 25


def test_an_outlying_class_gets_spare_room_only_while_its_images_are_few():
    targets = torch.tensor([0] * 1000 + [1] * 150 + [2] * 10)
    distances = torch.cat([torch.linspace(-1, 1, 1000), torch.linspace(1, 2, 150), torch.linspace(1, 2, 10)])
    usual, many, few = _limits(distances, targets, 3).tolist()
    assert many == pytest.approx(1.985) and few > usual + 1


def test_familiarity_rarely_doubts_its_own_kind_even_of_a_rare_class():
    mixing, other = torch.randn(2, 10, 300)
    targets = (torch.arange(3000) % 100 == 0).long()
    own = torch.randn(3000, 10) @ mixing + torch.randn(3000, 300) * (1 + targets[:, None])
    familiarity = Familiarity.of(own[:1000], torch.ones(1000, 1), examples(targets[:1000].numpy()), pretrained=True)
    doubted = (familiarity(own, torch.ones(3000, 1), targets) > 1)[1000:].float()
    assert doubted.mean() < 0.03 and doubted[targets[1000:] == 1].mean() <= 0.1
    assert (familiarity(torch.randn(50, 10) @ other, torch.ones(50, 1), targets[1:51]) > 1).all()
    assert (familiarity(own, -torch.ones(3000, 1), targets) > 1).all()


def test_a_class_of_one_group_is_not_suspected():
    images = examples([0, 0, 1, 1], groups=np.array([0, 0, 1, 2]))
    found = suspects_in(images, np.arange(4), torch.tensor([[0.0, 9], [0, 9], [0, 9], [9, 0]]))
    assert (found["doubt"] > 0.5).tolist() == [False, False, False, True]


def test_the_explanation_is_of_the_class_and_not_of_strangeness(run):
    classifier, image = mt.load(run), stripes()[0][0]
    heat = classifier.explain(image).heat
    classifier.predictor.confidence = None
    np.testing.assert_array_equal(heat, classifier.explain(image).heat)


def test_blank_frames_and_other_pictures_get_no_confidence(run):
    classifier, own = mt.load(run), stripes(80)[0][180:]
    blanks = np.stack([np.full((16, 16, 3), level, np.uint8) for level in (0, 128, 255)])
    assert classifier.unfamiliar(blanks).all() and classifier.predict_proba(blanks).max() < 0.35
    assert classifier.unfamiliar([photo(seed) for seed in range(10)]).all()
    assert classifier.unfamiliar(own).mean() <= 0.05 and np.median(classifier.predict_proba(own).max(1)) > 0.9
    plain = classifier.model(classifier.normalise(torch.from_numpy(blanks))).argmax(1)
    assert classifier.predict(blanks) == [classifier.classes[number] for number in plain]


def test_predict_marks_and_counts_the_unfamiliar(run, tmp_path, capsys):
    paths = [save(tmp_path / "a.png", stripes()[0][0]), save(tmp_path / "b.png", np.zeros((16, 16, 3), np.uint8))]
    classifier = mt.load(run)
    classifier.write_predictions(paths, None, probabilities=True)
    out, err = capsys.readouterr()
    header, *rows = csv.reader(out.splitlines())
    assert header == ["path", "label", "confidence", "unfamiliar", "0", "1", "2"]
    assert [row[3] for row in rows] == ["0", "1"] and "1 of 2 images" in err
    np.testing.assert_allclose(np.array(rows)[:, 4:].astype(float), classifier.predict_proba(paths), atol=1e-6)


def test_embeddings_are_nearest_within_a_class(run):
    classifier, (images, labels) = mt.load(run), stripes(10)
    embeddings = torch.from_numpy(classifier.embed(images))
    assert embeddings.shape == (30, 16) and classifier.embed(images[:0]).shape == (0, 16)
    assert (labels[torch.cdist(embeddings, embeddings).argsort(1)[:, 1]] == labels).all()


def test_a_run_without_its_calibration_is_not_taken_for_whole(run, tmp_path):
    for name in ("config.json", "model.safetensors", "metrics.json"):
        (tmp_path / name).write_bytes((run / name).read_bytes())
    with pytest.raises(InputError, match=r"confidence\.safetensors is missing"):
        mt.load(tmp_path)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_worker_forked_after_loading_predicts(run):
    code = f"""
import multiprocessing, numpy, torch, morphtransformer as mt
torch.set_num_threads(2)
classifier, images = mt.load({str(run)!r}), numpy.random.default_rng(0).integers(0, 255, (200, 90, 90, 3), "uint8")
def work(): return classifier.predict(images)
expected = work()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(work).get(30) == expected, torch.get_num_threads())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["True", "2"]
