"""A trained model of images."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ...data.collection import Collection
from ...data.preprocessing import RESIZE_RULE
from ...data.reading import Chunk, Unreadable, UnreadableError, read_on_scale
from ...data.sources import unlabelled_images
from ...errors import InputError
from ...files import write_csv, write_rows
from ...inference.explain import Explanation, explain
from ...inference.metrics import apart_from, counted, is_uneven, score
from ...outputs import result_file
from ...outputs.predictions import check_worth_replacing, path_speller
from ...progress import progress_bar, say
from ..classifier import Classifier

_COLUMNS = ("path", "label", "confidence")
_FEW_IMAGES = 5000


class Predictions(NamedTuple):
    names: list[str]
    probabilities: np.ndarray
    failures: list[Unreadable]


def _interval(metrics: dict[str, Any]) -> str:
    groups = (
        f", from {metrics['groups']:,} group{'s' * (metrics['groups'] > 1)}"
        if metrics["groups"] < metrics["count"]
        else ""
    )
    return "95% confidence interval {:.1%} to {:.1%}".format(*metrics["confidence_interval"]) + groups


class ImageClassifier(Classifier):
    def _stream(self, images: Collection) -> Iterator[Predictions]:
        """A chunk at a time, going on past images that cannot be read."""

        def classify(chunk: Chunk) -> Predictions:
            found = np.empty((0, len(self.classes)), np.float32)
            if chunk.indices:
                found = self.predictor.probabilities(torch.from_numpy(chunk.pixels)).numpy()
            return Predictions([images.name(i) for i in chunk.indices], found, chunk.failures)

        if self.device.type != "cpu":
            return map(classify, read_on_scale(images, self.config.preprocessing))
        # Each worker classifies what it decoded, so that the model's threads do not fight the decoders for cores.
        return read_on_scale(images, self.config.preprocessing, classify)

    def predict_proba(self, images: Any) -> np.ndarray:
        """`[N, classes]`, for a list of paths or PIL images, or an `[N, H, W, C]` array."""
        probabilities, failures = [np.empty((0, len(self.classes)), np.float32)], []
        for predictions in self._stream(unlabelled_images(images, self.config.preprocessing.channels)):
            probabilities.append(predictions.probabilities)
            failures += predictions.failures
        if failures:
            raise UnreadableError(failures)
        return np.concatenate(probabilities)

    def predict(self, images: Any) -> list[str]:
        """The class name of each image."""
        return [self.classes[number] for number in self.predict_proba(images).argmax(1)]

    def write_predictions(self, paths: Sequence[Path], out: Path | None) -> None:
        """To `out`, or else to standard output. Raises for the unreadable images once the others are written."""
        images = unlabelled_images(paths, self.config.preprocessing.channels)
        failures: list[Unreadable] = []
        spelt = path_speller(paths, out)

        def rows() -> Iterator[tuple[str, str, float]]:
            with progress_bar(hidden=out is None and sys.stdout.isatty()) as bar:
                task = bar.add_task("Predicting", total=len(images))
                for names, probabilities, unreadable in self._stream(images):
                    failures.extend(unreadable)
                    bar.advance(task, len(names) + len(unreadable))
                    for name, row in zip(names, probabilities, strict=True):
                        yield spelt(name), self.classes[row.argmax()], round(float(row.max()), 6)
            if len(failures) == len(images):  # no result, so an earlier table stays
                raise UnreadableError(failures)
            check_worth_replacing(out, [failure.name for failure in failures], len(images))

        if out:
            with result_file(out, "predict", ".csv") as draft:
                write_csv(draft, _COLUMNS, rows())
        else:
            write_rows(sys.stdout, _COLUMNS, rows())
        if failures:
            raise UnreadableError(failures)

    def evaluate(self, data: Any, labels: Any = None) -> dict[str, Any]:
        """Scores the held-out part of the run's own data; of other data, the test split, or else everything."""
        if labels is not None:
            raise InputError(f"--labels is for hyperspectral scenes, and {self.run} was trained on images; drop it")
        from .saved import evaluation_images  # SciPy is slow to import

        images, part, trained_on, twins = evaluation_images(data, self.folder)
        images.check_scale()
        if seen := int(trained_on.sum()):
            say(f"The model was trained on {seen:,} of these {len(images):,} images, which flatters the accuracy.")
        predicted = self.predictor.verdicts(images)["predicted"]
        return score(images, predicted) | apart_from(twins, images, predicted) | {"part": part, "trained_on": seen}

    def explain(self, image: Any) -> Explanation:
        return explain(self.predictor, self.classes, image)

    def figures(self, metrics: dict[str, Any]) -> list[str]:
        lines = [f"Accuracy {metrics['accuracy']:.2%} on {counted(metrics, 'images')} ({_interval(metrics)})."]
        if others := metrics.get("without_twins"):
            lines.append(
                f"{metrics['twins']:,} of them have a twin in training. On the other {others['count']:,}, the accuracy"
                f" is {others['accuracy']:.2%} ({_interval(others)})."
            )
        elif metrics["twins"]:
            lines.append("All of them have a twin in training, so this says nothing about new images.")
        if is_uneven(metrics):
            lines.append(f"Balanced accuracy {metrics['balanced_accuracy']:.2%}, since the classes are uneven.")
        return lines

    def input_notes(self) -> dict[str, str]:
        scale = {"scale": "divide integer pixels by their type's maximum; give floats as they are"}
        return {"resize": RESIZE_RULE} | ({} if self.config.preprocessing.dtype == "uint8" else scale)

    def advice(self) -> str | None:
        config = self.config
        from_scratch = not {"backbone", "pretrained", "init"} & set(config.settings)
        like_photos = config.preprocessing.channels in (1, 3) and config.preprocessing.height >= 24
        is_few = config.split.train_count < _FEW_IMAGES
        if from_scratch and like_photos and is_few and (self.metrics["accuracy"] or 0) < 0.98:
            return "With so few images, a pretrained backbone usually does far better: add --backbone resnet18.a1_in1k"
        return None
