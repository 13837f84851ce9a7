"""Every operator on other shapes and settings than its own benchmark's, beside what users would call instead.

pip install opencv-python-headless scikit-image 'setuptools<80' && pip install --no-build-isolation FastGeodis
python benchmarks/wide.py [learnable geodesic fixed]

A learnable operator's peer is the convolution of the same shape, and both passes are timed.
"""

import argparse
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import FastGeodis
import numpy as np
import torch
from common import RESULTS, race, record
from operators import one_pass
from scipy import ndimage
from skimage.morphology import reconstruction
from torch.nn import functional as F

from morphtransformer import flat, functional

Cell = tuple[str, tuple[int, ...], dict[str, Callable[[], object]]]

# What, the input's size, the weight's, and the settings.
LEARNABLE = [
    ("signals", (6, 12, 250), (12, 1, 9), {}),
    ("signals", (48, 12, 5000), (12, 1, 31), {}),
    ("signals", (1, 1, 2_000_000), (1, 1, 101), {}),
    ("signals, across channels", (24, 20, 1500), (36, 20, 7), {}),
    ("volumes", (1, 6, 11, 27, 23), (6, 1, 3, 3, 3), {}),
    ("volumes", (2, 12, 40, 72, 60), (12, 1, 3, 5, 5), {}),
    ("volumes, across channels", (1, 12, 20, 44, 36), (12, 12, 3, 3, 3), {}),
    ("images", (5, 10, 45, 37), (10, 1, 3, 3), {}),
    ("images", (2, 3, 1080, 1920), (3, 1, 5, 5), {}),
    ("images", (96, 320, 7, 7), (320, 1, 3, 3), {}),
    ("stride 2", (12, 48, 75, 75), (48, 1, 3, 3), {"stride": 2}),
    ("stride 2", (6, 3, 360, 480), (3, 1, 5, 5), {"stride": 2}),
    ("stride 2, across channels", (12, 24, 75, 75), (48, 24, 3, 3), {"stride": 2}),
    ("dilation 6", (4, 96, 65, 65), (96, 1, 3, 3), {"dilation": 6}),
    ("a row", (8, 24, 90, 120), (24, 1, 1, 21), {}),
    ("a column", (8, 24, 90, 120), (24, 1, 21, 1), {}),
    ("eight elements a channel", (24, 1, 100, 100), (8, 1, 7, 7), {}),
    ("four groups", (10, 48, 30, 30), (48, 12, 3, 3), {}),
    ("1 x 1, across channels", (20, 96, 19, 19), (96, 96, 1, 1), {}),
    ("soft", (6, 40, 50, 50), (40, 1, 5, 5), {"beta": 8.0}),
    ("soft, across channels", (6, 20, 50, 50), (20, 20, 3, 3), {"beta": 8.0}),
    ("float64", (6, 20, 50, 70), (20, 1, 5, 5), {"dtype": torch.float64}),
]


def learnable() -> Iterator[Cell]:
    for what, size, element, settings in LEARNABLE:
        rank, settings = len(size) - 2, dict(settings)
        dtype, beta = settings.pop("dtype", torch.float32), settings.pop("beta", None)
        settings |= {"groups": size[1] // element[1]}
        settings |= {"padding": tuple(settings.get("dilation", 1) * (taps // 2) for taps in element[2:])}
        ours = functools.partial(getattr(functional, f"dilation{rank}d"), beta=beta, **settings)
        peer = functools.partial(getattr(F, f"conv{rank}d"), **settings)
        w = torch.randn(element, dtype=dtype, requires_grad=True)
        for layout in ("", ", channels last")[: 1 + (rank > 1 and size[1] > 1)]:
            x = torch.randn(size, dtype=dtype)
            x = (x.movedim(1, -1).contiguous().movedim(-1, 1) if layout else x).requires_grad_()
            grad = torch.randn_like(ours(x, w))
            work = {name: functools.partial(one_pass, f, x, w, grad) for name, f in (("ours", ours), ("conv", peer))}
            yield f"{what}{layout}, {'x'.join(map(str, element))}", size, work


def geodesic() -> Iterator[Cell]:
    """FastGeodis makes the same four sweeps a round, with a cost of its own and no gradient, and takes one image."""
    for size in [(1, 1, 50, 70), (24, 1, 100, 140), (1, 1, 1500, 2000)]:
        x, cost = torch.rand(size), torch.rand(size)

        def peer(x=x, cost=cost) -> list:
            return [
                FastGeodis.generalised_geodesic2d(c[None], m[None], 1e10, 1.0, 2) for c, m in zip(cost, x, strict=True)
            ]

        yield (
            "geodesic, forward",
            size,
            {"ours": lambda x=x, c=cost: functional.geodesic_dilation2d(x, c), "FastGeodis": peer},
        )


def _fixed(size: tuple[int, int, int]) -> Iterator[Cell]:
    coarse = torch.randn(size[0], 1, size[1] // 12, size[2] // 12)
    hills = F.interpolate(coarse, size[1:], mode="bicubic")[:, 0]
    grey, mask = (hills * 40 + 128).clamp(20, 255).to(torch.uint8), hills > -0.3
    deep, cross = (hills * 4000).to(torch.int16), ndimage.generate_binary_structure(2, 1)

    def cell(what: str, ours: Callable, peer: str, theirs: Callable, *batches: torch.Tensor) -> Cell:
        arrays = list(zip(*(each.numpy() for each in batches), strict=True))
        work = {"ours": lambda: ours(*batches), peer: lambda: [theirs(*each) for each in arrays]}
        np.testing.assert_allclose(np.stack(work[peer]()), work["ours"](), rtol=1e-3)
        return what, size, work

    def filtering(what: str, ours: Callable, code: int, footprint: torch.Tensor, x: torch.Tensor) -> Cell:
        element = footprint.numpy().view(np.uint8)
        return cell(what, lambda x: ours(x, footprint), "opencv", lambda x: cv2.morphologyEx(x, code, element), x)

    def distances(mask: np.ndarray) -> np.ndarray:
        return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)

    yield filtering("opening, uint8, disc of 9", flat.opening, cv2.MORPH_OPEN, flat.ball(4), grey)
    yield filtering("gradient, float32, cross", flat.gradient, cv2.MORPH_GRADIENT, flat.diamond(1), hills)
    yield filtering("top hat, uint8, 25 x 11", flat.top_hat, cv2.MORPH_TOPHAT, torch.ones(25, 11).bool(), grey)
    yield filtering("closing, int16, diamond of 13", flat.closing, cv2.MORPH_CLOSE, flat.diamond(6), deep)
    yield filtering("erosion, uint8, diagonal of 17", flat.erode, cv2.MORPH_ERODE, torch.eye(17).bool(), grey)
    yield cell("distances", flat.distance_transform, "opencv", distances, mask)
    yield cell("holes", flat.fill_holes, "scipy", ndimage.binary_fill_holes, mask)
    yield cell(
        "domes", flat.reconstruct, "skimage", functools.partial(reconstruction, footprint=cross), grey - 20, grey
    )


def fixed() -> Iterator[Cell]:
    for size in [(1, 90, 130), (20, 210, 170), (1, 1500, 2100)]:
        yield from _fixed(size)


PARTS = {"learnable": learnable, "geodesic": geodesic, "fixed": fixed}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--out", type=Path, default=RESULTS / "wide.csv")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    cv2.setNumThreads(torch.get_num_threads())
    for part in arguments.parts:
        for what, size, work in PARTS[part]():
            (_, ours), (peer, theirs) = race(work, rounds=3).items()
            cell = {"part": part, "what": what, "size": "x".join(map(str, size))}
            record(
                arguments.out, cell | {"ours": ours, "peer": peer, "theirs": theirs, "lead": theirs / ours}, tuple(cell)
            )
