"""A trained model with its class names and preprocessing."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..data.collection import Collection
from ..data.image_set import ImageSet
from ..data.prepare import evaluation_images
from ..data.preprocessing import Normalise
from ..data.reading import Chunk, Unreadable, UnreadableError, read_chunks
from ..data.sources import unlabelled_images
from ..devices import choose_device, keep_freed_memory
from ..progress import progress_bar, say
from . import run_folder
from .metrics import score
from .run_folder import RunConfig


def inference_batch_size(shape: tuple[int, ...], device: torch.device) -> int:
    """On a CPU, few enough images for their features to stay in the cache."""
    most, pixels = (128, 1 << 19) if device.type == "cpu" else (1024, 1 << 22)
    return min(most, max(4, pixels // math.prod(shape[:2])))


class Predictions(NamedTuple):
    names: list[str]
    probabilities: np.ndarray
    failures: list[Unreadable]


class Classifier:
    """`model` is a plain `nn.Module` from normalised `[N, C, H, W]` images to logits."""

    def __init__(self, run: Path, config: RunConfig, model: nn.Module, device: torch.device) -> None:
        self.run, self.config, self.device = run, config, device
        self.model = model.to(device).eval()
        self.classes = list(config.classes)
        self.normalise = Normalise(config.preprocessing).to(device)
        self.batch_size = inference_batch_size(config.preprocessing.shape, device)

    def __repr__(self) -> str:
        return f"Classifier({str(self.run)!r}, {self.config.model.name}, {len(self.classes)} classes)"

    @property
    def metrics(self) -> dict[str, Any]:
        """The run's `metrics.json`."""
        return run_folder.read_metrics(self.run)

    @torch.no_grad()
    def logits(self, stored: Tensor) -> Tensor:
        """For `[N, H, W, C]` images that are already at the stored size."""
        self.model.eval()
        return torch.cat(
            [self.model(self.normalise(part.to(self.device))) for part in stored.split(self.batch_size)]
        ).cpu()

    def stream(self, images: Collection) -> Iterator[Predictions]:
        """A chunk at a time, going on past images that cannot be read."""
        keep_freed_memory()

        def classify(chunk: Chunk) -> Predictions:
            logits = self.logits(torch.from_numpy(chunk.pixels)) if chunk.indices else torch.empty(0, len(self.classes))
            return Predictions([images.name(i) for i in chunk.indices], logits.softmax(1).numpy(), chunk.failures)

        if self.device.type != "cpu":
            return map(classify, read_chunks(images, self.config.preprocessing))
        # Each worker classifies what it decoded, so that the model's threads do not fight the decoders for cores.
        return read_chunks(images, self.config.preprocessing, classify)

    def predict_proba(self, images: Any) -> np.ndarray:
        """`[N, classes]`, for a list of paths or PIL images, or an `[N, H, W, C]` array."""
        probabilities, failures = [np.empty((0, len(self.classes)), np.float32)], []
        for predictions in self.stream(unlabelled_images(images, self.config.preprocessing.channels)):
            probabilities.append(predictions.probabilities)
            failures += predictions.failures
        if failures:
            raise UnreadableError(failures)
        return np.concatenate(probabilities)

    def predict(self, images: Any) -> list[str]:
        """The class name of each image."""
        return [self.classes[number] for number in self.predict_proba(images).argmax(1)]

    def verdicts(self, images: ImageSet) -> np.ndarray:
        """For each image, the number of the most likely class and its probability."""
        keep_freed_memory()
        found = np.empty(len(images), [("predicted", np.int64), ("confidence", np.float32)])
        with progress_bar() as bar:
            for start in bar.track(range(0, len(images), self.batch_size), description="Evaluating"):
                chosen = slice(start, start + self.batch_size)
                best = self.logits(images.take(chosen)).softmax(1).max(1)
                found["confidence"][chosen], found["predicted"][chosen] = (best.values.numpy(), best.indices.numpy())
        return found

    def evaluate(self, data: Any) -> dict[str, Any]:
        """Scores the held-out part of the run's own data; of other data, the test split, or else everything."""
        config = self.config
        trained, held = run_folder.read_split(self.run, config.split)
        images, part = evaluation_images(data, config.classes, config.preprocessing, config.split, trained, held)
        if seen := int(np.isin(images.digests, trained).sum()):
            say(f"The model was trained on {seen:,} of these {len(images):,} images, which flatters the accuracy.")
        return score(images.labels, self.verdicts(images)["predicted"], self.classes) | {
            "part": part,
            "trained_on": seen,
        }


def open_run(
    run: str | os.PathLike[str], device: str | torch.device | None
) -> tuple[Path, RunConfig, nn.Module, torch.device]:
    folder, chosen = Path(run).expanduser(), choose_device(device)
    config = run_folder.read_config(folder)
    with run_folder.reading(folder / run_folder.CONFIG), torch.random.fork_rng(devices=[]):
        model = config.build_model()
    with run_folder.reading(folder / run_folder.WEIGHTS):
        model.load_state_dict(run_folder.read_tensors(folder / run_folder.WEIGHTS)[0])
    if not (folder / run_folder.METRICS).exists():
        say(f"{folder} has not finished training, so its model may be poor; train --resume finishes it.")
    return folder, config, model, chosen
