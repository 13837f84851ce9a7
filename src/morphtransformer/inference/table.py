"""Predictions as CSV, written as they come."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..data.reading import Unreadable, UnreadableError
from ..data.sources import unlabelled_images
from ..errors import InputError
from ..files import write_csv, write_rows
from ..progress import progress_bar
from .classifier import Classifier

_COLUMNS = ("path", "label", "confidence")


def _first_line(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(200).strip()


def write_predictions(classifier: Classifier, paths: Sequence[Path], out: Path | None) -> None:
    """To `out`, or else to standard output. Raises for the unreadable images once the others are written."""
    if out and out.exists() and _first_line(out) not in (b"", ",".join(_COLUMNS).encode()):
        raise InputError(f"--out {out} would overwrite a table that is not one of predictions; choose another name")
    images = unlabelled_images(paths, classifier.config.preprocessing.channels)
    failures: list[Unreadable] = []

    def rows() -> Iterator[tuple[str, str, float]]:
        with progress_bar(hidden=out is None and sys.stdout.isatty()) as bar:
            task = bar.add_task("Predicting", total=len(images))
            for names, probabilities, unreadable in classifier.stream(images):
                failures.extend(unreadable)
                bar.advance(task, len(names) + len(unreadable))
                for name, row in zip(names, probabilities, strict=True):
                    yield name, classifier.classes[row.argmax()], round(float(row.max()), 6)

    if out:
        write_csv(out, _COLUMNS, rows())
    else:
        write_rows(sys.stdout, _COLUMNS, rows())
    if failures:
        raise UnreadableError(failures)
