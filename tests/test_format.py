"""Runs saved in a released format keep opening and keep their meaning. Edited and damaged ones are named.

The runs in `saved_runs`, and their answers, were written by the last release of each format, from the same data.
"""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from samples import register_tiny_timm_model, save

import morphtransformer as mt
from morphtransformer import InputError
from morphtransformer.run.folder import Run

SAVED = Path(__file__).parent / "saved_runs/format1"
FOLDERS = {1: SAVED, 2: SAVED.with_name("format2")}
ANSWERS = {version: json.loads((folder / "answers.json").read_text()) for version, folder in FOLDERS.items()}
IMAGES, SCENE = dict(np.load(SAVED / "images.npz")), dict(np.load(SAVED / "scene.npz"))
FINISHED = ["images", "paper", "backbone", "timm", "scene"]

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def saved(tmp_path):
    register_tiny_timm_model()
    return lambda name, version=1: shutil.copytree(FOLDERS[version] / name, tmp_path / name)


def data_of(name):
    return (SCENE["cube"], {"labels": SCENE["labels"]}) if name == "scene" else (SAVED / "images.npz", {})


def assert_answers(classifier, name, version, tolerance=1e-4):
    answers = ANSWERS[version][name]
    if name == "scene":
        probabilities = classifier.predict_proba(SCENE["cube"])[14, ::5]
    else:
        probabilities = classifier.predict_proba(IMAGES["images"][:6])
    np.testing.assert_allclose(probabilities, answers["probabilities"], atol=tolerance)
    metrics = classifier.evaluate(data_of(name)[0])
    assert (metrics["accuracy"], metrics["count"]) == (answers["accuracy"], answers["count"])


def edit(run, place, value=None):
    """Sets, or without a value removes, a field such as `recipe.lr`."""
    part = config = json.loads((run / "config.json").read_text())
    *outer, last = place.split(".")
    for name in outer:
        part = part[name]
    if value is None:
        del part[last]
    else:
        part[last] = value
    (run / "config.json").write_text(json.dumps(config))
    return run


def in_the_latest_format(run):
    (run / "config.json").write_text(json.dumps(Run(run).config.as_json()))
    return run


@pytest.mark.parametrize("name", [*FINISHED, "cut_off"])
@pytest.mark.parametrize("version", FOLDERS)
def test_a_saved_run_predicts_and_evaluates_as_it_did(saved, name, version):
    run = saved(name, version)
    assert_answers(mt.load(run), name, version)
    assert_answers(mt.load(in_the_latest_format(run)), name, version)


@pytest.mark.parametrize("name", FINISHED)
@pytest.mark.parametrize("version", FOLDERS)
def test_resuming_a_finished_run_changes_no_weight_or_score(saved, name, version):
    run, (data, labels) = saved(name, version), data_of(name)
    metrics = mt.train(data, run, resume=True, device="cpu", **labels).metrics
    assert metrics["accuracy"] == ANSWERS[version][name]["accuracy"]
    for file in ("model.safetensors", "checkpoint.safetensors", "history.csv", "config.json", "split.csv"):
        assert (run / file).read_bytes() == (FOLDERS[version] / name / file).read_bytes(), file


@pytest.mark.parametrize("version", FOLDERS)
def test_an_even_entry_kernel_was_rounded_up(saved, version):
    assert_answers(mt.load(edit(saved("images", version), "architecture.entry_kernel", 2)), "images", version)


def test_format_1_leaves_the_unfamiliar_column_empty(saved, tmp_path, capsys):
    mt.load(saved("backbone")).write_predictions([save(tmp_path / "a.png", IMAGES["images"][0])], None)
    (row,) = csv.DictReader(capsys.readouterr().out.splitlines())
    assert row["unfamiliar"] == ""
    assert float(row["confidence"]) == pytest.approx(max(ANSWERS[1]["backbone"]["probabilities"][0]), abs=1e-4)


@pytest.mark.parametrize(("version", "mixer"), [(1, "morph"), (2, "maxpool")])
def test_a_run_that_was_cut_off_ends_where_it_would_have(saved, monkeypatch, version, mixer):
    monkeypatch.setattr("morphtransformer.training.fit.has_fast_bfloat16", lambda _: False)
    classifier = mt.train(SAVED / "images.npz", saved("cut_off", version), resume=True, device="cpu", mixer=mixer)
    assert_answers(classifier, "resumed", version, tolerance=0.01)  # CPUs round differently, and training magnifies it


def test_init_from_format_1_holds_out_nothing_that_it_learnt(saved, tmp_path):
    run = saved("images")
    others = IMAGES["images"][:9, ::-1], IMAGES["labels"][:9]
    mt.train(others, tmp_path / "between", init=run, epochs=1, image_size=16)
    shutil.rmtree(run)
    last = mt.train(SAVED / "images.npz", tmp_path / "last", init=tmp_path / "between", epochs=1, seed=3)
    rows = [csv.DictReader((each / "split.csv").read_text().splitlines()) for each in (SAVED / "images", last.run)]
    before, after = ({row["path"].rpartition("[")[2] for row in each if row["part"] == "held-out"} for each in rows)
    assert after and after <= before


def test_a_split_that_format_1_did_not_read_is_no_bar_to_resuming(saved, tmp_path):
    np.savez(tmp_path / "stated.npz", **IMAGES, is_valid=np.arange(45) % 4 == 0)
    classifier = mt.train(tmp_path / "stated.npz", saved("images"), resume=True)
    for metrics in (classifier.metrics, classifier.evaluate(tmp_path / "stated.npz")):
        assert (metrics["accuracy"], metrics["count"]) == (ANSWERS[1]["images"]["accuracy"], 9)


def test_format_1_reads_its_own_data_as_it_did_and_other_data_as_today(saved, tmp_path):
    """It took no notice of `label_names`, and could not read a table of ids."""
    np.savez(tmp_path / "named.npz", **IMAGES, label_names=list("xyz"))
    classifier = mt.train(tmp_path / "named.npz", saved("images"), resume=True)
    assert classifier.evaluate(tmp_path / "named.npz")["count"] == 9
    for number in range(3):
        save(tmp_path / f"photos/im{number}.png", IMAGES["images"][number])
    (tmp_path / "t.csv").write_text("id,label\n" + "".join(f"im{n},{classifier.classes[n]}\n" for n in range(3)))
    assert classifier.evaluate(tmp_path / "t.csv")["count"] == 3


def test_format_1_knows_files_by_their_paths_where_the_cpu_gave_other_digests(saved, tmp_path):
    run = saved("images")
    rows = list(csv.reader((run / "split.csv").read_text().splitlines()))
    for row in rows[1:]:
        pixels = IMAGES["images"][int(row[0].rpartition("[")[2][:-1])]
        row[0], row[3] = save(tmp_path / "data" / row[1] / f"{row[3]}.png", pixels), hex(int(row[3], 16) ^ 1)
    (run / "split.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    metrics = mt.load(run).evaluate(tmp_path / "data")
    assert (metrics["accuracy"], metrics["count"]) == (ANSWERS[1]["images"]["accuracy"], 9)


def test_the_first_runs_of_format_1_lack_some_fields(saved):
    run = saved("paper")
    for name in ("pass_through", "overlap", "element_dome", "small_first_kernel"):
        edit(run, f"architecture.{name}")
    for name in ("hold", "momentum", "shrunk_until"):
        edit(run, f"recipe.{name}")
    assert Run(run).config == Run(SAVED / "paper").config


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_file_stays_mapped_once_it_is_read(saved):
    run = Run(saved("cut_off"))
    tensors, _ = run.tensors("checkpoint.safetensors")
    assert tensors and str(run) not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("version", [*FOLDERS, None])
@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("images", "preprocessing.std", [0, 0, 0], "preprocessing.std must be greater"),
        ("images", "preprocessing.std", [1], "preprocessing.std must have a value for each"),
        ("images", "preprocessing.mean", [0, float("nan"), 0], "preprocessing.mean must be"),
        ("images", "preprocessing.height", "32", "preprocessing.height must be a valid integer"),
        ("images", "preprocessing.height", 10**9, "height and width must not"),
        ("images", "preprocessing.dtype", "object", "preprocessing.dtype must be"),
        ("images", "architecture.depths", [0, 1, 10**9], "architecture.depths must be less"),
        ("images", "architecture.widths", [8, 8, 16], "does not fit model.safetensors in its model, architecture"),
        ("images", "architecture.pool", None, "pool.* is missing"),
        ("images", "architecture.colour", 1, "no 'architecture.colour'"),
        ("images", "classes", ["a", "a", "b"], "classes must differ"),
        ("images", "classes", "abc", "classes must be"),
        ("images", "recipe.batch_size", 0, "recipe.batch_size must be"),
        ("images", "settings.groups", [1], "settings.groups must be"),
        ("images", "recipe.seconds", 5, "recipe: one of epochs and seconds"),
        ("images", "settings.holdout", "half", "settings.holdout must be"),
        ("images", "split", None, "split.* is missing"),
        ("images", "format_version", "1", "format_version must be"),
        ("images", "format_version", 99, "format_version 99, newer than .* upgrade"),
        ("timm", "model", "hf-hub:someone/model", "unknown model"),
        ("scene", "scene.band_mean", [1.0], "band_projection must have"),
    ],
)
def test_an_edited_config_gets_one_line_with_the_field(saved, version, name, place, value, message):
    run = saved(name, version) if version else in_the_latest_format(saved(name))
    with pytest.raises(InputError, match=rf"^[^\n]*config\.json [^\n]*{message}[^\n]*$"):
        mt.load(edit(run, place, value))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_config_cannot_ask_for_far_more_memory_than_its_weights_hold(saved):
    run = edit(edit(saved("images"), "architecture.depths", [256] * 3), "architecture.widths", [2048] * 3)
    code = (
        "import resource, sys, morphtransformer as mt\n"
        "resource.setrlimit(resource.RLIMIT_DATA, (8 << 30,) * 2)\n"
        "try: mt.load(sys.argv[1])\n"
        "except mt.InputError as error: print(error, open('/proc/self/status').read())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, run], text=True)
    assert "far larger" in printed and int(printed.partition("VmHWM:")[2].split()[0]) < 1.5 * 2**20


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("config.json", lambda content: content[:50], "config.json is damaged"),
        ("config.json", lambda _: b'{"architectures": ["ViTModel"]}', "config.json .*'format_version' is missing"),
        ("config.json", lambda _: b"[" * 100_000, "config.json is damaged"),
        ("model.safetensors", lambda content: content[:-9], "model.safetensors is damaged"),
        ("model.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
    ],
)
def test_damaged_runs_are_named(saved, name, damage, message):
    path = saved("images") / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        mt.load(path.parent)
