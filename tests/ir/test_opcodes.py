"""Every opcode goes through every tool."""

import numpy as np
import pytest

import scratchv
from scratchv.ir import DataType, IRBuilder, OpCode, verify
from scratchv.ir.ops import OPS
from tests.ir import opcode_reference
from tests.ir.opcode_cases import CASES
from tests.ir.support import assert_round_trips, assert_same, interpret

every_opcode = pytest.mark.parametrize("opcode", opcode_reference.built_in_opcodes(), ids=str)


@every_opcode
def test_builds_verifies_round_trips_and_interprets(opcode):
    assert opcode in OPS, "the opcode has no definition"
    assert opcode in CASES, "add a case to opcode_cases.py"
    case = CASES[opcode]
    program = case.build()
    assert opcode in {instruction.opcode for instruction in program.walk()}
    verify(program)
    assert_round_trips(program)
    assert_same(interpret(program, **case.feed), [case.expected])


@every_opcode
def test_compiles(opcode):
    case = CASES[opcode]
    outputs = scratchv.compile(case.build(), threads=2).run(case.feed)
    assert_same(list(outputs.values()), [case.expected])


def edge_values(dtype):
    if dtype is DataType.BOOL:
        return np.array([False, True])
    if dtype.is_float:
        return np.array([0, -0.0, 1, -1, 0.5, -2.5, 3, 7.25, np.inf, -np.inf, np.nan], dtype.numpy)
    low, high = dtype.lowest, dtype.highest
    middle = [0, 1, 2, 7, dtype.bits - 1, dtype.bits, -1, -7]
    return np.array([low, low + 1, high - 1, high, *(n for n in middle if n >= low)], dtype.numpy)


@pytest.mark.parametrize("dtype", DataType, ids=str)
def test_elementwise_ops_compile_to_the_interpreters_answer_on_edge_values(dtype):
    a, b = (grid.ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(dtype)))
    build = IRBuilder()
    x, y = (build.input(name, dtype, a.shape) for name in "ab")
    results = [build.cast(x, to) for to in DataType if to is not dtype]
    for opcode in opcode_reference.built_in_opcodes():
        if OPS[opcode].elementwise:
            try:
                results.append(build.op(opcode, *(x, y, x)[: OPS[opcode].arity[0]]))
            except scratchv.ScratchVError:
                continue  # not an op on this type
    build.ret(*results)
    assert len(results) > len(DataType) + 10
    compiled = scratchv.compile(build.program, threads=1).run({"a": a, "b": b}).values()
    expected = interpret(build.program, a=a, b=b)
    for result, got, wanted in zip(results, compiled, expected, strict=True):
        try:
            assert_same([got], [wanted])
        except AssertionError as error:
            pytest.fail(f"{result.instruction} : {result.type}\n{error}")


def test_the_promised_opcodes_exist():
    promised = """ADD SUB MUL DIV NEG EXP LOAD STORE LOAD_CONST ALLOCA BR BR_IF LABEL RETURN FOR
        ENDFOR CONV GEMM MATMUL MAXPOOL RELU SIGMOID SOFTMAX GELU DOT"""
    assert set(promised.split()) <= OpCode.__members__.keys()
    assert len(opcode_reference.built_in_opcodes()) >= 36


def test_the_reference_is_current():
    page = opcode_reference.PAGE.read_text(encoding="utf-8")
    assert page == opcode_reference.render(), "run `python -m tests.ir.opcode_reference`"
