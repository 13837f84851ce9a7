"""Time dilation beside its peers and beside the convolution of the same shape.

pip install kornia && pip install --no-deps morphocore  # whose last number names its torch: 0.13.1.214 is for 2.14
python benchmarks/operators.py [--device cuda] [--compile-every 1]
"""

import argparse
import functools
import importlib.util
import itertools
import math
import statistics
from collections.abc import Callable
from pathlib import Path

import torch
from common import RESULTS, race, write_csv
from torch.nn import functional as F

from morphtransformer.functional import dilation2d

# Batch, channels, pixels a side, kernel size.
PER_CHANNEL = [
    (1, 1, 8, 3), (1, 1, 512, 3), (1, 1, 256, 15), (1, 3, 512, 7), (4, 3, 224, 5), (32, 3, 32, 11), (128, 1, 28, 5),
    (2, 7, 100, 9), (8, 16, 128, 3), (128, 24, 16, 3), (32, 64, 32, 3), (32, 64, 32, 7), (1, 64, 56, 15),
    (4, 200, 20, 5), (128, 256, 8, 3), (16, 256, 8, 15), (1, 256, 64, 7), (1, 32, 512, 3),
]  # fmt: skip
ACROSS = [
    (1, 3, 8, 3), (1, 3, 512, 3), (1, 3, 128, 15), (4, 3, 224, 5), (32, 3, 32, 7), (2, 7, 100, 9), (8, 16, 128, 3),
    (128, 24, 16, 3), (22, 32, 32, 3), (22, 32, 32, 5), (1, 64, 56, 7), (128, 64, 8, 3), (1, 32, 16, 15),
    (2, 200, 20, 3), (1, 256, 8, 3), (8, 256, 8, 5), (1, 8, 512, 3),
]  # fmt: skip
# The grid above leaves a large GPU waiting for Python. These fill it, and its cache.
LARGE_PER_CHANNEL = [(128, 96, 56, 3), (128, 96, 56, 7), (16, 64, 256, 3), (512, 384, 14, 5), (32, 3, 512, 15)]
LARGE_ACROSS = [(256, 64, 32, 3), (32, 16, 224, 3), (128, 128, 14, 5)]
FRESH = "across, as initialised"  # the weights of a new layer: a CPU leaves out more taps the less these vary
UNFOLD_LIMIT = 1 << 26  # elements of the unfolded window: 256 MB


def unfolded(x: torch.Tensor, w: torch.Tensor, groups: int, beta: float | None = None) -> torch.Tensor:
    size = w.shape[-1]
    windows = F.pad(x, [size // 2] * 4, value=-math.inf).unfold(2, size, 1).unfold(3, size, 1)
    sums = windows.unflatten(1, (groups, 1, -1)) + w.unflatten(0, (groups, -1))[..., None, None, :, :]
    return (torch.logsumexp(beta * sums, (3, 6, 7)) / beta if beta else sums.amax((3, 6, 7))).flatten(1, 2)


def peers(x: torch.Tensor, w: torch.Tensor, groups: int, beta: float | None, compiled: bool) -> dict[str, Callable]:
    found: dict[str, Callable] = {}
    window_elements = x.numel() * w[0].numel()
    fits = window_elements <= UNFOLD_LIMIT * (16 if x.is_cuda else 1)
    if fits and (beta or x.is_cuda):
        found["unfold"] = lambda x, w: unfolded(x, w, groups, beta)
    # The soft maximum has no fused peer, so on a CPU every cell with a peer gets the compiled one.
    if (fits and (compiled or not x.is_cuda)) if beta else compiled:
        torch.compiler.reset()
        found["compiled"] = torch.compile(lambda x, w: unfolded(x, w, groups, beta), dynamic=False)
    if beta:
        return found
    if importlib.util.find_spec("morphocore"):
        from morphocore.functional import dilation as morphocore

        merge = "identity" if w.shape[1] == 1 else "max"
        found["morphocore"] = lambda x, w: morphocore(x, w.flip(2, 3), merge, "geodesic")
    if importlib.util.find_spec("kornia") and w.shape[1] == 1 and window_elements <= UNFOLD_LIMIT // 2:
        from kornia.morphology import dilation as kornia

        # kornia shares one element between all channels, which is less work.
        found["kornia"] = lambda x, w: kornia(x, torch.ones_like(w[0, 0]), w[0, 0], engine="shift")
    return found


def one_pass(function: Callable, x: torch.Tensor, w: torch.Tensor, grad: torch.Tensor | None) -> None:
    with torch.set_grad_enabled(grad is not None):
        output = function(x, w)
    if grad is not None:
        torch.autograd.grad(output, (x, w), grad)


def measure(
    kind: str, shape: tuple[int, ...], layout: str, beta: float | None, device: str, compiled: bool
) -> list[dict]:
    batch, channels, side, size = shape
    groups = channels if kind == "per channel" else 1
    memory_format = torch.channels_last if layout == "channels_last" else torch.contiguous_format
    x = torch.randn(batch, channels, side, side, device=device).to(memory_format=memory_format).requires_grad_()
    w = torch.randn(channels, channels // groups, size, size, device=device)
    w = (0.1 * w if kind == FRESH else w).requires_grad_()
    functions = {
        "ours": lambda x, w: dilation2d(x, w, groups=groups, beta=beta),
        "conv2d": lambda x, w: F.conv2d(x, w, padding=size // 2, groups=groups),
        **peers(x, w, groups, beta, compiled),
    }
    if "morphocore" in functions:
        torch.testing.assert_close(functions["morphocore"](x, w), functions["ours"](x, w), rtol=0, atol=0)
    if x.is_cuda:
        functions["copy"] = lambda x, w: x + w[0, 0, 0, 0]
    passes = {"both": torch.randn_like(x)} | ({} if beta else {"forward": None})
    cell = dict(kind=kind, beta=beta, batch=batch, channels=channels, side=side, kernel=size, layout=layout)
    return [
        cell | {"passes": name} | race({n: functools.partial(one_pass, f, x, w, grad) for n, f in functions.items()})
        for name, grad in passes.items()
    ]


def summarise(rows: list[dict]) -> None:
    def fastest_peer(row: dict) -> float:
        return min(row.get(name, math.inf) for name in ("morphocore", "kornia", "compiled", "unfold"))

    for key in dict.fromkeys((row["kind"], row["beta"], row["passes"]) for row in rows):
        cells = [row for row in rows if (row["kind"], row["beta"], row["passes"]) == key]
        ratio = statistics.geometric_mean(row["ours"] / row["conv2d"] for row in cells)
        print(f"{key[0]}, beta {key[1]}, {key[2]}: {ratio:.2f}x conv2d's time over {len(cells)} cells")
        if raced := [row for row in cells if fastest_peer(row) < math.inf]:
            leads = [fastest_peer(row) / row["ours"] for row in raced]
            long = [lead for lead, row in zip(leads, raced, strict=True) if max(row["ours"], fastest_peer(row)) > 1]
            print(
                f"  {statistics.geometric_mean(leads):.1f}x as fast as the fastest peer over {len(raced)} cells;"
                f" worst {min(leads):.1f}x, and {min(long, default=math.nan):.1f}x of those over 1 ms"
            )


def run(device: str, out: Path, compile_every: int, betas: list[float], large: bool) -> None:
    torch.manual_seed(0)
    per_channel, across = (LARGE_PER_CHANNEL, LARGE_ACROSS) if large else (PER_CHANNEL, ACROSS)
    kinds = [("per channel", per_channel, None), ("across", across, None)]
    if device == "cpu":
        kinds.append((FRESH, across, None))
    kinds += [("across", across, beta) for beta in betas]
    cells = [
        (kind, shape, layout, beta)
        for kind, shapes, beta in kinds
        for shape, layout in itertools.product(shapes, ("contiguous", "channels_last"))
    ]
    rows = []
    for number, cell in enumerate(cells, 1):
        rows += measure(*cell, device, compiled=compile_every > 0 and number % compile_every == 0)
        write_csv(out, rows, device)
    summarise(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=RESULTS / "operators.csv")
    parser.add_argument("--compile-every", type=int, default=17, help="compiling a cell takes seconds; 0 is never")
    parser.add_argument("--betas", type=float, nargs="*", default=[2, 20])
    parser.add_argument("--large", action="store_true", help="shapes that fill a GPU")
    run(**vars(parser.parse_args()))
