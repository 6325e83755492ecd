"""A model compiled with symbolic sizes, beside the same model compiled for its inputs' shapes.

    python benchmarks/dynamic_shapes.py MODEL.onnx [--threads N]

The inputs are in MODEL.npz. The two builds run in turns, so that noise falls on both alike.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

import scratchv


def median_seconds(model: scratchv.Model, inputs: dict[str, np.ndarray]) -> float:
    times, deadline = [], time.perf_counter() + 0.2
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        model.run(inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()

    inputs = dict(np.load(args.model.with_suffix(".npz")))
    shapes = {name: array.shape for name, array in inputs.items()}
    symbolic = scratchv.compile(args.model, threads=args.threads)
    static = scratchv.compile(args.model, threads=args.threads, shapes=shapes)
    if symbolic.inputs == static.inputs:
        parser.error("the model has no symbolic sizes")

    rounds = [[median_seconds(model, inputs) for model in (symbolic, static)] for _ in range(9)]
    for model, times in zip((symbolic, static), zip(*rounds, strict=True), strict=True):
        print(f"{statistics.median(times) * 1e3:9.3f} ms  {', '.join(map(str, model.inputs))}")
    print(f"symbolic over static: {statistics.median(a / b for a, b in rounds):.3f}")


if __name__ == "__main__":
    main()
