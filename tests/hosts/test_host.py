"""Running models in process, on whatever system runs this file.

`.ci/other-hosts` also runs it on Windows and on Arm, where only ScratchV's own dependencies and
pytest are installed, and where every compilation is slow. So it uses no fixture from elsewhere.
"""

import _thread
import mmap
import pickle
import signal
import sys
import threading
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

import scratchv
from scratchv import driver
from scratchv.backends.llvm import jit, module
from scratchv.backends.llvm.host import host_target
from scratchv.driver import Recipe, build
from scratchv.frontends.source import Source
from scratchv.ir import DataType, IRBuilder, parse
from scratchv.runtime.native import interrupts, threads
from scratchv.runtime.native.executable import NativeExecutable

CASES = Path(__file__).parents[1] / "samples" / "cases"
IS_ARM = host_target().family == "aarch64"

# Linux can also link, and call, what the other systems' hosts would compile for this CPU.
TRIPLES = [llvm.get_process_triple()]
if sys.platform == "linux":
    TRIPLES += ["arm64-apple-darwin23", "aarch64-pc-windows-msvc"] if IS_ARM else []
    TRIPLES += [] if IS_ARM else ["x86_64-apple-darwin23"]


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("SCRATCHV_CACHE", str(tmp_path))


@pytest.fixture(autouse=True)
def _in_many_pieces(monkeypatch):
    """Even these small models then call from one object into another."""
    monkeypatch.setattr(module, "_LEAST_PIECE", 1)
    monkeypatch.setattr(driver, "usable_cores", lambda: 3)


@pytest.fixture(params=TRIPLES)
def system(request, monkeypatch):
    """Compiles and links as that triple's host would, the thread pool and the alarm included."""
    if (triple := request.param) == TRIPLES[0]:
        yield
        return
    monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
    monkeypatch.setattr(jit, "HAS_JITLINK", "windows" not in triple)
    monkeypatch.setattr(threads.POOL, "_idle", [])
    if "apple" in triple:
        monkeypatch.setattr(jit.Library, "__init__", with_underscores(jit.Library.__init__))
    forget_the_host()
    yield
    forget_the_host()


def forget_the_host():
    for function in (host_target, threads.support_functions, interrupts.interrupt_functions):
        function.cache_clear()


def with_underscores(link):
    """On a Mac, LLVM itself gives each name Mach-O's prefix."""

    def link_mach_o(library, objects, imports, exports):
        assert all(code.startswith(b"\xcf\xfa\xed\xfe") for code in objects)
        link(library, objects, {f"_{k}": v for k, v in imports.items()}, [f"_{k}" for k in exports])
        library.addresses = {name[1:]: address for name, address in library.addresses.items()}

    return link_mach_o


def dense_layer():
    """Has weights, constants beside its code, and enough work for threads."""
    random, builder = np.random.default_rng(0), IRBuilder()
    x, w = random.standard_normal((2, 192, 192), np.float32) / np.float32(4)
    given = builder.input("x", DataType.FLOAT32, x.shape)
    builder.ret(builder.tanh(builder.matmul(given, builder.constant(w))))
    return builder.program, x, np.tanh(x.astype(float) @ w)


def test_a_model_runs_on_threads(system):
    program, x, expected = dense_layer()
    model = scratchv.compile(program, threads=2)
    assert model._executable.artifact.threads == 2
    assert len(model._executable.artifact.code) == 3
    np.testing.assert_allclose(model(x), expected, atol=1e-5)


def test_code_loads_on_either_side_of_a_large_array(system):
    program, x, expected = dense_layer()
    executable = scratchv.compile(program, threads=1)._executable
    # Fill the address space's gaps, and leave a few pages free just beyond the array.
    pages = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(4000)]
    large, kept = np.empty(5 << 29, np.uint8), []
    for count in range(1, 6):
        del pages[-count:]
        kept.append(NativeExecutable(executable.artifact))
        (y,) = kept[-1].run({"x": x}).values()
        np.testing.assert_allclose(y, expected, atol=1e-5)
    del large


def test_a_stack_frame_may_span_many_pages(system):
    program = parse("""
        func @main(%x: i32, %at: index) {
          %table = alloca dtype=i32 size=50000
          store %x, %table, %at
          %y = load %table, %at offset=0
          return %y
        }
    """)
    assert scratchv.compile(program)(7, 0) == 7


def test_ctrl_c_stops_a_loop(system, tmp_path):
    (tmp_path / "endless.dsl").write_text("while (x > 0)\n x = mul(x, 1)\nendwhile\nreturn x\n")
    model = scratchv.compile(tmp_path / "endless.dsl")
    assert model(-1.0) == -1
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, _thread.interrupt_main).start()
            model(1.0)
    finally:
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(
    "case",
    [
        "conv_grouped_dilated",
        "loop_carried_values_swap",
        "tflite_int8_conv_add_concat_mean_softmax",
    ],
)
def test_model_files_give_their_oracles_answers(case):
    (path,) = (CASES / case).glob("model.*")
    inputs = dict(np.load(CASES / case / "inputs0.npz"))
    compiled = scratchv.compile(path)
    for model in (compiled, scratchv.compile(path), pickle.loads(pickle.dumps(compiled))):
        outputs = model.run(inputs)
        for name, expected in np.load(CASES / case / "expected0.npz").items():
            tolerance = 1e-4 * (expected.dtype.kind == "f")
            np.testing.assert_allclose(outputs[name], expected, tolerance, tolerance, strict=True)


def test_the_profiler_has_a_clock():
    program, x, _ = dense_layer()
    (span,) = build(Recipe(Source.of(program), mode="profiled")).trace({"x": x})
    assert span.seconds > 0


def test_an_arm_host_uses_sdot_if_it_has_it():
    """NumPy asks the system too, by itself."""
    features = np._core._multiarray_umath.__cpu_features__
    dot = host_target().dot
    assert (dot is not None and dot.name == "sdot") == features["ASIMDDP"]
