"""From a file to its first answer, in fresh processes: cold, from the cache, and ONNX Runtime.

    python benchmarks/startup.py MODEL.onnx [--threads N]

The inputs are in MODEL.npz. The clock starts before the runtime is imported, and "imported" shows
the same without that import. Peak memory is the whole process's. A first round, not counted,
compiles both runtimes' Python to bytecode, as installing a package does.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def first_answer(runtime: str, model: Path, threads: int) -> dict[str, float]:
    inputs = dict(np.load(model.with_suffix(".npz")))
    start = time.perf_counter()
    if runtime == "scratchv":
        import scratchv

        imported = time.perf_counter()
        shapes = {name: array.shape for name, array in inputs.items()}
        scratchv.compile(model, shapes=shapes, threads=threads).run(inputs)
    else:
        import onnxruntime

        imported = time.perf_counter()
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        session.run(None, inputs)
    end = time.perf_counter()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    return {"seconds": end - start, "imported": end - imported, "peak": peak}


def in_fresh_process(runtime: str, cache: str, bytecode: str) -> dict[str, float]:
    command = [sys.executable, *sys.argv, "--child", runtime]
    settings = {
        "SCRATCHV_CACHE": cache,
        "PYTHONPYCACHEPREFIX": bytecode,
        "PYTHONDONTWRITEBYTECODE": "",
    }
    output = subprocess.check_output(command, env=os.environ | settings)
    return json.loads(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps(first_answer(args.child, args.model, args.threads)))
        return

    runtimes = {
        "ONNX Runtime": "onnxruntime",
        "ScratchV, cold": "scratchv",
        "ScratchV, cached": "scratchv",
    }
    rounds = []
    with tempfile.TemporaryDirectory() as bytecode:
        for _ in range(1 + args.rounds):
            with tempfile.TemporaryDirectory() as cache:
                rounds.append(
                    {row: in_fresh_process(name, cache, bytecode) for row, name in runtimes.items()}
                )
    del rounds[0]

    def median(row: str, field: str) -> float:
        return statistics.median(results[row][field] for results in rounds)

    print(
        f"{'':18}{'seconds':>8}{'ratio':>7}{'imported':>10}{'ratio':>7}{'peak MB':>9}{'/ file':>8}"
    )
    for row in runtimes:
        seconds, imported, peak = (median(row, field) for field in ("seconds", "imported", "peak"))
        print(
            f"{row:18}{seconds:8.3f}{seconds / median('ONNX Runtime', 'seconds'):7.2f}"
            f"{imported:10.3f}{imported / median('ONNX Runtime', 'imported'):7.2f}"
            f"{peak / 1e6:9.0f}{peak / args.model.stat().st_size:8.1f}"
        )


if __name__ == "__main__":
    main()
