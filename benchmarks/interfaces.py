"""Time what users call, each beside what they would otherwise write.

    python benchmarks/interfaces.py PHOTOS [start looking feeding tables predicting judging exporting reporting memory]

PHOTOS is a folder of class folders of JPEGs. Links to them make up the larger sets. Memory needs Linux.
"""

import argparse
import csv
import io
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow
import torch
from common import RESULTS, race, record, seconds
from PIL import Image
from pyarrow import parquet
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

import morphtransformer as mt
from morphtransformer.files import write_csv
from morphtransformer.inference.export import export_onnx
from morphtransformer.inference.predictor import Predictor
from morphtransformer.report.run_report import Review, Suspects, write_report
from morphtransformer.settings import Settings
from morphtransformer.tasks.images.prepare import open_data, training_data
from morphtransformer.training.feeds import ImageFeed
from morphtransformer.training.recipes import FAST

COMMAND = [sys.executable, "-m", "morphtransformer"]


def keep(what: str, ours: float, other: float | None = None, against: str = "", unit: str = "s") -> None:
    row = {"what": what, "unit": unit, "ours": ours, "other": other, "against": against}
    record(RESULTS / "interfaces.csv", row, ("what",))


def wall(*command: object, repeats: int = 5) -> float:
    def once() -> None:
        subprocess.run(list(map(str, command)), check=True, capture_output=True)

    return statistics.median(seconds(once) for _ in range(repeats))


class Bench:
    def __init__(self, photos: Path, work: Path) -> None:
        self.work, self.photos = work, sorted(photos.resolve().glob("*/*.jpg"))
        self.classifier = mt.train(photos, work / "run", model="morph_nano", epochs=1, device="cpu")

    def folder(self, name: str, count: int, size: tuple[int, int] | None = None) -> Path:
        """`count` links to the photos, or to some of them saved again at `size`."""
        root, sources = self.work / name, self.photos
        if not root.exists():
            if size:
                sources = [self.work / f"{name}{i}.jpg" for i in range(8 if size[0] > 1000 else len(self.photos))]
                for photo, path in zip(self.photos, sources, strict=False):
                    Image.open(photo).resize(size).save(path, quality=90)
            for number, source in zip(range(count), itertools.cycle(sources)):
                (root / str(number % 5)).mkdir(parents=True, exist_ok=True)
                (root / str(number % 5) / f"{number}.jpg").symlink_to(source)
        return root

    def sets(self) -> dict[str, Path]:
        return {
            "5,000 photos": self.folder("photos", 5000),
            "20,000 of 32 pixels": self.folder("small", 20_000, (32, 32)),
            "100 of 12 megapixels": self.folder("large", 100, (4000, 3000)),
        }

    @staticmethod
    def plain(root: Path, preprocessing, use) -> float:
        """ImageFolder and a DataLoader, with the better of no workers and one a core."""
        steps = [transforms.Resize(preprocessing.shape[:2]), transforms.ToTensor()]
        transform = transforms.Compose([*steps, transforms.Normalize(preprocessing.mean, preprocessing.std)])

        def epoch(workers: int) -> None:
            for images, _ in DataLoader(ImageFolder(root, transform), 32, num_workers=workers):
                use(images)

        return min(seconds(lambda workers=workers: epoch(workers)) for workers in (0, torch.get_num_threads()))

    def start(self) -> None:
        importing = wall(sys.executable, "-c", "import torch")
        keep("--help", wall(*COMMAND, "--help"))
        probe = (
            "import torch, time; t = time.perf_counter(); import morphtransformer.nn; print(time.perf_counter() - t)"
        )
        keep("import morphtransformer.nn after torch", float(subprocess.check_output([sys.executable, "-c", probe])))
        keep(
            "predict one image, command",
            wall(*COMMAND, "predict", self.work / "run", self.photos[0]),
            importing,
            "import torch",
        )

    def looking(self) -> None:
        run, out = self.work / "run", self.work / "looked"
        keep("evaluate, command", wall(*COMMAND, "evaluate", run, self.photos[0].parent.parent, repeats=1))
        keep("explain, command", wall(*COMMAND, "explain", run, self.photos[0], "--out", f"{out}.png", repeats=1))
        keep("compare, command", wall(*COMMAND, "compare", run, run, "--out", f"{out}.html", repeats=1))

    def feeding(self) -> None:
        for name, root in self.sets().items():
            start = time.perf_counter()
            settings = Settings(holdout=0)
            images = training_data(open_data(root, settings), settings, {})[0].train
            feed, batches = (
                ImageFeed(images, FAST, torch.device("cpu")),
                np.array_split(np.random.permutation(len(images)), -(-len(images) // 64)),
            )

            def epoch(feed=feed, batches=batches) -> None:
                for batch in batches:
                    feed.augmented(batch, 0, 1)

            epoch()
            first, later = time.perf_counter() - start, seconds(epoch)
            plain = self.plain(root, images.preprocessing, len)
            keep(f"first epoch's feeding, {name}", first, plain, "ImageFolder")
            keep(f"later epoch's feeding, {name}", later, plain, "ImageFolder")

    def tables(self) -> None:
        """Opening a table and decoding its images, beside a loop over its rows."""
        for count in (200, 20_000):
            files = sorted(self.folder(f"listed{count}", count, (32, 32)).glob("*/*.jpg"))
            labels = [path.parent.name for path in files]
            listing, packed = self.work / f"{count}.csv", self.work / f"{count}.parquet"
            write_csv(listing, ("path", "label"), zip((p.relative_to(self.work) for p in files), labels, strict=True))
            images = [{"bytes": path.read_bytes(), "path": path.name} for path in files]
            parquet.write_table(pyarrow.table({"image": images, "label": labels}), packed)

            def listed(listing=listing) -> list:
                return [self.work / row["path"] for row in csv.DictReader(listing.read_text().splitlines())]

            def unpacked(packed=packed) -> list:
                return [io.BytesIO(row["bytes"]) for row in parquet.read_table(packed)["image"].to_pylist()]

            for kind, table, rows in (("CSV", listing, listed), ("Parquet", packed, unpacked)):
                settings = Settings(holdout=0, model="morph_nano")
                ours = seconds(lambda table=table, s=settings: training_data(open_data(table, s), s, {}))
                plain = seconds(lambda rows=rows: np.stack([np.asarray(Image.open(row)) for row in rows()]))
                keep(f"reading a {kind} table of {count:,}", ours, plain, "a loop with Pillow")

    def predicting(self) -> None:
        self.classifier.predict(self.photos[:64])
        for name, root in self.sets().items():
            with torch.no_grad():
                plain = self.plain(root, self.classifier.config.preprocessing, self.classifier.model)
            keep(
                f"predict {name}, Python",
                seconds(lambda root=root: self.classifier.predict(root)),
                plain,
                "DataLoader loop",
            )
        keep(
            "predict 5,000 photos, command",
            wall(*COMMAND, "predict", self.work / "run", self.work / "photos", repeats=1),
        )

    def exporting(self) -> None:
        keep(
            "export",
            seconds(
                lambda: export_onnx(self.classifier.predictor, self.classifier.classes, {}, self.work / "model.onnx")
            ),
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or it holds a core in our turn
        session = onnxruntime.InferenceSession(self.work / "model.onnx", options)
        for count in (1, 64):
            images = torch.randint(256, (count, *self.classifier.config.preprocessing.shape), dtype=torch.uint8)
            ms = race(
                {
                    "onnx": lambda x=images: session.run(None, {"images": x.numpy()}),
                    "torch": lambda x=images: self.classifier.predictor.probabilities(x),
                },
                rounds=15,
                seconds_each=5,
            )
            keep(f"ONNX Runtime, batch {count}", ms["onnx"], ms["torch"], "our inference", "ms")

    def judging(self) -> None:
        """What knowing the unfamiliar adds to the time of the network alone."""
        predictor = self.classifier.predictor
        images = torch.randint(256, (128, *predictor.preprocessing.shape), dtype=torch.uint8)
        plain = Predictor(predictor.model, predictor.preprocessing)
        contenders = {"ours": lambda: predictor.answers(images), "plain": lambda: plain.answers(images)}
        taken = race(contenders, rounds=15, seconds_each=5)
        keep("128 answers with confidence", taken["ours"], taken["plain"], "the network alone", "ms")

    def reporting(self) -> None:
        images, labels = (np.random.randint(256, size=(50_500, 32, 32, 3), dtype=np.uint8), np.arange(50_500) % 100)
        settings = {"holdout": 50_000 / 50_500, "seed": 0}
        classifier = mt.train((images, labels), self.work / "wide", epochs=1, device="cpu", **settings)
        data, _ = training_data(open_data((images, labels), Settings(**settings)), Settings(**settings), {})
        held_out = data.held_out
        verdicts = classifier.predictor.verdicts(held_out.sample(1)).repeat(len(held_out))
        verdicts["predicted"] = np.random.randint(100, size=len(held_out))  # fills every cell of the matrix
        review = Review(verdicts, {}, np.zeros(0, Suspects))
        keep(
            "report, 100 classes and 50,000 images",
            seconds(lambda: write_report(classifier.folder, classifier.model, classifier.metrics, [], data, review)),
        )

    def memory(self) -> None:
        def peak_private_mb(*arguments: object) -> float:
            process, peak = (
                subprocess.Popen(
                    [*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
                ),
                0,
            )
            while process.poll() is None:
                _, _, rest = Path(f"/proc/{process.pid}/status").read_text().partition("RssAnon:")
                peak = max(peak, int(rest.split()[0]) if rest else 0)
                time.sleep(0.02)
            assert process.returncode == 0
            return peak / 1024

        for count in (20_000, 200_000):
            root, run = self.folder(f"many{count}", count, (32, 32)), self.work / f"run{count}"
            small = ["--set", "widths=8,8,16", "--batch-size", "256"]  # so that the model hides nothing
            keep(
                f"private memory, train on {count:,}",
                peak_private_mb("train", root, "--out", run, "--time", "1s", *small),
                unit="MB",
            )
            keep(f"private memory, predict {count:,}", peak_private_mb("predict", run, root), unit="MB")
            shutil.rmtree(root)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parts = ["start", "looking", "feeding", "tables", "predicting", "judging", "exporting", "reporting", "memory"]
    parser.add_argument("parts", nargs="*", default=parts)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        os.environ["MORPHTRANSFORMER_DATA"] = work
        bench = Bench(arguments.photos, Path(work))
        for part in arguments.parts:
            getattr(bench, part)()
