"""Count the instructions that the hard maximum's Triton kernels execute for each tap, on sm_90. Needs no GPU.

    python benchmarks/gpu_instructions.py [--sizes 3 5] [--shape 32 64 56 56] [--out FILE]

A tap is one pixel against one weight, for one output. Real calls choose and compile the kernels, and `sass.py` follows
a warp from the middle of each grid. `total` is its instructions, times all the threads launched, over the taps.
`marginal` is what each tap added since the size before. The sectors are the most for one load or store: 32
neighbouring float32 take 4 or 5, and 32 scattered ones 32. A vector of several values a thread takes more.
Torch's own kernels around a launch are not counted.
"""

import argparse
import itertools
import math
import sys
from pathlib import Path

import sass
import torch
import triton
from common import RESULTS, record

from morphtransformer.functional import dilation2d

sys.path.append(str(Path(__file__).parent.parent / "tests/operators"))
from compile_ahead import compile_instead_of_launching

LAYOUTS = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last}
KEYS = ("kind", "shape", "layout", "dtype", "pass", "kernel")
launches: list[tuple] = []


def count(taps: int) -> dict:
    """Over the launches since the last count."""
    executed, additions, usage, loads, stores = 0, 0, [], [], []
    for kernel, grid, arguments in launches:
        warp = sass.Warp(sass.parameters(kernel, arguments), tuple(size // 2 for size in grid))
        warp.run(sass.instructions(kernel))
        threads = math.prod(grid) * kernel.metadata.num_warps * sass.LANES
        executed += warp.executed.total() * threads
        additions += (warp.executed["FADD"] + warp.executed["FFMA"]) * threads
        usage.append(sass.registers_and_spilled_bytes(kernel))
        loads += warp.sectors["LDG"]
        stores += warp.sectors["STG"]
    names = "+".join(kernel.name for kernel, *_ in launches)
    launches.clear()
    assert additions >= taps or names == "scatter_gradients", "the warp missed some of its taps"
    return {
        "total": executed / taps,
        "registers": max(registers for registers, _ in usage),
        "spilled_bytes": max(spilled for _, spilled in usage),
        "load_sectors": max(loads),
        "store_sectors": max(stores, default=""),
        "kernels": names,
    }


def passes(kind: str, shape: list[int], layout: str, dtype: str, size: int) -> dict[str, dict]:
    groups = shape[1] if kind == "per channel" else 1
    x = torch.empty(shape, dtype=getattr(torch, dtype), memory_format=LAYOUTS[layout], requires_grad=True)
    w = torch.empty(shape[1], shape[1] // groups, size, size, requires_grad=True)
    taps = x.numel() * w[0].numel()
    dilation2d(x.detach(), w.detach(), groups=groups)
    found = {"forward": count(taps)}
    y = dilation2d(x, w, groups=groups)
    found["forward with winners"] = count(taps)
    torch.autograd.grad(y, (x, w), torch.empty_like(y))
    return found | {"backward": count(taps)}


def run(kinds: list[str], shape: list[int], layouts: list[str], dtypes: list[str], sizes: list[int], out: Path) -> None:
    compile_instead_of_launching(90, lambda *launch: launches.append(launch))
    for kind, layout, dtype in itertools.product(kinds, layouts, dtypes):
        before: dict[str, tuple[int, float]] = {}
        for size in sizes:
            for name, found in passes(kind, shape, layout, dtype, size).items():
                marginal: float | str = ""
                if name in before:
                    taps, total = before[name]
                    marginal = (found["total"] * size**2 - total * taps) / (size**2 - taps)
                before[name] = size**2, found["total"]
                cell = dict(zip(KEYS, (kind, "x".join(map(str, shape)), layout, dtype, name, size), strict=True))
                target = f"compiled for sm_90 by Triton {triton.__version__}"
                record(out, cell | {"marginal": marginal} | found | {"hardware": target}, KEYS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", default=["per channel", "across"])
    parser.add_argument("--shape", type=int, nargs=4, default=[64, 32, 56, 56])
    parser.add_argument("--layouts", nargs="+", default=list(LAYOUTS))
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--sizes", type=int, nargs="+", default=[3, 5, 7, 15])
    parser.add_argument("--out", type=Path, default=RESULTS / "gpu_instructions.csv")
    run(**vars(parser.parse_args()))
