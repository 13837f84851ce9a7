"""Run the GPU tests and benchmarks within ten minutes, and write their results as CSV.

    python benchmarks/gpu.py [--out FOLDER]

In the operators' table, `copy` is one element-wise pass: its time over ours is our share of copy bandwidth.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import torch
from common import RESULTS, record

ROOT = Path(__file__).parent.parent


def parts(out: Path) -> dict[str, tuple[int, list[object]]]:
    """Each part's share of the time, in seconds, and its command. A part that is cut off keeps its rows."""
    on_gpu = ["--device", "cuda", "--out"]
    return {
        "tests": (300, ["-m", "pytest", "tests/operators", "tests/training", "-k", "(triton or gpu) and not compiles"]),
        "costs": (100, ["benchmarks/costs.py", *on_gpu, out / "costs.csv"]),
        "operators": (
            190,
            ["benchmarks/operators.py", *on_gpu, out / "operators.csv", "--compile-every=0", "--betas", "2"],
        ),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS / "gpu")
    out = parser.parse_args().out.resolve()
    if not torch.cuda.is_available():
        sys.exit("This needs an NVIDIA GPU, and torch sees none.")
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
