"""The one way from stored pixels to probabilities. Predicting, scoring, explaining and ONNX all run it."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ..data.examples import Examples
from ..data.preprocessing import Normalise, Preprocessing
from ..devices import keep_freed_memory
from ..progress import progress_bar


def inference_batch_size(shape: tuple[int, ...], device: torch.device) -> int:
    """On a CPU, few enough images for their features to stay in the cache."""
    most, pixels = (128, 1 << 19) if device.type == "cpu" else (1024, 1 << 22)
    return min(most, max(4, pixels // math.prod(shape[:2])))


class Predictor(nn.Module):
    def __init__(self, model: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.normalise, self.model, self.preprocessing = Normalise(preprocessing), model, preprocessing
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.normalise.mean.device

    @property
    def batch_size(self) -> int:
        return inference_batch_size(self.preprocessing.shape, self.device)

    def forward(self, stored: Tensor) -> Tensor:
        """For `[N, H, W, C]` images that are already at the stored size."""
        return self.model(self.normalise(stored)).softmax(1)

    @torch.no_grad()
    def probabilities(self, stored: Tensor) -> Tensor:
        """`forward`, for any number of images on the CPU."""
        keep_freed_memory()
        self.eval()
        return torch.cat([self(part.to(self.device)) for part in stored.split(self.batch_size)]).cpu()

    def verdicts(self, examples: Examples) -> np.ndarray:
        """For each example, the number of the most likely class and its probability."""
        found = np.empty(len(examples), [("predicted", np.int64), ("confidence", np.float32)])
        with progress_bar() as bar:
            for start in bar.track(range(0, len(examples), self.batch_size), description="Evaluating"):
                chosen = slice(start, start + self.batch_size)
                best = self.probabilities(examples.take(chosen)).max(1)
                found["confidence"][chosen], found["predicted"][chosen] = best.values.numpy(), best.indices.numpy()
        return found
