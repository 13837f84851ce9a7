"""What `train` gives with default settings on small real data, beside the usual tool on the same splits.

    python benchmarks/default_model.py FOLDER [--per-class 10] [--model morph_nano] [--others FOLDER ...]
    python benchmarks/default_model.py TABLE.csv      # with the columns path, label, group and fold
    python benchmarks/default_model.py FOLDER --swap 0.05

The usual tool is logistic regression on frozen DINOv2-small features. `--others` are images of other kinds, which the
model should call unfamiliar. `--swap` gives that share of the images a wrong label, and looks for them in
`suspects.csv`. A frozen backbone's outputs are remembered from run to run, so this script times nothing.
"""

import argparse
import csv
import functools
import hashlib
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from common import RESULTS, record
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timm.models import VisionTransformer

import morphtransformer as mt
from morphtransformer.data.sources import open_source
from morphtransformer.models.from_timm import DINO_SMALL

KEYS = ("data", "setting", "model", "seed", "fold")
OTHER_IMAGES = 100


def remember_backbone_outputs() -> None:
    compute, known = VisionTransformer.forward_intermediates, {}

    def remembered(model, images, *arguments, **options):
        keys = [(model.embed_dim, hashlib.sha256(image.contiguous().numpy()).digest()) for image in images]
        if new := [number for number, key in enumerate(keys) if key not in known]:
            stages = compute(model, images[new], *arguments, **options)
            for place, number in enumerate(new):
                known[keys[number]] = [[each[place] for each in stage] for stage in stages]
        return [tuple(map(torch.stack, zip(*stage, strict=True))) for stage in zip(*map(known.get, keys), strict=True)]

    VisionTransformer.forward_intermediates = remembered


@functools.cache
def dino() -> torch.nn.Module:
    return timm.create_model(DINO_SMALL, pretrained=True, num_classes=0, img_size=224).eval()


@functools.cache
@torch.no_grad()
def plain_features(path: str) -> np.ndarray:
    """The class token and the mean patch, as in DINOv2's own linear evaluation, of the whole image."""
    pixels = np.array(Image.open(path).convert("RGB").resize((224, 224), Image.BICUBIC)) / 255
    pixels = (pixels - dino().pretrained_cfg["mean"]) / dino().pretrained_cfg["std"]
    with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
        tokens = dino().forward_features(torch.tensor(pixels).float().permute(2, 0, 1)[None])[0]
    return torch.cat([tokens[0], tokens[dino().num_prefix_tokens :].mean(0)]).float().numpy()


def rows_of(table: Path) -> list[dict]:
    return list(csv.DictReader(table.read_text().splitlines()))


def scores(name: str, labels: list, predicted: list) -> dict:
    return {name: accuracy_score(labels, predicted), f"{name}_balanced": balanced_accuracy_score(labels, predicted)}


def baseline(trained: list[dict], held_out: list[dict]) -> dict:
    """Classes weigh the same, and cross-validation over the training groups chooses the regularisation."""
    x, y = np.stack([plain_features(row["path"]) for row in trained]), [row["label"] for row in trained]
    folds = list(StratifiedGroupKFold(3).split(x, y, [row["group"] for row in trained]))
    search = {"alphas": np.geomspace(1e4, 0.1, 6), "cv": folds, "scoring": "balanced_accuracy"}
    probe = make_pipeline(StandardScaler(), LogisticRegressionCV(class_weight="balanced", max_iter=300, **search))
    predicted = probe.fit(x, y).predict([plain_features(row["path"]) for row in held_out])
    return scores("baseline", [row["label"] for row in held_out], predicted)


def probe_alone(classifier, held_out: list[dict]) -> dict:
    head = classifier.model.head
    spotters = float(head.blend[1] / head.blend.sum())
    head.blend, head.blend_bias = torch.tensor([1.0, 0.0]), torch.zeros_like(head.blend_bias)
    predicted = classifier.predict([row["path"] for row in held_out])
    return scores("probe", [row["label"] for row in held_out], predicted) | {"spotters_share": spotters}


def strangers_found(classifier, others: list[Path]) -> dict:
    noise = np.random.default_rng(0).normal(0, 2, (200, 200, 3))
    blanks = [(level + noisy * noise).clip(0, 255) for level in (0, 20, 128, 200, 255) for noisy in (0, 1)]
    found = {"blanks": classifier.unfamiliar(np.stack(blanks).astype(np.uint8)).mean()}
    for other in others:
        paths = open_source(other).parts["train"].images
        chosen = np.random.default_rng(0).permutation(len(paths))[:OTHER_IMAGES]
        found[f"unfamiliar_{other.stem}"] = classifier.unfamiliar([paths[i] for i in chosen]).mean()
    return found


def table_of(data: Path, fold: str, swap: float, seed: int, folder: Path) -> tuple[Path, set[str]]:
    """The data with one fold as its test split, or with some labels swapped; and the paths of those."""
    if fold:
        rows = [
            [
                data.resolve().parent / row["path"],
                row["label"],
                row["group"],
                "test" if row["fold"] == fold else "train",
            ]
            for row in rows_of(data)
        ]
    else:
        part = open_source(data.resolve()).parts["train"]
        rows = [list(row) for row in zip(part.images, part.labels, strict=True)]
    generator, classes = np.random.default_rng(seed), sorted({row[1] for row in rows})
    swapped = generator.permutation(len(rows))[: round(swap * len(rows))]
    for number in swapped:
        rows[number][1] = generator.choice([name for name in classes if name != rows[number][1]])
    with (table := folder / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["path", "label", "group", "split"][: len(rows[0])], *rows])
    return table, {str(rows[number][0]) for number in swapped}


def holdout_leaving(per_class: int, data: Path) -> float:
    labels = open_source(data).parts["train"].labels
    return 1 - per_class * len(set(labels)) / len(labels)


def measure(arguments: argparse.Namespace, seed: int, fold: str, folder: Path) -> None:
    data, setting, settings = arguments.data, "unseen parts" if fold else "80/20", {"model": arguments.model}
    if arguments.per_class:
        setting = f"{arguments.per_class} a class"
        settings["holdout"] = holdout_leaving(arguments.per_class, data)
    if fold or arguments.swap:
        data, swapped = table_of(data, fold, arguments.swap, seed, folder)
    classifier = mt.train(data, folder / "run", seed=seed, device="cpu", **settings)
    metrics, split = classifier.metrics, rows_of(classifier.run / "split.csv")
    trained, held_out = ([row for row in split if row["part"] == part] for part in ("train", "held-out"))
    row = {"data": arguments.data.stem, "setting": setting, "model": arguments.model or "default", "seed": seed}
    row |= {"fold": fold, "train_count": len(trained)}
    if arguments.swap:
        ranked = [each["path"] for each in rows_of(classifier.run / "suspects.csv")]
        found = len(swapped & set(ranked[: len(ranked) // 10])) / len(swapped & set(ranked))
        row |= {"setting": f"{arguments.swap:.0%} swapped", "swaps_found": found}
    else:
        row |= {key: metrics[key] for key in ("count", "accuracy", "balanced_accuracy", "calibration_error")}
        row |= {"unfamiliar_own": metrics["unfamiliar"] / metrics["count"]}
        row |= strangers_found(classifier, arguments.others)
        if classifier.config.backbone:
            row |= baseline(trained, held_out) | probe_alone(classifier, held_out)
    record(arguments.results, row, KEYS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--per-class", type=int, help="training images; the classes must be of one size")
    parser.add_argument("--model")
    parser.add_argument("--others", type=Path, nargs="*", default=[])
    parser.add_argument("--swap", type=float, default=0.0)
    parser.add_argument("--seeds", type=int, nargs="*", default=range(5))
    parser.add_argument("--results", type=Path, default=RESULTS / "default_model.csv")
    arguments = parser.parse_args()
    remember_backbone_outputs()
    folds = sorted({row["fold"] for row in rows_of(arguments.data)}) if arguments.data.is_file() else [""]
    for seed in arguments.seeds:
        for fold in folds:
            with tempfile.TemporaryDirectory() as folder:
                measure(arguments, seed, fold, Path(folder))
