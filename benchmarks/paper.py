"""Keep the curves of finished `reproduce` runs on CIFAR-10, and draw them beside the paper's.

morphtransformer reproduce --out runs/Morph32 --models Morph32 --epochs 50 --seeds 1
python benchmarks/paper.py runs/Morph32  # on the same machine and threads, which the rows name
"""

import argparse
import base64
import csv
import json
from pathlib import Path

from common import RESULTS, record

from morphtransformer.paper.figures import PUBLISHED, Result
from morphtransformer.paper.trial import RESULT
from morphtransformer.report.pictures import COLOURS, Line, line_chart

TABLE, PICTURE = RESULTS / "paper.csv", Path(__file__).parent.parent / "docs" / "paper.svg"
DRAWN, LAST_EPOCH = ("Morph32", "Morph64", "Morph128", "Morph224"), 50


def keep(result: Result) -> None:
    for row, seen in zip(result.history, result.images_seen, strict=True):
        cell = {"model": result.name, "seed": result.seed, "epoch": round(seen / 50_000, 2)}
        figures = {"accuracy": row["held_out_accuracy"], "train_accuracy": row["train_accuracy"]}
        record(
            TABLE, cell | figures | {"test_images": result.test_images}, tuple(cell), result.device.partition(":")[0]
        )


def draw() -> None:
    rows, lines = list(csv.DictReader(TABLE.read_text().splitlines())), []
    for name, colour in zip(DRAWN, COLOURS, strict=False):
        if ours := [(float(row["epoch"]), float(row["accuracy"])) for row in rows if row["model"] == name]:
            lines.append(Line(*zip(*ours, strict=True), colour, False, f"{name}, ours"))
        published = [point for point in PUBLISHED[name].accuracy.items() if point[0] <= LAST_EPOCH]
        lines.append(Line(*zip(*published, strict=True), colour, True, f"{name}, published"))
    chart = line_chart(lines, "training images seen, in epochs of 50,000", "test accuracy", is_log=True)
    PICTURE.write_bytes(base64.b64decode(chart.partition(",")[2]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*")
    for folder in parser.parse_args().folders:
        for path in folder.glob(f"*-seed0/{RESULT}"):
            keep(Result(**json.loads(path.read_bytes())))
    draw()
