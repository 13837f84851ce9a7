"""The printed score holds on new data."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from samples import SMALL, photo, retaken, save

import morphtransformer as mt

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(data, out, **settings):
    model = {} if "init" in settings else {"architecture": SMALL, "image_size": 32}
    return mt.train(data, out, **{"epochs": 1, "device": "cpu"} | model | settings)


def photos(folder, seeds, suffix="png", change=lambda image, _: image):
    for seed in seeds:
        save(Path(f"{folder}/{seed % 2}/{seed}.{suffix}"), change(photo(seed), seed))
    return folder


def side(classifier, part):
    with (classifier.run / "split.csv").open() as file:
        return {int(Path(row["path"]).stem) for row in csv.DictReader(file) if row["part"] == part}


def test_twins_stay_on_one_side_and_memorising_is_called_that():
    data = photos(photos("data", range(40)), range(40), "jpg", retaken)
    classifier = train(data, "run", epochs=20, architecture={"widths": (16, 32, 64)})
    assert not side(classifier, "train") & side(classifier, "held-out")
    metrics, again = classifier.metrics, classifier.evaluate("data")
    assert (metrics["count"], metrics["groups"], metrics["twins"]) == (16, 8, 0)
    assert all(metrics[name] == again[name] for name in again if name != "trained_on")
    assert "from 8 groups" in classifier.summary(metrics) and "memorised" in classifier.summary(metrics)


def test_a_stated_split_is_scored_without_its_twins_too():
    photos("data/train", range(30))
    classifier = train(os.path.dirname(photos("data/val", range(24, 40), "jpg", retaken)), "run")
    right = np.array(classifier.predict([f"data/val/{i % 2}/{i}.jpg" for i in range(24, 40)])) == ["0", "1"] * 8
    for metrics in (classifier.metrics, classifier.evaluate("data")):
        assert (metrics["count"], metrics["twins"], metrics["accuracy"]) == (16, 6, right.mean())
        assert (metrics["without_twins"]["count"], metrics["without_twins"]["accuracy"]) == (10, right[6:].mean())
        assert "6 of them have a twin in training" in classifier.summary(metrics)


def test_a_named_column_groups_training_and_later_scoring():
    photos("data", range(80))
    for name, seeds in (("a", range(40)), ("b", range(40, 80))):
        Path(f"{name}.csv").write_text(
            "path,label,lesion\n" + "".join(f"data/{i % 2}/{i}.png,{i % 2},{i // 4}\n" for i in seeds)
        )
    classifier = train("a.csv", "run", groups="lesion")
    assert len(side(classifier, "held-out")) == 8 and len({i // 4 for i in side(classifier, "held-out")}) == 2
    assert (classifier.evaluate("b.csv")["groups"], classifier.evaluate(photos("c", range(90, 96)))["groups"]) == (
        10,
        6,
    )
    assert mt.train("a.csv", "run", resume=True).metrics == classifier.metrics


def test_copies_across_large_groups_are_not_held_out():
    seeds, sites = np.r_[0:100, 0:100:20, 1:100:20], np.r_[np.arange(100) // 20, [1, 2, 3, 4, 0] * 2]
    data = [photo(seed) for seed in seeds], seeds % 2
    classifier = train(data, "run", groups=sites)
    assert (classifier.metrics["count"], classifier.metrics["twins"]) == (18, 0)
    assert classifier.evaluate(data)["count"] == mt.train(data, "run", resume=True).metrics["count"] == 18


def test_named_groups_are_remembered_by_init_and_evaluate():
    patients = np.arange(40) // 4
    first = train(([photo(i) for i in range(40)], np.arange(40) % 2), "first", groups=patients)
    np.savez("later.npz", x=np.stack([photo(i) for i in range(40, 80)]), y=np.arange(40) % 2, group=patients)
    assert first.evaluate("later.npz")["twins"] == 32
    second = train("later.npz", "second", init="first", seed=4)
    np.testing.assert_array_equal(*(run.folder.listing.is_held for run in (first, second)))


def test_altered_training_images_are_never_scored_as_held_out():
    classifier = train(photos("data", range(60)), "run")
    photos("data", sorted(side(classifier, "train"))[:3], change=lambda image, _: image.rotate(20))
    assert classifier.evaluate("data")["per_class"] == classifier.metrics["per_class"]


def test_a_class_that_is_one_group_is_trained_on_and_named(capsys):
    for seed in range(6):
        save(Path(f"data/lone/{100 + seed}.png"), retaken(photo(100), seed))
    classifier = train(photos("data", range(40)), "run")
    assert set(range(100, 106)) <= side(classifier, "train")
    assert "untested: 'lone'" in capsys.readouterr().err and "examples: 'lone'" in classifier.summary(
        classifier.metrics
    )


def test_classes_that_are_each_one_picture_get_a_score_that_says_so():
    classifier = train(([retaken(photo(i % 3), i) for i in range(30)], np.arange(30) % 3), "run")
    assert classifier.metrics["count"] == classifier.metrics["twins"] == 6
    assert "says nothing about new images" in classifier.summary(classifier.metrics)


def test_init_holds_out_nothing_that_any_ancestor_learnt():
    first = train(photos("a", range(40)), "first")
    learnt, kept = side(first, "train"), side(first, "held-out")
    second = train(photos("b", range(40, 60)), "second", init="first", image_size=24)
    shutil.rmtree("first")
    photos(photos(photos("c", range(20)), range(20, 40), "jpg"), range(40, 90))
    third = train("c", "third", init="second", seed=5)
    held = side(third, "held-out")
    assert len(held) == 18 and not held & (learnt | side(second, "train")) and side(second, "held-out") <= held
    assert second.evaluate("a")["trained_on"] == 40 - len(kept)


def test_init_leaves_learnt_images_out_of_a_stated_split():
    train(photos("a", range(20)), "first", holdout=0)
    photos("b/train", range(30, 50)), photos("b/val", range(16, 26))
    classifier = train("b", "second", init="first")
    assert side(classifier, "held-out") == set(range(20, 26)) and side(classifier, "train") == set(range(30, 50))
    assert classifier.evaluate("b")["count"] == mt.train("b", "second", resume=True).metrics["count"] == 6


def test_evaluate_recognises_training_images_that_were_saved_again():
    classifier = train(photos("data", range(60)), "run")
    learnt = sorted(side(classifier, "train"))

    def shrunk(image, _):
        return image.resize((50, 50))

    metrics = classifier.evaluate(photos(photos("mixed", learnt[::2], "jpg", shrunk), range(100, 140)))
    assert (metrics["count"], metrics["trained_on"], metrics["without_twins"]["count"]) == (64, 24, 40)
    assert classifier.evaluate(photos("again", range(60), "jpg", shrunk))["count"] == 12


def test_a_sorted_split_file_changes_nothing():
    classifier = train(photos("data", range(40)), "run", epochs=3)
    header, *rows = csv.reader(Path("run/split.csv").read_text().splitlines())
    with Path("run/split.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=";").writerows(row[::-1] for row in [header, *sorted(rows, key=lambda row: row[3])])
    assert classifier.evaluate("data")["per_class"] == classifier.metrics["per_class"]
    assert mt.train("data", "run", resume=True).metrics["per_class"] == classifier.metrics["per_class"]


def test_identity_and_the_split_do_not_depend_on_the_cpu():
    np.savez("data.npz", images=np.stack([photo(seed, 50) for seed in range(40)]) / 255, labels=np.arange(40) % 2)
    code = (
        "from morphtransformer.settings import Settings\n"
        "from morphtransformer.tasks.images.prepare import open_data, training_data\n"
        "settings = Settings(image_size=32)\n"
        "print(training_data(open_data('data.npz', settings), settings, {})[0].split.fingerprint)"
    )
    found = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"ATEN_CPU_CAPABILITY": "default"})
    assert (
        found.decode().strip()
        == json.loads((train("data.npz", "run").run / "config.json").read_text())["split"]["fingerprint"]
    )
