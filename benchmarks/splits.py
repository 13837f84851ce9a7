"""How well the default split keeps twins together, and what the search for them costs.

python benchmarks/splits.py leaks TABLE        a table whose `group` column is the truth, which is then hidden
python benchmarks/splits.py copies FOLDER      each photo beside two cropped, relit and re-saved copies
python benchmarks/splits.py shares DATA        data without twins, and what adding a fifth of it moves
python benchmarks/splits.py cost               20,000 and 200,000 distinct JPEGs of 32 pixels, from CIFAR-10
"""

import argparse
import csv
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from common import RESULTS, record
from PIL import Image, ImageEnhance

from morphtransformer.data.examples import Examples
from morphtransformer.data.holdout import group_holdout
from morphtransformer.data.sources import open_source
from morphtransformer.progress import console
from morphtransformer.settings import Settings
from morphtransformer.tasks.images.decoded import Decoded, store_all, survey
from morphtransformer.tasks.images.prepare import open_data, training_data

SEEDS = range(10)


def keep(data: str, what: str, values: list[float]) -> None:
    row = {"data": data, "what": what, "mean": float(np.mean(values)), "least": min(values), "most": max(values)}
    record(RESULTS / "splits.csv", row, ("data", "what"))


def sides(paths: list, labels: list, seed: int, **settings: object) -> tuple[set[str], set[str]]:
    chosen = Settings(seed=seed, **settings)
    data, _ = training_data(open_data((paths, labels), chosen), chosen, {})
    return tuple({side.name(i) for i in range(len(side))} for side in (data.train, data.held_out))


def leak(paths: list[str], labels: list[str], truth: list, **settings: object) -> list[float]:
    """For each seed, the share of held-out images whose true group is also in training."""
    group, shares = dict(zip(paths, truth, strict=True)), []
    for seed in SEEDS:
        train, held_out = sides(paths, labels, seed, **settings)
        learnt = {group[path] for path in train}
        shares.append(sum(group[path] in learnt for path in held_out) / len(held_out))
    return shares


def leaks(table: str, _: Path) -> None:
    rows = list(csv.DictReader(Path(table).read_text().splitlines()))
    paths = [str(Path(table).parent / row["path"]) for row in rows]
    labels, truth = ([row[column] for row in rows] for column in ("label", "group"))
    for what, groups in (("default", None), ("no search", "none"), ("with the column", truth)):
        keep(Path(table).stem, f"leak, {what}", leak(paths, labels, truth, groups=groups))


def copies(folder: str, work: Path) -> None:
    originals, generator = open_source(folder).parts["train"], np.random.default_rng(1)
    for crop in (0.05, 0.1, 0.15):
        paths = []
        for number, path in enumerate(originals.images):
            paths += [path, *(str(work / f"{crop}-{number}-{copy}.jpg") for copy in "ab")]
            for target in paths[-2:]:
                image = Image.open(path).convert("RGB")
                box = (generator.uniform(0, crop, 4) * [1, 1, -1, -1] + [0, 0, 1, 1]) * np.tile(image.size, 2)
                image = image.resize((np.array(image.size) * generator.uniform(0.3, 1)).astype(int), box=tuple(box))
                image = ImageEnhance.Brightness(image).enhance(generator.uniform(0.6, 1.4))
                image = ImageEnhance.Contrast(image).enhance(generator.uniform(0.8, 1.2))
                image.save(target, quality=int(generator.integers(30, 90)))
        shares = leak(paths, np.repeat(originals.labels, 3), [i // 3 for i in range(len(paths))])
        keep(Path(folder).stem, f"leak, copies cropped by up to {crop:.0%} a side", shares)


def shares(name: str, _: Path) -> None:
    part = open_source(name).parts["train"]
    earlier = np.sort(np.random.default_rng(0).permutation(len(part))[: len(part) * 5 // 6])
    sets = []
    for images in (part, part.chosen(earlier, "earlier")):
        settings = Settings(holdout=0)
        data, _ = training_data(open_data((images.images, images.labels), settings), settings, {})
        sets.append(data.train)
    sizes = np.bincount(sets[0].groups)
    held, missing, moved = [], [], []
    for seed in SEEDS:
        now, before = (group_holdout(each, [], 0.2, seed, *np.zeros((2, len(each)), bool)) for each in sets)
        held.append(now.mean())
        missing.append(sum(len(sets[0].classes) - len(set(sets[0].targets[side])) for side in (now, ~now)))
        moved.append(np.mean(now[earlier] != before))
    figures = {"held out": held, "classes missing from a side": missing, "moved by adding a fifth": moved}
    figures |= {"in groups": [sizes[sizes > 1].sum() / len(part)], "largest group": [sizes.max()]}
    for what, values in figures.items():
        keep(Path(name).stem, what, values)


def private_mb() -> float:
    return int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]) / 1024


def cost(_: str, work: Path) -> None:
    cifar = open_source("cifar10").parts["train"]
    turned = (np.rot90(image, turns) for turns in range(4) for image in cifar.images)
    for count in (20_000, 200_000):
        for number, image in zip(range(20_000 if count > 20_000 else 0, count), turned, strict=False):
            (folder := work / "images" / cifar.labels[number % len(cifar)]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{number}.jpg", quality=90)
        part = open_source(work / "images").parts["train"]
        start = time.perf_counter()
        stores, preprocessing = store_all([part], survey(part))
        decoding = time.perf_counter() - start
        decoded = Decoded([part], Examples.of(stores, tuple(set(part.labels)), preprocessing))
        search, before, start = (
            threading.Thread(target=decoded.grouping, args=[None]),
            private_mb(),
            time.perf_counter(),
        )
        search.start()
        peak = before
        while search.is_alive():
            peak = max(peak, private_mb())
            search.join(0.02)
        figures = {"decoding, s": decoding, "search, s": time.perf_counter() - start, "search, MB": peak - before}
        for what, value in figures.items():
            keep(f"{count:,} JPEGs", what, [value])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=("leaks", "copies", "shares", "cost"))
    parser.add_argument("data", nargs="?")
    arguments = parser.parse_args()
    console.quiet = True
    with tempfile.TemporaryDirectory() as scratch:
        globals()[arguments.kind](arguments.data, Path(scratch))
