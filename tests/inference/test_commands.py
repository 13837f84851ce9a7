"""The command line, on one run with awkward names."""

import csv
import html.parser
import io
import json
import pathlib
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from samples import SMALL, arrays, class_folders, picture, save

import morphtransformer as mt
from morphtransformer import cli, devices

CLASSES = ("=SUM(1)", "-5", "<img src=x onerror=alert(1)> $^$")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    class_folders(folder / "data/train", CLASSES)
    class_folders(folder / "data/val", CLASSES, count=2, first_seed=10)
    save(folder / "data/val" / CLASSES[0] / "<b>wrong.png", picture(2, 50))
    for seed in (0, 1):
        mt.train(folder / "data", folder / f"run{seed}", epochs=10, seed=seed, architecture=SMALL, device="cpu")
    return folder


@pytest.fixture
def command(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["morphtransformer", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code or 0, *capsys.readouterr()

    return run


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.sources = "", set(), []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_evaluate(command):
    status, out, _ = command("evaluate", "run0", "data", "--json")
    assert (status, json.loads(out)["count"], json.loads(out)["accuracy"]) == (0, 7, 6 / 7)
    out = command("evaluate", "run0", "data")[1]
    assert "48.7% to 97.4%" in out and "Balanced accuracy 88.89%" in out


def test_predict_finishes_the_readable_files_and_writes_no_formula(command, folder):
    for kind, name in enumerate(("@a.png", "b é.PNG")):
        save(folder / name, picture(kind, 0))
    (folder / "cut.png").write_bytes(b"")
    status, out, error = command("predict", "run0", "@a.png", "cut.png", "b é.PNG", "gone.jpg")
    rows = list(csv.DictReader(io.StringIO(out)))
    assert [(row["path"], row["label"]) for row in rows] == [("'@a.png", "'=SUM(1)"), ("b é.PNG", "-5")]
    assert status == 1 and "cut.png" in error and "gone.jpg" in error
    assert command("predict", "run0", "data/val", "--out", "all.csv")[0] == 0
    assert len((folder / "all.csv").read_text().splitlines()) == 8
    assert command("predict", "run0", "cut.png", "gone.jpg", "--out", "all.csv")[0] == 1
    assert len((folder / "all.csv").read_text().splitlines()) == 8
    assert command("predict", "run1", "cut.png", "@a.png", "--out", "all.csv")[0] == 1
    assert len((folder / "all.csv").read_text().splitlines()) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_plain_text(command, tmp_path, no_report):
    data, run = class_folders(tmp_path / "data", ("caf\udce9", "猫\x1b[2J"), count=4), tmp_path / "run\udcff\x9b"
    printed = [
        command("train", data, "--out", run, "--epochs", "1", "--set", "depths=0,0,1"),
        command("explain", run, data / "caf\udce9/0.png", "--out", tmp_path / "why.png"),
        command("predict", run, data / "*/[0].png", data / "*/1.p?g"),
    ]
    assert [status for status, *_ in printed] == [0, 0, 1] and mt.load(run).classes[0] == "caf\udce9"
    assert printed[2][1].count("1.png") == 2 and "猫\\x1b[2J" in printed[2][1]
    assert all(text.replace("\n", "").isprintable() for _, *texts in printed for text in texts)


def test_redirected_output_is_utf_8(command, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    command("predict", "run0", save(pathlib.Path("猫.png"), picture(0, 0)))
    assert "猫.png".encode() in stream.buffer.getvalue()


def test_forked_workers_predict_in_order(folder, monkeypatch):
    classifier, paths = mt.load(folder / "run0"), sorted(folder.glob("data/*/*/*.png"))
    expected = np.concatenate([classifier.predict_proba([path]) for path in paths])
    monkeypatch.setattr("morphtransformer.data.reading._WORTH_FORKING", 0)
    with devices.threads(2):
        np.testing.assert_allclose(classifier.predict_proba(paths), expected, atol=1e-5)


def test_paths_pictures_and_arrays_predict_alike(folder):
    classifier, path = mt.load(folder / "run0"), folder / "data/val/-5/10.png"
    for images in ([Image.open(path)], picture(1, 10)[None], [picture(1, 10)]):
        np.testing.assert_array_equal(classifier.predict_proba(images), classifier.predict_proba([path]))
    assert classifier.predict([]) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train cifar11 --out new", "cifar10"),
        ("train data --out run0", "already holds a run"),
        ("train data --out new --epochs many", "--epochs"),
        ("train data --out new --set widths", "NAME=VALUE"),
        ("train data", "--out"),
        ("evaluate data data", "is not a run"),
        ("predict run0 data --out run0/history.csv", "would overwrite"),
        ("predict run0 data --out run1/split.csv", "would overwrite"),
        ("predict run0 data --out photo.png", ".csv"),
        ("explain run0 data/val/-5/10.png --out data/val/-5/10.png", "would overwrite"),
        ("explain run0 data/val/-5/10.png --out data/val/-5/11.png", "would overwrite"),
        ("compare run0 --out run1/report.html", "would overwrite"),
        ("reproduce --out new --models Morph33", "Morph32"),
    ],
)
def test_a_mistake_gets_one_line(command, arguments, message):
    status, out, error = command(*arguments.split())
    assert status and not out and error.count("\n") == 1 and message in error


def test_pages_are_self_contained_and_names_stay_text(command, folder):
    status, out, _ = command("compare", "run0", "run1", "--out", "both.html")
    assert status == 0 and "85.71% ± 0.00" in out and len(out.splitlines()) == 2
    report = Page(folder / "run0/report.html")
    assert all(name in report.text for name in (*CLASSES, "<b>wrong.png")) and str(folder) not in report.text
    for page in (report, Page(folder / "both.html")):
        assert str(folder) not in page.text
        assert "script" not in page.tags and page.sources and all(s.startswith("data:") for s in page.sources)


def test_explain_points_at_the_evidence(command, folder):
    classifier, pixels = mt.load(folder / "run0"), np.zeros((16, 16, 3), np.uint8)
    pixels[2:6, 10:14, 2] = 255
    assert [view.operation for view in classifier.explain(pixels).stages["Stage 3"]] == ["dilation", "erosion"]
    classifier.model = torch.nn.Sequential(torch.nn.AdaptiveMaxPool2d(1), torch.nn.Flatten())  # the brightest colour
    explanation = classifier.explain(pixels)
    assert explanation.label == classifier.classes[2]
    assert (explanation.heat[2:6, 10:14] > 0).all() and not explanation.heat[8:].any()
    assert command("explain", "run0", save(folder / "corner.png", pixels), "--out", "why.png")[0] == 0
    assert Image.open(folder / "why.png").width > 600


def test_export(command, folder):
    assert command("export", "run0", "--out", "model.onnx")[0] == 0
    session, images = onnxruntime.InferenceSession(folder / "model.onnx"), arrays(kinds=3)[0]
    classifier = mt.load(folder / "run0")
    np.testing.assert_allclose(session.run(None, {"images": images})[0], classifier.predict_proba(images), atol=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == classifier.classes
    assert b"morphtransformer/" not in (folder / "model.onnx").read_bytes()
    assert len(session.get_outputs()) == 1
    manual = (pathlib.Path(__file__).parents[2] / "docs/serving.md").read_text(encoding="utf-8")
    snippet = manual.partition("```python")[2].partition("```")[0]
    save(folder / "new.jpg", picture(1, 77, (18, 20)), quality=95)
    without_torch = "import sys; sys.modules['torch'] = sys.modules['morphtransformer'] = None"
    label, confidence = subprocess.check_output([sys.executable, "-c", without_torch + snippet], text=True).split()
    assert [label] == classifier.predict(["new.jpg"])
    assert float(confidence) == pytest.approx(classifier.predict_proba(["new.jpg"]).max(), abs=0.02)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
def test_a_users_network_exports(tmp_path, dynamo):
    model = torch.nn.Sequential(
        mt.nn.Erosion2d(2, 4, (2, 3), stride=2, groups=2, beta=3),
        mt.nn.Opening2d(4, 3, 2, footprint=torch.eye(2)),
        mt.nn.Dilation2d(4, 4, 2, padding=0, dilation=2, groups=4),
        mt.nn.Dilation2d(4, 4, (1, 3), groups=4, beta=2),
        mt.nn.Erosion2d(4, 4, 2, stride=2, groups=4),
    ).eval()
    x = torch.randn(2, 2, 9, 8)
    torch.onnx.export(model, (x,), tmp_path / "a.onnx", input_names=["x"], dynamo=dynamo)
    (found,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"x": x.numpy()})
    np.testing.assert_allclose(found, model(x).detach(), atol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
def test_an_exported_layer_takes_other_sizes(tmp_path, dynamo):
    layer, free = mt.nn.Erosion2d(3, 3, 3, stride=2, groups=3).eval(), {"input": {0: "n", 2: "height", 3: "width"}}
    options = {"input_names": ["input"], "dynamic_axes": free, "dynamo": dynamo}
    torch.onnx.export(layer, (torch.randn(2, 3, 9, 8),), tmp_path / "a.onnx", **options)
    x = torch.randn(3, 3, 6, 13)
    (found,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"input": x.numpy()})
    np.testing.assert_allclose(found, layer(x).detach(), atol=1e-5)


def test_help_does_not_wait_for_torch():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "morphtransformer", "--help"], capture_output=True, text=True
    )
    assert "predict" in result.stdout and " torch" not in result.stderr and "numpy" not in result.stderr


def test_a_command_that_loaded_triton_ends_silently():
    pytest.importorskip("triton")
    code = "import triton; from morphtransformer.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True, check=True)
    assert result.stderr == ""
