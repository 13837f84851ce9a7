"""Parquet files as the Hugging Face hub lays them out: an image column of encoded bytes, and a label column."""

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError, listed
from ...progress import say
from ..cache import scratch_file
from ..collection import SPLIT_NAMES, Collection, Source, say_left_out, split_in, split_named, splits_named
from ..labels import class_name
from .columns import Wanted, as_text, read_columns
from .headers import Table

_SPLIT_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(SPLIT_NAMES)})(?![a-z])")
_LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "category", "target")


class _Spooled:
    """Encoded images end to end in a mapped file, because Parquet cannot be read a row at a time."""

    def __init__(self, content: np.ndarray, spans: np.ndarray) -> None:
        self._content, self._spans = content, spans

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, index: int | np.ndarray) -> "bytes | _Spooled":
        if isinstance(index, np.ndarray):
            return _Spooled(self._content, self._spans[index])
        return self._content[slice(*self._spans[index])].tobytes()


def _columns(schema: Any, path: Path) -> tuple[str, str, list[str] | None]:
    images = [field.name for field in schema if "binary" in str(field.type)]
    by_plain_name = {name.lower(): name for name in schema.names}
    label = next((by_plain_name[name] for name in _LABEL_COLUMNS if name in by_plain_name), None)
    image = by_plain_name.get("image") if len(images) != 1 else images[0]
    if image is None or image not in images or label is None:
        raise InputError(
            f"{path} has the columns {listed(schema.names)}; it needs 'image', of encoded bytes, and 'label'"
        )
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return image, label, features.get(label, {}).get("names")


@contextmanager
def _opened(shard: Path) -> Iterator[Any]:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise InputError("reading Parquet needs pyarrow; run: pip install pyarrow") from None
    try:
        with parquet.ParquetFile(shard, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except pyarrow.ArrowException as error:
        raise InputError(f"cannot read {shard} as Parquet ({error})") from None


def holds_images(shard: Path) -> bool:
    with _opened(shard) as file:
        return any("binary" in str(field.type) for field in file.schema_arrow)


def parquet_table(path: Path) -> Table:
    """Of a file that names its images, as a CSV would."""
    with _opened(path) as file:
        columns = {name: list(map(as_text, values)) for name, values in file.read().to_pydict().items()}
    return Table(str(path), list(columns), list(columns.values()), lambda row: f"{path}, row {row + 1}")


def _rows(shard: Path) -> Iterator[tuple[bytes, str, dict[str, str]]]:
    """Each row's image, its label, which is empty if it is hidden, and its other plain columns."""
    with _opened(shard) as file:
        image, label, names = _columns(file.schema_arrow, shard)
        plain = (f for f in file.schema_arrow if not (f.type.num_fields or "binary" in str(f.type)))
        others = [field.name for field in plain if field.name != label]
        for batch in file.iter_batches(256, columns=[image, label, *others]):
            for row in batch.to_pylist():
                cell = row[image] if isinstance(row[image], dict) else {"bytes": row[image]}
                content = cell.get("bytes") or (cell.get("path") and (shard.parent / cell["path"]).read_bytes())
                yield content or b"", class_name(row[label], names), {name: as_text(row[name]) for name in others}


def _refuse_subsets(root: Path, splits: dict[Path, str]) -> None:
    """The hub keeps a data set's variants side by side, often with the same pictures, and each with its own splits."""
    subsets: dict[tuple[str, str], set[str]] = {}
    names = {}
    for shard, split in splits.items():
        folders = [name for name in shard.relative_to(root).parent.parts if not split_named(name) and "=" not in name]
        start = _SPLIT_WORD.split(shard.stem.lower())[0] if _SPLIT_WORD.search(shard.stem.lower()) else ""
        if split_in(str(shard.relative_to(root))):
            subsets.setdefault(("/".join(folders), start.strip("-_. 0123456789")), set()).add(split)
        with _opened(shard) as file:
            names[frozenset(_columns(file.schema_arrow, shard)[2] or ())] = shard
    folders = sorted({folder for (folder, _), some in subsets.items() if "train" in some})
    whole = sorted("/".join(filter(None, subset)) for subset, some in subsets.items() if len(some) > 1)
    if len(clash := folders if len(folders) > 1 else whole) > 1:
        raise InputError(f"{root} holds several subsets, {listed(clash)}; give a folder with the files of one")
    for one, other in itertools.combinations(names, 2):
        if not (one and other and (one <= other or other <= one)):
            raise InputError(f"{names[one]} and {names[other]} name different classes; give a folder of one data set")


def _splits_of(root: Path, shards: list[Path], usual_only: bool) -> dict[Path, str]:
    """By the words in their paths, as in `data/test-00000-of-00001.parquet`."""
    words = {shard: re.split(r"[^a-z]+", str(shard.relative_to(root)).lower()) for shard in sorted(shards)}
    by_word = splits_named((word for some in words.values() for word in some), usual_only)
    splits = {shard: next((by_word[w] for w in reversed(some) if w in by_word), "") for shard, some in words.items()}
    if not any(splits.values()):
        return dict.fromkeys(splits, "train")
    if unnamed := [shard.name for shard, split in splits.items() if not split]:
        say(f"Left out: {listed(unnamed)}, since they name no train, validation or test split.")
    return {shard: split for shard, split in splits.items() if split}


def read_parquet(root: Path, shards: list[Path], wanted: Wanted) -> Source:
    of_shards = _splits_of(root, shards, wanted.format_1)
    if not wanted.format_1:
        _refuse_subsets(root, of_shards)
    labels: list[str] = []
    splits, ends, unlabelled = [], [0], 0
    columns: dict[str, list[str]] = {}
    with scratch_file(sum(shard.stat().st_size for shard in shards)) as spool:
        for shard, split in of_shards.items():
            for content, label, others in _rows(shard):
                if not label:
                    unlabelled += 1
                    continue
                columns |= {name: [""] * len(labels) for name in others if name not in columns}
                for name, cells in columns.items():
                    cells.append(others.get(name, ""))
                ends.append(ends[-1] + spool.write(content))
                labels.append(label)
                splits.append(split)
        say_left_out(unlabelled, "image", "without a label")
        if not ends[-1]:
            raise InputError(f"{root} has no labelled images")
        spool.flush()
        spooled = _Spooled(np.memmap(spool, np.uint8, "r"), np.column_stack([ends[:-1], ends[1:]]))
    images = Collection(spooled, labels, str(root))
    stated = read_columns(
        images, columns, wanted, lambda row: f"{root}, row {row + 1}", is_split=wanted.format_1 or len(set(splits)) > 1
    )
    return images.divided(stated or splits)
