"""Flat morphology against the fastest of its peers, on the CPU.

    pip install opencv-python-headless kornia monai
    python benchmarks/flat.py [images|volumes|skeleton|resources|summary] [uint8|bool|float32]

Each peer's answer is checked against ours. OpenCV shares out only large images, so it is also timed with a pool of
threads over a batch, or over the strips of one image. A peer is left out of a cell where it would take many seconds.
"""

import csv
import functools
import itertools
import math
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import cv2
import kornia
import numpy as np
import torch
from common import RESULTS, race, record
from monai.losses.cldice import soft_skel
from scipy import ndimage
from torch.nn import functional

from morphtransformer import flat
from morphtransformer.ops.runtime.simd import WIDE

PATH = RESULTS / "flat.csv"
DTYPES = ("uint8", "bool", "float32")
IMAGES = [(1, 64, 64), (32, 64, 64), (1, 256, 256), (8, 300, 500), (1, 1024, 1024), (1, 4096, 4096)]
SHAPES = {"square": (3, 7, 15, 31, 101), "row": (3, 15, 101), "column": (3, 15, 101), "disc": (3, 7, 15, 31, 51, 101)}
VOLUMES = [(1, 32, 32, 32), (8, 32, 32, 32), (1, 96, 96, 96), (2, 70, 150, 130), (1, 256, 256, 256)]
SOLIDS = {"box": (3, 7, 31), "ball": (3, 7, 15)}
SKELETONS = [(1, 1, 64, 64), (16, 1, 128, 128), (2, 1, 512, 512), (2, 1, 32, 32, 32), (1, 1, 96, 96, 96)]
THREADS = torch.get_num_threads()
POOL = ThreadPoolExecutor(THREADS)


def save(part: str, size: tuple, dtype: str, shape: str, width: int, unit: str, found: dict[str, float]) -> None:
    best = min((name for name in found if name != "ours"), key=found.get, default="")
    cell = {"part": part, "size": "x".join(map(str, size)), "dtype": dtype, "shape": shape, "width": width}
    cell["registers"] = 512 if WIDE else 256
    ratio = found[best] / found["ours"] if best else ""
    record(PATH, cell | {"unit": unit, "best_peer": best, "ratio": ratio} | found, tuple(cell))


def random_images(size: tuple, dtype: str) -> torch.Tensor:
    x = torch.rand(size, generator=torch.Generator().manual_seed(0))
    return x > 0.9 if dtype == "bool" else (x * 255).to(getattr(torch, dtype))


def footprint_of(shape: str, width: int, ndim: int):
    sizes = {"row": (1, width), "column": (width, 1), "square": width, "box": (width,) * 3}
    return sizes.get(shape) or flat.ball(width // 2, ndim)


def pooled(x: torch.Tensor, size: tuple) -> torch.Tensor:
    """An axis at a time, which is quicker than one pool."""
    pool, result = getattr(functional, f"max_pool{len(size)}d"), x.float()[:, None]
    for axis, length in enumerate(size):
        if length > 1:
            kernel = [length if other == axis else 1 for other in range(len(size))]
            result = pool(result, kernel, 1, [side // 2 for side in kernel])
    return result[:, 0].to(x.dtype)


def opencv_on_threads(images: np.ndarray, element: np.ndarray) -> np.ndarray:
    result, reach, height = np.empty_like(images), len(element) // 2, images.shape[1]

    def work(part: int) -> None:
        if len(images) > 1:
            for image, target in zip(images[part::THREADS], result[part::THREADS], strict=True):
                cv2.dilate(image, element, dst=target)
        else:
            top, end = height * part // THREADS, height * (part + 1) // THREADS
            first = max(0, top - reach)
            result[0, top:end] = cv2.dilate(images[0, first : end + reach], element)[top - first : end - first]

    list(POOL.map(work, range(THREADS)))
    return result


def dilations(x: torch.Tensor, footprint) -> dict:
    ndim, array, is_box = x.dim() - 1, x.numpy(), not isinstance(footprint, torch.Tensor)
    mask = np.ones(np.broadcast_to(footprint, ndim), bool) if is_box else footprint.numpy()
    taps = x.numel() * int(mask.sum())
    # In two dimensions the others are far behind OpenCV, so the small cells are enough to show it.
    budget = 2e7 if ndim == 2 else 4e9
    work = {"ours": lambda: flat.dilate(x, footprint)}
    if ndim == 2:
        images, element = array.view(np.uint8) if x.dtype == torch.bool else array, mask.astype(np.uint8)
        work["opencv"] = lambda: [cv2.dilate(image, element) for image in images]
        work["opencv_on_threads"] = lambda: opencv_on_threads(images, element)
        if taps < budget:
            kernel = torch.from_numpy(element).float()
            work["kornia"] = lambda: kornia.morphology.dilation(x.float()[:, None], kernel)[:, 0].to(x.dtype)
    if (x.numel() * 15 if is_box else taps) < budget:
        work["scipy"] = lambda: ndimage.grey_dilation(array, footprint=mask[None], mode="constant")
        if x.dtype == torch.bool and taps < budget:
            work["scipy_binary"] = lambda: ndimage.binary_dilation(array, mask[None])
    if is_box and x.numel() * sum(mask.shape) < min(budget, 5e8):
        work["max_pool"] = lambda: pooled(x, mask.shape)
    return work


def filters(part: str, sizes: list, shapes: dict, dtypes: tuple) -> None:
    for dtype, size, (shape, widths) in itertools.product(dtypes, sizes, shapes.items()):
        x = random_images(size, dtype)
        for width in widths:
            work = dilations(x, footprint_of(shape, width, len(size) - 1))
            if len(work) > 1:
                answers: dict = {}
                times = race({name: keeping(answers, name, run) for name, run in work.items()}, rounds=3)
                assert all(np.array_equal(answer, answers["ours"]) for answer in answers.values())
                save(part, size, dtype, shape, width, "ms", times)


def keeping(answers: dict, name: str, work):
    """Keeps the first answer, so that a slow peer need not run again to be checked."""
    return lambda: answers.setdefault(name, work())


def both_passes(skeleton, x: torch.Tensor) -> torch.Tensor:
    return torch.autograd.grad(skeleton(x, 10).sum(), x)[0]


def skeletons() -> None:
    for size in SKELETONS:
        x, ours = torch.rand(size, requires_grad=True), functools.partial(flat.soft_skeleton, ndim=len(size) - 2)
        work = {name: functools.partial(both_passes, f, x) for name, f in (("ours", ours), ("monai", soft_skel))}
        torch.testing.assert_close(work["ours"](), work["monai"](), atol=1e-4, rtol=1e-4)
        save("skeleton", size, "float32", "steps", 10, "ms", race(work))


def in_new_process(code: str, **environment: str) -> float:
    start = "import time, torch\nfrom morphtransformer import devices, flat\n"
    run = subprocess.run([sys.executable, "-c", start + code], env=os.environ | environment, stdout=subprocess.PIPE)
    run.check_returncode()
    return float(run.stdout)


def peak_mb(setup: str, call: str, size: tuple, dtype: str) -> float:
    """How far a call raises the process's memory, its result included."""
    return in_new_process(f"""{setup}
def images(size): return torch.ones(size, dtype=torch.{dtype})
x = images([min(side, 8) for side in {size}]); {call}
x, cpu = images({size}), torch.device("cpu")
devices.reset_peak_memory(cpu); before = devices.peak_memory_mb(cpu); {call}
print(devices.peak_memory_mb(cpu) - before)""")


def resources() -> None:
    for size in SKELETONS[2::2]:
        calls = {"ours": f"flat.soft_skeleton(x.requires_grad_(), 10, ndim={len(size) - 2})"}
        calls["monai"] = "soft_skel(x.requires_grad_(), 10)"
        setup = "from monai.losses.cldice import soft_skel"
        peaks = {name: peak_mb(setup, f"{call}.sum().backward()", size, "float32") for name, call in calls.items()}
        save("skeleton memory", size, "float32", "steps", 10, "MB", peaks)
    for size, dtype, shape, width, footprint in [
        ((4096, 4096), "float32", "disc", 101, "flat.ball(50)"),
        ((4096, 4096), "uint8", "square", 1001, "1001"),
        ((256, 256, 256), "float32", "box", 101, "(101, 101, 101)"),
        ((128, 128, 128), "float32", "ball", 61, "flat.ball(30, 3)"),
    ]:
        peak = peak_mb("", f"flat.top_hat(x, {footprint})", size, dtype)
        input_mb = math.prod(size) * np.dtype(dtype).itemsize / 2**20
        save("top hat memory", size, dtype, shape, width, "MB", {"ours": peak, "allowed": 3 * input_mb + 16})
    for shape, call in {
        "square": "flat.dilate(x.detach())",
        "square, both passes": "flat.dilate(x).sum().backward()",
        "steps, both passes": "flat.soft_skeleton(x, 3, ndim=3).sum().backward()",
    }.items():
        with tempfile.TemporaryDirectory() as empty:
            code = f"x = torch.rand(9, 9, 9, requires_grad=True); t = time.time(); {call}; print(time.time() - t)"
            seconds = in_new_process(code, NUMBA_CACHE_DIR=empty)
        save("first call", (9, 9, 9), "float32", shape, 3, "s", {"ours": seconds})


def summary() -> None:
    rows = [row for row in csv.DictReader(PATH.read_text().splitlines()) if row["best_peer"] not in ("", "allowed")]
    groups = {
        "all images": lambda row: row["part"] == "images",
        **{shape: lambda row, shape=shape: row["shape"] == shape for shape in (*SHAPES, *SOLIDS)},
        "discs from 31": lambda row: row["shape"] == "disc" and int(row["width"]) >= 31,
        "images over 1 ms": lambda row: (
            row["part"] == "images" and float(row["ours"]) * max(1, float(row["ratio"])) > 1
        ),
        **{part: lambda row, part=part: row["part"] == part for part in ("volumes", "skeleton", "skeleton memory")},
    }
    for registers, (name, belongs) in itertools.product(("512", "256"), groups.items()):
        ratios = [float(row["ratio"]) for row in rows if row["registers"] == registers and belongs(row)]
        if ratios:
            mean = statistics.geometric_mean(ratios)
            print(f"{registers} bits, {name}: {mean:.1f}x over {len(ratios)} cells, least {min(ratios):.2f}x")


if __name__ == "__main__":
    cv2.setNumThreads(THREADS)
    dtypes = tuple(sys.argv[2:]) or DTYPES
    parts = {
        "images": lambda: filters("images", IMAGES, SHAPES, dtypes),
        "volumes": lambda: filters("volumes", VOLUMES, SOLIDS, dtypes),
        "skeleton": skeletons,
        "resources": resources,
        "summary": summary,
    }
    for part in sys.argv[1:2] or parts:
        parts[part]()
