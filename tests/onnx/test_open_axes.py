"""Axes, steps and scales that are inputs: one program serves every value."""

import itertools
import logging

import numpy as np
import pytest

import scratchv
from scratchv.errors import InputError
from scratchv.frontends.source import Source
from scratchv.ir import OpCode
from scratchv.ir.expr import symbol_name
from scratchv.runtime.interpreted import interpreted
from tests.onnx.support import (
    assert_compiles_once_and_matches,
    assert_imports_and_matches,
    assert_same,
    f32,
    floats,
    i64,
    integers,
    oracle,
    parse,
)

X = floats(2, 3, 4)


def lists(length, rank):
    """Each list of different axes, with the first counted from the end."""
    return [i64(a - rank, *rest) for a, *rest in itertools.permutations(range(rank), length)]


def feeds(axes, x=X, **others):
    return [{"x": x, "axes": each, **others} for each in axes]


@pytest.mark.parametrize(("length", "keepdims"), [(1, 1), (2, 0)])
def test_every_reduction(length, keepdims):
    kinds = "Sum", "Prod", "Max", "Min", "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"
    nodes = " ".join(f"{kind} = Reduce{kind}<keepdims = {keepdims}>(x, axes)" for kind in kinds)
    text = f"(float[n,3,4] x, int64[{length}] axes) => ({', '.join(kinds)}) {{ {nodes} }}"
    assert_imports_and_matches(parse(text, 18), *feeds(lists(length, 3), abs(X)))


@pytest.mark.parametrize("noop", [0, 1])
def test_kept_axes_may_be_of_any_number(noop):
    node = f"y = ReduceMean<noop_with_empty_axes = {noop}>(x, axes)"
    model = parse(f"(int64[2,3,4] x, int64[k] axes) => (y) {{ {node} }}", 18)
    axes = i64(), i64(1), i64(2, 0), i64(1, 1, -1)
    assert_imports_and_matches(model, *feeds(axes, integers(-99, 99, 2, 3, 4)))


def test_compiled_code_follows_the_axes_from_layer_to_layer():
    text = """(float[n,3,4] x, int64[2] axes, int64 axis) => (y, z) {
        total = CumSum<exclusive = 1, reverse = 1>(x, axis)
        peaks = ReduceMax(total, axes)
        y = Sub(x, peaks)
        line = Squeeze(peaks, axes)
        z = Unsqueeze(line, axes)
    }"""
    runs = [{"x": X, "axes": axes, "axis": np.array(axes[0])} for axes in lists(2, 3)]
    assert_compiles_once_and_matches(parse(text, 18), *runs)


def test_squeeze_and_unsqueeze():
    model = parse("(float[1,n,1,4,1] x, int64[2] axes) => (y) { y = Squeeze(x, axes) }")
    assert_imports_and_matches(model, *feeds([i64(0, 2), i64(-1, 0)], floats(1, 3, 1, 4, 1)))
    model = parse("(float[2,n,4] x, int64[2] axes) => (y) { y = Unsqueeze(x, axes) }")
    assert_imports_and_matches(model, *feeds(lists(2, 5)), *feeds([i64(1, 4)], floats(2, 0, 4)))


@pytest.mark.parametrize("length", [2, "k"])
def test_slice_and_pad(length):
    text = f"""(float[2,n,4] x, int64[{length}] axes, int64[{length}] steps) => (a, b, c, d) {{
        a = Slice(x, starts, ends, axes)
        b = Slice(x, starts, ends, axes, steps)
        c = Pad(x, pads, "", axes)
        d = Pad<mode = "edge">(x, pads, "", axes)
    }}"""
    model = parse(text, 18, starts=i64(-1, 0), ends=i64(-9, 3), pads=i64(1, -1, 0, 2))
    assert_imports_and_matches(model, *feeds(lists(2, 3), steps=i64(-1, 2)))


def test_a_size_that_data_pads_is_one_symbol():
    model = parse("(float[2,n,4] x, int64[6] pads) => (y) { y = Pad(x, pads) }")
    assert all(map(symbol_name, scratchv.load(model).entry.returned[0].shape))
    assert_imports_and_matches(model, {"x": X, "pads": i64(1, -1, 0, 2, 3, -4)})


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_no_tensor_on_the_way_has_a_sum_for_a_size(mode):
    """The strides of six such sums have thousands of terms, on which LLVM takes minutes."""
    text = f'(float[4,5,4] x, int64[6] pads) => (y) {{ y = Pad<mode = "{mode}">(x, pads) }}'
    model, x = parse(text, 19), floats(4, 5, 4)
    sizes = {size for op in scratchv.load(model).walk() for y in op.results for size in y.shape}
    assert all(isinstance(size, int) or symbol_name(size) for size in sizes)
    cropped, fill = x[:, 1:, :-1], {} if mode == "constant" else {"mode": mode}
    expected = np.pad(cropped, [(1, 2), (0, 2), (1, 0)], **fill)
    outputs = scratchv.compile(model).run({"x": x, "pads": i64(1, -1, 1, 2, 2, -1)})
    assert_same(outputs, {"y": expected})


def test_fourier_transforms():
    model = parse('(float[2,3,4,1] x, int64 axes) => (y) { y = DFT(x, "", axes) }', 20)
    assert_imports_and_matches(model, *feeds(map(np.array, (1, 2, -2)), X[..., None]))
    with pytest.raises(InputError, match="along axis 3, the last axis holds the parts"):
        scratchv.interpret(scratchv.load(model), {"x": X[..., None], "axes": np.array(-1)})
    text = '(float[1,n,1] x, int64 hop, int64 size) => (y) { y = STFT(x, hop, "", size) }'
    frames = np.array([(1, 8), (5, 6), (99, 4)])
    runs = [{"x": floats(1, 20, 1), "hop": f[0, ...], "size": f[1, ...]} for f in frames]
    assert_imports_and_matches(parse(text), *runs)


def test_mel_weights():
    names, node = (
        ("n", "size", "rate", "low", "high"),
        "y = MelWeightMatrix(n, size, rate, low, high)",
    )
    model = parse(f"(int64 n, int64 size, int64 rate, float low, float high) => (y) {{ {node} }}")
    settings = [(8, 16, 8192, 0, 4096), (80, 400, 16000, 20, 7600)]
    runs = [dict(zip(names, map(np.array, (*s[:3], *f32(*s[3:]))), strict=True)) for s in settings]
    assert_imports_and_matches(model, *runs)
    folded = scratchv.load(parse(f"() => (y) {{ {node} }}", **runs[1]))
    assert folded.entry.returned[0].produced_by(OpCode.LOAD_CONST)


def test_col2im():
    text = "(float[1,12,n] x, int64[2] block) => (y) { y = Col2Im(x, image, block) }"
    runs = [{"x": floats(1, 12, n), "block": i64(*block)} for n, *block in [(9, 2, 3), (10, 3, 1)]]
    assert_imports_and_matches(parse(text, 18, image=i64(4, 5)), *runs)


@pytest.mark.parametrize("how", ['mode = "linear"', 'mode = "cubic", exclude_outside = 1'])
def test_antialiased_resize(how):
    text = f"""(float[1,2,9,w] x, float[4] scales, int64[4] sizes) => (y, z) {{
        y = Resize<antialias = 1, {how}>(x, "", scales)
        z = Resize<antialias = 1, {how}>(x, "", "", sizes)
    }}"""
    x = floats(1, 2, 9, 12)
    x[0, 1] = np.nan  # which must stay out of the other channel
    settings = [((0.6, 0.3), (4, 5)), ((1.5, 0.1), (1, 30))]
    runs = [{"x": x, "scales": f32(1, 1, *a), "sizes": i64(1, 2, *b)} for a, b in settings]
    assert_imports_and_matches(parse(text, 18), *runs)


@pytest.mark.parametrize(
    ("node", "axes", "message"),
    [
        ("ReduceSum(x, axes)", (0, 3), "an axis is out of range for a tensor of 3 dimensions"),
        ("Unsqueeze(x, axes)", (1, -4), "the axes repeat"),
        ("Squeeze(x, axes)", (0, 1), "is not of size 1"),
    ],
)
def test_a_bad_axis_fails_its_run(node, axes, message):
    program = scratchv.load(parse(f"(float[a,b,c] x, int64[2] axes) => (y) {{ y = {node} }}"))
    with pytest.raises(InputError, match=f'node "y".*{message}'):
        scratchv.interpret(program, {"x": X, "axes": i64(*axes)})


@pytest.mark.parametrize("length", [2, "k"])
def test_only_another_rank_compiles_again(length, caplog):
    text = f"(float[2,3] x, int64[{length}] axes) => (y) {{ y = ReduceSum<keepdims = 0>(x, axes) }}"
    model = interpreted(Source.of(proto := parse(text)))
    others = [i64(1, 1), i64(0, -2)] if length == 2 else [i64(1), i64(0)]
    with caplog.at_level(logging.WARNING, "scratchv"):
        for feed in feeds([i64(0, 1), i64(1, 0), *others, i64(-1, 0)], floats(2, 3)):
            assert_same(model.run(feed), oracle(proto, feed))
    assert len(caplog.records) == 1
