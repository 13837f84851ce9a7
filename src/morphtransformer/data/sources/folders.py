"""Folders of class folders, with or without a level of train, validation and test folders."""

import os
import re
from os.path import join
from pathlib import Path

from ...errors import InputError, listed
from ...progress import say
from ..collection import Collection, Source, plain, say_left_out, split_in, split_named, splits_named
from ..labels import class_name
from .listing import below, by_folder

_WRAPPERS = ("images", "image", "imgs", "img", "photos", "data", "dataset")
_BATCH = re.compile(r"(batch|chunk|shard|fold)\d+")


def _inner(root: str, images: list[str]) -> dict[str, list[str]]:
    return {name: inside for name, inside in by_folder(root, images).items() if name}


def _say_loose(root: str, images: list[str]) -> None:
    say_left_out(len(by_folder(root, images).get("", ())), "image", f"directly in {root}, and so of no class")


def _unwrapped(root: str, images: list[str]) -> tuple[str, list[str]]:
    """Past a lone folder that is no class, such as the second `pets` that unpacking `pets.zip` leaves."""
    if len(folders := _inner(root, images)) == 1:
        ((name, inside),) = folders.items()
        names = _inner(join(root, name), inside)
        is_split = len(splits_named(names)) > 1 and all(_inner(join(root, name, each), names[each]) for each in names)
        if names and (is_split or plain(name) in (*_WRAPPERS, plain(Path(root).resolve().name))):
            _say_loose(root, images)
            return _unwrapped(join(root, name), inside)
    return root, images


def _refuse_other_folders(root: str, folders: dict[str, list[str]]) -> None:
    splits = {name: split for name in folders if (split := split_in(name))}
    if "train" in splits.values() and len(set(splits.values())) > 1 and 2 * len(splits) >= len(folders):
        raise InputError(
            f"{listed(splits)} in {root} look like splits, not classes; name them 'train' and 'test', with class"
            " folders inside, or give a table of paths and labels"
        )
    if len(folders) > 1 and all(_BATCH.fullmatch(plain(name)) for name in folders):
        shared = set.intersection(*(set(_inner(join(root, name), inside)) for name, inside in folders.items()))
        if len(shared) > 1:
            raise InputError(
                f"{listed(folders, 3)} in {root} look like batches of {listed(sorted(shared), 3)}, not classes;"
                " merge them, give one of them, or give a table of paths and labels"
            )


def _class_folders(root: str, images: list[str], format_1: bool) -> Collection:
    if not format_1:
        root, images = _unwrapped(root, images)
        _refuse_other_folders(root, _inner(root, images))
    found, folders = Collection([], [], os.path.realpath(root)), _inner(root, images)
    for name, inside in folders.items():
        found.images += inside
        found.labels += [class_name(name)] * len(inside)
    if not found.images:
        raise InputError(
            f"{root} has no class folders with images; put each class's images in a folder of its own,"
            " or give a table of paths and labels"
        )
    if empty := sorted(each.name for each in Path(root).glob("[!._]*") if each.name not in folders and each.is_dir()):
        say(f"Not classes, since they have no images to learn from: {listed(empty)} in {root}.")
    _say_loose(root, images)
    return found


def _split_inside_classes(images: Collection, root: str) -> Source:
    """For `cat/train` beside `cat/test`, at any depth."""
    of_folder = {
        folder: next(filter(None, map(split_named, below(root, folder).split(os.sep)[1:])), "")
        for folder in set(map(os.path.dirname, images.images))
    }
    splits = [of_folder[os.path.dirname(path)] for path in images.images]
    if "train" not in splits or not {"validation", "test"} & set(splits):
        return Source({"train": images})
    if unsplit := splits.count(""):
        say(f"{unsplit:,} images are in no train, validation or test folder, and are trained on.")
    return images.divided([split or "train" for split in splits])


def _has_classes(split: str, images: list[str], format_1: bool) -> bool:
    """`test/test` and `test/images` only hold the images that have no label."""
    folders = _inner(split, images)
    if len(folders) == 1 and not format_1:
        ((name, inside),) = folders.items()
        if name in (os.path.basename(split), "images"):
            return bool(_inner(join(split, name), inside))
    return bool(folders)


def _split_folders(root: str, folders: dict[str, list[str]], format_1: bool) -> dict[str, str]:
    """The name of each split's folder. Empty if the folders are classes. A class may be called "train", too."""
    by_name = splits_named(folders, format_1)
    named = [name for name in folders if name in by_name]
    labelled = [name for name in named if _has_classes(join(root, name), folders[name], format_1)]
    splits = {by_name[name]: name for name in labelled}
    others = [name for name in folders if name not in named]
    if len(named) > 1 and not labelled and not others:
        raise InputError(f"the splits in {root} have no class folders; add them, or give a table of paths and labels")
    if len(splits) < len(labelled):
        raise InputError(f"{listed(labelled)} in {root} name the same split twice; keep one")
    if others and len(named) == 1 and labelled:
        raise InputError(
            f"{join(root, labelled[0])} could be a split or a class beside {listed(others)};"
            " give that folder itself if it is a split, or rename it if it is a class"
        )
    for name, inside in folders.items():
        if splits and name not in labelled:
            say(f"Left out: {join(root, name)} ({len(inside):,} images), which is not a split with class folders.")
    return splits


def read_folder(root: str, images: list[str], format_1: bool = False) -> Source:
    """`images` are those under `root`."""
    if not format_1:
        root, images = _unwrapped(root, images)
    folders = _inner(root, images)
    if splits := _split_folders(root, folders, format_1):
        _say_loose(root, images)
        return Source(
            {split: _class_folders(join(root, name), folders[name], format_1) for split, name in splits.items()}
        )
    found = _class_folders(root, images, format_1)
    return Source({"train": found}) if format_1 else _split_inside_classes(found, root)
