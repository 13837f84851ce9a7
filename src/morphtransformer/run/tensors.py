"""Files of tensors, with a checksum and notes."""

import json
import threading
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from ..files import write_atomically


def _checksum(tensors: Mapping[str, Tensor], notes: str) -> str:
    checksum = zlib.crc32(notes.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Any = None) -> None:
    """On the CPU, so that a run saved on any device opens on any other."""
    plain = {
        name: t.detach().to("cpu", memory_format=torch.contiguous_format, copy=True) for name, t in tensors.items()
    }
    text = json.dumps(notes)
    # One key, because safetensors writes several in a random order, and equal runs should give equal files.
    write_atomically(path, safetensors.torch.save(plain, {"morphtransformer": f"{_checksum(plain, text)} {text}"}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """From its bytes: Windows cannot replace a file that is mapped, and safetensors opens only paths in UTF-8."""
    content = path.read_bytes()
    tensors = dict(sorted(safetensors.torch.load(content).items()))
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    # Weights that a user saved with safetensors itself have no checksum.
    checksum, _, text = (header.get("__metadata__") or {}).get("morphtransformer", " null").partition(" ")
    if checksum and checksum != _checksum(tensors, text):
        raise ValueError("its checksum does not match")
    return tensors, json.loads(text)


@contextmanager
def parameter_limit(most: int) -> Iterator[None]:
    """Stops the building of a model that outgrows `most` values, before their memory is touched."""
    thread = threading.get_ident()

    def count(_module: nn.Module, _name: str, parameter: Tensor) -> None:
        nonlocal most
        most -= parameter.numel() * (threading.get_ident() == thread)
        if most < 0:
            raise MemoryError("it is far larger")

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield
