"""One step of training: the gradients, their average over the ranks, and the update."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .ranks import Ranks

Judge = Callable[[Tensor, Tensor, float], tuple[Tensor, Tensor]]  # outputs, targets, smoothing: loss, accuracy


@dataclass
class Step:
    learner: nn.Module
    judge: Judge
    smoothing: float
    optimisers: list[torch.optim.Optimizer]
    precision: torch.dtype
    ranks: Ranks

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.ranks.device.type, torch.bfloat16, enabled=self.precision == torch.bfloat16)

    def _find_gradients(self, inputs: Tensor, targets: Tensor) -> Tensor:
        for optimiser in self.optimisers:
            optimiser.zero_grad()
        with self.autocast():
            outputs = self.learner(inputs).float()
        loss, accuracy = self.judge(outputs, targets, self.smoothing)
        loss.backward()
        return torch.stack([loss.detach(), accuracy])

    def _update(self, rate: float) -> None:
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["peak_lr"] * rate
            optimiser.step()

    def __call__(self, inputs: Tensor, targets: Tensor, rate: float) -> Tensor:
        """Returns the batch's loss and accuracy, without waiting for them. `rate` scales each group's `peak_lr`."""
        figures = self._find_gradients(inputs, targets)
        self.ranks.average(p.grad for p in self.learner.parameters() if p.grad is not None)
        self._update(rate)
        return figures
