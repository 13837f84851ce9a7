"""A receipt says which command wrote a file, and what it wrote. A table has no room for one among its rows."""

import contextlib
import hashlib
import os
import sys
from pathlib import Path

from ..files import write_atomically

_ATTRIBUTE = "user.morphtransformer"


def _beside(path: Path) -> Path:
    """Where there are no extended attributes."""
    return path.with_name(f".{path.name}.receipt")


def receipt_for(path: Path, command: str) -> bytes:
    with path.open("rb") as file:
        return f"morphtransformer {command} {hashlib.file_digest(file, 'sha256').hexdigest()}".encode()


def keep_receipt(path: Path, receipt: bytes) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return os.setxattr(path, _ATTRIBUTE, receipt)
    write_atomically(_beside(path), receipt)


def kept_receipt(path: Path) -> bytes | None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return os.getxattr(path, _ATTRIBUTE)
    return _beside(path).read_bytes() if _beside(path).is_file() else None
