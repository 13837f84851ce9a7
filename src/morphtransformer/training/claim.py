"""Keeping a run's folder from being overwritten, or written by two processes at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import InputError
from ..files import PARTIAL_SUFFIX
from ..inference.run_folder import CONFIG

_LOCK, _STARTING = ".lock", ".starting"


@contextmanager
def _locked(run: Path) -> Iterator[None]:
    try:
        with FileLock(run / _LOCK, timeout=0, thread_local=False):
            yield
    except Timeout:
        raise InputError(f"another process is training {run}; wait for it, or choose another --out") from None


def check_free(run: Path, resume: bool) -> None:
    """Writes nothing, so that a command that fails on its data leaves no folder behind."""
    if run.exists() and not run.is_dir():
        raise InputError(f"--out {run} is a file; give a new folder")
    if (run / _LOCK).exists():
        with _locked(run):
            pass
    if (run / CONFIG).exists():
        if not resume:
            raise InputError(f"{run} already holds a run; choose another --out, or go on with it using --resume")
    # The config is the last of a run's first files. Without it, what lies beside our mark is a false start.
    elif run.exists() and not (run / _STARTING).exists() and any(not p.name.startswith(".") for p in run.iterdir()):
        raise InputError(f"{run} is not empty, and has no {CONFIG}; choose a new folder for --out")


@contextmanager
def claimed(run: Path, is_new: bool) -> Iterator[None]:
    run.mkdir(parents=True, exist_ok=True)
    with _locked(run):
        if is_new and (run / CONFIG).exists():
            raise InputError(f"another process has just started {run}; choose another --out")
        for partial in run.glob(f".*{PARTIAL_SUFFIX}"):
            partial.unlink()
        if is_new:
            (run / _STARTING).touch()
        yield


def mark_started(run: Path) -> None:
    (run / _STARTING).unlink(missing_ok=True)
