"""Folders of class folders, with or without a level of train, validation and test folders."""

import os
from collections.abc import Iterator
from pathlib import Path

from ...errors import InputError, listed
from ...progress import say
from ..collection import Collection, Source, split_named, splits_named
from ..decode import IMAGE_SIGNATURE
from ..labels import class_name

# Some of these cannot be read. They are images all the same, so they are reported and not passed over.
_IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".pgm", ".ppm", ".pbm",
    ".jp2", ".avif", ".heic", ".heif", ".jxl",
)  # fmt: skip
_SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"}


def _visible(folder: str | Path) -> tuple[list[str], list[str]]:
    """The paths of a folder's files and of its folders."""
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_NAMES:
                (folders if entry.is_dir() else files).append(entry.path)
    return sorted(files), sorted(folders)


def _is_image(path: str) -> bool:
    if path.lower().endswith(_IMAGE_SUFFIXES):
        return True
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return IMAGE_SIGNATURE.match(file.read(16)) is not None


def images_under(folder: str | Path, above: tuple[str, ...] = ()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real not in above:  # a link back up would never end
        files, folders = _visible(folder)
        yield from filter(_is_image, files)
        for inner in folders:
            yield from images_under(inner, (*above, real))


def _image_folders(folder: str | Path) -> list[str]:
    return [inner for inner in _visible(folder)[1] if any(images_under(inner, (os.path.realpath(folder),)))]


def _class_folders(root: str | Path) -> Collection:
    files, folders = _visible(root)
    found = Collection([], [], os.path.realpath(root))
    for folder in folders:
        images = list(images_under(folder, (found.origin,)))
        found.images += images
        found.labels += [class_name(os.path.basename(folder))] * len(images)
        if not images:
            say(f"{folder} has no images, so it is not a class.")
    if not found.images:
        raise InputError(f"{root} has no class folders with images; put each class's images in a folder of its own")
    if loose := sum(map(_is_image, files)):
        say(f"{loose} images directly in {root} have no class and are left out.")
    return found


def _split_inside_classes(images: Collection, root: Path) -> Source:
    """For `cat/train` beside `cat/test`, at any depth."""
    by_folder = {
        folder: next(filter(None, map(split_named, Path(folder).relative_to(root).parts[1:])), "")
        for folder in set(map(os.path.dirname, images.images))
    }
    splits = [by_folder[os.path.dirname(path)] for path in images.images]
    if "train" not in splits or not {"validation", "test"} & set(splits):
        return Source({"train": images})
    if unsplit := splits.count(""):
        say(f"{unsplit:,} images are in no train, validation or test folder, and are trained on.")
    return images.divided([split or "train" for split in splits])


def _split_folders(root: Path, usual_only: bool) -> dict[str, str]:
    """Empty if the folders are classes. A class may be called "train", too."""
    folders = _image_folders(root)
    by_name = splits_named(map(os.path.basename, folders), usual_only)
    named = [folder for folder in folders if os.path.basename(folder) in by_name]
    labelled = [folder for folder in named if _image_folders(folder)]
    splits = {by_name[os.path.basename(folder)]: folder for folder in labelled}
    others = [folder for folder in folders if folder not in named]
    if len(named) > 1 and not labelled and not others:
        raise InputError(f"the splits in {root} have no class folders; add them, or give a table of paths and labels")
    if len(splits) < len(labelled):
        raise InputError(f"{listed(labelled)} name the same split twice; keep one")
    if others and len(named) == 1 and labelled:
        raise InputError(
            f"{labelled[0]} could be a split or a class beside {listed([os.path.basename(o) for o in others])};"
            " give that folder itself if it is a split, or rename it if it is a class"
        )
    for folder in folders:
        if splits and folder not in labelled:
            say(f"{folder} is not a split with class folders, and is left out.")
    return splits


def read_folder(root: Path, usual_only: bool = False) -> Source:
    if splits := _split_folders(root, usual_only):
        return Source({name: _class_folders(folder) for name, folder in splits.items()})
    images = _class_folders(root)
    return Source({"train": images}) if usual_only else _split_inside_classes(images, root)
