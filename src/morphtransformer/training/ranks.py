"""The processes of one run under torchrun. A run without it is a single rank, and none of this costs anything."""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from ..devices import choose_device
from ..errors import InputError
from ..progress import console

Result = TypeVar("Result")
_PATIENCE = timedelta(hours=3)  # the others wait while one rank decodes a large data set


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1
    host: Any = None  # a gloo group: agreeing on the time through it never waits for a GPU

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share_of(self, count: int) -> slice:
        return slice(count * self.rank // self.count, count * (self.rank + 1) // self.count)

    def on_first(self, work: Callable[[], Result]) -> Result:
        """Runs on rank 0 alone. Every rank gets its result, or its error."""
        if self.count == 1:
            return work()
        outcome: list[Any] = [None]
        if self.is_first:
            try:
                outcome = [work()]
            except (InputError, OSError) as error:
                outcome = [error]
        distributed.broadcast_object_list(outcome, 0, self.host)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]

    def first_value(self, value: float) -> float:
        if self.count == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64)
        distributed.broadcast(shared, 0, self.host)
        return shared.item()

    def gathered(self, value: Result) -> list[Result]:
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value, self.host)
        return values

    def average(self, tensors: Iterable[Tensor]) -> None:
        """In place, in one message. Its order of sums is fixed, which DistributedDataParallel's is not."""
        if self.count > 1 and (tensors := list(tensors)):
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            distributed.all_reduce(flat)
            parts = flat.div_(self.count).split([tensor.numel() for tensor in tensors])
            torch._foreach_copy_(
                tensors, [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]
            )


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


@contextmanager
def joined_ranks(device_name: str | torch.device | None) -> Iterator[Ranks]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        device = choose_device(device_name)
        with torch.accelerator.device_index(device.index if device.type == "cuda" else None):
            yield Ranks(device)
        return
    device = choose_device(device_name, int(os.environ.get("LOCAL_RANK", 0)))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # The group outlives the run, because torchrun's store cannot safely start a second one.
    if not distributed.is_initialized():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
        atexit.register(_leave)
    host = distributed.new_group(backend="gloo", timeout=_PATIENCE)
    ranks = Ranks(device, distributed.get_rank(), distributed.get_world_size(), host)
    was_quiet, console.quiet = console.quiet, console.quiet or not ranks.is_first
    try:
        yield ranks
    finally:
        console.quiet = was_quiet
