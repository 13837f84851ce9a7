"""Time per-channel `dilation3d` beside the depthwise `conv3d` of the same shape, over both passes.

python benchmarks/volumes.py [--device cuda]
"""

import argparse
import functools
import itertools
import statistics
from pathlib import Path

import torch
from common import RESULTS, race, write_csv
from operators import one_pass
from torch.nn import functional as F

from morphtransformer.functional import dilation3d

# Batch, channels, voxels a side, kernel size.
SHAPES = [
    (1, 4, 8, 3), (8, 64, 8, 3), (2, 256, 6, 3), (4, 128, 12, 3), (2, 64, 16, 7), (2, 16, 32, 3), (2, 32, 32, 5),
    (3, 24, 21, 3), (1, 1, 64, 3), (1, 32, 64, 3), (1, 2, 128, 3),
]  # fmt: skip
LAYOUTS = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last_3d}


def measure(shape: tuple[int, ...], layout: str, device: str) -> dict:
    batch, channels, side, size = shape
    x = torch.randn(batch, channels, *[side] * 3, device=device).to(memory_format=LAYOUTS[layout]).requires_grad_()
    w, grad = torch.randn(channels, 1, *[size] * 3, device=device, requires_grad=True), torch.randn_like(x)
    functions = {
        "ours": functools.partial(dilation3d, groups=channels),
        "conv3d": functools.partial(F.conv3d, padding=size // 2, groups=channels),
    }
    times = race({name: functools.partial(one_pass, f, x, w, grad) for name, f in functions.items()})
    return dict(batch=batch, channels=channels, side=side, kernel=size, layout=layout) | times


def run(device: str, out: Path) -> None:
    torch.manual_seed(0)
    rows = [measure(shape, layout, device) for shape, layout in itertools.product(SHAPES, LAYOUTS)]
    write_csv(out, rows, device)
    for layout in LAYOUTS:
        ratios = [row["ours"] / row["conv3d"] for row in rows if row["layout"] == layout]
        print(f"{layout}: {statistics.geometric_mean(ratios):.2f}x conv3d's time; worst {max(ratios):.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=RESULTS / "volumes.csv")
    run(**vars(parser.parse_args()))
