"""A trained model of images."""

import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...data.collection import Collection
from ...data.preprocessing import RESIZE_RULE
from ...data.reading import Chunk, Screened, Unreadable, UnreadableError, chunk_spans, on_scale, read_screened
from ...data.sources import unlabelled_images
from ...errors import InputError
from ...files import write_csv, write_rows
from ...inference.explain import Explanation, explain
from ...inference.metrics import apart_from, counted, is_uneven, score
from ...outputs import result_file
from ...outputs.predictions import check_worth_replacing, path_speller
from ...progress import progress_bar, say
from ...training.ranks import ALONE, Ranks
from ..classifier import Classifier

_COLUMNS = ("path", "label", "confidence", "unfamiliar")
_USUALLY_UNFAMILIAR = 0.05


class Results(NamedTuple):
    names: list[str]
    found: list[np.ndarray]
    failures: list[Unreadable]


def _class_columns(classes: Sequence[str]) -> list[str]:
    """The classes' own names, unless one is that of another column."""
    prefix = "p_" if {name.lower() for name in classes} & set(_COLUMNS) else ""
    return [prefix + name for name in classes]


def _unfamiliar_note(strangers: int, count: int) -> str:
    return f"Unfamiliar: {strangers:,} of {count:,} images are unlike the training images, so doubt their labels."


def _interval(metrics: dict[str, Any]) -> str:
    groups = (
        f", from {metrics['groups']:,} group{'s' * (metrics['groups'] > 1)}"
        if metrics["groups"] < metrics["count"]
        else ""
    )
    return "95% confidence interval {:.1%} to {:.1%}".format(*metrics["confidence_interval"]) + groups


class ImageClassifier(Classifier):
    def _stream(
        self, images: Collection, work: Callable[[Tensor], Sequence[Tensor]], ranks: Ranks = ALONE
    ) -> Iterator[Results]:
        """A chunk at a time, going on past images that cannot be read. They are the same chunks for any `ranks`."""
        preprocessing = self.config.preprocessing

        def results(chunk: Chunk) -> Results:
            found = [each.numpy() for each in work(torch.from_numpy(chunk.pixels))] if chunk.indices else []
            return Results([images.name(i) for i in chunk.indices], found, chunk.failures)

        def classified(spans: list[range]) -> Iterator[Screened]:
            if self.device.type != "cpu":
                chunks = read_screened(images, preprocessing, spans=spans)
                return (chunk._replace(result=results(chunk.result)) for chunk in chunks)
            # Each worker classifies what it decoded, so that the model's threads do not fight the decoders for cores.
            return read_screened(images, preprocessing, results, spans)

        return on_scale(ranks.dealt(chunk_spans(images, preprocessing), classified), images, preprocessing)

    def _for_all(self, images: Any, work: Callable[[Tensor], Tensor]) -> np.ndarray:
        collection = unlabelled_images(images, self.config.preprocessing.channels)
        chunks = list(self._stream(collection, lambda stored: [work(stored)]))
        if failures := [failure for chunk in chunks for failure in chunk.failures]:
            raise UnreadableError(failures)
        found = [values for chunk in chunks for values in chunk.found]
        return np.concatenate(found) if found else work(self.predictor.blank())[:0].numpy()

    def predict_proba(self, images: Any) -> np.ndarray:
        """`[N, classes]`, for a list of paths or PIL images, or an `[N, H, W, C]` array."""
        return self._for_all(images, self.predictor.probabilities)

    def predict(self, images: Any) -> list[str]:
        """The class name of each image."""
        return [self.classes[number] for number in self._for_all(images, self.predictor.most_likely)]

    def unfamiliar(self, images: Any) -> np.ndarray:
        """`[N]` bools: whether each image is unlike the training images."""
        if self.predictor.confidence is None:
            raise InputError(f"{self.run} has no record of what is familiar; finish it, or train it again")
        return self._for_all(images, lambda stored: self.predictor.answers(stored).unfamiliar)

    def embed(self, images: Any) -> np.ndarray:
        """`[N, D]`: the last stage's pooled features, for search and clustering."""
        return self._for_all(images, self.predictor.embeddings)

    def write_predictions(
        self, paths: Sequence[Path], out: Path | None, probabilities: bool = False, ranks: Ranks = ALONE
    ) -> None:
        """To `out`, or else to standard output. Raises for the unreadable images once the others are written."""
        images = ranks.on_first(lambda: unlabelled_images(paths, self.config.preprocessing.channels))
        chunks = self._stream(images, self.predictor.answers, ranks)
        if not ranks.is_first:
            for _ in chunks:  # does this rank's share
                pass
            return
        failures: list[Unreadable] = []
        spelt = path_speller(paths, out)
        strangers, knows = 0, self.predictor.confidence is not None

        def rows() -> Iterator[tuple[object, ...]]:
            nonlocal strangers
            with progress_bar(hidden=out is None and sys.stdout.isatty()) as bar:
                task = bar.add_task("Predicting", total=len(images))
                for names, found, unreadable in chunks:
                    failures.extend(unreadable)
                    bar.advance(task, len(names) + len(unreadable))
                    for name, row, unfamiliar in zip(names, *found, strict=True):
                        strangers += int(unfamiliar)
                        shares = [round(share, 6) for share in row.tolist()] if probabilities else []
                        label, confidence = self.classes[row.argmax()], round(float(row.max()), 6)
                        yield spelt(name), label, confidence, int(unfamiliar) if knows else "", *shares
            if len(failures) == len(images):  # no result, so an earlier table stays
                raise UnreadableError(failures)
            check_worth_replacing(out, [failure.name for failure in failures], len(images))

        header = [*_COLUMNS, *(_class_columns(self.classes) if probabilities else [])]
        if out:
            with result_file(out, "predict", ".csv") as draft:
                write_csv(draft, header, rows())
        else:
            write_rows(sys.stdout, header, rows())
        if strangers:
            say(_unfamiliar_note(strangers, len(images) - len(failures)))
        if failures:
            raise UnreadableError(failures)

    def evaluate(self, data: Any, labels: Any = None, ranks: Ranks = ALONE) -> dict[str, Any]:
        """Scores the held-out part of the run's own data; of other data, the test split, or else everything."""
        if labels is not None:
            raise InputError(f"--labels is for hyperspectral scenes, and {self.run} was trained on images; drop it")
        from .saved import evaluation_images  # SciPy is slow to import

        images, mine, part, trained_on, twins = evaluation_images(data, self.folder, ranks)
        images.check_scale()
        if seen := int(trained_on.sum()):
            say(f"The model was trained on {seen:,} of these {len(images):,} images, which flatters the accuracy.")
        verdicts = np.concatenate(ranks.gathered(self.predictor.verdicts(mine)))
        metrics = score(images, verdicts["predicted"]) | apart_from(twins, images, verdicts["predicted"])
        if self.predictor.confidence is not None:
            metrics["unfamiliar"] = int(verdicts["unfamiliar"].sum())
        return metrics | {"part": part, "trained_on": seen}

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
        if metrics.get("unfamiliar", 0) > _USUALLY_UNFAMILIAR * metrics["count"]:
            lines.append(f"{metrics['unfamiliar']:,} of these images are unlike the training images.")
        return lines

    def input_notes(self) -> dict[str, str]:
        scale = {"scale": "divide integer pixels by their type's maximum; give floats as they are"}
        return {"resize": RESIZE_RULE} | ({} if self.config.preprocessing.dtype == "uint8" else scale)
