"""How compile time grows with a model's length. Linear growth gives a ratio of 10.

python benchmarks/compile_scaling.py [--nodes 1500]
"""

import argparse
import itertools
import time

import numpy as np
import onnx
from onnx import helper, numpy_helper

import scratchv

WIDTH = 16
CHAINS = {
    "elementwise": ["Add", "Relu", "Mul", "Tanh"],  # could all fuse into one kernel
    "layers": ["MatMul", "Add", "Relu"],  # a kernel for every three nodes
}
WEIGHT_SHAPES = {"Add": (WIDTH,), "Mul": (WIDTH,), "MatMul": (WIDTH, WIDTH)}


def chain(operators: list[str], length: int) -> onnx.ModelProto:
    random, nodes, weights = np.random.default_rng(0), [], []
    for number, operator in zip(range(length), itertools.cycle(operators)):
        inputs = [f"t{number}"]
        if operator in WEIGHT_SHAPES:
            array = random.standard_normal(WEIGHT_SHAPES[operator], np.float32) / 4
            weights.append(numpy_helper.from_array(array, f"w{number}"))
            inputs.append(f"w{number}")
        nodes.append(helper.make_node(operator, inputs, [f"t{number + 1}"]))
    first, last = (
        helper.make_tensor_value_info(f"t{number}", onnx.TensorProto.FLOAT, [4, WIDTH])
        for number in (0, length)
    )
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def compile_seconds(model: onnx.ModelProto) -> float:
    start = time.process_time()
    scratchv.compile(model, threads=1, cache=False)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=1500)
    nodes = parser.parse_args().nodes
    for name, operators in CHAINS.items():
        compile_seconds(chain(operators, 12))  # imports the compiler
        short, long = (compile_seconds(chain(operators, n)) for n in (nodes, 10 * nodes))
        print(
            f"{name:12} {nodes:,} nodes {short:.2f} s, {10 * nodes:,} nodes {long:.2f} s, "
            f"ratio {long / short:.1f}"
        )


if __name__ == "__main__":
    main()
