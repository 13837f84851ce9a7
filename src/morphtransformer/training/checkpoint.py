"""Everything that a run needs to go on as if it had never stopped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..checks import checked
from ..run.folder import CHECKPOINT, Run, reading
from ..run.tensors import under
from .schedule import Position


def state_of(weights: Mapping[str, Tensor], optimisers: Sequence[Optimizer]) -> dict[str, Tensor]:
    tensors = {f"model/{name}": tensor for name, tensor in weights.items()}
    for number, optimiser in enumerate(optimisers):
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser{number}/{index}/{name}": tensor for name, tensor in state.items()}
    return tensors


@dataclass
class Checkpoint:
    tensors: dict[str, Tensor]
    position: Position

    @classmethod
    def of(cls, run: Run) -> "Checkpoint":
        tensors, notes = run.tensors(CHECKPOINT)
        with reading(run.path / CHECKPOINT):
            return cls(tensors, checked(Position, notes))

    @property
    def weights(self) -> dict[str, Tensor]:
        return under("model/", self.tensors)

    def restore(self, optimisers: Sequence[Optimizer]) -> Position:
        for number, optimiser in enumerate(optimisers):
            weights = [weight for group in optimiser.param_groups for weight in group["params"]]
            state: dict[int, dict[str, Tensor]] = {}
            for key, tensor in under(f"optimiser{number}/", self.tensors).items():
                index, name = key.split("/")
                weight = weights[int(index)]
                # Fused AdamW walks a weight and its state side by side in memory, so their layouts must agree.
                is_like_weight = tensor.shape == weight.shape
                state.setdefault(int(index), {})[name] = (
                    torch.empty_like(weight).copy_(tensor) if is_like_weight else tensor
                )
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        return self.position
