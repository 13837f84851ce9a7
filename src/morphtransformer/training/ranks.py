"""The processes of one command under torchrun. Without it there is a single rank, and none of this costs anything."""

import atexit
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor, distributed

from ..devices import choose_device
from ..errors import InputError
from ..launch import has_other_ranks, local_rank
from ..progress import console

OTHER_DATA = "the machines see different data; give each the same files"
_PATIENCE = timedelta(hours=3)  # the others wait while one rank decodes a large data set


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1
    host: Any = None  # a gloo group: agreeing on the time through it never waits for a GPU
    among_devices: Any = None  # the group for tensors on `device`

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share_of(self, count: int) -> slice:
        return slice(count * self.rank // self.count, count * (self.rank + 1) // self.count)

    def gathered[Result](self, value: Result) -> list[Result]:
        """Every rank's value. If one has sent an error instead, all raise it, with themselves as its `ranks`."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value, self.host)
        for error in (each for each in values if isinstance(each, Exception)):
            error.ranks = self  # type: ignore[attr-defined]
            raise error from None
        return values

    @contextmanager
    def together(self) -> Iterator[None]:
        """A user's error on any rank is raised on all: it takes the place of that rank's next `gathered` value.

        So the block must not call `average` or `first_value`, which do not begin by gathering.
        """
        try:
            yield
        except (InputError, OSError) as error:
            if self.count > 1 and not hasattr(error, "ranks"):
                self.gathered(error)
            raise
        self.gathered(None)

    def check_same(self, value: Hashable, complaint: str) -> None:
        with self.together():
            if len(set(self.gathered(value))) > 1:
                raise InputError(complaint)

    def on_first[Result](self, work: Callable[[], Result]) -> Result:
        """Runs on rank 0 alone. Every rank gets its result, or its error."""
        with self.together():
            outcome: list[Any] = [work() if self.is_first else None]
        if self.count > 1:
            distributed.broadcast_object_list(outcome, 0, self.host)
        return outcome[0]

    def dealt[Job, Result](self, jobs: list[Job], work: Callable[[list[Job]], Iterable[Result]]) -> Iterator[Result]:
        """Deals out rank 0's jobs. `work` gives a result for each, and every rank gets them all, in order."""
        jobs = self.on_first(lambda: jobs)
        mine = iter(work(jobs[self.rank :: self.count]))
        for _ in range(0, len(jobs), self.count):
            yield from chain.from_iterable(self.gathered(list(islice(mine, 1))))

    def first_value(self, value: float) -> float:
        if self.count == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64)
        distributed.broadcast(shared, 0, self.host)
        return shared.item()

    def average(self, tensors: Iterable[Tensor]) -> None:
        """In place, in one message. Its order of sums is fixed, which DistributedDataParallel's is not."""
        if self.count > 1 and (tensors := list(tensors)):
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            distributed.all_reduce(flat, group=self.among_devices)
            parts = flat.div_(self.count).split([tensor.numel() for tensor in tensors])
            torch._foreach_copy_(
                tensors, [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]
            )


ALONE = Ranks(torch.device("cpu"))  # for a caller that has not asked to share its work


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def _on_own_devices(ranks: Ranks, name: str | torch.device | None) -> Ranks:
    with ranks.together():
        device = choose_device(name, local_rank())
        ranks.check_same(device.type, "only some of the machines have a GPU; leave the others out, or use --device cpu")
        if device.type != "cuda":
            return replace(ranks, device=device)
        # A number does not tell GPUs apart, since each rank may be shown other ones.
        if len(set(ranks.gathered(str(torch.cuda.get_device_properties(device).uuid)))) < ranks.count:
            raise InputError(
                f"several ranks would share the GPU {device}; use --device cuda, which gives each rank its own,"
                " and pick the GPUs with CUDA_VISIBLE_DEVICES"
            )
    torch.cuda.set_device(device)
    return replace(ranks, device=device, among_devices=distributed.new_group(backend="nccl", timeout=_PATIENCE))


@contextmanager
def joined_ranks(device_name: str | torch.device | None) -> Iterator[Ranks]:
    if not has_other_ranks():
        device = choose_device(device_name)
        with torch.accelerator.device_index(device.index if device.type == "cuda" else None):
            yield Ranks(device)
        return
    # The group outlives the run, because torchrun's store cannot safely start a second one.
    if not distributed.is_initialized():
        distributed.init_process_group("gloo", timeout=_PATIENCE)
        atexit.register(_leave)
    host = distributed.new_group(backend="gloo", timeout=_PATIENCE)
    on_cpus = Ranks(torch.device("cpu"), distributed.get_rank(), distributed.get_world_size(), host, host)
    ranks = _on_own_devices(on_cpus, device_name)
    was_quiet, console.quiet = console.quiet, console.quiet or not ranks.is_first
    try:
        yield ranks
    finally:
        console.quiet = was_quiet
