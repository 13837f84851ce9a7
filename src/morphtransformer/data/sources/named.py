"""Public data sets, by name."""

import contextlib
import socket
import sys
from http.client import HTTPException
from typing import Any

import numpy as np
from filelock import FileLock

from ...errors import InputError, one_line
from ..cache import data_folder
from ..collection import Source
from .arrays import labelled_images

_TORCHVISION = {
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "svhn": "SVHN",
    "fashion-mnist": "FashionMNIST",
    "mnist": "MNIST",
}
_OF_DIGITS = ("svhn", "mnist")
NAMES = ("digits", *_TORCHVISION)


def _digits() -> Source:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels = np.rint(digits.images * (255 / 16)).astype(np.uint8)
    return Source({"train": labelled_images(pixels, digits.target, "digits")})


def _fetch(name: str, part: str) -> Any:
    import torchvision

    load, folder = getattr(torchvision.datasets, _TORCHVISION[name]), data_folder()
    which = {"split": part} if name == "svhn" else {"train": part == "train"}
    with contextlib.suppress(RuntimeError):  # not downloaded yet
        return load(folder, **which)
    folder.mkdir(parents=True, exist_ok=True)
    patience = socket.getdefaulttimeout()
    socket.setdefaulttimeout(30)  # torchvision would wait for ever on a silent server
    try:
        with FileLock(folder / "download.lock"), contextlib.redirect_stdout(sys.stderr):
            return load(folder, download=True, **which)
    except (OSError, RuntimeError, HTTPException) as error:
        raise InputError(
            f"could not download {name} ({one_line(error)}); check the connection, or put its files in {folder}"
            " or in a folder named by MORPHTRANSFORMER_DATA"
        ) from None
    finally:
        socket.setdefaulttimeout(patience)


def read_named(name: str) -> Source:
    if name == "digits":
        return _digits()
    parts, names = {}, None
    for part in ("train", "test"):
        dataset = _fetch(name, part)
        names = None if name in _OF_DIGITS else dataset.classes
        labels = dataset.labels if name == "svhn" else dataset.targets  # torchvision has turned SVHN's 10 into 0
        parts[part] = labelled_images(dataset.data, labels, f"{name}:{part}", names)
        parts[part].images = np.ascontiguousarray(parts[part].images)
    return Source(parts, tuple(names or ()), flips=name not in _OF_DIGITS)
