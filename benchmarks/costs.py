"""Time and memory that need a process of their own: a training step, the operator's workspace, the first call.

python benchmarks/costs.py [--device cuda]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from common import RESULTS, record, seconds

import morphtransformer as mt
from morphtransformer.devices import peak_memory_mb, reset_peak_memory

# Batch, channels, pixels a side, kernel size, groups, beta.
WORKSPACES = [
    (1, 3, 900, 41, 3, None),
    (32, 64, 64, 7, 64, None),
    (1, 256, 8, 15, 1, None),
    (16, 32, 128, 3, 1, 20.0),
    (1, 256, 8, 15, 1, 200.0),
]


def memory_from_now(device: str):
    """Returns a function that gives the peak since this call, over what was in use then, in MB."""
    reset_peak_memory(torch.device(device))
    before = peak_memory_mb(torch.device(device))
    return lambda: peak_memory_mb(torch.device(device)) - before


def step(device: str, name: str) -> dict:
    """The paper's setting: 224 pixels, batch 22, AdamW, float32. Memory includes the weights and the optimiser."""
    for warm_up in ("morph_paper", "test_vit"):  # loads the libraries, which are not the model's memory
        small = mt.create_model(warm_up).to(device)
        small(torch.randn(2, 3, 32, 32, device=device)).sum().backward()
        torch.optim.AdamW(small.parameters(), fused=True).step()
    used = memory_from_now(device)
    model = mt.create_model(name, img_size=224).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), 5e-4, fused=True)
    images, labels = torch.randn(22, 3, 224, 224, device=device), torch.randint(10, (22,), device=device)

    def train() -> None:
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimiser.step()
        optimiser.zero_grad()

    repeats = 1 if seconds(train) > 5 and device == "cpu" else 9
    return {"seconds": statistics.median(seconds(train) for _ in range(repeats)), "mb": used()}


def workspace(device: str, batch: int, channels: int, side: int, size: int, groups: int, beta: float | None) -> dict:
    x = torch.randn(batch, channels, side, side, device=device, requires_grad=True)
    w, grad = (
        torch.randn(channels, channels // groups, size, size, device=device, requires_grad=True),
        torch.randn_like(x),
    )

    def both_passes() -> None:
        torch.autograd.grad(mt.functional.dilation2d(x, w, groups=groups, beta=beta), (x, w), grad)

    both_passes()
    used = memory_from_now(device)
    both_passes()
    image, weight = x.nbytes / 2**20, w.nbytes / 2**20
    return {"mb": used() - 2 * image - weight, "limit_mb": 6 * image + (torch.get_num_threads() + 1) * weight + 16}


def first_call(device: str) -> dict:
    layer, x = (
        mt.nn.Dilation2d(32, 32, 3, groups=32, device=device),
        torch.randn(8, 32, 32, 32, device=device, requires_grad=True),
    )
    return {"seconds": seconds(lambda: layer(x).sum().backward())}


def in_new_process(*job: object, **environment: str) -> dict:
    output = subprocess.check_output([sys.executable, __file__, "--job", json.dumps(job)], env=os.environ | environment)
    return json.loads(output)


def run(device: str, out: Path) -> None:
    def keep(what: str, figures: dict) -> None:
        record(out, {"what": what} | figures, ("what",), device)

    with tempfile.TemporaryDirectory() as cache:
        for what in ("first call, compiling", "first call, from the cache"):
            keep(what, in_new_process("first_call", device, NUMBA_CACHE_DIR=cache, TRITON_CACHE_DIR=cache))
    for shape in WORKSPACES:
        # Freed memory goes back to the system at once, so that the peak is what was in use together.
        keep(f"workspace {shape}", in_new_process("workspace", device, *shape, MALLOC_MMAP_THRESHOLD_="65536"))
    for name in ("morph_paper", "vit_base_patch16_224"):
        keep(f"step of {name}", in_new_process("step", device, name))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=RESULTS / "costs.csv")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        print(json.dumps(globals()[arguments.job[0]](*arguments.job[1:])))
    else:
        run(arguments.device, arguments.out)
