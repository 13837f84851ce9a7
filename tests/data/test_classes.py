"""What becomes a class, and what does not."""

import json
import os

import imagecodecs
import numpy as np
import pyarrow
import pytest
import scipy.io
import torchvision
from PIL import Image, ImageDraw, ImageFilter
from pyarrow import parquet
from samples import SMALL, arrays, class_folders, found_in, photo, picture, save, touch
from torch.utils.data import ConcatDataset, Dataset, Subset

import morphtransformer as mt
from morphtransformer import InputError
from morphtransformer.data.labels import class_numbers, training_classes
from morphtransformer.data.sources import open_source, unlabelled_images
from morphtransformer.data.sources.columns import Wanted

pytestmark = pytest.mark.usefixtures("in_tmp")
CARDS = [f"{rank} of {suit}" for rank in "23456789JQKA" for suit in ("clubs", "hearts", "spades")]


def classes_of(labels):
    return training_classes(open_source((np.zeros((len(labels), 2, 2), np.uint8), labels)).parts["train"].labels)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["0", "1", "0.0", "1.0", "1.000e+00"], ["0", "1"]),
        ([0, 1, 2, -1], ["0", "1", "2"]),
        ([0, 1, -100], ["0", "1"]),
        (["cat", "dog", "-1", "unlabeled", None, float("nan")], ["cat", "dog"]),
        (["1", "2", "NA", "#N/A"], ["1", "2"]),
        ([[0, 1], [1, 0]], ["0", "1"]),
        *(
            (labels, labels)
            for labels in (
                ["-1", "1"],
                ["-2", "-1", "0", "1", "2"],
                ["-30", "0", "30"],
                ["EU", "NA", "none", "unknown"],
                ["0.5", "1.0", "1.1", "1.10"],
                ["a", "A", "A+", "A-", "007", "7"],
                ["dog", "hot dog", "train"],
                ["3+4", "4+3", "left to right", "right to left"],
                [*CARDS, "joker"],
                [str(number) for number in range(100)],
            )
        ),
    ],
)
def test_the_classes_of_labels(labels, classes):
    assert sorted(classes_of(labels * 3)) == sorted(classes)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["Cat", "cat", "dog"] * 3, "'Cat' and 'cat'"),
        (["sea lion", "sea_lion"] * 3, "spell them alike"),
        ([-1, 0, 1] * 3, "may be a class or may mean no label"),
        (np.arange(8) / 7, "measurements"),
        (np.repeat(np.arange(40) / 10, 9), "measurements"),
        (np.random.default_rng(0).integers(18, 90, 60), "measurements"),
        ([f"{i},5 mm" for i in range(9)], "measurements"),
        ([f"photo number {word}" for word in "abcdefghijkl"], "a label of its own"),
        (["scab", "rust", "scab rust"] * 3, "'scab rust' is several tags"),
        (["a", "b", "c", "d", "e", "f", "a|g"] * 3, "several tags"),
        (["clear road", "road clear", "haze"] * 3, "several tags"),
    ],
)
def test_labels_that_are_not_classes(labels, message):
    with pytest.raises(InputError, match=message):
        classes_of(labels)


def test_a_run_knows_its_classes_in_other_spellings_and_keeps_those_it_told_apart():
    assert class_numbers(["1.0", "Sea_Lion"], ["sea lion", "1"]).tolist() == [1, 0]
    assert class_numbers(["1.0", "1", "cat"], ["1", "1.0", "Cat", "cat"]).tolist() == [1, 0, 3]
    data = np.zeros((3, 2, 2)), [-1, 0, 1]
    assert open_source(data, Wanted(classes=("-1", "0", "1"))).parts["train"].labels == ["-1", "0", "1"]
    assert open_source(data, Wanted(classes=("0", "1"))).parts["train"].labels == ["0", "1"]


@pytest.mark.parametrize(
    ("folders", "parts"),
    [
        (["d/cat", "d/dog"], {"train": ["cat", "dog"]}),
        (["images/cat", "images/dog", "images/unlabeled"], {"train": ["cat", "dog"]}),
        (["pets/train/cat", "pets/test/cat"], {"train": ["cat"], "test": ["cat"]}),
        (["seg_train/seg_train/cat", "seg_test/seg_test/cat"], {"train": ["cat"], "test": ["cat"]}),
        (["train/cat", "train/dog", "test/test"], {"train": ["cat", "dog"]}),
        (["train/cat", "train/dog", "test/unknown"], {"train": ["cat", "dog"]}),
        (["cat/day1", "cat/day2"], {"train": ["cat", "cat"]}),
    ],
)
def test_folders_that_are_not_classes(folders, parts):
    touch(*(f"d/{folder}/a.jpg" for folder in folders))
    assert {name: list(part.values()) for name, part in found_in("d").items()} == parts


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["batch_1/cat", "batch_1/dog", "batch_2/cat", "batch_2/dog"], "batches of 'cat', 'dog'"),
        (["train/good", "test/good", "test/crack"], "only one class, 'good', while test also has 'crack'"),
        (["train", "test1"], "splits, not classes"),
        (["train", "test", "extra"], "splits, not classes"),
    ],
)
def test_batches_and_splits_are_not_classes(folders, message):
    touch(*(f"{folder}/a.jpg" for folder in folders))
    with pytest.raises(InputError, match=message):
        open_source(".")


def silhouette(seed, blur=0):
    image, corners = Image.new("L", (96, 96)), np.random.default_rng(seed).integers(20, 70, 8)
    ImageDraw.Draw(image).polygon(corners.tolist(), 255)
    return image.filter(ImageFilter.BoxBlur(blur))


def with_others(tmp_path, pattern, other, own=photo):
    """Photos, and beside each another picture."""
    places = [(kind, seed) for kind in ("cats", "dogs") for seed in range(2)]
    for kind, seed in places:
        save(tmp_path / "d" / kind / f"x{seed}.jpg", own(seed))
        save(tmp_path / "d" / pattern.format(kind, seed), other(seed))
    return {os.path.join("d", kind, f"x{seed}.jpg") for kind, seed in places}


NAMED_LIKE_MASKS = [
    "{}/x{}.png", "{}/x{}_mask.png", "{}/x{}_mask.jpg", "{}/Mask-x{}.tif", "{}/x{}_lesion.bmp", "{}/masks/x{}.png",
    "{}/GT/{}.png", "ground_truth/{}/x{}_mask.png", "{}_masks/x{}.png", "{}/imgMask{}.png",
    "labels/{}/x{}.png",
]  # fmt: skip


@pytest.mark.parametrize("pattern", NAMED_LIKE_MASKS)
def test_masks_are_left_out_and_counted(tmp_path, pattern, capsys):
    photos = with_others(tmp_path, pattern, lambda seed: silhouette(seed, blur=seed))
    assert set(open_source("d").parts["train"].images) == set(unlabelled_images("d", 3).images) == photos
    assert "Left out: 4 masks" in capsys.readouterr().err
    assert len(open_source("d", Wanted(format_1=True)).parts["train"]) == 8


@pytest.mark.parametrize("pattern", NAMED_LIKE_MASKS)
def test_photos_are_kept_whatever_they_are_called(tmp_path, pattern):
    with_others(tmp_path, pattern, lambda seed: photo(seed + 9))
    assert len(open_source("d").parts["train"]) == 8


@pytest.mark.parametrize("pattern", ["{}/x{}.png", "{}/x{}_turned.png", "mask/{}{}.png", "{}/other{}_mask.png"])
def test_silhouettes_are_data(tmp_path, pattern):
    with_others(tmp_path, pattern, silhouette, silhouette)
    assert len(open_source("d").parts["train"]) == 8


def test_a_small_object_on_white_is_a_photo(tmp_path):
    def on_white(seed):
        return Image.fromarray(np.pad(photo(seed, 16), ((40, 40), (40, 40), (0, 0)), constant_values=255))

    photos = with_others(tmp_path, "{}/x{}.png", silhouette, on_white)
    assert set(open_source("d").parts["train"].images) == photos


def test_a_class_of_silhouettes_may_be_called_mask(tmp_path):
    for seed, kind in enumerate(("hat", "mask", "sock")):
        save(tmp_path / "train" / kind / "1.png", silhouette(seed, blur=1))
    assert open_source(".").parts["train"].labels == ["hat", "mask", "sock"]


def test_a_class_of_flat_scans_may_be_called_label(tmp_path):
    with_others(tmp_path, "label/scan_{}{}.png", silhouette)
    assert open_source("d").parts["train"].labels.count("label") == 4


def shard(path, names=("cat", "dog"), labels=(0, 1)):
    touch(path)
    features = json.dumps({"info": {"features": {"label": {"names": names}}}})
    cells = [{"bytes": bytes(imagecodecs.png_encode(picture(0, 0)))}] * len(labels)
    parquet.write_table(pyarrow.table({"img": cells, "label": labels}, metadata={"huggingface": features}), path)


def test_a_picture_beside_parquet_shards_is_not_the_data():
    shard("d/data/train-00000-of-00002.parquet"), shard("d/data/train-00001-of-00002.parquet")
    shard("d/data/test-00000-of-00001.parquet", labels=(-1, -1)), touch("d/banner.png", "d/assets/a.png")
    assert {name: part.labels for name, part in open_source("d").parts.items()} == {"train": ["cat", "dog"] * 2}


@pytest.mark.parametrize(
    "paths",
    [
        ["full/train-0", "cropped/train-0"],
        ["v1/train/0000", "v2/train/0000"],
        ["a-train", "a-test", "b-train", "b-test"],
        ["pets", "other"],
    ],
)
def test_parquet_subsets_are_not_merged(paths):
    for path in paths:
        shard(f"d/{path}.parquet", ("oak", "elm") if path == "other" else ("cat", "dog"))
    with pytest.raises(InputError, match=r"several subsets|different classes"):
        open_source("d")


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("names", [np.array(["ox", "horse"], object), ["ox", "horse"]], ids=["cells", "padded"])
def test_a_mat_file_keeps_its_class_names(first, names):
    x, y = arrays(3)
    scipy.io.savemat("a.mat", {"images": np.moveaxis(x, 0, -1), "labels": y + float(first), "classNames": names})
    part = open_source("a.mat").parts["train"]
    assert part.labels == ["ox", "horse"] * 3 and np.array_equal(part.images, x)
    assert open_source("a.mat", Wanted(format_1=True)).parts["train"].labels == [str(n + first) for n in y]


def labels_in(dataset, **wanted):
    items = open_source(dataset, Wanted(**wanted)).parts["train"].images
    return [items[index].label for index in range(len(items))]


def test_joined_datasets_are_matched_by_their_class_names(tmp_path):
    one, other = (
        torchvision.datasets.ImageFolder(class_folders(tmp_path / kinds[0], kinds, count=1))
        for kinds in (("cat", "dog"), ("dog", "fox"))
    )
    assert labels_in(Subset(one + ConcatDataset([other, Subset(one, [0])]), [4, 3, 2, 1])) == [
        "cat",
        "fox",
        "dog",
        "dog",
    ]
    assert labels_in(one + other, format_1=True) == list("0101")


class Rows(Dataset):
    def __init__(self, labels, **attributes):
        self.given = labels
        vars(self).update(attributes)

    def __len__(self):
        return len(self.given)

    def __getitem__(self, index):
        return {"img": picture(0, index), "Label": self.given[index]}


@pytest.mark.parametrize(
    ("labels", "attributes", "run", "expected"),
    [
        ([0, 1, 2], {}, "", "abc"),
        ([0, 2], {}, "", "ac"),
        ([0, 1, 0], {}, "", "010"),
        ([0, 1, 0], {}, "abc", "aba"),
        ([0, 5], {}, "", "05"),
        ([2, 1, 0], {"targets": [3, 2, 1]}, "", "cba"),
        ([2, 1, 0], {"targets": [0, 1, 2]}, "", "210"),
    ],
)
def test_a_datasets_classes_name_only_the_labels_that_they_are_for(labels, attributes, run, expected):
    assert labels_in(Rows(labels, classes=list("abc"), **attributes), classes=tuple(run)) == list(expected)


def test_train_says_what_it_understood(tmp_path, capsys, no_report):
    for split, count, first in (("train", 5, 0), ("val", 2, 5), ("test", 3, 7)):
        class_folders(tmp_path / "d" / split, count=count, first_seed=first)
    save(tmp_path / "d/train/dog/0_mask.png", silhouette(0))
    mt.train("d", "run", epochs=1, model="morph_nano", architecture=SMALL)
    said = " ".join(capsys.readouterr().err.partition("Training morph")[0].split())
    assert "Left out: 1 mask " in said and "the 6 images of the test split" in said
    assert "own validation split. class training held-out cat 5 2 dog 5 2" in said
