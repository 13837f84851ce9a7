"""Label tables as competitions, exporters and pandas write them."""

import json
import os
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet
from samples import found_in, touch

from morphtransformer import InputError
from morphtransformer.data.sources import open_source
from morphtransformer.data.sources.columns import Wanted
from morphtransformer.files import write_csv

pytestmark = pytest.mark.usefixtures("in_tmp")
KINDS = ["cat", "dog"] * 3


def table(path, header, row, count=6):
    touch(path)
    Path(path).write_text("\n".join([*filter(None, [header]), *(row(i, KINDS[i % 6]) for i in range(count))]) + "\n")
    return path


def files(pattern, count=6):
    paths = [pattern.format(i, kind=KINDS[i % 6]) for i in range(count)]
    touch(*paths)
    return {path: KINDS[i % 6] for i, path in enumerate(paths)}


@pytest.mark.parametrize(
    ("name", "pattern", "header", "row"),
    [
        ("t.csv", "d/train_images/im{}.jpg", "image_id,label", lambda i, k: f"im{i},{k}"),
        ("t.csv", "d/x/{}.JPG", "id,breed", lambda i, k: f"{i},{k}"),
        ("t.csv", "d/x/{:05}.png", "id_code,diagnosis", lambda i, k: f"{i},{k}"),
        ("t.csv", "d/x/1.2.{}.png", "", lambda i, k: f"1.2.{i};{k}"),
        ("t.csv", "d/x/im{}.png", "Bild,Tier", lambda i, k: f"im{i},{k}"),
        ("t.csv", "d/x/im{}.png", ",fname,animal", lambda i, k: f"{i},im{i}.png,{k}"),
        ("t.csv", "d/x/{}.png", "id,fname,label", lambda i, k: f"{5 - i},{i}.png,{k}"),
        ("t.csv", "d/{kind}/im{}.jpg", "lesion_id,image_id,dx,age", lambda i, k: f"h{i},im{i},{k},4{i}"),
        ("t.csv", "d/im{}.jpg", "filename, cat, dog", lambda i, k: f"im{i}.jpg, {1 - i % 2}, {i % 2}"),
        ("t.csv", "d/x/im{}.jpg", "image,cat,dog,UNK", lambda i, k: f"im{i},{1.0 - i % 2},{i % 2}.0,0.0"),
        ("t.csv", "d/im{}.jpg", "file,label_cat,label_dog", lambda i, k: f"im{i}.jpg,{k == 'cat'},{k == 'dog'}"),
        ("t.csv", "d/im{}.jpg", "file,cat,dog", lambda i, k: f"im{i}.jpg," + ("1,", ",1")[i % 2]),
        ("t.txt", "d/my photos/a {}.jpg", "", lambda i, k: f"my photos/a {i}.jpg  {k}"),
        ("t.txt", "d/x/im{}.jpg", "", lambda i, k: f"{k} x/im{i}.jpg"),
        ("t.txt", "d/x/im{}.jpg", "path label", lambda i, k: f"im{i} {k}"),
        ("t.csv", "d/train/im{}.jpg", "path,label", lambda i, k: f"C:\\Users\\me\\pets\\train\\im{i}.jpg,{k}"),
        ("t.csv", "d/x/im{}.jpg", "path,label", lambda i, k: f"d/x/im{i}.jpg,{k}"),
        ("t.csv", "d/x/im{}.png", "path,label", lambda i, k: f"../input/pets/x/im{i}.jpg,{k}"),
        ("t.csv", "d/im{}.jpg", "file,cat,dog,label", lambda i, k: f"im{i}.jpg,{1 - i % 2},{i % 2},0"),
        ("annotations/t.csv", "d/images/im{}.jpg", "file,label", lambda i, k: f"im{i}.jpg,{k}"),
        ("t.jsonl", "d/im{}.jpg", "", lambda i, k: json.dumps({"file_name": f"im{i}.jpg", "label": k})),
    ],
)
def test_every_row_finds_its_image_and_label(name, pattern, header, row):
    truth = files(pattern)
    assert found_in(table(f"d/{name}", header, row)) == {"train": truth}


def test_a_list_has_labels_of_several_words_or_a_column_of_splits():
    files("{}.jpg")
    assert set(found_in(table("a.txt", "", lambda i, k: f"{i}.jpg big {k}"))["train"].values()) == {
        "big cat",
        "big dog",
    }
    parts = found_in(table("b.txt", "", lambda i, k: f"{i}.jpg {k} {'train' if i < 4 else 'test'}"))
    assert parts["test"] == {"4.jpg": "cat", "5.jpg": "dog"}


def test_files_of_one_name_are_told_apart_by_split_or_label():
    train, test = files("train/{}.jpg"), files("test/{}.jpg")
    assert found_in(table("train.csv", "id,label", lambda i, k: f"{i},{k}")) == {"train": train}
    both = table("all.csv", "id,label,split", lambda i, k: f"{i % 6},{k},{('train', 'test')[i // 6]}", 12)
    assert found_in(both) == {"train": train, "test": test}
    with pytest.raises(InputError, match="could be"):
        open_source(table("labels.csv", "id,label", lambda i, k: f"{i},{k}"))
    touch(*(f"by/{kind}/{i}.jpg" for kind in ("cat", "dog") for i in range(3)))
    found = found_in(table("by/t.csv", "file,label", lambda i, k: f"{i // 2}.jpg,{k}"))["train"]
    assert len(found) == 6 and all(label in path for path, label in found.items())


@pytest.mark.parametrize("folder", ["", "train/"])
def test_a_missing_file_is_never_replaced_by_its_namesake(folder):
    files(folder + "{}.jpg"), files("test/{}.jpg"), touch(folder + "3.png")
    os.remove(folder + "3.jpg")
    found = found_in(table("train.csv", "file,label", lambda i, k: f"{i}.jpg,{k}"))["train"]
    assert [path for path in found if not os.path.exists(path)] == ["3.jpg"]


@pytest.mark.parametrize(("mark", "split"), [("", "test"), ("-1", "test"), ("?", "test"), ("", ""), ("-1", "")])
def test_rows_without_a_label_are_left_out_and_counted(mark, split, capsys):
    truth = files("{}.jpg")
    rows = lambda i, k: f"{i}.jpg,{k},{split and 'train'}" if i < 6 else f"{i}.jpg,{mark},{split}"  # noqa: E731
    assert found_in(table("t.csv", "path,label," + ("split" if split else "note"), rows, 9)) == {"train": truth}
    assert "Left out: 3 " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("file,cat,dog", lambda i, k: f"{i}.jpg,1,{i % 2}", "line 3 is marked as 'cat', 'dog'"),
        ("file,mole,wart", lambda i, k: f"{i}.jpg,{int(i == 0)},{int(i == 1)}", "4 rows.* in none of the classes"),
        ("file,cat,dog", lambda i, k: f"{i}.jpg,0.{i}1,0.5", "among 'file', 'cat', 'dog'"),
        ("file,a,b,c", lambda i, k: f"{i}.jpg,{1 - i % 2},{i % 2},{'0' if i else 'n/a'}", "line 2 has 'n/a' in 'c'"),
        ("file,split", lambda i, k: f"{i}.jpg,{('train', 'test')[i % 2]}", "are splits, not classes"),
        ("id,label", lambda i, k: f"gone{i},{k}", "none of the ids .* 'gone0'"),
        ("file,label,split", lambda i, k: f"{i}.jpg,{k * (i > 1)},train", "line 2 has no label"),
    ],
)
def test_unclear_tables_name_their_fault(header, row, message):
    files("{}.jpg")
    with pytest.raises(InputError, match=message):
        open_source(table("t.csv", header, row))


def test_a_one_hot_class_may_be_called_train_beside_a_split():
    files("{}.jpg")
    parts = found_in(table("t.csv", "file,bus,train", lambda i, k: f"{i}.jpg,{1 - i % 2},{i % 2}"))
    assert list(parts["train"].values()) == ["bus", "train"] * 3
    parts = found_in(table("t.csv", "file,a,b,is_valid", lambda i, k: f"{i}.jpg,{1 - i % 2},{i % 2},{int(i > 3)}"))
    assert parts["validation"] == {"4.jpg": "a", "5.jpg": "b"}


def test_predictions_train_from_any_folder(monkeypatch):
    touch("-photos/a.jpg", "-photos/b.jpg", "out/deep/p.csv", "elsewhere/x")
    rows = [("-photos/a.jpg", "=group", 0.9, False, 0.9, 0.1), ("-photos/b.jpg", "group", 0.8, True, 0.2, 0.8)]
    write_csv(Path("out/deep/p.csv"), ("path", "label", "confidence", "unfamiliar", "=group", "group"), rows)
    assert found_in("out/deep/p.csv") == {"train": {"-photos/a.jpg": "=group", "-photos/b.jpg": "group"}}
    monkeypatch.chdir("elsewhere")
    touch("-photos/a.jpg", "-photos/b.jpg")  # namesakes
    part = open_source("../out/deep/p.csv").parts["train"]
    assert os.path.samefile(part.images[0], "../-photos/a.jpg") and not part.groups


@pytest.mark.parametrize("rest", ["{kind},0.{i}1", "{number},{kind}", "48,40,{kind}"])
def test_without_a_header_the_label_is_the_one_column_that_could_be(rest):
    touch(*(f"{i}.jpg" for i in range(6)))
    rows = [f"{i}.jpg," + rest.format(i=i, number=i % 2, kind=("cat", "dog")[i % 2]) for i in range(6)]
    Path("t.csv").write_text("\n".join(rows))
    assert list(found_in("t.csv")["train"].values()) == ["cat", "dog"] * 3
    Path("t.csv").write_text("\n".join(f"{row},{'xyz'[i % 3]}" for i, row in enumerate(rows)))
    with pytest.raises(InputError, match="name them 'path' and 'label'"):
        open_source("t.csv")


def test_a_table_about_something_else_does_not_overrule_class_folders():
    paths = [f"{('cat', 'dog')[i % 2]}/{i}.jpg" for i in range(12)]
    touch(*(f"d/{path}" for path in paths))
    write_csv(Path("d/quality.csv"), ("path", "label"), zip(paths, ["sharp", "sharp", "blurred"] * 4, strict=True))
    with pytest.raises(InputError, match="could be the folders, or the labels of"):
        open_source("d")


def test_data_frames_and_parquet_tables():
    pandas = pytest.importorskip("pandas")
    truth = files("x/im{}.jpg")
    frame = pandas.DataFrame({"path": map(Path, truth), "label": pandas.Categorical(KINDS), "who": [1, 1, 2, 2, 3, 3]})
    parquet.write_table(pyarrow.table({"path": list(truth), "label": KINDS}), "t.parquet")
    by_id = pandas.get_dummies(pandas.Series(KINDS, [f"im{i}" for i in range(6)]))
    for data in (frame, frame[::-1], frame.set_index("path"), by_id, (frame.path, frame[["label"]]), "t.parquet"):
        assert found_in(data) == {"train": truth}
    frame["label"] = [0, 1, 0, 1, None, np.nan]
    part = open_source(frame, Wanted(frame.who)).parts["train"]
    assert (part.labels, part.groups) == (list("0101"), list("1122"))
    pictures = [Image.new("L", (4, 4), shade) for shade in range(6)]
    assert open_source(pandas.DataFrame({"img": pictures, "label": KINDS})).parts["train"].images == pictures


def test_a_table_in_the_folder_gives_the_labels(capsys):
    truth = files("d/batch1/{}.jpg") | files("d/batch2/{}.jpg")
    touch("d/batch2/new.jpg")
    table("d/metadata.csv", "file_name,animal", lambda i, k: f"batch{i // 6 + 1}/{i % 6}.jpg,{k}", 12)
    assert found_in("d") == {"train": truth}
    assert "Left out: 1 image that no table labels" in capsys.readouterr().err


def test_folders_as_roboflow_and_kaggle_give_them():
    truth = {"train": files("r/train/{}.jpg"), "validation": files("r/valid/{}.jpg")}
    for split in ("train", "valid"):
        table(f"r/{split}/_classes.csv", "filename, cat, dog", lambda i, k: f"{i}.jpg, {1 - i % 2}, {i % 2}")
    assert found_in("r") == truth
    truth = files("k/train_images/{}.jpg")
    files("k/test_images/{}.jpg")
    table("k/train.csv", "id,label", lambda i, k: f"{i},{k}")
    table("k/test.csv", "id", lambda i, k: f"{i}")
    table("k/sample_submission.csv", "id,label", lambda i, k: f"{i},cat")
    assert found_in("k") == {"train": truth}


@pytest.mark.parametrize(
    ("name", "header", "cell"),
    [
        ("metadata.csv", "file_name,text", lambda i, k: f"photo number {i}"),
        ("metadata.csv", "file_name,breed", lambda i, k: f"{k} breed {i % 4}"),
        ("labels.csv", "path,label", lambda i, k: i % 2),
        ("labels.csv", "path,label,confidence", lambda i, k: "cat,0.5"),
        ("metadata.csv", "file_name,camera", lambda i, k: i % 3),
        ("classes.csv", "id,label", lambda i, k: f"name {i}"),
        ("sizes.csv", "path,width,height", lambda i, k: "3,4"),
    ],
)
def test_other_tables_leave_class_folders_as_they_are(name, header, cell):
    truth = files("d/{kind}/{}.jpg", 12)
    table(f"d/{name}", header, lambda i, k: f"{k}/{i}.jpg,{cell(i, k)}", 12)
    assert found_in("d") == {"train": truth}


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("path,label", lambda i, k: f"{k}/{i}.jpg,{k if i else 'dog'}", r"0\.jpg 'dog', but its folder does not"),
        (
            "path,diagnosis",
            lambda i, k: f"{k}/{i}.jpg,{'ill' if i < 3 else 'well'}",
            "could be the folders, or the labels",
        ),
        ("path,label", lambda i, k: f"cat/0.jpg,{'ill' if i < 3 else 'well'}", "a second label"),
    ],
)
def test_a_table_that_contradicts_the_class_folders_is_refused(header, row, message):
    files("d/{kind}/{}.jpg")
    table("d/metadata.csv", header, row)
    with pytest.raises(InputError, match=message):
        open_source("d")


@pytest.mark.parametrize(
    ("name", "given", "remedy"),
    [
        ("a.zip", "a.zip", "unpack"),
        ("a.tar.gz", "a.tar.gz", "unpack"),
        ("d/a.zip", "d", "unpack"),
        ("a.XLSX", "a.XLSX", "CSV UTF-8"),
    ],
)
def test_archives_and_spreadsheets_get_their_remedy(name, given, remedy):
    touch(name)
    with pytest.raises(InputError, match=remedy):
        open_source(given)
