"""Run the GPU tests and benchmarks within ten minutes, and write their results as CSV.

    python benchmarks/gpu.py [--out FOLDER]

In the operators' table, `copy` is one element-wise pass: its time over ours is our share of copy bandwidth.
"""

import argparse
import functools
import importlib.util
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

import torch
from common import RESULTS, record
from operators import ACROSS, LARGE_ACROSS, LARGE_PER_CHANNEL, PER_CHANNEL, one_pass

from morphtransformer.functional import dilation2d

ROOT = Path(__file__).parent.parent
WORKERS = min(8, os.cpu_count() or 1)  # each takes some of the GPU's memory


def compile_cell(shape: tuple[int, ...], per_channel: bool, layout: torch.memory_format, device: str) -> None:
    batch, channels, side, size = shape
    groups = channels if per_channel else 1
    x = torch.randn(batch, channels, side, side, device=device).to(memory_format=layout).requires_grad_()
    w = torch.randn(channels, channels // groups, size, size, device=device, requires_grad=True)
    for grad in (None, torch.randn_like(x)):
        one_pass(functools.partial(dilation2d, groups=groups), x, w, grad)


def compile_cells(device: str) -> None:
    """Fill Triton's cache for the operators' table. One kernel after another would take all its time."""
    cells = [(shape, True) for shape in PER_CHANNEL + LARGE_PER_CHANNEL]
    cells += [(shape, False) for shape in ACROSS + LARGE_ACROSS]
    layouts = torch.contiguous_format, torch.channels_last
    with multiprocessing.get_context("spawn").Pool(WORKERS) as pool:
        pool.starmap(compile_cell, [(*cell, layout, device) for cell in cells for layout in layouts], chunksize=1)


def parts(out: Path) -> dict[str, tuple[int, list[object]]]:
    """Each part's share of the time, in seconds, and its command. A part that is cut off keeps its rows."""
    on_gpu = ["--device", "cuda", "--out"]
    tests = ["tests/operators", "tests/training", "-k", "(triton or gpu) and not compiles"]
    return {
        "tests": (240, ["-m", "pytest", *tests, *(["-n", WORKERS] if importlib.util.find_spec("xdist") else [])]),
        "compile": (100, ["benchmarks/gpu.py", "--compile-only"]),
        "operators": (
            150,
            ["benchmarks/operators.py", *on_gpu, out / "operators.csv", "--compile-every=0", "--betas", "2"],
        ),
        "costs": (100, ["benchmarks/costs.py", *on_gpu, out / "costs.csv"]),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS / "gpu")
    parser.add_argument("--compile-only", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    out = options.out.resolve()
    if not torch.cuda.is_available():
        sys.exit("This needs an NVIDIA GPU, and torch sees none.")
    if options.compile_only:
        compile_cells("cuda")
        sys.exit()
    outcomes, deadline = [], time.monotonic()
    for name, (share, command) in parts(out).items():
        start, deadline = time.monotonic(), deadline + share
        try:
            status = subprocess.run([sys.executable, *map(str, command)], cwd=ROOT, timeout=deadline - start).returncode
            outcomes.append("failed" if status else "passed")
        except subprocess.TimeoutExpired:
            outcomes.append("cut off")
        record(
            out / "summary.csv",
            {"part": name, "outcome": outcomes[-1], "seconds": time.monotonic() - start},
            ("part",),
            "cuda",
        )
    sys.exit(set(outcomes) != {"passed"})
