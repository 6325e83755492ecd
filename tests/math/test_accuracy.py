"""The errors that docs/numerics.md states, against NumPy in a wider type."""

import re
from pathlib import Path

import numpy as np
import pytest

from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.interpreter import Interpreter
from scratchv.ir.opcodes import OpCode
from scratchv.lowering.math import expand_math
from scratchv.targets import describe
from tests.math import formulas
from tests.math.formulas import BARE, REFERENCES, interpreted, reference, ulps, unfused

FLOATS = [np.float16, np.float32, np.float64]
COUNT = 4000
EXACT = {"floor": np.floor, "round": np.rint, "sqrt": np.sqrt, "rem": np.fmod}

evaluators = pytest.mark.parametrize("evaluate", [interpreted, unfused])
widths = pytest.mark.parametrize("dtype", FLOATS)


def stated_error(name, dtype):
    page = (Path(__file__).parents[2] / "docs/numerics.md").read_text(encoding="utf-8")
    row = re.search(rf"^\| `{name}` \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|", page, re.MULTILINE)
    return float(row[1 + FLOATS.index(dtype)])


def assert_same_bits(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]))


@evaluators
@widths
@pytest.mark.parametrize("name", REFERENCES)
def test_error_is_within_what_the_manual_states(name, dtype, evaluate):
    if dtype == np.float64 and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("this machine has no float wider than f64")
    if name == "pow":
        arguments = formulas.power_samples(dtype, COUNT)
    else:
        x = formulas.samples(dtype, COUNT)
        periodic = name in ("sin", "cos") and dtype == np.float64
        arguments = [x[~(np.isfinite(x) & (abs(x) > 1e14))] if periodic else x]
    error = ulps(evaluate(name, *arguments), reference(name, *arguments))
    worst = error.argmax()
    assert error[worst] <= stated_error(name, dtype), [array[worst] for array in arguments]


@evaluators
@widths
@pytest.mark.parametrize("name", EXACT)
def test_exact_operations_match_bit_for_bit(name, dtype, evaluate):
    x = np.concatenate([formulas.samples(dtype, 500), np.arange(-20, 20, 0.25, dtype)])
    arguments = [x]
    if name == "rem":
        special = np.meshgrid(*[formulas.special_values(dtype)] * 2)
        y = np.random.default_rng(0).permutation(x)
        arguments = [np.append(x, special[0]), np.append(y, special[1])]
    with np.errstate(all="ignore"):
        assert_same_bits(evaluate(name, *arguments), EXACT[name](*arguments))


@evaluators
@widths
def test_powers_that_fit_the_type_are_exact(dtype, evaluate):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [(b, e, b**e) for b in range(-150, 151) for e in range(54) if abs(b**e) <= limit]
    cases += [(n * n, 0.5, n) for n in range(45)] + [(2, e, 2.0**e) for e in range(-24, 16)]
    bases, exponents, powers = np.array(cases, dtype).T
    assert_same_bits(evaluate("pow", bases, exponents), powers)


@evaluators
@widths
def test_landmarks_are_exact(dtype, evaluate):
    def at(name, *arguments):
        return evaluate(name, np.array(arguments, dtype)).tolist()

    assert at("exp", -np.inf, -60000, 0, 60000) == [0, 0, 1, np.inf]
    assert at("log", 1) == [0]
    assert at("cos", 0) == [1]
    assert at("tanh", -np.inf, -20, 20, 60000) == [-1, -1, 1, 1]
    assert at("erf", -np.inf, -6, 6, 60000) == [-1, -1, 1, 1]


@evaluators
@widths
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf"])
def test_bounded_functions_never_pass_one(name, dtype, evaluate):
    x = formulas.samples(dtype, COUNT)
    assert abs(evaluate(name, x[np.isfinite(x)])).max() <= 1


@evaluators
def test_f32_sine_near_its_zeros(evaluate):
    x = np.array([16367173 * 2.0**73, 16573937 * 2.0**-15, 10741887 * 2.0**12], np.float32)
    assert ulps(evaluate("sin", x), reference("sin", x)).max() <= stated_error("sin", np.float32)


def test_masked_exponentials_meet_no_subnormal():
    build = IRBuilder()
    masks = np.array([-np.inf, np.finfo(np.float32).min, -1e9, -10000, -1000], np.float32)
    build.ret(expand_math(build, OpCode.EXP, [build.input("x", shape=masks.shape)], BARE))
    seen = []
    Interpreter(build.program, lambda _, results: seen.extend(results)).run({"x": masks})
    sizes = np.concatenate([abs(array).ravel() for array in seen if array.dtype == np.float32])
    assert sizes[sizes > 0].min() >= np.finfo(np.float32).smallest_normal


@pytest.mark.parametrize(("exponent", "powers"), [(2, [9, 0.25]), (3, [-27, 0.125])])
def test_constant_squares_and_cubes_are_products(exponent, powers):
    build = IRBuilder()
    operands = [build.input("x", shape=[2]), build.constant(exponent, DataType.FLOAT32)]
    build.ret(expand_math(build, OpCode.POW, operands, BARE))
    (result,) = Interpreter(build.program).run({"x": [-3, 0.5]}).values()
    assert result.tolist() == powers
    assert sum(op.opcode is OpCode.MUL for op in build.program.walk()) == exponent - 1


@pytest.mark.parametrize(
    ("triple", "features", "left_to_hardware"),
    [
        ("x86_64-linux", "", "sqrt.f32 sqrt.f64"),
        ("x86_64-linux", "+sse4.1", "sqrt.f32 sqrt.f64 floor.f32 floor.f64"),
        ("aarch64-linux", "", "sqrt.f32 sqrt.f64 floor.f32 floor.f64"),
        ("riscv32-none", "+m", ""),
        ("riscv32-none", "+f", "sqrt.f32 floor.f32"),
        ("riscv32-none", "+f,+d", "sqrt.f32 sqrt.f64 floor.f32"),
        ("riscv64-none", "+f,+d", "sqrt.f32 sqrt.f64 floor.f32 floor.f64"),
        ("thumbv7em-none", "+dsp", ""),
        ("thumbv7em-none", "+vfp4d16sp", "sqrt.f32"),
        ("mips-none", "", ""),
    ],
)
def test_instructions_are_left_alone(triple, features, left_to_hardware):
    build, target = IRBuilder(), describe("some", triple, features=features)
    left = [
        f"{opcode}.{dtype}"
        for opcode in (OpCode.SQRT, OpCode.FLOOR, OpCode.EXP)
        for dtype in (DataType.FLOAT32, DataType.FLOAT64)
        if expand_math(build, opcode, [build.new_value(dtype=dtype)], target) is None
    ]
    assert left == left_to_hardware.split()


def test_integer_remainders_are_left_alone():
    build = IRBuilder()
    assert expand_math(build, OpCode.REM, [build.input("n", DataType.INT32)] * 2, BARE) is None
