"""Every source gives the same images the same labels."""

import io
import json
import os
import shutil
import unicodedata

import imagecodecs
import numpy as np
import pyarrow
import pytest
import scipy.io
import torch
import torchvision
from PIL import Image
from pyarrow import parquet
from samples import arrays, class_folders, picture, save

from morphtransformer import InputError
from morphtransformer.data import reading, store
from morphtransformer.data.sources import arrays as array_sources
from morphtransformer.settings import Settings
from morphtransformer.tasks.images.prepare import open_data, training_data


def prepare(source, holdout=None, **settings):
    chosen = Settings(holdout=holdout, **settings)
    return training_data(open_data(source, chosen), chosen, {})[0]


def contents(images, classes):
    return sorted(
        (pixels.tobytes(), classes[label])
        for pixels, label in zip(images.take(slice(None)).numpy(), images.targets, strict=True)
    )


def everything(source):
    data = prepare(source, 0)
    return contents(data.train, data.classes)


def expected(classes=("cat", "dog"), count=10):
    return sorted((picture(kind, seed).tobytes(), name) for kind, name in enumerate(classes) for seed in range(count))


def test_clutter_is_never_a_class(tmp_path):
    class_folders(tmp_path)
    for clutter in (".ipynb_checkpoints/a.png", "__MACOSX/cat/a.png", "cat/.hidden/a.png"):
        save(tmp_path / clutter, picture(2, 0))
    for clutter in ("cat/._0.png", "cat/Thumbs.db", "dog/README.md", "README", ".DS_Store", "notes/a.txt"):
        (tmp_path / clutter).parent.mkdir(exist_ok=True)
        (tmp_path / clutter).write_text("not an image")
    (tmp_path / "cat/0.png").rename(tmp_path / "cat/no extension")
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    assert everything(tmp_path) == expected()


def test_nested_folders_belong_to_their_class(tmp_path):
    class_folders(tmp_path, ("cat/day1", "dog/day1"))
    assert everything(tmp_path) == expected()


def test_a_class_may_be_called_train(tmp_path):
    assert everything(class_folders(tmp_path, ("car", "train"))) == expected(("car", "train"))


@pytest.mark.parametrize("held", ["val", "Valid", "VALIDATION", "Test"])
def test_split_folders_match_labels_by_name(tmp_path, held):
    class_folders(tmp_path / "Train", ("1", "2", "10"))
    save(tmp_path / held / "10/a.png", picture(2, 99))
    data = prepare(tmp_path)
    assert data.classes == ("1", "2", "10") and len(data.train) == 30
    assert contents(data.held_out, data.classes) == [(picture(2, 99).tobytes(), "10")]
    save(tmp_path / held / "bird/a.png", picture(0, 99))
    with pytest.raises(InputError, match="unknown class 'bird'"):
        prepare(tmp_path)


def test_the_test_split_is_left_alone_when_there_is_another(tmp_path):
    for split, first, count in (("train", 0, 10), ("val", 10, 3), ("test", 20, 4)):
        class_folders(tmp_path / split, count=count, first_seed=first)
    splits = [prepare(tmp_path, holdout).split for holdout in (None, 0, 0.2)]
    assert [(split.train_count, split.held_out_count) for split in splits] == [(20, 6), (26, 0), (16, 4)]


def test_accents_in_either_spelling_are_one_class(tmp_path):
    class_folders(tmp_path / "train", ("café", "thé"))
    class_folders(tmp_path / "test", (unicodedata.normalize("NFD", "café"),), first_seed=10)
    assert set(prepare(tmp_path).held_out.targets) == {0}


def test_all_unreadable_files_are_named(tmp_path):
    for split in ("train", "test"):
        class_folders(tmp_path / split)
    (tmp_path / "train/cat/3.png").write_bytes(b"")
    (tmp_path / "test/dog/4.png").write_bytes((tmp_path / "test/dog/4.png").read_bytes()[:200])
    with pytest.raises(InputError, match=r"(?s)2 images.*cat.3\.png: the file is empty.*dog.4\.png: damaged"):
        prepare(tmp_path)


def test_one_class_is_refused(tmp_path):
    with pytest.raises(InputError, match="only one class"):
        prepare(class_folders(tmp_path, ("cat",)))


def test_one_colour_or_deep_image_among_many_loses_nothing(tmp_path):
    for number in range(200):
        save(tmp_path / "ab"[number % 2] / f"{number:03}.png", picture(0, number)[..., 0])
    deep = picture(0, 0).astype(np.uint16) * 200 + 1
    (tmp_path / "a/002.png").write_bytes(imagecodecs.png_encode(deep))
    np.testing.assert_allclose(prepare(tmp_path, 0).train.take(np.array([1]))[0] * 65535, deep, atol=0.01)


ROWS = [(f"{name}/{seed}.png", name) for name in ("NA", "007") for seed in range(10)]
CLEAN = "path,label\n" + "".join(f"{path},{label}\n" for path, label in ROWS)
TABLES = {
    "clean": CLEAN,
    "semicolons, a BOM and CRLF": "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
    "tabs and another header": CLEAN.replace("path,label", "File Name,CLASS").replace(",", "\t"),
    "title and blank rows": "My pets, 2026\n\n,\n" + CLEAN.replace("5.png,NA\n", "5.png,NA\n,\n\n"),
    "backslashes and spaces": CLEAN.replace("/", "\\").replace(",", " , "),
    "no header": CLEAN.partition("\n")[2],
    "an unknown header": CLEAN.replace("path,label", "Bild,Tier"),
    "more columns, in another order": "id,label,path\n"
    + "".join(f'1,"{label}",{path}\n' for path, label in ROWS[::-1]),
    "a row twice": CLEAN + "NA/0.png,NA\n",
}


@pytest.mark.parametrize("kind", TABLES)
def test_label_tables(tmp_path, kind):
    class_folders(tmp_path, ("NA", "007"))
    (tmp_path / "labels.csv").write_bytes(TABLES[kind].encode())
    assert everything(tmp_path / "labels.csv") == expected(("NA", "007"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "NA/0.png,\n", "line 22 has no label"),
        (CLEAN + "NA/0.png,007\n", "line 22 .* second label"),
        (CLEAN + "NA/a.png,Na\n", "labels 'NA' and 'Na'"),
        (CLEAN.replace("5.png,NA", '5.png,"NA'), "close the quotation mark"),
        (CLEAN + "NA/a.png,a,b\n", "line 22 has more cells"),
        (CLEAN + "NA/gone.png,NA\n", "gone.png: No such file"),
        ("a,b,c\nNA/0.png,1,2\n", "name them 'path' and 'label'"),
        (CLEAN + "NA/é.png,NA\n", "not UTF-8"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, content, message):
    class_folders(tmp_path, ("NA", "007"))
    (tmp_path / "labels.csv").write_bytes(content.encode("latin-1"))
    with pytest.raises(InputError, match=message):
        prepare(tmp_path / "labels.csv")


def test_arrays_datasets_npz_and_parquet_agree(tmp_path, monkeypatch):
    monkeypatch.setattr(array_sources, "IN_MEMORY_BYTES", 1000)
    x, y = arrays()
    truth = sorted((image.tobytes(), str(label)) for image, label in zip(x, y, strict=True))
    np.savez_compressed(tmp_path / "a.npz", images=x, labels=y[:, None].astype(float))
    tensors = torch.tensor(x).permute(0, 3, 1, 2), torch.tensor(y)
    pictures = [Image.fromarray(image) for image in x]
    for source in (
        (x, y),
        tensors,
        torch.utils.data.TensorDataset(*tensors),
        (tuple(pictures), tuple(y)),
        tmp_path / "a.npz",
    ):
        assert everything(source) == truth

    (tmp_path / "hub/data").mkdir(parents=True)
    features = {"info": {"features": {"label": {"names": ["0", "1"][::-1]}}}}
    for name, rows in (("train-0", slice(9)), ("train-1", slice(9, 20)), ("test-0", slice(20, 24))):
        cells = [{"bytes": bytes(imagecodecs.png_encode(image)), "path": None} for image in x[rows]]
        table = pyarrow.table({"image": cells, "label": 1 - y[rows]}, metadata={"huggingface": json.dumps(features)})
        parquet.write_table(table, tmp_path / f"hub/data/{name}.parquet")
    shutil.copy(tmp_path / "hub/data/test-0.parquet", tmp_path / "hub/data/extra-0.parquet")
    data = prepare(tmp_path / "hub")
    assert len(data.held_out) == 4
    assert sorted(contents(data.train, data.classes) + contents(data.held_out, data.classes)) == truth


def test_a_dataset_keeps_its_class_names(tmp_path):
    dataset = torchvision.datasets.ImageFolder(class_folders(tmp_path))
    assert everything(torch.utils.data.Subset(dataset, range(20))) == expected()


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", images=arrays()[0], labels=np.array([{}] * 24))
    with pytest.raises(InputError, match="cannot read"):
        prepare(tmp_path / "a.npz")


def test_svhn_label_ten_is_zero(tmp_path, monkeypatch):
    x, y = arrays(size=(32, 32))
    monkeypatch.setenv("MORPHTRANSFORMER_DATA", str(tmp_path))
    monkeypatch.setattr(torchvision.datasets.SVHN, "_check_integrity", lambda _: True)
    for split in ("train", "test"):
        scipy.io.savemat(
            tmp_path / f"{split}_32x32.mat", {"X": np.moveaxis(x, 0, -1), "y": np.where(y, y, 10)[:, None]}
        )
    truth = sorted((image.tobytes(), str(label)) for image, label in zip(x, y, strict=True))
    assert everything("svhn") == everything(tmp_path / "train_32x32.mat") == truth
    assert not prepare("svhn").flips


def test_a_failed_download_names_the_remedy(monkeypatch):
    def offline(_):
        raise OSError("no route\nto host")

    monkeypatch.setattr(torchvision.datasets.CIFAR10, "download", offline)
    with pytest.raises(InputError, match=r"could not download cifar10 \(no route to host\); check the connection"):
        prepare("cifar10")


def test_the_cache_is_reused_until_a_file_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(reading, "_WORTH_FORKING", 0)
    monkeypatch.setenv("MORPHTRANSFORMER_DATA", str(tmp_path / "cache"))
    root = class_folders(tmp_path / "pets")
    assert everything(root) == expected()
    with monkeypatch.context() as patch:
        patch.setattr(store, "read_chunks", None)
        assert everything(root) == expected()
    before = (root / "cat/0.png").stat()
    Image.fromarray(picture(2, 0)).save(buffer := io.BytesIO(), "PNG")
    (root / "cat/0.png").write_bytes(buffer.getvalue())
    os.utime(root / "cat/0.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (picture(2, 0).tobytes(), "cat") in everything(root)
    assert len(list((tmp_path / "cache/decoded").glob("*.lossless"))) == 1


def test_copies_stay_on_one_side(tmp_path):
    class_folders(tmp_path)
    shutil.copytree(tmp_path / "cat", tmp_path / "cat/again")
    data = prepare(tmp_path)
    assert len(data.held_out) == 6  # two pairs of cats, and two dogs
    assert not set(contents(data.train, data.classes)) & set(contents(data.held_out, data.classes))


def test_a_label_that_looks_like_a_file_name_loses_no_row(tmp_path):
    class_folders(tmp_path, ("E.coli", "yeast"))
    rows = "".join(f"{name},{name}/{seed}.png\n" for name in ("E.coli", "yeast") for seed in range(10))
    (tmp_path / "a.csv").write_text("Plates\nspecies,fname\n" + rows)
    assert everything(tmp_path / "a.csv") == expected(("E.coli", "yeast"))


def test_splits_without_class_folders_are_not_classes(tmp_path):
    with pytest.raises(InputError, match="no class folders"):
        prepare(class_folders(tmp_path, ("train", "test")))
