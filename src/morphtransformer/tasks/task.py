"""What every kind of problem provides, and what they share."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..data.examples import Examples
from ..data.splits import TrainingData
from ..inference.metrics import score
from ..models import ModelSpec, parameter_count
from ..report.run_report import Review, Suspects, write_report
from ..run.config import RunConfig, Scene
from ..run.folder import Listing, Run
from ..run.recipe import Recipe
from ..settings import Settings
from ..training.feeds import ImageFeed
from ..training.loop import Lesson
from ..training.ranks import Ranks
from ..training.schedule import Position
from .classifier import Classifier

_LEAST_WATCHED = 100


@dataclass
class Task(ABC):
    """A run's decisions, with the examples and the model that they are about."""

    name: ClassVar[Any]
    config: RunConfig
    data: TrainingData
    model: nn.Module
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # to keep in the run

    @classmethod
    @abstractmethod
    def plan(cls, source: Any, settings: Settings) -> Self:
        """Decides everything about a new run."""

    @classmethod
    @abstractmethod
    def resume(cls, source: Any, settings: Settings, config: RunConfig, listing: Listing, model: nn.Module) -> Self:
        """Decides nothing: it finds the examples that the run's saved split lists."""

    @classmethod
    def data_identity(cls, run: Run) -> object:
        """The same for runs of the same data, whatever their seeds."""
        return int(run.listing.digests.sum())

    @classmethod
    def configure(
        cls,
        source: Any,
        settings: Settings,
        data: TrainingData,
        spec: ModelSpec,
        recipe: Recipe,
        scene: Scene | None = None,
    ) -> RunConfig:
        is_named = isinstance(source, (str, os.PathLike))
        return RunConfig(
            spec.model,
            spec.architecture,
            spec.backbone,
            task=cls.name,
            classes=data.classes,
            preprocessing=data.train.preprocessing,
            split=data.split,
            seed=settings.seed or 0,
            recipe=recipe,
            settings=settings.kept(),
            data=os.fspath(source) if is_named else f"a {type(source).__name__} from Python",
            scene=scene,
        )

    @staticmethod
    def new_model(spec: ModelSpec, data: TrainingData, settings: Settings) -> nn.Module:
        torch.default_generator.manual_seed(settings.seed or 0)
        downloads = bool(settings.pretrained or settings.backbone)
        return spec.build(len(data.classes), data.train.preprocessing.shape, downloads)

    @staticmethod
    def judge(logits: Tensor, targets: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
        """A batch's mean loss and accuracy."""
        loss = functional.cross_entropy(logits, targets, label_smoothing=smoothing)
        return loss, (logits.argmax(1) == targets).float().mean()

    @property
    def watched(self) -> Examples:
        """With few training examples, scoring a large held-out set after each epoch would take most of the time."""
        return self.data.held_out.sample(max(_LEAST_WATCHED, len(self.data.train) // 2))

    def lesson(self, ranks: Ranks, is_new: bool) -> Lesson:
        train, watched = (ImageFeed(each, self.config.recipe, ranks.device) for each in (self.data.train, self.watched))
        return Lesson(self.model, self.model, train, watched, self.judge)

    def scores(self, predicted: np.ndarray) -> dict[str, Any]:
        """Of the held-out examples."""
        part = "held-out" if self.data.part == "train" else self.data.part
        return score(self.data.held_out, predicted) | {"part": part}

    def review(self, classifier: Classifier, position: Position, ranks: Ranks) -> Review:
        """Judges the held-out examples as `evaluate` would, each on one rank."""
        return Review(classifier.verdicts(self.data.held_out, ranks), {}, np.zeros(0, Suspects))

    def conclude(self, classifier: Classifier, position: Position, ranks: Ranks) -> None:
        """Scores the model, and writes the report."""
        held_out, counts = self.data.held_out, np.bincount(self.data.train.targets)
        review = self.review(classifier, position, ranks)
        metrics = self.scores(review.verdicts["predicted"]) if len(held_out) else {"accuracy": None, "count": 0}
        metrics |= review.figures | {
            "training_imbalance": int(counts.max()) / max(1, int(counts.min())),
            "train_accuracy": position.history[-1][3],
            "epochs": len(position.history),
            "train_seconds": round(position.seconds - position.started, 3),
            "parameters": parameter_count(self.model),
        }
        headline = classifier.headline(metrics)
        ranks.on_first(lambda: write_report(classifier.folder, self.model, metrics, headline, self.data, review))
        ranks.on_first(lambda: classifier.folder.finish(metrics))  # last: it says that the run is finished
