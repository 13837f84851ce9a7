"""The files of a run. Reading them never unpickles or runs anything."""

import csv
import dataclasses
import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ..data.image_set import ImageSet
from ..data.preprocessing import Preprocessing
from ..data.splits import Split
from ..errors import InputError, one_line
from ..files import write_atomically, write_csv, write_json
from ..models import Architecture, ModelSpec

FORMAT_VERSION = 1
CONFIG, WEIGHTS, CHECKPOINT = "config.json", "model.safetensors", "checkpoint.safetensors"
HISTORY, METRICS, SPLIT, REPORT = "history.csv", "metrics.json", "split.csv", "report.html"
TRAIN_MASK, TEST_MASK, LABELS = "train_mask.npy", "test_mask.npy", "labels.npy"  # of a scene
OWN_FILES = (CONFIG, WEIGHTS, CHECKPOINT, HISTORY, METRICS, SPLIT, REPORT, TRAIN_MASK, TEST_MASK, LABELS)


@dataclass(frozen=True)
class RunConfig:
    model: ModelSpec
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    split: Split
    seed: int
    recipe: dict[str, Any]  # as it was resolved for this data
    settings: dict[str, Any]  # as the user gave them
    data: str  # a name or a path, for people to read
    scene: dict[str, Any] | None = None  # how a hyperspectral cube becomes patches

    def build_model(self) -> torch.nn.Module:
        return self.model.build(len(self.classes), self.preprocessing.channels, self.preprocessing.shape[:2])


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever a damaged file raises into one message."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} is missing; restore it from a copy, or train again") from None
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        EOFError,
        RuntimeError,
        csv.Error,
        safetensors.SafetensorError,
    ) as error:
        reason = one_line(f"{type(error).__name__}: {error}")[:200]
        raise InputError(f"{path} is damaged ({reason}); restore it from a copy, or train again") from None


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


def write_config(run: Path, config: RunConfig) -> None:
    fields = dataclasses.asdict(config)
    model = fields.pop("model")
    write_json(run / CONFIG, {"format_version": FORMAT_VERSION, "model": model.pop("name"), **model, **fields})


def read_config(run: Path) -> RunConfig:
    if not (run / CONFIG).is_file():
        raise InputError(f"{run} is not a run: it has no {CONFIG}; give the folder that train's --out made")
    with reading(run / CONFIG):
        fields = json.loads((run / CONFIG).read_text(encoding="utf-8-sig"), object_hook=_with_tuples)
        if (version := fields.pop("format_version")) > FORMAT_VERSION:
            raise InputError(
                f"{run} is in format {version}, newer than this release's {FORMAT_VERSION}; upgrade morphtransformer"
            )
        architecture = fields.pop("architecture")
        fields["model"] = ModelSpec(
            fields["model"], architecture and Architecture(**architecture), fields.pop("backbone")
        )
        fields["preprocessing"], fields["split"] = (Preprocessing(**fields["preprocessing"]), Split(**fields["split"]))
        return RunConfig(**fields)


def _checksum(tensors: Mapping[str, Tensor], notes: str) -> str:
    checksum = zlib.crc32(notes.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Any = None) -> None:
    """On the CPU, so that a run saved on any device opens on any other."""
    plain = {
        name: t.detach().to("cpu", memory_format=torch.contiguous_format, copy=True) for name, t in tensors.items()
    }
    text = json.dumps(notes)
    # One key, because safetensors writes several in a random order, and equal runs should give equal files.
    write_atomically(path, safetensors.torch.save(plain, {"morphtransformer": f"{_checksum(plain, text)} {text}"}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    with reading(path), safetensors.safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        # Weights that a user saved with safetensors itself have no checksum.
        checksum, _, text = (file.metadata() or {}).get("morphtransformer", " null").partition(" ")
        if checksum and checksum != _checksum(tensors, text):
            raise ValueError("its checksum does not match")
        return tensors, json.loads(text)


def write_split(run: Path, train: ImageSet, held_out: ImageSet, classes: tuple[str, ...]) -> None:
    rows = (
        (images.name(i), classes[images.labels[i]], part, f"0x{images.digests[i]:016x}")
        for part, images in (("train", train), ("held-out", held_out))
        for i in range(len(images))
    )
    write_csv(run / SPLIT, ("path", "label", "part", "digest"), rows)


def read_split(run: Path, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """The digests of the images that the run trained on, and of those that it held out."""
    with reading(run / SPLIT), (run / SPLIT).open(newline="", encoding="utf-8-sig") as file:
        digests = np.fromiter((int(row["digest"], 16) for row in csv.DictReader(file)), np.uint64)
        if len(digests) != split.train_count + split.held_out_count:
            raise ValueError("it has lost rows")
        return digests[: split.train_count], digests[split.train_count :]


def read_history(run: Path) -> list[dict[str, float | None]]:
    with reading(run / HISTORY), (run / HISTORY).open(newline="", encoding="utf-8-sig") as file:
        return [{name: float(value) if value else None for name, value in row.items()} for row in csv.DictReader(file)]


def read_metrics(run: Path) -> dict[str, Any]:
    if not (run / METRICS).exists():
        raise InputError(f"{run} has not finished training; finish it with train --resume")
    with reading(run / METRICS):
        metrics = json.loads((run / METRICS).read_text(encoding="utf-8-sig"))
        return metrics | {name: metrics[name] for name in ("accuracy", "epochs", "train_seconds", "parameters")}
