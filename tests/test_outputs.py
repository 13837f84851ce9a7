"""What `--out` may replace."""

import colorsys
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from morphtransformer import InputError
from morphtransformer.outputs import check_replaceable, result_file
from morphtransformer.outputs.predictions import check_worth_replacing, path_speller
from morphtransformer.report.pages import write_page
from morphtransformer.tasks.scenes.class_maps import write_class_map


def write(path, text, command="predict"):
    with result_file(path, command, ".csv") as draft:
        draft.write_text(text)


def is_replaceable(path, command):
    try:
        check_replaceable(path, command)
    except InputError:
        return False
    return True


@pytest.fixture(params=["attributes", "hidden file"])
def table(request, tmp_path, monkeypatch):
    if request.param == "hidden file":
        monkeypatch.setattr("sys.platform", "darwin")
    write(tmp_path / "new/labels.csv", "a.png,cat")
    return tmp_path / "new/labels.csv"


def test_only_the_same_commands_unchanged_file_is_replaced(table):
    table.chmod(0o600)
    write(table, "a.png,dog")
    assert table.read_text() == "a.png,dog" and table.stat().st_mode & 0o777 == 0o600
    assert not is_replaceable(table, "reproduce")
    assert not is_replaceable(shutil.copy(table, table.with_name("kept.csv")), "predict")
    table.chmod(0o400)
    assert not is_replaceable(table, "predict")
    table.chmod(0o600)
    table.write_text("a.png,cow")
    with pytest.raises(InputError, match="changed since"):
        write(table, "a.png,dog")
    assert table.read_text() == "a.png,cow"


def test_a_failure_or_an_edit_during_the_work_loses_nothing(table):
    files = os.listdir(table.parent)
    with pytest.raises(KeyboardInterrupt), result_file(table, "predict", ".csv") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert table.read_text() == "a.png,cat"
    with pytest.raises(InputError), result_file(table, "predict", ".csv") as draft:
        draft.write_text("whole")
        table.write_text("corrected")
    assert table.read_text() == "corrected" and os.listdir(table.parent) == files


def test_a_link_is_judged_and_written_by_its_target(table, tmp_path):
    (link := tmp_path / "latest.csv").symlink_to(table)
    write(link, "later")
    assert link.is_symlink() and table.read_text() == "later" and is_replaceable(table, "predict")
    table.write_text("corrected")
    assert not is_replaceable(link, "predict")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", True),
        (b"path,label,confidence\n", True),
        (b'path,label,confidence\n"a,""b.png",cat,0.912345\n"c;d.png","dog","1.0"\n', True),
        (b"path,label,confidence\r\na.png,cat,0.912345\r\n", False),
        (b"path,label,confidence\na.png,cat,0.912345\nb.png,dog,\n", False),
        (b"path,label,confidence\na.png,cat,0.912345,checked\n", False),
        (b"path,label,confidence\na.png,cat,0.9\n", False),
        (b"path,label\na.png,cat\n", False),
    ],
)
def test_the_first_releases_tables_are_known_by_their_looks(tmp_path, content, expected):
    (tmp_path / "a.csv").write_bytes(content)
    assert is_replaceable(tmp_path / "a.csv", "predict") == expected


def test_the_first_releases_pictures_are_known_by_their_looks(tmp_path):
    path, classes = tmp_path / "a.png", np.eye(3, dtype=np.uint8)
    Figure(figsize=(10, 7.2)).savefig(path, dpi=90)
    assert is_replaceable(path, "explain") and not is_replaceable(path, "predict")
    Figure(figsize=(9, 6)).savefig(path)
    assert not is_replaceable(path, "explain")
    hues = [(n * 0.618034 % 1, 0.9 - 0.45 * (n // 8 % 2), 1 - 0.15 * (n % 3)) for n in range(1, 256)]
    image = Image.fromarray(classes)
    image.putpalette([0, 0, 0, *(round(255 * part) for hue in hues for part in colorsys.hsv_to_rgb(*hue))])
    image.save(path)
    assert is_replaceable(path, "predict") and not is_replaceable(path, "explain")
    write_class_map(classes, path)
    assert not is_replaceable(path, "predict")


def test_predicted_paths_stay_as_given_where_a_reader_finds_them(tmp_path, monkeypatch):
    for folder in ("work/inbox", "work/backup/inbox"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    outs = ("a.csv", "new/a.csv", "backup/a.csv", "../a.csv")
    spelt = [path_speller([Path("inbox")], Path(out))("inbox/1.png") for out in outs]
    assert spelt == ["inbox/1.png"] * 2 + [str(tmp_path / "work/inbox/1.png")] * 2


def test_a_typo_or_a_mostly_failed_prediction_keeps_the_earlier_table(table):
    damaged, typo = str(table), str(table.with_name("typo.png"))
    check_worth_replacing(table, [damaged], 2)
    check_worth_replacing(table.with_name("first.csv"), [typo], 2)
    for failed in ([typo], [damaged] * 2):
        with pytest.raises(InputError, match="kept as it was"):
            check_worth_replacing(table, failed, 3)


def test_a_copied_folder_of_reproduce_goes_on(tmp_path):
    write_page(page := tmp_path / "report.html", "page.html", title="The paper's experiments on svhn")
    assert is_replaceable(page, "reproduce") and not is_replaceable(page, "compare")
