"""A run's decisions: made once, checked whenever they are read, and never changed."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal

from annotated_types import Len
from torch import nn

from ..checks import Checked, checked
from ..data.preprocessing import Preprocessing
from ..data.splits import Split
from ..errors import InputError
from ..models import ModelSpec
from ..settings import DEFAULT_MODEL, SceneSplit, Seed, Settings, flag
from .recipe import Recipe

FORMAT_VERSION = 3


@dataclass(frozen=True)
class Scene(Checked):
    """How a hyperspectral cube becomes patches."""

    cube: str  # its digest
    label_map: str  # likewise
    split: SceneSplit
    bands_first: bool
    band_mean: Annotated[tuple[float, ...], Len(1)]
    band_projection: tuple[tuple[float, ...], ...]
    band_loadings: tuple[tuple[float, ...], ...] | None  # to estimate missing bands; without them the mean stands in

    def __post_init__(self) -> None:
        if len(self.band_projection) != len(self.band_mean) or len(set(map(len, self.band_projection))) > 1:
            raise ValueError("band_projection must have a row of one length for each value of band_mean")
        lengths = [len(row) + 1 for row in self.band_projection]
        if self.band_loadings is not None and list(map(len, self.band_loadings)) != lengths:
            raise ValueError("band_loadings must have band_projection's rows, and one more column")


@dataclass(frozen=True)
class RunConfig(ModelSpec):
    task: Literal["images", "scene"]
    classes: Annotated[tuple[str, ...], Len(2)]
    preprocessing: Preprocessing
    split: Split
    seed: Seed
    recipe: Recipe  # as it was resolved for this data
    settings: dict[str, Any]  # as the user gave them
    data: str  # a name or a path, for people to read
    scene: Scene | None

    def __post_init__(self) -> None:
        preprocessing, scene = self.preprocessing, self.scene
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("classes must differ from each other")
        if not len(preprocessing.mean) == len(preprocessing.std) == preprocessing.channels:
            raise ValueError("preprocessing.mean and preprocessing.std must have a value for each of the channels")
        if (self.task == "scene") != bool(scene and len(scene.band_projection[0]) == preprocessing.channels):
            raise ValueError("scene must suit the task, and give as many bands as preprocessing.channels")
        if len(self.recipe.margins) not in (0, len(self.classes)):
            raise ValueError("recipe.margins must be empty, or have a value for each of the classes")
        if scene and not all(name.isdecimal() for name in self.classes):
            raise ValueError("classes must be the numbers of a scene's label map")
        if not isinstance(checked(Settings, self.settings, "settings.{}".format).groups, str | None):
            raise ValueError("settings.groups must be text")

    @property
    def is_calibrated(self) -> bool:
        """Runs of format 1 keep the probabilities that they had."""
        return self.task == "images" and self.split.digests == "original"

    def as_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "RunConfig":
        """Every field must be there: a default could change from one release to the next."""
        # Pydantic refuses the surrogates that stand for a file name's bytes when it is not UTF-8.
        config = checked(cls, json.dumps(values, ensure_ascii=False).encode(errors="xmlcharrefreplace").decode())
        for part in ("architecture", "recipe"):
            if values[part] and (missing := vars(getattr(config, part)).keys() - values[part].keys()):
                raise InputError(f"{part}.{min(missing)} is missing")
        return replace(config, classes=tuple(values["classes"]), data=values["data"], settings=values["settings"])

    def with_nodata(self, nodata: float) -> "RunConfig":
        preprocessing = replace(self.preprocessing, nodata=nodata)
        return replace(self, preprocessing=preprocessing, settings=self.settings | {"nodata": nodata})

    def build_model(self) -> nn.Module:
        return self.build(len(self.classes), self.preprocessing.shape)

    def conflict(self, asked: Settings) -> str | None:
        """A setting agrees with the run if it was given at the start, or if it is what the run came to use."""
        recipe, (height, width, _), architecture = self.recipe, self.preprocessing.shape, self.architecture
        used: dict[str, Any] = {name: getattr(recipe, name) for name in ("epochs", "batch_size", "lr", "flips")}
        used |= {"model": DEFAULT_MODEL if self.backbone else self.model, "backbone": self.backbone}
        used |= {"seed": self.seed, "recipe": recipe.name, "holdout": self.split.fraction}
        used |= {"image_size": height if height == width else None, "split": self.scene and self.scene.split}
        used |= {"mixer": architecture and architecture.mixer}
        if architecture and architecture.changed(asked.architecture or {}) == architecture:
            used["architecture"] = asked.architecture
        for name, value in asked.kept().items():
            if value not in (self.settings.get(name), used.get(name)):
                had = self.settings.get(name, used.get(name))
                return (f"without {flag(name)}" if had is None else f"with {flag(name)} {had}") + f", not {value}"
        return None
