"""Time the distance transform, reconstruction and hole filling beside their peers, and check that they agree.

pip install scikit-image opencv-python-headless edt
python benchmarks/distances.py [distance] [reconstruct] [fill_holes] [--sizes 1x64x64 4x32x32x32]
"""

import argparse
import csv
import functools
import math
import statistics
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import edt
import numpy as np
import torch
from common import RESULTS, race, record
from scipy import ndimage
from skimage.morphology import reconstruction

from morphtransformer import flat

# The batch, then the sides of one image or volume.
SIZES = [
    "1x64x64", "64x64x64", "1x256x256", "16x256x256", "1x481x321", "1x1024x1024", "4x1024x1024", "1x4096x4096",
    "1x32x32x32", "16x32x32x32", "1x96x96x96", "2x128x128x128", "1x40x200x170", "1x256x256x256",
]  # fmt: skip
LARGE = 1 << 23  # pixels; a peer takes seconds from here, so the slower ones get only the first picture
PEERS = ("opencv", "edt", "scipy", "skimage")
KEYS = ("operation", "size", "picture")
POOL = ThreadPoolExecutor(torch.get_num_threads())

Size = tuple[int, ...]
Cell = tuple[str, Callable[[], torch.Tensor], dict[str, list[Callable[[], list]]]]


def smooth(size: Size, waves: int = 12) -> np.ndarray:
    """Random hills, about `waves` to a side."""
    coarse = torch.randn(size[0], 1, *[waves] * (len(size) - 1))
    return torch.nn.functional.interpolate(coarse, size[1:], mode="bicubic" if len(size) == 3 else "trilinear")[
        :, 0
    ].numpy()


def radii(size: Size) -> np.ndarray:
    """0 in the middle, and 1 in the middle of each side."""
    squares = sum(
        axis**2 for axis in np.meshgrid(*(np.linspace(-1, 1, side) for side in size[1:]), indexing="ij", sparse=True)
    )
    return np.broadcast_to(np.sqrt(squares), size)


def square_spiral(size: Size) -> np.ndarray:
    """A corridor and its wall, each a pixel wide, from the border to the middle."""
    _, height, width = size
    corridor = np.zeros((height, width), bool)
    for inset in range(1, min(height, width) // 2 - 1, 2):
        bottom, right = height - 1 - inset, width - 1 - inset
        corridor[inset, max(inset - 2, 0) : right] = corridor[inset:bottom, right] = True
        corridor[bottom, inset : right + 1] = corridor[inset + 2 : bottom, inset] = True
    return np.broadcast_to(corridor, size).copy()


def round_spiral(size: Size) -> np.ndarray:
    """A corridor and its wall, each three pixels wide."""
    y, x = np.meshgrid(*(np.arange(side) - side / 2 for side in size[1:]), indexing="ij", sparse=True)
    radius = np.hypot(y, x)
    corridor = ((radius / 6 + np.arctan2(y, x) / math.tau) % 1 < 0.5) | (radius > min(size[1:]) / 2 - 2)
    return np.broadcast_to(corridor, size).copy()


def each_image(function: Callable[..., object], *batches: np.ndarray) -> list[Callable[[], list]]:
    """The peers take one image. A batch is tried both in a loop and shared between as many threads as we have."""
    images = range(len(batches[0]))
    shares = np.array_split(images, torch.get_num_threads())

    def run(share: Iterable[int] = images) -> list:
        return [function(*(batch[i] for batch in batches)) for i in share]

    def shared() -> list:
        return [result for results in POOL.map(run, shares) for result in results]

    return [run] if len(images) == 1 else [run, shared]


def distance_cells(size: Size) -> Iterator[Cell]:
    pictures = {
        "blobs": lambda: smooth(size) > 0,
        "noise": lambda: np.random.default_rng(0).random(size) < 0.7,
        "points": lambda: np.random.default_rng(0).random(size) * math.prod(size[1:]) > 20,
        "ball": lambda: radii(size) < 0.9,
        "signed blobs": lambda: smooth(size) > 0,
    }
    threads = torch.get_num_threads()
    for name, draw in pictures.items():
        mask, signed = draw(), name.startswith("signed")
        peers = {"edt": functools.partial(edt.edt, parallel=threads), "scipy": ndimage.distance_transform_edt}
        if len(size) == 3:
            peers["opencv"] = lambda m: cv2.distanceTransform(m.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        if signed:
            peers = {peer: lambda m, f=f: f(m) - f(~m) for peer, f in peers.items()}
            peers["edt"] = functools.partial(edt.sdf, parallel=threads)
        ours = functools.partial(flat.distance_transform, torch.from_numpy(mask), ndim=len(size) - 1, signed=signed)
        yield name, ours, {peer: each_image(f, mask) for peer, f in peers.items()}


def _from_the_left(corridor: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    seed = corridor.copy()
    seed[..., 1:] = False
    return seed.astype(dtype), corridor.astype(dtype)


def reconstruct_cells(size: Size) -> Iterator[Cell]:
    hills, noise = smooth(size), np.random.default_rng(0).standard_normal(size, np.float32)
    rough = hills + 0.2 * noise
    as_bytes = (rough * 30 + 128).clip(20, 255).astype(np.uint8)
    pictures = {
        "domes": lambda: (rough - 0.5, rough),
        "domes in bytes": lambda: (as_bytes - 15, as_bytes),
        "noise from one side": lambda: (np.where(np.arange(size[-1]) == 0, noise, noise.min()), noise),
        "marked blobs": lambda: (hills > 1.5, hills > 0),
    }
    if len(size) == 3:
        for dtype in (bool, np.float32):
            for name, draw in {
                "blob": lambda s: radii(s) < 1.1,
                "square spiral": square_spiral,
                "round spiral": round_spiral,
            }.items():
                pictures[f"{name} in {np.dtype(dtype)}"] = lambda draw=draw, dtype=dtype: _from_the_left(
                    draw(size), dtype
                )
    peer = functools.partial(reconstruction, footprint=ndimage.generate_binary_structure(len(size) - 1, 1))
    for name, draw in pictures.items():
        seed, mask = draw()
        ours = functools.partial(flat.reconstruct, torch.from_numpy(seed), torch.from_numpy(mask), ndim=len(size) - 1)
        yield name, ours, {"skimage": each_image(peer, seed, mask)}


def fill_holes_cells(size: Size) -> Iterator[Cell]:
    pictures = {
        "blobs": lambda: abs(smooth(size) - 0.5) < 0.4,
        "noise": lambda: np.random.default_rng(0).random(size) < (0.4 if len(size) == 3 else 0.65),
        "blob": lambda: abs(radii(size) - 0.6) < 0.25,
    }
    if len(size) == 3:
        pictures |= {"square spiral": lambda: ~square_spiral(size), "round spiral": lambda: ~round_spiral(size)}
    for dtype in (bool, np.float32):
        for name, draw in pictures.items():
            mask = draw()
            ours = functools.partial(flat.fill_holes, torch.from_numpy(mask.astype(dtype)), ndim=len(size) - 1)
            yield f"{name} in {np.dtype(dtype)}", ours, {"scipy": each_image(ndimage.binary_fill_holes, mask)}


OPERATIONS = {"distance": distance_cells, "reconstruct": reconstruct_cells, "fill_holes": fill_holes_cells}


def _keeping(work: Callable[[], object], results: dict[str, object], name: str) -> Callable[[], None]:
    return lambda: results.setdefault(name, work())


def measure(operation: str, label: str, out: Path) -> None:
    torch.manual_seed(0)
    size = tuple(map(int, label.split("x")))
    for number, (picture, ours, peers) in enumerate(OPERATIONS[operation](size)):
        if number and math.prod(size) >= LARGE:
            peers = {name: work for name, work in peers.items() if name in ("opencv", "edt")}
        ways = {f"{peer} {way}": work for peer in peers for way, work in enumerate(peers[peer])}
        results: dict[str, object] = {}
        times = race({name: _keeping(work, results, name) for name, work in {"ours": ours, **ways}.items()})
        for way in ways:
            np.testing.assert_allclose(np.stack(results[way]), results["ours"], rtol=1e-3 if "opencv" in way else 1e-5)
        best = {peer: min(times[way] for way in ways if way.startswith(peer)) for peer in peers}
        record(out, {"operation": operation, "size": label, "picture": picture, "ours": times["ours"]} | best, KEYS)


def summarise(out: Path) -> None:
    rows = list(csv.DictReader(out.read_text().splitlines()))
    times = {(row["operation"], row["size"], row["picture"]): float(row["ours"]) for row in rows}
    for operation in OPERATIONS:
        for rank in (2, 3):
            leads = [
                min(float(row[peer]) for peer in PEERS if row.get(peer)) / float(row["ours"])
                for row in rows
                if (row["operation"], row["size"].count("x")) == (operation, rank) and any(map(row.get, PEERS))
            ]
            if leads:
                print(
                    f"{operation}, {rank}-D: {statistics.geometric_mean(leads):.1f}x as fast as the fastest peer"
                    f" over {len(leads)} cells; worst {min(leads):.1f}x"
                )
        for spiral in ("square spiral", "round spiral"):
            ratios = [
                time / times[name, size, picture.replace(spiral, "blob")]
                for (name, size, picture), time in times.items()
                if name == operation and picture.startswith(spiral)
            ]
            if ratios:
                print(
                    f"{operation}: a {spiral} takes {statistics.geometric_mean(ratios):.1f} times a blob's time"
                    f" over {len(ratios)} cells; worst {max(ratios):.1f}"
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operations", nargs="*", default=list(OPERATIONS))
    parser.add_argument("--sizes", nargs="*", default=SIZES)
    parser.add_argument("--out", type=Path, default=RESULTS / "distances.csv")
    arguments = parser.parse_args()
    cv2.setNumThreads(torch.get_num_threads())
    for name in arguments.operations:
        for label in arguments.sizes:
            measure(name, label, arguments.out)
    summarise(arguments.out)
