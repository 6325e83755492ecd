"""A reduction over axes that are not all at the end takes its long rows first."""

import numpy as np
import pytest

import scratchv
from scratchv.backends.llvm.host import host_target
from scratchv.ir import OpCode
from scratchv.options import Options
from scratchv.passes import run_passes
from tests.onnx.support import assert_same, floats, i64, oracle, parse


@pytest.mark.parametrize(
    ("operator", "declared", "shape", "axes", "steps"),
    [
        ("ReduceSum", "3,5,6,7", (3, 5, 6, 7), (0, 2, 3), 2),
        ("ReduceMax<keepdims=0>", "2,3,4,n", (2, 3, 4, 9), (1, 3), 2),
        ("ReduceSum", "3,5,2,7", (3, 5, 2, 7), (0, 2, 3), 1),
        ("ReduceSum", "1,5,6,7", (1, 5, 6, 7), (0, 2, 3), 1),
    ],
)
def test_only_long_rows_go_first(operator, declared, shape, axes, steps):
    text = f"(float[{declared}] x) => (y) {{ y = {operator}(x, axes) }}"
    model, inputs = parse(text, opset=18, axes=i64(*axes)), {"x": floats(*shape) + np.float32(3)}
    program = scratchv.load(model)
    run_passes(program, "prepare", Options(host_target()))
    assert sum(op.opcode is OpCode.REDUCE for op in program.walk()) == steps
    assert_same(scratchv.compile(model).run(inputs), oracle(model, inputs))
