"""Timing, hardware descriptions and result files for the benchmarks."""

import csv
import platform
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from filelock import FileLock

RESULTS = Path(__file__).parent / "results"


def hardware(device: str = "cpu") -> str:
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    name, simd = model[1] if model else platform.processor(), torch.backends.cpu.get_cpu_capability()
    return f"{name}, {simd}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def race(contenders: dict[str, Callable[[], object]], rounds: int = 5, seconds_each: float = 0.25) -> dict[str, float]:
    """Median milliseconds. The contenders take turns, so that a slow spell of the machine hits them all."""
    times: dict[str, list[float]] = {}
    for name, work in contenders.items():
        work()  # no contender is timed cold
        times[name] = [seconds(work)]
    for _ in range(rounds):
        for name, work in contenders.items():
            if sum(times[name]) < seconds_each:
                if min(times[name]) < 0.05:
                    work()  # or it would pay for the heap and the caches as the one before left them
                times[name].append(seconds(work, min(100, 1 + int(0.004 / min(times[name])))))
    return {name: 1000 * statistics.median(taken) for name, taken in times.items()}


def write_csv(path: Path, rows: list[dict], device: str = "cpu") -> None:
    """Each row names the hardware that it was measured on."""
    rows = [{k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in row.items()} for row in rows]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        columns = dict.fromkeys(name for row in rows for name in row if name != "hardware")
        writer = csv.DictWriter(file, [*columns, "hardware"], lineterminator="\n")
        writer.writeheader()
        writer.writerows({"hardware": hardware(device)} | row for row in rows)


def record(path: Path, row: dict, keys: tuple[str, ...], device: str = "cpu") -> None:
    """Add a result to a file as it comes, in place of an earlier one with the same keys."""
    print(
        ", ".join(
            f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}" for name, value in row.items()
        ),
        flush=True,
    )
    with FileLock(Path(tempfile.gettempdir()) / f"morphtransformer-{path.name}.lock"):
        rows = list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []
        write_csv(path, [old for old in rows if any(old[key] != str(row[key]) for key in keys)] + [row], device)
