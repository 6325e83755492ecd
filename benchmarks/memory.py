"""Resident memory over many compile-and-drop cycles, and over many runs. Linux only.

python benchmarks/memory.py MODEL [--cycles 200] [--runs 100000]
"""

import argparse
import gc
import mmap
from collections.abc import Callable
from pathlib import Path

import numpy as np

import scratchv


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def watch(what: str, count: int, step: Callable[[], object]) -> None:
    for _ in range(count // 10):  # allocators and caches take a while to reach their size
        step()
    readings = [resident_megabytes()]
    for _ in range(4):
        for _ in range(count // 4):
            step()
        readings.append(resident_megabytes())
    shown = " ".join(f"{reading:.1f}" for reading in readings)
    print(f"{count:,} {what}: {readings[-1] - readings[0]:+.2f} MB (by quarter: {shown})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--cycles", type=int, default=200)
    parser.add_argument("--runs", type=int, default=100_000)
    args = parser.parse_args()

    model = scratchv.compile(args.model, cache=False)
    inputs = {
        port.name: np.zeros([dim if isinstance(dim, int) else 1 for dim in port.shape], port.dtype)
        for port in model.inputs
    }
    watch("cycles", args.cycles, lambda: scratchv.compile(args.model, cache=False).run(inputs))
    watch("runs", args.runs, lambda: model.run(inputs))


if __name__ == "__main__":
    main()
