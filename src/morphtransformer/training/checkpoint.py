"""Everything that a run needs to go on as if it had never stopped."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from ..files import write_csv
from ..inference import run_folder

HISTORY_COLUMNS = ("epoch", "seconds", "train_loss", "train_accuracy", "held_out_loss", "held_out_accuracy")


@dataclass
class Position:
    """Random numbers are drawn afresh from the seed and the step, so no generator's state is kept."""

    step: int = 0
    seconds: float = 0.0  # since the run began, less the time for which it was stopped
    started: float = 0.0  # `seconds` at the first step
    warmed: float = 0.0  # and after it: it may compile, so it says nothing of the pace
    epoch_started: float = 0.0
    sums: list[float] = field(default_factory=lambda: [0.0, 0.0])  # of this epoch's batches: loss and accuracy
    history: list[list[float | None]] = field(default_factory=list)
    finished: bool = False


def save(run: Path, model: nn.Module, optimisers: Sequence[torch.optim.Optimizer], position: Position) -> None:
    """The checkpoint is whole in itself, and goes first: the other two files are only views of it."""
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for number, optimiser in enumerate(optimisers):
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser{number}/{index}/{name}": tensor for name, tensor in state.items()}
    run_folder.write_tensors(run / run_folder.CHECKPOINT, tensors, dataclasses.asdict(position))
    run_folder.write_tensors(run / run_folder.WEIGHTS, model.state_dict())
    write_csv(run / run_folder.HISTORY, HISTORY_COLUMNS, position.history)


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


Saved = tuple[dict[str, Tensor], Position]


def read(run: Path) -> Saved:
    tensors, notes = run_folder.read_tensors(run / run_folder.CHECKPOINT)
    with run_folder.reading(run / run_folder.CHECKPOINT):
        return tensors, Position(**notes)


def restore_model(tensors: dict[str, Tensor], model: nn.Module) -> None:
    model.load_state_dict(_under("model/", tensors))


def restore_optimisers(tensors: dict[str, Tensor], optimisers: Sequence[torch.optim.Optimizer]) -> None:
    for number, optimiser in enumerate(optimisers):
        weights = [weight for group in optimiser.param_groups for weight in group["params"]]
        state: dict[int, dict[str, Tensor]] = {}
        for key, tensor in _under(f"optimiser{number}/", tensors).items():
            index, name = key.split("/")
            weight = weights[int(index)]
            # Fused AdamW walks a weight and its state side by side in memory, so their layouts must agree.
            is_like_weight = tensor.shape == weight.shape
            state.setdefault(int(index), {})[name] = (
                torch.empty_like(weight).copy_(tensor) if is_like_weight else tensor
            )
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
