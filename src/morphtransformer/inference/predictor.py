"""The one way from stored pixels to probabilities. Predicting, scoring, explaining and ONNX all run it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..data.examples import Examples
from ..data.preprocessing import Normalise, Preprocessing
from ..devices import keep_freed_memory, survive_forks
from ..models.reading import read
from ..progress import progress_bar
from ..run.tensors import under
from .calibration import calibrated
from .familiarity import Familiarity
from .look import look_of

VERDICT = np.dtype([("predicted", np.int64), ("confidence", np.float32), ("unfamiliar", bool)])


def inference_batch_size(shape: tuple[int, ...], device: torch.device) -> int:
    """On a CPU, few enough images for their features to stay in the cache."""
    most, pixels = (128, 1 << 19) if device.type == "cpu" else (1024, 1 << 22)
    return min(most, max(4, pixels // math.prod(shape[:2])))


def _is_training(module: nn.Module | None) -> bool:
    return module is not None and (module.training or any(map(_is_training, module._modules.values())))


class Answers(NamedTuple):
    probabilities: Tensor
    unfamiliar: Tensor


class Evidence(NamedTuple):
    """What a `Confidence` goes by."""

    logits: Tensor
    summary: Tensor
    look: Tensor

    def strangeness(self, familiarity: Familiarity) -> Tensor:
        return familiarity(self.summary, self.look, self.logits.argmax(1))


class Confidence(nn.Module):
    """Calibrates a model's logits, and knows which images are unlike those that it learnt from."""

    sharpness: Tensor

    def __init__(self, sharpness: Tensor, familiarity: Familiarity) -> None:
        super().__init__()
        self.register_buffer("sharpness", sharpness)
        self.familiarity = familiarity

    @classmethod
    def from_saved(cls, tensors: dict[str, Tensor], classes: int) -> "Confidence":
        if tensors["sharpness"].shape != (classes,):
            raise ValueError("it is for another number of classes")
        return cls(tensors["sharpness"], Familiarity.from_saved(under("familiarity.", tensors)))

    def forward(self, evidence: Evidence) -> Answers:
        strangeness = evidence.strangeness(self.familiarity)
        return Answers(calibrated(evidence.logits, self.sharpness, strangeness), strangeness > 1)


class Predictor(nn.Module):
    """Without a `confidence`, its probabilities are the model's own, and no image is unfamiliar."""

    def __init__(self, model: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.normalise, self.model, self.preprocessing = Normalise(preprocessing), model, preprocessing
        self.confidence: Confidence | None = None
        survive_forks()
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.normalise.mean.device

    @property
    def batch_size(self) -> int:
        return inference_batch_size(self.preprocessing.shape, self.device)

    def blank(self) -> Tensor:
        return torch.from_numpy(np.zeros((1, *self.preprocessing.shape), self.preprocessing.dtype))

    def evidence(self, stored: Tensor) -> Evidence:
        images = self.normalise(stored)
        reading = read(self.model, images)
        return Evidence(reading.logits, reading.summary, look_of(images))

    def forward(self, stored: Tensor) -> Answers:
        """For `[N, H, W, C]` images that are already at the stored size."""
        if self.confidence is not None:
            return self.confidence(self.evidence(stored))
        probabilities = self.model(self.normalise(stored)).softmax(1)
        return Answers(probabilities, torch.zeros_like(probabilities[:, 0], dtype=torch.bool))

    @torch.no_grad()
    def in_batches(self, work: Callable[[Tensor], tuple[Tensor, ...]], stored: Tensor) -> list[Tensor]:
        """For any number of images on the CPU."""
        keep_freed_memory()
        if _is_training(self):  # quicker than setting every layer
            self.eval()
        # A short last batch would cost as much to start. A GPU has no room for longer ones.
        exact = len(stored) / self.batch_size
        batches = max(1, round(exact) if self.device.type == "cpu" else math.ceil(exact))
        results = [work(part.to(self.device)) for part in stored.tensor_split(batches)]
        return [torch.cat(parts).cpu() for parts in zip(*results, strict=True)]

    def answers(self, stored: Tensor) -> Answers:
        return Answers(*self.in_batches(self, stored))

    def probabilities(self, stored: Tensor) -> Tensor:
        return self.answers(stored).probabilities

    def most_likely(self, stored: Tensor) -> Tensor:
        """Each image's class. Calibration never changes that, so it is left out."""
        return self.in_batches(lambda part: (self.model(self.normalise(part)).argmax(1),), stored)[0]

    def embeddings(self, stored: Tensor) -> Tensor:
        return self.in_batches(lambda part: (read(self.model, self.normalise(part)).embedding,), stored)[0]

    def over(self, examples: Examples, work: Callable[[Tensor], tuple[Tensor, ...]], doing: str) -> list[Tensor]:
        """`work` for each of the examples. There may be none."""
        if not len(examples):
            return [each[:0] for each in self.in_batches(work, self.blank())]
        with progress_bar() as bar:
            starts = bar.track(range(0, len(examples), self.batch_size), description=doing)
            results = [self.in_batches(work, examples.take(slice(i, i + self.batch_size))) for i in starts]
        return [torch.cat(parts) for parts in zip(*results, strict=True)]

    def verdicts(self, examples: Examples) -> np.ndarray:
        return as_verdicts(*self.over(examples, lambda stored: best_of(self(stored)), "Evaluating"))


def best_of(answers: Answers) -> tuple[Tensor, Tensor, Tensor]:
    confidence, predicted = answers.probabilities.max(1)
    return predicted, confidence, answers.unfamiliar


def as_verdicts(*best: Tensor) -> np.ndarray:
    """For each example, the number of the most likely class, its probability, and whether it is unfamiliar."""
    return np.rec.fromarrays([each.numpy() for each in best], VERDICT)
