"""What `load` and `train` return."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..errors import InputError
from ..inference.explain import Explanation
from ..inference.metrics import by_class, verdict
from ..inference.predictor import Predictor
from ..run.config import RunConfig
from ..run.folder import Run


class Classifier(ABC):
    """A trained model with its class names and preprocessing. Each task has its own kind."""

    def __init__(self, folder: Run, config: RunConfig, model: nn.Module, device: torch.device) -> None:
        self.folder, self.run, self.config, self.device = folder, folder.path, config, device
        self.classes = list(config.classes)
        self.predictor = Predictor(model, config.preprocessing).to(device)
        self.normalise = self.predictor.normalise

    def __repr__(self) -> str:
        return f"Classifier({str(self.run)!r}, {self.config.model}, {len(self.classes)} classes)"

    @property
    def model(self) -> nn.Module:
        """A plain module from normalised `[N, C, H, W]` images to logits."""
        return self.predictor.model

    @model.setter
    def model(self, model: nn.Module) -> None:
        self.predictor.model = model

    @property
    def metrics(self) -> dict[str, Any]:
        """The run's `metrics.json`."""
        return self.folder.metrics()

    @abstractmethod
    def predict_proba(self, images: Any) -> Any: ...

    @abstractmethod
    def predict(self, images: Any) -> Any: ...

    @abstractmethod
    def evaluate(self, data: Any, labels: Any = None) -> dict[str, Any]: ...

    @abstractmethod
    def write_predictions(self, paths: Sequence[Path], out: Path | None) -> None:
        """What the `predict` command does."""

    @abstractmethod
    def figures(self, metrics: dict[str, Any]) -> list[str]:
        """The accuracy and the task's other figures, in a few lines."""

    @abstractmethod
    def input_notes(self) -> dict[str, str]:
        """How to make the predictor's input, for an exported model's metadata."""

    def explain(self, image: Any) -> Explanation:
        raise InputError(f"explain takes a run of images, and {self.run} is not one; see its answers with predict")

    def advice(self) -> str | None:
        """What would make the run better."""
        return None

    def headline(self, metrics: dict[str, Any]) -> list[str]:
        """How good the model is."""
        if metrics["accuracy"] is None:
            return ["No images were held out, so there is no accuracy."]
        return self.figures(metrics) + verdict(metrics)

    def summary(self, metrics: dict[str, Any]) -> str:
        return "\n".join(self.headline(metrics) + by_class(metrics))
