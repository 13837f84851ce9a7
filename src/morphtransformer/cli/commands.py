"""The commands and their options."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ..errors import InputError

Run = Annotated[Path, Argument(metavar="RUN", help="A folder that train made.")]
Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A folder of class folders; a .csv, .tsv, .npz or .parquet file; a hyperspectral cube;"
        " or digits, cifar10, cifar100, svhn, fashion-mnist or mnist.",
    ),
]
Labels = Annotated[str | None, Option(metavar="MAP", help="The label map of a hyperspectral cube (.mat or .npy).")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1 or mps. By default a GPU if there is one.")]
Threads = Annotated[int | None, Option(help="CPU threads. By default one a core.")]
_FEW_PHOTOS = 5000


def _changes(assignments: list[str]) -> dict[str, Any]:
    def parsed(text: str) -> Any:
        try:
            return json.loads(text.lower())
        except ValueError:
            return text

    changes = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, such as operations=dilation, not {assignment!r}")
        values = [parsed(part) for part in text.strip("[]()").split(",")]
        changes[name.replace("-", "_")] = values if len(values) > 1 else values[0]
    return changes


def _output(path: Path, *suffixes: str) -> Path:
    """Checked before the work, and by its type, so that a slip cannot overwrite an input of another."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"--out must be a {' or '.join(suffixes)} file, not {path}")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _refuse_overwriting(out: Path, *inputs: Path) -> None:
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"--out {out} would overwrite an input or a file of the run; choose another name")


def train(
    data: Data,
    out: Annotated[Path, Option(metavar="RUN", help="A new folder for the run.")],
    model: Annotated[
        str | None, Option(help="morph_nano (the default), morph_tiny, morph_small, morph_paper or a timm name.")
    ] = None,
    epochs: Annotated[int | None, Option(help="By default it suits the data.")] = None,
    time: Annotated[str | None, Option(help="Fit the whole run into this time, such as 90s, 10m or 2h.")] = None,
    image_size: Annotated[
        int | None, Option(help="The side to stretch images to. By default it suits the data.")
    ] = None,
    seed: Annotated[int | None, Option(help="Of the split, the weights and the batches. 0 by default.")] = None,
    recipe: Annotated[str | None, Option(help="fast (the default) or paper.")] = None,
    mixer: Annotated[
        str | None, Option(help="morph (the default), identity, avgpool, maxpool, conv or attention.")
    ] = None,
    set_: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Change the architecture, as in operations=dilation."),
    ] = None,
    backbone: Annotated[
        str | None,
        Option(metavar="TIMM_NAME", help="Build on this frozen, pretrained network, such as resnet18.a1_in1k."),
    ] = None,
    pretrained: Annotated[bool, Option("--pretrained", help="Start a timm model from its published weights.")] = False,
    init: Annotated[Path | None, Option(metavar="RUN", help="Start from the weights of this run.")] = None,
    batch_size: Annotated[int | None, Option(help="Over all devices together.")] = None,
    lr: Annotated[float | None, Option(help="The peak learning rate.")] = None,
    holdout: Annotated[
        float | None, Option(help="The share to hold out: 0.2 by default, if the data has no split. 0 for none.")
    ] = None,
    flips: Annotated[bool | None, Option(help="Mirror images in training. Off by default for your own data.")] = None,
    labels: Labels = None,
    split: Annotated[str | None, Option(help="Of a scene: disjoint (the default) or random.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Train a classifier, and print its accuracy on held-out data."""
    options = dict(locals())
    options["architecture"] = _changes(options.pop("set_") or [])
    try:
        from .. import api
        from ..inference.metrics import summary

        classifier = api.train(**options)
    except KeyboardInterrupt:
        print(f"Stopped. To go on from the last checkpoint in {out}, add --resume.", file=sys.stderr)
        raise typer.Exit(130) from None
    if os.environ.get("RANK", "0") != "0":
        return
    config, metrics = classifier.config, classifier.metrics
    print(summary(metrics))
    print(f"Saved in {out}; open {out / 'report.html'} to see what it learnt.")
    from_scratch = not (config.scene or {"backbone", "pretrained", "init"} & set(config.settings))
    like_photos = config.preprocessing.channels in (1, 3) and config.preprocessing.height >= 24
    if from_scratch and like_photos and config.split.train_count < _FEW_PHOTOS and (metrics["accuracy"] or 0) < 0.98:
        print("With so few images, a pretrained backbone usually does far better: add --backbone resnet18.a1_in1k")


def evaluate(
    run: Run,
    data: Data,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    labels: Labels = None,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Score a run: on its own data the held-out part; on other data the test split, or else everything."""
    from .. import api, devices
    from ..inference.metrics import summary

    with devices.threads(threads):
        classifier: Any = api.load(run, device)
        if labels and not classifier.config.scene:
            raise InputError(f"--labels is for hyperspectral scenes, and {run} was trained on images; drop it")
        metrics = classifier.evaluate(data, labels) if labels else classifier.evaluate(data)
    print(json.dumps(metrics) if as_json else summary(metrics))


def predict(
    run: Run,
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Images and folders of them, or one cube.")],
    out: Annotated[
        Path | None, Option(help="A .csv file in place of standard output; for a cube, a .png or .npy.")
    ] = None,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Write each image's path, label and confidence as CSV, or a scene's class map."""
    from .. import api, devices
    from ..inference.run_folder import OWN_FILES
    from ..inference.table import write_predictions

    with devices.threads(threads):
        classifier: Any = api.load(run, device)
        if out:
            _refuse_overwriting(out, *paths, *(run / name for name in OWN_FILES))
        if not classifier.config.scene:
            write_predictions(classifier, paths, out and _output(out, ".csv"))
        elif out is None or len(paths) > 1:
            raise InputError("a run of a scene maps one cube at a time; give one, and --out MAP.png or --out MAP.npy")
        else:
            classifier.write_map(paths[0], _output(out, ".png", ".npy"))
            print(f"Wrote {out}")


def explain(
    run: Run, image: Annotated[Path, Argument(metavar="IMAGE")], out: Annotated[Path, Option(help="The .png to write.")]
) -> None:
    """Draw what drove one image's class, and what the dilations and erosions make of it."""
    _refuse_overwriting(_output(out, ".png"), image)
    from .. import api
    from ..inference.explain import explain
    from ..report.explanation import draw_explanation

    explanation = explain(api.load(run), image)
    draw_explanation(explanation, out)
    print(f"{explanation.label} ({explanation.confidence:.1%}); wrote {out}")


def export(run: Run, out: Annotated[Path, Option(help="The .onnx file to write.")]) -> None:
    """Write the model as ONNX, from stored pixels to probabilities."""
    _output(out, ".onnx")
    from .. import api
    from ..inference.export import export_onnx

    print(f"Wrote {out}; ONNX Runtime agrees to within {export_onnx(api.load(run), out):.1e}.")


def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN...")],
    out: Annotated[Path | None, Option(help="Also write an .html page with curves.")] = None,
) -> None:
    """Put runs side by side, with seeds grouped."""
    from ..report import compare

    groups = compare.grouped(runs)
    if out:
        _refuse_overwriting(_output(out, ".html"), *(run / "report.html" for run in runs))
        compare.write_comparison(groups, out)
    print(compare.table(groups))


def reproduce(
    out: Annotated[
        Path, Option(metavar="DIR", help="For the runs and figures. The same command goes on where it stopped.")
    ],
    time: Annotated[str | None, Option(help="Shorten training and evaluation to fit this time, such as 30m.")] = None,
    data: Annotated[str, Option(help="cifar10 or svhn.")] = "cifar10",
    seeds: Annotated[int | None, Option(help="3 by default, or 1 with --time.")] = None,
    epochs: Annotated[int, Option(help="Without --time.")] = 50,
    models: Annotated[str | None, Option(help="Some of Morph32,Morph64,Morph128,Morph224,ViT-B/16,ResNet-18.")] = None,
    device: Device = None,
) -> None:
    """Run the paper's experiments, and draw its figures 2 to 5 beside the published numbers."""
    from ..reproduce import reproduce

    print(reproduce(out, time, data, seeds, epochs, models.split(",") if models else None, device))
