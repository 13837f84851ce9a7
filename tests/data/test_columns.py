"""Splits and groups that the data states."""

import imagecodecs
import numpy as np
import pyarrow
import pytest
from pyarrow import parquet
from samples import arrays, picture, save

from morphtransformer import InputError
from morphtransformer.data.sources import open_source
from morphtransformer.data.sources.columns import Wanted

X, Y = arrays(6)


@pytest.fixture(params=["csv", "parquet", "npz"])
def source(request, tmp_path):
    """Twelve images with these further columns, in each kind of file that has columns."""

    def write(groups=None, **columns):
        path = tmp_path / f"data.{request.param}"
        if request.param == "csv":
            rows = zip([f"{i:02}.png" for i in range(12)], Y, *columns.values(), strict=True)
            path.write_text("\n".join(",".join(map(str, row)) for row in [("path", "label", *columns), *rows]))
        elif request.param == "npz":
            np.savez(path, images=X, labels=Y, **columns)
        else:
            images = [bytes(imagecodecs.png_encode(image)) for image in X]
            parquet.write_table(pyarrow.table({"image": images, "label": Y, **columns}), path)
        return open_source(path, Wanted(groups)).parts

    return write


def by_thirds(first, second, third):
    return [first] * 7 + [second] * 3 + [third] * 2


@pytest.mark.parametrize(
    ("columns", "sizes"),
    [
        ({"split": by_thirds("train", "val", "test")}, (7, 3, 2)),
        ({"Usage": by_thirds("Training", "PublicTest", "PrivateTest")}, (7, 3, 2)),
        ({"phase": by_thirds("TRAIN", "test", "test")}, (7, 0, 5)),
        ({"anything": by_thirds("training_set", "dev", "dev")}, (7, 5, 0)),
        ({"partition": by_thirds(0, 1, 2)}, (7, 3, 2)),
        ({"is_valid": by_thirds(False, True, True)}, (7, 5, 0)),
        ({"is_training_image": by_thirds(1, 1, 0)}, (10, 0, 2)),
        ({"isVal": by_thirds("no", "yes", "no"), "test": by_thirds(0.0, 0.0, 1.0)}, (7, 3, 2)),
        ({"phase": by_thirds("solid", "liquid", "gas"), "partition": [0, 1, 2] * 4}, (12, 0, 0)),
        ({"phase": by_thirds("", "", "test")}, (10, 0, 2)),
        ({"Usage": by_thirds("trainval", "Public", "Private")}, (7, 3, 2)),
        ({"invalid": by_thirds(0, 0, 1), "train": by_thirds(0, 0, 1)}, (12, 0, 0)),
        ({"licence": by_thirds("public", "private", ""), "check": by_thirds("valid", "", "")}, (12, 0, 0)),
        ({"valid": by_thirds(True, True, False)}, (12, 0, 0)),
    ],
)
def test_a_stated_split_however_it_is_spelt(source, columns, sizes):
    parts = source(group=list("abcdefghijkl"), **columns)
    found = ["".join(parts[name].groups) if name in parts else "" for name in ("train", "validation", "test")]
    assert tuple(map(len, found)) == sizes and "".join(found) == "abcdefghijkl"
    assert [label for part in parts.values() for label in part.labels] == list(map(str, Y))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"phase": by_thirds("train", "test", "ignored")}, "has the split 'ignored' in 'phase'"),
        ({"is_valid": by_thirds("0", "1", "maybe")}, "has 'maybe' in 'is_valid'"),
        ({"is_valid": by_thirds(1, 1, 0)}, "'is_valid' is mostly true"),
        ({"is_val": by_thirds(0, 1, 1), "is_test": by_thirds(0, 0, 1)}, "must be in one split"),
        ({"a": by_thirds("train", "val", "val"), "b": by_thirds("val", "train", "val")}, "state different splits"),
        ({"groups": "patent", "patient": list(range(12))}, "no column 'patent' for --groups; its columns .*'patient'"),
        ({"groups": [1, 2]}, "12 images and 2 groups"),
    ],
)
def test_unclear_columns_are_refused(source, columns, message):
    with pytest.raises(InputError, match=message):
        source(**columns)


def test_groups_come_from_a_named_column_and_the_others_are_listed(source, capsys):
    parts = source("Patient ID", patient_id=np.arange(12) // 4, age=np.arange(12), group=[1] * 12)
    assert parts["train"].groups == list("000011112222")
    assert "Columns not used: 'age', 'group'." in capsys.readouterr().err


def test_values_from_python_follow_the_rows_of_a_table(tmp_path):
    (tmp_path / "a.csv").write_text("path,label,split\nz.png,0,train\nb.png,1,test\na.png,1,train\n")
    assert open_source(tmp_path / "a.csv", Wanted(["z", "b", "a"])).parts["train"].groups == ["a", "z"]
    assert open_source(tmp_path / "a.csv", Wanted(lambda path: path[-5])).parts["train"].groups == ["a", "z"]
    assert open_source((X, Y), Wanted(np.r_[[np.nan] * 6, [2.0] * 6])).parts["train"].groups == [""] * 6 + ["2"] * 6


@pytest.mark.parametrize(
    ("folders", "parts"),
    [(("training_set", "test_set"), ["test", "train"]), (("seg_train", "seg_test", "seg_pred"), ["test", "train"]),
     (("train2017", "val2017"), ["train", "validation"]), (("train", "eval"), ["train", "validation"]),
     (("train", "test", "eval", "train_images"), ["test", "train"])],
)  # fmt: skip
def test_rarer_names_of_split_folders(tmp_path, folders, parts):
    for folder in folders:
        save(tmp_path / folder / "cat/a.png", picture(0, 0))
    assert sorted(open_source(tmp_path).parts) == parts


def test_a_label_column_called_group_is_not_the_groups(tmp_path):
    (tmp_path / "a.csv").write_text("scan,group\na.png,control\nb.png,treated\n")
    assert open_source(tmp_path / "a.csv").parts["train"].groups == []


def test_split_folders_inside_the_classes(tmp_path):
    for folder in ("cat/Train", "cat/test/night", "dog/training_set", "dog/test", "train_station"):
        save(tmp_path / folder / "a.png", picture(0, 0))
    parts = open_source(tmp_path).parts
    assert (parts["train"].labels, parts["test"].labels) == (["cat", "dog", "train_station"], ["cat", "dog"])
