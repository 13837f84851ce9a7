"""What every reader of scenes gives, and what they share."""

import importlib
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError

MAX_VALUES = 4_000_000_000


class Layers(NamedTuple):
    values: np.ndarray  # perhaps masked
    nodata: float | None = None  # the file's own tag
    bands_last: bool = False  # for certain; a plain array does not say
    place: dict[str, Any] | None = None  # on the ground, as rasterio's keywords


def extra(module: str, need: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"{need} needs the scenes extra; run: pip install rasterio h5py") from None


def check_size(path: Path, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_VALUES:
        raise InputError(f"{path} is {list(shape)}, past the limit of {MAX_VALUES:,} values; cut it into parts")
