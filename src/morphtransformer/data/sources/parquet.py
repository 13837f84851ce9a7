"""Parquet files as the Hugging Face hub lays them out: an image column of encoded bytes, and a label column."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError, listed
from ...progress import say
from ..cache import scratch_file
from ..collection import SPLIT_NAMES, Collection, Source
from ..labels import class_name

_LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "category", "target")


class _Spooled:
    """Encoded images end to end in a mapped file, because Parquet cannot be read a row at a time."""

    def __init__(self, content: np.ndarray, ends: list[int]) -> None:
        self._content, self._ends = content, np.array(ends)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> bytes:
        return self._content[self._ends[index] : self._ends[index + 1]].tobytes()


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


def _read_shards(shards: list[Path], origin: str, may_be_unlabelled: bool) -> Collection | None:
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise InputError("reading Parquet needs pyarrow; run: pip install pyarrow") from None
    labels, ends, unlabelled = [], [0], 0
    with scratch_file(sum(shard.stat().st_size for shard in shards)) as spool:
        for shard in shards:
            try:
                with parquet.ParquetFile(shard, buffer_size=1 << 20, pre_buffer=False) as file:
                    image, label, names = _columns(file.schema_arrow, shard)
                    for batch in file.iter_batches(256, columns=[image, label]):
                        for row in batch.to_pylist():
                            if names and row[label] == -1:  # the hub's mark for a hidden label
                                unlabelled += 1
                                continue
                            cell = row[image] if isinstance(row[image], dict) else {"bytes": row[image]}
                            content = (
                                cell.get("bytes") or (shard.parent / cell["path"]).read_bytes()
                                if any(cell.values())
                                else b""
                            )
                            ends.append(ends[-1] + spool.write(content))
                            labels.append(class_name(row[label], names))
            except pyarrow.ArrowException as error:
                raise InputError(f"cannot read {shard} as Parquet ({error})") from None
        if unlabelled:
            say(f"{unlabelled} images in {origin} have no label and are left out.")
        if not labels and may_be_unlabelled:
            return None
        if not ends[-1]:
            raise InputError(f"{origin} has no labelled images")
        spool.flush()
        return Collection(_Spooled(np.memmap(spool, np.uint8, "r"), ends), labels, origin)


def read_parquet(root: Path, shards: list[Path]) -> Source:
    """Shards are split by the words in their paths, as in `data/test-00000-of-00001.parquet`."""
    by_split: dict[str, list[Path]] = {}
    for shard in sorted(shards):
        words = re.split(r"[^a-z]+", str(shard.relative_to(root)).lower())
        split = next((SPLIT_NAMES[word] for word in reversed(words) if word in SPLIT_NAMES), "")
        by_split.setdefault(split, []).append(shard)
    unnamed = by_split.pop("", [])
    if not by_split:
        by_split["train"] = unnamed
    elif unnamed:
        say(f"{listed([shard.name for shard in unnamed])} name no train, validation or test split, and are left out.")
    several = len(by_split) > 1
    parts = {
        split: _read_shards(files, f"{root}:{split}", several and split != "train") for split, files in by_split.items()
    }
    return Source({split: part for split, part in parts.items() if part})
