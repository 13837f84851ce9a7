"""What `load` and `train` return."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ..data.examples import Examples
from ..errors import InputError
from ..inference.explain import Explanation
from ..inference.metrics import by_class, verdict
from ..inference.predictor import Confidence, Predictor
from ..run.config import RunConfig
from ..run.folder import CONFIDENCE, Run, reading
from ..training.ranks import ALONE, Ranks


class Classifier(ABC):
    """A trained model with its class names and preprocessing. Each task has its own kind."""

    def __init__(self, folder: Run, config: RunConfig, model: nn.Module, device: torch.device) -> None:
        self.folder, self.run, self.config = folder, folder.path, config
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
        if model is not self.model:  # the calibration was the other's
            self.predictor.model, self.predictor.confidence = model, None

    @property
    def device(self) -> torch.device:
        return self.predictor.device

    def load_confidence(self) -> None:
        if self.config.is_calibrated:
            tensors = self.folder.tensors(CONFIDENCE)[0]
            with reading(self.run / CONFIDENCE):
                self.predictor.confidence = Confidence.from_saved(tensors, len(self.classes)).to(self.device)

    @property
    def metrics(self) -> dict[str, Any]:
        """The run's `metrics.json`."""
        return self.folder.metrics()

    @abstractmethod
    def predict_proba(self, images: Any) -> Any: ...

    @abstractmethod
    def predict(self, images: Any) -> Any: ...

    @abstractmethod
    def evaluate(self, data: Any, labels: Any = None, ranks: Ranks = ALONE) -> dict[str, Any]:
        """The commands give `ranks`, which share the work."""

    @abstractmethod
    def write_predictions(
        self, paths: Sequence[Path], out: Path | None, probabilities: bool = False, ranks: Ranks = ALONE
    ) -> None:
        """What the `predict` command does."""

    @abstractmethod
    def figures(self, metrics: dict[str, Any]) -> list[str]:
        """The accuracy and the task's other figures, in a few lines."""

    @abstractmethod
    def input_notes(self) -> dict[str, str]:
        """How to make the predictor's input, for an exported model's metadata."""

    def verdicts(self, examples: Examples, ranks: Ranks) -> np.ndarray:
        """Each example is judged on one rank."""
        mine = examples.subset(ranks.share_of(len(examples)))
        return np.concatenate(ranks.gathered(self.predictor.verdicts(mine)))

    def explain(self, image: Any) -> Explanation:
        raise InputError(f"explain takes a run of images, and {self.run} is not one; see its answers with predict")

    def embed(self, images: Any) -> np.ndarray:
        raise InputError(f"embed takes a run of images, and {self.run} is not one; use predict_proba")

    def unfamiliar(self, images: Any) -> np.ndarray:
        raise InputError(f"only a run of images knows which are unfamiliar, and {self.run} is not one")

    def headline(self, metrics: dict[str, Any]) -> list[str]:
        """How good the model is."""
        if metrics["accuracy"] is None:
            return ["No images were held out, so there is no accuracy."]
        return self.figures(metrics) + verdict(metrics)

    def summary(self, metrics: dict[str, Any]) -> str:
        return "\n".join(self.headline(metrics) + by_class(metrics))
