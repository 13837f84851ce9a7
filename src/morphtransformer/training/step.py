"""One step of training: the gradients, their average over the ranks, and the update."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .ranks import Ranks
from .replay import Replayed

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

    def _average_gradients(self) -> None:
        self.ranks.average(p.grad for p in self.learner.parameters() if p.grad is not None)

    def _update(self, rate: float | Tensor) -> None:
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["peak_lr"] * rate
            optimiser.step()

    def __call__(self, inputs: Tensor, targets: Tensor, rate: float) -> Tensor:
        """Returns the batch's loss and accuracy, without waiting for them. `rate` scales each group's `peak_lr`."""
        figures = self._find_gradients(inputs, targets)
        self._average_gradients()
        self._update(rate)
        return figures


@dataclass
class ReplayedStep(Step):
    """The ranks' messages stay outside the graphs. The second reads the gradients where the first leaves them."""

    def __post_init__(self) -> None:
        self._stream, self._shape = torch.cuda.Stream(), torch.Size()

    def _update(self, rate: float | Tensor) -> None:
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:  # AdamW objects unless this is so just when it is being recorded
                group["capturable"] = torch.cuda.is_current_stream_capturing()
        super()._update(rate)

    def __call__(self, inputs: Tensor, targets: Tensor, rate: float) -> Tensor:
        if inputs.shape != self._shape:
            self._shape = inputs.shape
            self._graphs = Replayed(self._find_gradients, self._stream), Replayed(self._update, self._stream)
        find_gradients, update = self._graphs
        figures = find_gradients(inputs, targets)
        self._average_gradients()
        update(torch.full((), rate, device=inputs.device))
        return figures
