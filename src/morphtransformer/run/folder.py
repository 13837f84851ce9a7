"""A run's folder. Reading it never unpickles or runs anything."""

import csv
import functools
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from torch import Tensor, nn

from ..data.splits import TrainingData
from ..errors import InputError, one_line
from ..files import PARTIAL_SUFFIX, atomic_file, write_csv, write_json
from .config import FORMAT_VERSION, RunConfig
from .migration import migrated
from .tensors import parameter_limit, read_tensors, write_tensors

CONFIG, WEIGHTS, CHECKPOINT = "config.json", "model.safetensors", "checkpoint.safetensors"
HISTORY, METRICS, SPLIT, REPORT = "history.csv", "metrics.json", "split.csv", "report.html"
SEEN, TRAIN_MASK, TEST_MASK, LABELS = "seen.npy", "train_mask.npy", "test_mask.npy", "labels.npy"  # a task's
CONFIDENCE, SUSPECTS = "confidence.safetensors", "suspects.csv"
HISTORY_COLUMNS = ("epoch", "seconds", "train_loss", "train_accuracy", "held_out_loss", "held_out_accuracy")
_LOCK, _STARTING = ".lock", ".starting"
_SPARE_PARAMETERS = 1 << 26  # timm builds a backbone's classifier, and then drops it
_DAMAGE = (
    ValueError,
    KeyError,
    TypeError,
    AttributeError,
    EOFError,
    OverflowError,
    RuntimeError,
    csv.Error,
    SafetensorError,
)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever a damaged file raises into one message."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path} is missing; restore it from a copy, or train again") from None
    except _DAMAGE as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else one_line(error)[:200]
        raise InputError(f"{path} is damaged ({reason}); restore it from a copy, or train again") from None


class Listing(NamedTuple):
    """The columns of `split.csv`, in the order of the source."""

    numbers: np.ndarray
    paths: tuple[str, ...]
    is_held: np.ndarray
    digests: np.ndarray
    groups: np.ndarray
    has_twin: np.ndarray


def _split_rows(data: TrainingData) -> Iterator[tuple[object, ...]]:
    sides = ("train", data.train, np.zeros(len(data.train), bool)), ("held-out", data.held_out, data.twins)
    for part, examples, twins in sides:
        for i, number in enumerate(examples.numbers.tolist()):
            label, digest = examples.classes[examples.targets[i]], f"0x{examples.digests[i]:016x}"
            yield examples.name(i), label, part, digest, examples.groups[i], int(twins[i]), number


def _split_row(row: dict[str, str]) -> tuple[Any, ...]:
    """Format 1 has only the first four columns."""
    if row["part"] not in ("train", "held-out"):
        raise ValueError(f"a row has the part {row['part']!r}")
    number, group, twin = (int(row.get(name, 0)) for name in ("number", "group", "twin"))
    return number, row["path"], row["part"] == "held-out", int(row["digest"], 16), group, twin == 1


class Run:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()

    def __str__(self) -> str:
        return str(self.path)

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with FileLock(self.path / _LOCK, timeout=0, thread_local=False):
                yield
        except Timeout:
            raise InputError(f"another process is training {self}; wait for it, or choose another --out") from None

    def check_free(self, resume: bool) -> bool:
        """Whether there is a run to resume. Writes nothing, so that a command that fails leaves no folder behind."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--out {self} is a file; give a new folder")
        if self.has(_LOCK):
            with self._locked():
                pass
        if self.has(CONFIG) and not resume:
            raise InputError(f"{self} already holds a run; choose another --out, or go on with it using --resume")
        # The config is the last of a run's first files. Without it, what lies beside our mark is a false start.
        if not (self.has(CONFIG) or self.has(_STARTING)) and any(self.path.glob("[!.]*")):
            raise InputError(f"{self} is not empty, and has no {CONFIG}; choose a new folder for --out")
        return self.has(CONFIG)

    @contextmanager
    def claimed(self, is_new: bool) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        with self._locked():
            if is_new and self.has(CONFIG):
                raise InputError(f"another process has just started {self}; choose another --out")
            for partial in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                partial.unlink()
            if is_new:
                (self.path / _STARTING).touch()
            yield

    @functools.cached_property
    def config(self) -> RunConfig:
        if not (path := self.path / CONFIG).is_file():
            raise InputError(f"{self} is not a run: it has no {CONFIG}; give the folder that train's --out made")
        with reading(path):
            values = json.loads(path.read_text(encoding="utf-8-sig"))
            if type(version := values.pop("format_version")) is not int or version < 1:
                raise ValueError(f"format_version must be a whole number from 1, not {version!r}")
            if version <= FORMAT_VERSION:
                return RunConfig.from_json(migrated(values, version))
        raise InputError(
            f"{path} has format_version {version}, newer than this release's {FORMAT_VERSION}; upgrade morphtransformer"
        )

    def begin(self, config: RunConfig, data: TrainingData, arrays: Mapping[str, np.ndarray]) -> None:
        """Writes the files that never change. The config goes last, since it makes the folder a run."""
        for name, array in arrays.items():
            with atomic_file(self.path / name) as file:
                np.save(file, array)
        write_csv(self.path / SPLIT, ("path", "label", "part", "digest", "group", "twin", "number"), _split_rows(data))
        write_json(self.path / CONFIG, config.as_json())
        (self.path / _STARTING).unlink(missing_ok=True)

    def array(self, name: str) -> np.ndarray:
        with reading(self.path / name):
            return np.load(self.path / name, allow_pickle=False)

    def _rows(self, name: str) -> Iterator[dict[str, str]]:
        with (self.path / name).open(newline="", encoding="utf-8-sig") as file:
            delimiter = ";" if ";" in file.readline() else ","  # as a spreadsheet in much of Europe saves it again
            file.seek(0)
            yield from (row for row in csv.DictReader(file, delimiter=delimiter) if any(row.values()))

    @functools.cached_property
    def listing(self) -> Listing:
        split = self.config.split
        with reading(self.path / SPLIT):
            rows = sorted(map(_split_row, self._rows(SPLIT)))
            numbers, paths, is_held, digests, groups, has_twin = zip(*rows, strict=True)
            if (is_held.count(False), is_held.count(True)) != (split.train_count, split.held_out_count):
                raise ValueError(f"its rows are not the split.train_count and split.held_out_count of {CONFIG}")
            return Listing(
                np.array(numbers),
                paths,
                np.array(is_held),
                np.array(digests, "<u8"),
                np.array(groups),
                np.array(has_twin),
            )

    def tensors(self, name: str) -> tuple[dict[str, Tensor], Any]:
        with reading(self.path / name):
            return read_tensors(self.path / name)

    def save(self, checkpoint: Mapping[str, Tensor], notes: dict[str, Any], weights: Mapping[str, Tensor]) -> None:
        """The checkpoint is whole in itself, and goes first: the other two files are only views of it."""
        write_tensors(self.path / CHECKPOINT, checkpoint, notes)
        write_tensors(self.path / WEIGHTS, weights)
        write_csv(self.path / HISTORY, HISTORY_COLUMNS, notes["history"])

    def model(self, weights: Mapping[str, Tensor] | None = None) -> nn.Module:
        """With the saved weights, unless others are given. They bound what the config may ask to be built."""
        config, weights = self.config, weights or self.tensors(WEIGHTS)[0]
        try:
            with parameter_limit(sum(map(Tensor.numel, weights.values())) + _SPARE_PARAMETERS):
                with torch.random.fork_rng(devices=[]):
                    model = config.build_model()
                model.load_state_dict(weights)
        except (MemoryError, RuntimeError, InputError) as error:
            raise InputError(
                f"{self.path / CONFIG} does not fit {WEIGHTS} in its model, architecture, classes or preprocessing"
                f" ({one_line(error)[:200]}); restore both from a copy"
            ) from None
        return model

    def history(self) -> list[dict[str, float | None]]:
        with reading(self.path / HISTORY):
            return [{name: float(cell) if cell else None for name, cell in row.items()} for row in self._rows(HISTORY)]

    def metrics(self) -> dict[str, Any]:
        if not self.has(METRICS):
            raise InputError(f"{self} has not finished training; finish it with train --resume")
        with reading(self.path / METRICS):
            metrics = json.loads((self.path / METRICS).read_text(encoding="utf-8-sig"))
            return metrics | {name: metrics[name] for name in ("accuracy", "epochs", "train_seconds", "parameters")}

    def finish(self, metrics: dict[str, Any]) -> None:
        write_json(self.path / METRICS, metrics)
