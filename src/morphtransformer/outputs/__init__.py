"""What `--out` may replace: only a file that the same command wrote, unchanged since, and only with a whole result."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError
from ..files import PARTIAL_SUFFIX
from .first_release import looks_written_by
from .receipts import keep_receipt, kept_receipt, receipt_for


def check_replaceable(path: Path, command: str) -> None:
    if not path.exists():
        return
    target, status = path.resolve(), path.stat()
    if not stat.S_ISREG(status.st_mode) or not status.st_mode & stat.S_IWUSR:
        raise InputError(f"{path} is not a file that may be written to; choose another --out")
    if not status.st_size:  # as mktemp leaves it
        return
    kept = kept_receipt(target)
    if not (kept == receipt_for(target, command) if kept else looks_written_by(target, command)):
        raise InputError(
            f"{command} would overwrite {path}, which it did not write or which has changed since;"
            " choose another --out, or remove that file"
        )


@contextmanager
def result_file(path: Path, command: str, *suffixes: str, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Checks `path` before the work, and gives a draft to write. It takes the place of `path` if all goes well."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"--out must be a {' or '.join(suffixes)} file, not {path}")
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"{command} would overwrite its own input {path}; choose another --out")
    check_replaceable(path, command)
    target = Path(os.path.realpath(path))  # a link stays a link
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{os.urandom(6).hex()}{PARTIAL_SUFFIX}{path.suffix}")
    try:
        yield draft
        check_replaceable(path, command)  # the work may have taken hours
        if target.exists():
            shutil.copymode(target, draft)
        receipt = receipt_for(draft, command)
        draft.replace(target)
        keep_receipt(target, receipt)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
