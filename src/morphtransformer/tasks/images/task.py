"""Planning and feeding a run of images."""

import functools
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from torch import nn

from ...errors import InputError
from ...files import write_csv
from ...inference.familiarity import Familiarity
from ...inference.metrics import apart_from
from ...inference.predictor import Predictor, as_verdicts, best_of
from ...models.backbone import BackboneNetwork, FrozenNetwork
from ...models.from_timm import pretraining
from ...report.run_report import Review
from ...run.config import RunConfig
from ...run.folder import CONFIDENCE, SEEN, SUSPECTS, Listing, Run
from ...run.tensors import write_tensors
from ...settings import DEFAULT_MODEL, Settings
from ...training.loop import Lesson
from ...training.ranks import Ranks
from ...training.recipes import choose_recipe, model_for
from ...training.schedule import REVIEWED_SHARE, Position
from ..classifier import Classifier
from ..task import Task
from .choice import with_chosen_model
from .features import FeatureFeed
from .frozen import SAVE_SECONDS, HeadTraining
from .prepare import open_data, training_data
from .rare import raise_logits
from .review import FAMILIAR_IMAGES, calibrate, evidence_of, review_training, suspects_in
from .saved import resumed_data
from .start import take_over, takes, tuned_for_start
from .suiting import model_after, suited_model

_WATCHED_ON_A_BACKBONE = 128
_LEAST_REVIEWED = 64


@dataclass
class ImageTask(Task):
    name = "images"
    _head: HeadTraining | None = None  # on a backbone, once the lesson is made

    @classmethod
    def plan(cls, source: Any, settings: Settings) -> Self:
        if settings.split:
            raise InputError("--split is for hyperspectral scenes, which need --labels; for images use --holdout")
        earlier = Run(settings.init) if settings.init else None
        if earlier and earlier.config.task != cls.name:
            raise InputError(f"{earlier} is not a run of images; start without --init")
        model_for(settings, (32, 32, 3))  # checks the names early
        opened = open_data(source, settings)
        chosen = with_chosen_model(settings, opened)
        expected: dict[str, Any] = {}  # of their input, by the weights that training starts from
        if earlier:
            expected = asdict(earlier.config.preprocessing)
        elif chosen.backbone or chosen.pretrained:
            expected = pretraining(chosen.backbone or chosen.model or DEFAULT_MODEL)
        data, memory = training_data(opened, chosen, expected)
        shape = data.train.preprocessing.shape
        spec = model_after(earlier.config, data.train) if earlier else suited_model(chosen, data.train)
        model = cls.new_model(spec, data, chosen)
        if not takes(model, shape):
            raise InputError(f"{spec.model} cannot take {shape[1]} x {shape[0]} pixels; try --image-size 224")
        if earlier:
            take_over(model, data.classes, earlier)
        recipe = choose_recipe(settings, data, lambda fast: tuned_for_start(fast, settings, data, model))
        return cls(cls.configure(source, settings, data, spec, recipe), data, model, {SEEN: memory})

    @classmethod
    def resume(cls, source: Any, settings: Settings, config: RunConfig, listing: Listing, model: nn.Module) -> Self:
        if settings.labels is not None:
            raise InputError("--labels is for hyperspectral scenes, and this run is of images; drop it")
        return cls(config, resumed_data(source, config, listing), model)

    def scores(self, predicted: np.ndarray) -> dict[str, Any]:
        return super().scores(predicted) | apart_from(self.data.twins, self.data.held_out, predicted)

    def lesson(self, ranks: Ranks, is_new: bool) -> Lesson:
        if not isinstance(self.model, FrozenNetwork):
            lesson = super().lesson(ranks, is_new)
            return lesson._replace(finish=functools.partial(raise_logits, self.model, self.config.recipe.margins))
        watched = self.data.held_out.sample(_WATCHED_ON_A_BACKBONE)
        if not isinstance(self.model, BackboneNetwork):
            train, held_out = (FeatureFeed(self.model, each, ranks) for each in (self.data.train, watched))
            return Lesson(self.model, self.model.head, train, held_out, self.judge, save_seconds=SAVE_SECONDS)
        self._head = HeadTraining(self.model, self.data.train, watched, self.config.recipe, ranks, is_new)
        return self._head.lesson(self.judge)

    def _review_training(
        self, predictor: Predictor, position: Position, ranks: Ranks
    ) -> tuple[Familiarity, np.ndarray]:
        train, recipe = self.data.train, self.config.recipe
        if self._head:
            some = train.from_every_class(FAMILIAR_IMAGES)
            _, summary, look = self._head.feed.evidence(some)
            familiarity = Familiarity.of(summary, look, train.subset(some), pretrained=True)
            return familiarity, suspects_in(train, np.arange(len(train)), self._head.unseen_logits())
        in_time = max(_LEAST_REVIEWED, int(REVIEWED_SHARE * position.step * recipe.batch_size))
        return review_training(predictor, train, in_time if recipe.seconds else len(train), ranks)

    def _write_suspects(self, run: Run, suspects: np.ndarray) -> None:
        train = self.data.train
        rows = (
            (train.name(number), train.classes[train.targets[number]], train.classes[suggested], round(doubt, 6))
            for number, suggested, doubt in suspects.tolist()
        )
        write_csv(run.path / SUSPECTS, ("path", "label", "suggested", "doubt"), rows)

    def review(self, classifier: Classifier, position: Position, ranks: Ranks) -> Review:
        if not self.config.is_calibrated:
            return super().review(classifier, position, ranks)
        held_out, predictor, run = self.data.held_out, classifier.predictor, classifier.folder
        familiarity, suspects = self._review_training(predictor, position, ranks)
        suspects = suspects[np.argsort(-suspects["doubt"], kind="stable")]
        if self._head and len(self._head.watched) == len(held_out):  # spares a second pass through the backbone
            evidence = self._head.watched.evidence(np.arange(len(held_out)))
        else:
            evidence = evidence_of(predictor, held_out, ranks, "Evaluating")
        confidence, figures = calibrate(familiarity, evidence, held_out, self.data.train)
        verdicts = as_verdicts(*best_of(confidence(evidence)))
        ranks.on_first(lambda: write_tensors(run.path / CONFIDENCE, confidence.state_dict()))
        ranks.on_first(lambda: self._write_suspects(run, suspects))
        predictor.confidence = confidence.to(predictor.device)
        return Review(verdicts, figures, suspects)
