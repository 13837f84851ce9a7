"""The folder that holds downloads and decoded images."""

import math
import os
import tempfile
from pathlib import Path
from typing import IO

import numpy as np
import platformdirs

IN_MEMORY_BYTES = 32 << 20  # anything larger goes to a file that is mapped into memory


def data_folder() -> Path:
    return Path(os.environ.get("MORPHTRANSFORMER_DATA") or platformdirs.user_cache_dir("morphtransformer")).expanduser()


def decoded_folder() -> Path:
    """Readable by its owner alone, since it holds copies of their images."""
    folder = data_folder() / "decoded"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def scratch_file(size: int) -> IO[bytes]:
    """A file that vanishes when it is closed. The system's temporary folder is often itself in memory."""
    return tempfile.TemporaryFile(dir=decoded_folder() if size > IN_MEMORY_BYTES else None)


def scratch_array(shape: tuple[int, ...], dtype: type | str) -> np.ndarray:
    """Zeros that take none of the process's own memory if they are many."""
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) <= IN_MEMORY_BYTES // 8:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile(dir=decoded_folder()) as file:
        file.truncate(size)
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))
