"""The commands and their options."""

import functools
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import Field, fields
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from ..errors import printable
from ..launch import is_first_rank
from ..outputs import result_file
from ..settings import Settings, flag, spell_out_options
from .shell import expanded

if TYPE_CHECKING:
    from ..tasks.classifier import Classifier
    from ..training.ranks import Ranks

Run = Annotated[Path, Argument(metavar="RUN", help="A folder that train made.")]
Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A folder of class folders; a .csv, .tsv, .npz or .parquet file; a hyperspectral cube;"
        " or digits, cifar10, cifar100, svhn, fashion-mnist or mnist.",
    ),
]


def _typed(option: Field[Any]) -> Any:
    """A field of `Settings`, as Typer takes it."""
    kind, text, metavar = (option.metadata[name] for name in ("typed", "help", "metavar"))
    name = flag(option.name) + ("/--no-flips" if option.name == "flips" else "")
    return Annotated[kind | None, Option(name, help=text, metavar=metavar)]


_OPTIONS = {option.name: _typed(option) for option in fields(Settings)}
Labels: Any = _OPTIONS["labels"]
NoData: Any = _OPTIONS["nodata"]
Device: Any = _OPTIONS["device"]
Threads: Any = _OPTIONS["threads"]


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
            raise typer.BadParameter(f"--set takes NAME=VALUE, such as operations=dilation, not {assignment!r}.")
        values = [parsed(part) for part in text.strip("[]()").split(",")]
        changes[name.replace("-", "_")] = values if len(values) > 1 else values[0]
    return changes


def _once(command: Callable[..., None]) -> Callable[..., None]:
    """Under torchrun, rank 0 does all of it."""

    @functools.wraps(command)
    def on_first_rank(**arguments: Any) -> None:
        if is_first_rank():
            command(**arguments)

    return on_first_rank


@contextmanager
def _on_all_ranks(
    run: Path, nodata: float | None, device: str | None, threads: int | None
) -> Iterator[tuple["Classifier", "Ranks"]]:
    from .. import api, devices
    from ..training.ranks import joined_ranks

    with joined_ranks(device) as ranks, ranks.together(), devices.threads(threads):
        yield api.load(run, ranks.device, nodata), ranks


def train(
    data: Data, out: Annotated[Path, Option(metavar="RUN", help="A new folder for the run.")], **options: Any
) -> None:
    """Train a classifier, and print its accuracy on held-out data."""
    options["architecture"] = _changes(options["architecture"] or [])
    try:
        from .. import api

        classifier = api.train(data, out, **options)
    except KeyboardInterrupt:
        print(printable(f"Stopped. To go on from the last checkpoint in {out}, add --resume."), file=sys.stderr)
        raise typer.Exit(130) from None
    if is_first_rank():
        print(classifier.summary(classifier.metrics))
        print(f"Saved in {out}; open {out / 'report.html'} to see what it learnt.")


spell_out_options(train, _typed)


def evaluate(
    run: Run,
    data: Data,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    labels: Labels = None,
    nodata: NoData = None,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Score a run: on its own data the held-out part; on other data the test split, or else everything."""
    with _on_all_ranks(run, nodata, device, threads) as (classifier, ranks):
        metrics = classifier.evaluate(data, labels, ranks)
    if ranks.is_first:
        print(json.dumps(metrics) if as_json else classifier.summary(metrics))


def predict(
    run: Run,
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Images and folders of them, or one cube.")],
    out: Annotated[
        Path | None, Option(help="A .csv file in place of standard output; for a cube, a .png, .tif or .npy.")
    ] = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Add a column for each class.")] = False,
    nodata: NoData = None,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Write each image's path, label, confidence and whether it is unfamiliar as CSV, or a scene's class map."""
    with _on_all_ranks(run, nodata, device, threads) as (classifier, ranks):
        classifier.write_predictions(expanded(paths), out, probabilities, ranks)


@_once
def explain(
    run: Run, image: Annotated[Path, Argument(metavar="IMAGE")], out: Annotated[Path, Option(help="The .png to write.")]
) -> None:
    """Draw what drove one image's class, and what the dilations and erosions make of it."""
    with result_file(out, "explain", ".png", inputs=[image]) as draft:
        from .. import api
        from ..report.explanation import draw_explanation

        explanation = api.load(run).explain(image)
        draw_explanation(explanation, draft)
    print(f"{explanation.label} ({explanation.confidence:.1%}); wrote {out}")


@_once
def export(
    run: Run,
    out: Annotated[Path, Option(help="The .onnx file to write.")],
    unfamiliar: Annotated[bool, Option("--unfamiliar", help="Add an output that marks unfamiliar images.")] = False,
) -> None:
    """Write the model as ONNX, from stored pixels to probabilities."""
    with result_file(out, "export", ".onnx") as draft:
        from .. import api
        from ..inference.export import export_onnx

        classifier = api.load(run)
        difference = export_onnx(classifier.predictor, classifier.classes, classifier.input_notes(), draft, unfamiliar)
    print(f"Wrote {out}; ONNX Runtime agrees to within {difference:.1e}.")


@_once
def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN...")],
    out: Annotated[Path | None, Option(help="Also write an .html page with curves.")] = None,
) -> None:
    """Put runs side by side, with seeds grouped."""
    from .. import api
    from ..report import compare

    groups = compare.grouped(expanded(runs), api.data_identity)
    if out:
        with result_file(out, "compare", ".html") as draft:
            compare.write_comparison(groups, draft)
    print(compare.table(groups))


@_once
def reproduce(
    out: Annotated[
        Path, Option(metavar="DIR", help="For the runs and figures. The same command goes on where it stopped.")
    ],
    time: Annotated[
        str | None, Option(help="Shorten the runs, or leave some out, to end within this, such as 30m.")
    ] = None,
    data: Annotated[str, Option(help="cifar10 or svhn.")] = "cifar10",
    seeds: Annotated[int | None, Option(help="3 by default, or 1 with --time.")] = None,
    epochs: Annotated[int, Option(help="Without --time.")] = 50,
    models: Annotated[str | None, Option(help="Some of Morph32,Morph64,Morph128,Morph224,ViT-B/16,ResNet-18.")] = None,
    device: Device = None,
) -> None:
    """Run the paper's experiments, and draw its figures 2 to 5 beside the published numbers."""
    began = monotonic()  # importing torch counts too
    from ..paper.reproduce import reproduce

    print(reproduce(out, time, data, seeds, epochs, models.split(",") if models else None, device, began))
