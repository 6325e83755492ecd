"""The same functions as machine code."""

import re

import numpy as np
import pytest

import scratchv
from scratchv.backends.llvm.emit import emit_module
from scratchv.backends.llvm.machine import to_assembly
from scratchv.ir import DataType, IRBuilder, OpCode
from scratchv.options import Options
from scratchv.pipeline import lower
from scratchv.targets import TARGETS
from tests.math import formulas
from tests.math.formulas import EXACT, REFERENCES

NAMES = [*REFERENCES, *EXACT]


def every_function(dtype, sizes):
    """Each function has inputs of its own, `NAME0` and perhaps `NAME1`."""
    build, results = IRBuilder(), []
    for name in NAMES:
        operands = [
            build.input(f"{name}{n}", DataType.from_numpy(dtype), [sizes[name]])
            for n in range(2 if name in ("pow", "rem") else 1)
        ]
        results.append(build.op(OpCode(name), *operands))
    build.ret(*results)
    return build.program


@pytest.mark.parametrize("dtype", formulas.FLOATS)
def test_native_code_is_as_accurate_as_stated(dtype):
    arguments = {name: formulas.arguments_for(name, dtype) for name in NAMES}
    program = every_function(dtype, {name: len(group[0]) for name, group in arguments.items()})
    model = scratchv.compile(program, threads=1)
    results = model(*(array for group in arguments.values() for array in group))
    for name, found in zip(NAMES, results, strict=True):
        formulas.assert_as_stated(name, found, arguments[name])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["rv32imc", "rv32imafc", "rv64gc", "cortex-m4", "cortex-m4f"])
def test_small_targets_call_no_maths_library(name, dtype):
    target = TARGETS[name]
    program = lower(every_function(dtype, dict.fromkeys(NAMES, 3)), Options(target=target))
    assembly = to_assembly(emit_module(program, target).text, target)
    assert "sv_run" in assembly
    libm = r"\b(?:exp|log|pow|tanh|erf|sin|cos|atan|sqrt|floor|rint|roundeven|fmod|fma)f?\b"
    assert not re.findall(rf"\t(?:call|tail|bl|b)\t{libm}", assembly)
