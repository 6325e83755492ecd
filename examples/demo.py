"""Makes a small convolutional network, compiles it, and asks it which way some stripes run.

The network needs no training: its filters are line detectors, written out below.
"""

import statistics
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import scratchv

SIZE = 32
# Each direction as the step, in rows and columns, that crosses its stripes.
DIRECTIONS = {"horizontal": (1, 0), "vertical": (0, 1), "rising": (1, 1), "falling": (1, -1)}


def wave(direction: str, size: int, phase: float) -> np.ndarray:
    """Stripes five pixels apart."""
    rows, columns = np.indices((size, size))
    down, right = np.array(DIRECTIONS[direction]) / np.hypot(*DIRECTIONS[direction])
    return np.cos(2 * np.pi * (down * rows + right * columns) / 5 + phase)


def make_network() -> onnx.ModelProto:
    """Four detectors a direction, a quarter of a wave apart; a class adds up its own four."""
    phases = np.arange(4) * np.pi / 2
    filters = [[wave(direction, 5, phase) / 25] for direction in DIRECTIONS for phase in phases]
    weights = {"filters": np.array(filters), "votes": 4 * np.repeat(np.eye(4), 4, axis=0)}
    nodes = [
        helper.make_node("Conv", ["image", "filters"], ["lines"], "detect", pads=[2] * 4),
        helper.make_node("Relu", ["lines"], ["found"], "rectify"),
        helper.make_node(
            "MaxPool", ["found"], ["pooled"], "pool", kernel_shape=[2, 2], strides=[2, 2]
        ),
        helper.make_node("GlobalAveragePool", ["pooled"], ["means"], "average"),
        helper.make_node("Flatten", ["means"], ["features"], "flatten"),
        helper.make_node("Gemm", ["features", "votes"], ["scores"], "vote"),
        helper.make_node("Softmax", ["scores"], ["probabilities"], "normalise"),
    ]
    graph = helper.make_graph(
        nodes,
        "stripes",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 1, SIZE, SIZE])],
        [helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, ["batch", 4])],
        [numpy_helper.from_array(a.astype(np.float32), name) for name, a in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    path = Path("build/stripes.onnx")
    path.parent.mkdir(exist_ok=True)
    onnx.save(make_network(), path)

    start = time.perf_counter()
    model = scratchv.compile(path, cache=False)
    print(f"Compiled {path} to native code in {time.perf_counter() - start:.2f} s.\n")

    random = np.random.default_rng(0)
    clean = np.array([[wave(direction, SIZE, random.uniform(0, 6))] for direction in DIRECTIONS])
    images = (clean + random.normal(0, 0.5, clean.shape)).astype(np.float32)
    for shown, probabilities in zip(DIRECTIONS, model(images), strict=True):
        answer = list(DIRECTIONS)[probabilities.argmax()]
        print(f"  noisy {shown + ' stripes':18} -> {answer:10} {probabilities.max():.1%}")

    inputs, times = {"image": images[:1]}, []
    for _ in range(1000):
        start = time.perf_counter()
        model.run(inputs)
        times.append(time.perf_counter() - start)
    print(f"\nOne image takes {statistics.median(times) * 1e6:.1f} microseconds.")
    print(f"Next, try: .venv/bin/scratchv bench {path} --profile")


if __name__ == "__main__":
    main()
