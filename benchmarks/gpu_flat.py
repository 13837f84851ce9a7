"""Flat morphology, distances, holes and the soft skeleton on a GPU, beside their peers.

pip install cupy-cuda13x kornia monai
python benchmarks/gpu_flat.py
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import cupy
import kornia
import torch
from common import RESULTS, race, record
from cupyx.scipy import ndimage
from monai.losses.cldice import soft_skel
from torch.nn import functional

from morphtransformer import flat

SIZES = [(1, 256, 256), (32, 512, 512), (1, 4096, 4096)]
FOOTPRINTS = [("square", 3), ("square", 31), ("disc", 7), ("disc", 31)]
KORNIA_TAPS = 1 << 29  # it holds them all at once

Contenders = dict[str, Callable[[], object]]


def dilations(x: torch.Tensor, shape: str, width: int) -> Contenders:
    footprint = width if shape == "square" else flat.ball(width // 2)
    mask = torch.ones(width, width, dtype=torch.bool) if shape == "square" else footprint
    array, kernel = cupy.asarray(x), mask.float().cuda()
    window = {"size": (1, width, width)} if shape == "square" else {"footprint": cupy.asarray(kernel[None] > 0)}
    work: Contenders = {
        "ours": lambda: flat.dilate(x, footprint),
        "cupy": lambda: ndimage.maximum_filter(array, mode="constant", **window),
    }
    if x.numel() * width**2 < KORNIA_TAPS:
        work["kornia"] = lambda: kornia.morphology.dilation(x[:, None], kernel)[:, 0]
    if shape == "square":
        rows, columns = ((width, 1), 1, (width // 2, 0)), ((1, width), 1, (0, width // 2))
        work["max_pool"] = lambda: functional.max_pool2d(functional.max_pool2d(x, *rows), *columns)
    return work


def blobs(size: tuple[int, ...]) -> torch.Tensor:
    coarse = torch.randn(size[0], 1, size[1] // 16, size[2] // 16, device="cuda")
    return functional.interpolate(coarse, size[1:], mode="bicubic")[:, 0] > -0.3


def cells(size: tuple[int, ...]) -> Iterator[tuple[str, Contenders]]:
    x, masks = torch.rand(size, device="cuda"), blobs(size)
    arrays, plane = cupy.asarray(masks), ndimage.generate_binary_structure(2, 1)[None]
    for shape, width in FOOTPRINTS:
        yield f"{shape} {width}", dilations(x, shape, width)
    yield "distances", {
        "ours": lambda: flat.distance_transform(masks),
        "cupy": lambda: cupy.stack([ndimage.distance_transform_edt(one, float64_distances=False) for one in arrays]),
    }  # fmt: skip
    yield "holes", {"ours": lambda: flat.fill_holes(masks), "cupy": lambda: ndimage.binary_fill_holes(arrays, plane)}
    soft = x[:, None].clone().requires_grad_()
    yield "skeleton, both passes", {
        "ours": lambda: torch.autograd.grad(flat.soft_skeleton(soft, 10).sum(), soft),
        "monai": lambda: torch.autograd.grad(soft_skel(soft, 10).sum(), soft),
    }  # fmt: skip


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS / "gpu" / "flat.csv")
    out = parser.parse_args().out
    torch.manual_seed(0)
    for size in SIZES:
        for what, work in cells(size):
            if "cupy" in work:
                torch.testing.assert_close(work["ours"](), torch.as_tensor(work["cupy"](), device="cuda"))
            times = race(work)
            lead = min(taken for name, taken in times.items() if name != "ours") / times["ours"]
            cell = {"what": what, "size": "x".join(map(str, size))}
            record(out, cell | {"lead": lead} | times, tuple(cell), "cuda")
