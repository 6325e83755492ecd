"""`--emit c`: strict C99 and C++, with no undefined behaviour, and the object file's bits."""

import numpy as np
import pytest

import scratchv
from scratchv.backends.c import arithmetic, memory
from scratchv.backends.llvm import arithmetic as llvm_arithmetic
from scratchv.backends.llvm import memory as llvm_memory
from scratchv.backends.llvm.fusing import fuses
from scratchv.backends.llvm.host import host_target
from scratchv.ir import DataType, IRBuilder, OpCode
from scratchv.ir.checks.levels import level_of
from scratchv.ir.types import Level
from scratchv.options import Options
from scratchv.targets import TARGETS
from scratchv.tools.emitting import PORTABLE
from tests.deploy.c_programs import SANITISED, STRICT, CProgram
from tests.deploy.support import stored_runs, tool
from tests.ir.opcode_cases import CASES
from tests.ir.support import assert_same, interpret
from tests.ir.test_opcodes import edge_values


def test_both_back_ends_know_the_same_opcodes():
    assert arithmetic.ELEMENTWISE.keys() == llvm_arithmetic.ELEMENTWISE.keys()
    assert {*memory.MEMORY, OpCode.PREFETCH} == llvm_memory.MEMORY.keys()


def test_every_opcode_case(tmp_path):
    """Those of the graph level share a program, which is much quicker."""
    program, build, feed, expected, apart = CProgram(tmp_path), IRBuilder(), {}, {}, []
    for case in {id(case.expected): case for case in CASES.values()}.values():
        alone = case.build()
        if any(op.opcode is OpCode.RESERVE for op in alone.walk()):
            continue  # only a run in process can ask for memory
        if level_of(alone) is not Level.GRAPH:
            program.add(alone, Options(PORTABLE, threads=2), case.feed)
            apart.append(case.expected)
            continue
        arrays = {f"x{len(feed) + n}": array for n, array in enumerate(case.inputs)}
        inputs = [build.input(n, DataType.from_numpy(a.dtype), a.shape) for n, a in arrays.items()]
        feed |= arrays
        expected[case.body(build, *inputs)] = case.expected
    build.ret(*expected)
    program.add(build.program, Options(PORTABLE), feed)
    results = program.run("clang", "-std=c99", *STRICT, *SANITISED)
    found = [array for outputs in results for array in outputs.values()]
    assert_same(found, [*apart, *expected.values()])


def test_the_primitives_on_edge_values(tmp_path):
    build, feed, results = IRBuilder(), {}, []
    for dtype in (dtype for dtype in DataType if dtype is not DataType.INDEX):
        grids = [grid.ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(dtype))]
        feed |= {f"a_{dtype}": grids[0], f"b_{dtype}": grids[1]}
        a, b = (build.input(f"{name}_{dtype}", dtype, grids[0].shape) for name in "ab")
        a = build.shuffle([a], range(a.size))  # which makes these vectors, and not tensors
        casts = [to for to in DataType if to is not dtype and (to.bits > 4 or dtype.bits == 32)]
        results += [build.cast(a, to) for to in casts if not (to.is_half and dtype.bits != 32)]
        for opcode in arithmetic.ELEMENTWISE if dtype.computes_in is dtype else ():
            for operands in ([a], [a, b], [a, b, a]):
                try:
                    if not (opcode is OpCode.REM and dtype.is_float):  # that is no primitive
                        results.append(build.op(opcode, *operands))
                except (scratchv.ScratchVError, TypeError):
                    continue  # not an op on these
    build.ret(*results)
    program = CProgram(tmp_path)
    program.add(build.program, Options(host_target()), feed)
    (found,) = program.run("clang", "-std=c99", *STRICT, *SANITISED)
    assert len(results) > 400
    for result, *pair in zip(
        results, found.values(), interpret(build.program, **feed), strict=True
    ):
        try:
            assert_same(pair[:1], pair[1:])
        except AssertionError as error:
            pytest.fail(f"{result.instruction} : {result.type}\n{error}")


def test_dot_products_of_every_kind(tmp_path):
    rng, build, feed, results = np.random.default_rng(0), IRBuilder(), {}, []
    for kinds, lanes in (("i32 i16 i16", 2), ("i16 u8 i8", 4), ("f32 bf16 bf16", 16)):
        operands = []
        for dtype, count in zip(map(DataType, kinds.split()), (8, lanes, 16), strict=True):
            array = rng.integers(max(dtype.lowest, -99), 99, count).astype(dtype.numpy)
            operands.append(build.input(name := f"x{len(feed)}", dtype, [count]))
            feed[name] = array
        results.append(build.op(OpCode.DOT_ADD, *operands))
    build.ret(*results)
    program = CProgram(tmp_path)
    program.add(build.program, Options(PORTABLE), feed)
    (found,) = program.run("clang", "-std=c99", *STRICT, *SANITISED)
    assert_same(list(found.values()), interpret(build.program, **feed))


def test_floats_have_the_objects_bits_where_the_compiler_would_fuse(tmp_path):
    """For its own dialect of C, GCC fuses a product with a sum unless it is told not to."""
    rng, build = np.random.default_rng(0), IRBuilder()
    feed = {"x": rng.standard_normal((3, 20), np.float32)}
    h = build.matmul(build.input("x", shape=(3, 20)), build.constant(rng.random((20, 7), "f")))
    square = build.mul(h, h)
    build.ret(build.tanh(build.sub(square, 1.5)), build.cast(h, DataType.FLOAT16))
    program = CProgram(tmp_path)
    for form in ("c", "object"):
        program.add(build.program, Options(host_target()), feed, form)
    source, built = program.run("gcc", "-O2", "-march=native", *STRICT)
    assert [y.tobytes() for y in source.values()] == [y.tobytes() for y in built.values()]
    headers = [(tmp_path / f"net{n}.h").read_text().lower().splitlines()[1:] for n in (0, 1)]
    assert [line.replace("net0", "net1") for line in headers[0]] == headers[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-mfpmath=387", "wider registers"),
        ("-funsafe-math-optimizations", "-fno-fast-math"),
        ("-U__BYTE_ORDER__ -D__BIG_ENDIAN__=1", "little-endian"),
    ],
)
def test_a_compiler_that_would_change_the_answer_is_refused(cli, tmp_path, flags, message):
    if "387" in flags and "x86_64" not in tool("gcc", "-dumpmachine"):
        flags = "-U__FLT_EVAL_METHOD__ -D__FLT_EVAL_METHOD__=2"
    (tmp_path / "net.dsl").write_text("input x: f32[2]\nreturn round(x)\n")
    assert cli("compile", tmp_path / "net.dsl", "-o", tmp_path, "--emit", "c").status == 0
    with pytest.raises(AssertionError, match=f"#error .*{message}"):
        tool("gcc", "-E", *flags.split(), "net.c", cwd=tmp_path)


def test_a_multiply_add_fuses_as_llvm_has_it():
    single, double = DataType.FLOAT32, DataType.FLOAT64
    assert fuses(TARGETS["rv32imafc"], single, 0)
    assert not fuses(TARGETS["rv32imafc"], double, 0)
    assert not fuses(PORTABLE, single, 0)


def test_an_integer_model_is_exact_as_c_and_builds_as_arduinos_c_plus_plus(samples, tmp_path):
    folder = samples / "cases/tflite_int8_conv_add_concat_mean_softmax"
    inputs, expected = stored_runs(folder)[0]
    program = CProgram(tmp_path)
    program.add(scratchv.load(folder / "model.tflite"), Options(PORTABLE), inputs)
    (found,) = program.run("gcc", "-std=c99", *STRICT, *SANITISED)
    assert {n: y.tolist() for n, y in found.items()} == {n: y.tolist() for n, y in expected.items()}
    assert "float" not in (tmp_path / "net0.c").read_text()
    tool("g++", "-std=c++11", *STRICT, "-fsyntax-only", "net0.c", cwd=tmp_path)
    tool("clang", "-std=c99", *STRICT, "-U__GNUC__", "-fsyntax-only", "net0.c", cwd=tmp_path)


def test_without_a_target_the_source_suits_any_machine(cli, tmp_path):
    (tmp_path / "net.dsl").write_text("input x: f32[n, 2]\ny = sqrt(x @ [[1], [2]])\nreturn y")
    for folder, flags in (("any", []), ("named", ["--target", "rv32imafc"])):
        outcome = cli(
            "compile", tmp_path / "net.dsl", "-o", tmp_path / folder, "--emit", "c", *flags
        )
        assert outcome.status == 0
        assert ("SV_LIBRARY(sqrtf)" in (tmp_path / folder / "net.c").read_text()) == bool(flags)
    tool("g++", "-std=c++11", *STRICT, "-fsyntax-only", "any/net.c", cwd=tmp_path)


def test_a_published_model_is_exact_under_both_compilers(shared, tmp_path):
    folder, program = shared / "models/kws_int8", CProgram(tmp_path)
    inputs, expected = stored_runs(folder)[0]
    program.add(scratchv.load(folder / "model.tflite"), Options(PORTABLE), inputs)
    for compiler in ("gcc", "clang"):
        (found,) = program.run(compiler, "-std=c99", *STRICT, *SANITISED)
        assert_same(list(found.values()), list(expected.values()))
