"""Operators whose work must stay in proportion: sorts, suppression and Fourier transforms."""

import numpy as np
import pytest

import scratchv
from scratchv.ir import DataType, IRBuilder
from scratchv.passes import run_passes
from tests.onnx.support import (
    assert_compiles_once_and_matches,
    assert_imports_and_matches,
    assert_same,
    compile_once,
    f32,
    floats,
    i64,
    oracle,
    parse,
)
from tests.runtime.guards import compile_guarded


def awkward(dtype, rows, length):
    """Many ties, both signs, and the type's extremes."""
    random = np.random.default_rng(length)
    if dtype.is_float:
        pool = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, *random.normal(0, 100, length)]
    else:
        ends = dtype.lowest, dtype.highest
        pool = [*ends, 0, *random.integers(*ends, length, dtype.numpy).tolist()]
    return random.choice(np.array(pool, dtype.numpy), (rows, length))


@pytest.mark.parametrize(
    ("dtype", "descending"),
    [("f32", True), ("f64", False), ("f16", False), ("i64", True), ("u8", False)],
)
def test_sorts_are_stable_by_heap_by_radix_and_by_merging(dtype, descending):
    build, dtype = IRBuilder(), DataType(dtype)
    build.ret(build.argsort(build.input("%x", dtype, (2, "n")), descending))
    model = compile_guarded(build.program, threads=1)
    run_passes(build.program, "sort-by-merging")
    assert "argsort" not in str(build.program)
    for length in (0, 1, 13, 48, 700):
        x = awkward(dtype, 2, length)
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        wanted = np.argsort(-ranks if descending else ranks, kind="stable")
        np.testing.assert_array_equal(model(x), wanted)
        (merged,) = scratchv.interpret(build.program, {"x": x}).values()
        np.testing.assert_array_equal(merged, wanted)


def test_suppression_of_any_size():
    model = parse(
        """(float[b,n,4] boxes, float[b,c,n] scores, int64[1] most, float[1] least) => (y) {
        y = NonMaxSuppression(boxes, scores, most, overlap, least) }""",
        overlap=f32(0.2),
    )
    feeds = [
        {
            "boxes": floats(b, n, 4),
            "scores": floats(b, c, n),
            "most": i64(most),
            "least": f32(least),
        }
        for b, c, n, most, least in [
            (2, 3, 300, 2**63 - 1, -9),
            (1, 9, 300, 4, 2.5),
            (3, 1, 7, 2, 0),
            (1, 2, 5, 0, 0),
            (1, 2, 5, 9, 9),
            (1, 2, 0, 9, 0),
        ]
    ]
    assert_compiles_once_and_matches(model, *feeds)


@pytest.mark.parametrize("count", [128, 200])
def test_suppression_breaks_ties_across_blocks_by_position(count):
    text = f"""(float[1,{count},4] boxes, float[1,2,{count}] scores) => (y) {{
        y = NonMaxSuppression(boxes, scores, most, overlap, least) }}"""
    scores = np.zeros((1, 2, count), np.float32)
    scores[0, 0, [3, 70, -1]] = scores[0, 1, [0, -2]] = 1
    model = parse(text, most=i64(9), overlap=f32(0.5), least=f32(0.5))
    assert_imports_and_matches(model, {"boxes": floats(1, count, 4), "scores": scores})


def assert_is_spectrum(found, wanted):
    np.testing.assert_allclose(found @ [1, 1j], wanted, atol=2e-6 * np.abs(wanted).max())


@pytest.mark.parametrize("length", [1, 2, 97, 360, 2 * 67 * 71, 509, 8192])
@pytest.mark.parametrize("inverse", [0, 1])
def test_transforms_of_a_fixed_length(length, inverse):
    x = floats(2, length, 1 + inverse)
    model = parse(f"(float[2,{length},{1 + inverse}] x) => (y) {{ y = DFT<inverse={inverse}>(x) }}")
    signal = x @ [1, 1j][: 1 + inverse]
    found = compile_once(model)(x) if length == 360 else scratchv.interpret(model, {"x": x})["y"]
    assert_is_spectrum(found, (np.fft.ifft if inverse else np.fft.fft)(signal))


def test_one_program_transforms_every_length():
    model = compile_once(parse("(float[b,n,2] x) => (y) { y = DFT(x) }"))
    for length in (1, 2, 3, 5, 64, 65, 1000):
        x = floats(2, length, 2)
        assert_is_spectrum(model(x), np.fft.fft(x @ [1, 1j]))


def test_the_first_bins_phase_is_that_of_onnx_runtime():
    text = "(float[4,20,1] x) => (y) { y = DFT<axis=1, onesided=1>(x) }"
    model, feed = parse(text), {"x": floats(4, 20, 1) / 20 - 1}
    found, wanted = scratchv.interpret(model, feed), oracle(model, feed)
    assert_same(found, wanted)
    assert (found["y"][:, 0, 1] > 0).all() and (wanted["y"][:, 0, 1] > 0).all()
