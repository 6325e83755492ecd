"""What the fuzzer has found, each as the smallest graph of its kind, beside ONNX Runtime."""

from dataclasses import replace

import numpy as np
import onnx.parser
import pytest

from scratchv.runtime.native.host import why_not_native
from scratchv.targets import TARGETS
from tests.lowering.support import HOST, WIDTHS, Graph
from tests.onnx.support import assert_compiles_once_and_matches, i64, parse


def check(text, *shapes, **options):
    """`text` is a graph in ONNX's syntax. `shapes` are the inputs', where it leaves them open."""
    graph, g = onnx.parser.parse_graph(text), Graph(0)
    g.nodes, g.constants, g.ports = graph.node, graph.initializer, graph.input
    for number, port in enumerate(graph.input):
        declared = port.type.tensor_type
        shape = shapes[number] if shapes else [size.dim_value for size in declared.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        g.feeds[port.name] = np.asarray(g.values(shape, dtype))
    return g.check(*(port.name for port in graph.output), **options)


def test_scatter_into_a_view_that_the_updates_also_read():
    check("""g (float[3,4] x) => (y) <int64[4,1] rows = {3, 2, 1, 0}> {
        t = Transpose(x)
        y = ScatterND(t, rows, t)
    }""")


def test_scatter_of_a_carried_tensor_into_itself_reads_the_old_rows():
    check("""g (float[4,3] x) => (y) <int64 trips = {3}, int64[4,1] rows = {1, 2, 3, 0}> {
        y = Loop(trips, "", x) <body = body (int64 i, bool go, float[4,3] a) => (bool on, b) {
            on = Identity(go)
            b = ScatterND(a, rows, a)
        }>
    }""")


def test_carried_tensors_trade_sizes():
    check("""g (float[2] x, float[5] z) => (y, w) <int64 trips = {3}> {
        y, w = Loop(trips, "", x, z) <
            body = body (int64 i, bool go, float[?] a, float[?] b) => (bool on, c, d) {
                on = Identity(go)
                c = Neg(b)
                d = Abs(a)
            }>
    }""")


def test_a_carried_tensor_takes_the_size_of_one_that_grows():
    check("""g (float[2] x) => (y, w) <int64 trips = {9}> {
        y, w = Loop(trips, "", x, x) <
            body = body (int64 i, bool go, float[?] a, float[?] b) => (bool on, c, d) {
                on = Identity(go)
                c = Neg(b)
                d = Concat<axis = 0>(b, x)
            }>
    }""")


def test_a_computed_zero_beside_an_open_size_copies_the_inputs_size():
    text = """g (float[4,1,n] x) => (y) <int64[1] open = {-1}> {
        n = Shape<start = 2>(x)
        shape = Concat<axis = 0>(open, n)
        y = Reshape(x, shape)
    }"""
    check(text, (4, 1, 3))
    assert check(text, (4, 1, 0))["y"].shape == (0, 1)


@pytest.mark.parametrize("length", [12, 100, 768])
def test_a_norm_of_equal_values_is_zero(length):
    text = f"""g (float[9,1] x, float[{length}] scale) => (y) <int64[1] n = {{{length}}}> {{
        rows = Expand(x, n)
        y = LayerNormalization<epsilon = 1e-12>(rows, scale)
    }}"""
    assert not check(text)["y"].any()


def test_sizes_from_data_broadcast_none_against_one():
    text = """(int32[1] x, int64[1] axis) => (y) {
        none = Slice(x, one, far, axis)
        single = Pad(none, pads)
        cut = Slice(single, one, far, axis)
        y = Add(cut, single)
    }"""
    model = parse(text, 18, one=i64(1), far=i64(1 << 40), pads=i64(0, 1))
    assert_compiles_once_and_matches(model, {"x": np.int32([7]), "axis": i64(0)})


def test_a_default_attribute_is_a_float32_in_a_float64_model():
    text = """g (double[1,1] x) => (y) <double[1] one = {1}, double[1] zero = {0}> {
        y = BatchNormalization(x, one, zero, zero, zero)
    }"""
    x = Graph(0).values((1, 1), np.float64)
    np.testing.assert_allclose(check(text)["y"], x / float(np.float32(1e-5)) ** 0.5, rtol=1e-14)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("length", [5, 6, 7, 11, 19])
def test_the_unused_lanes_of_a_quotient_stay_out_of_its_sum(width, length):
    text = f"""g (float[3,{length}] a, float[3,{length}] b) => (y) <int64[1] axes = {{1}}> {{
        q = Div(a, b)
        y = ReduceSum(q, axes)
    }}"""
    check(text, target=WIDTHS[width])


@pytest.mark.parametrize("sizes", [(3, 0), (0, 1), (0, 0), (3, 5)])
def test_a_first_element_broadcasts_against_any_size(sizes):
    text = """g (float[m] a, float[n] b) => (y) <int64[1] start = {0}, int64[1] end = {1}> {
        first = Slice(a, start, end)
        y = Add(first, b)
    }"""
    check(text, *[(size,) for size in sizes])


def test_a_symbol_that_is_1_broadcasts_against_one_that_is_0():
    check("g (float[m] a, float[n] b) => (y) { y = Mul(a, b) }", (1,), (0,))


@pytest.mark.parametrize("size", [0, 1, 4])
def test_a_carried_tensor_drops_its_first_element_and_gains_a_last(size):
    text = """g (float[n] x) => (y)
        <int64 trips = {3}, int64[1] start = {1}, int64[1] end = {1000000000000},
         int64[2] pads = {0, 1}> {
        y = Loop(trips, "", x) <body = body (int64 i, bool go, float[?] a) => (bool on, b) {
            on = Identity(go)
            rest = Slice(a, start, end)
            b = Pad(rest, pads)
        }>
    }"""
    check(text, (size,))


@pytest.mark.parametrize("size", [1, 4])
def test_a_carried_size_passes_through_a_run_time_broadcast(size):
    text = """g (float[n] x) => (y)
        <int64 trips = {3}, int64[1] start = {1}, int64[1] end = {1000000000000},
         int64[2] pads = {0, 1}> {
        y = Loop(trips, "", x) <body = body (int64 i, bool go, float[?] a) => (bool on, b) {
            on = Identity(go)
            rest = Slice(a, start, end)
            shifted = Pad(rest, pads)
            steps = Sub(a, shifted)
            later = Slice(steps, start, end)
            b = Pad(later, pads)
        }>
    }"""
    check(text, (size,))


def test_a_masked_load_that_is_split_reads_nothing_past_its_mask():
    avx2 = TARGETS["x86-64-v3"]
    target = replace(HOST if why_not_native(avx2) else avx2, vector_bytes=64)
    text = """g (int32[65,3,1,7] x) => (y) <int64[4] pads = {2, 1, 1, 2}, int64[2] axes = {1, 3}> {
        y = Pad(x, pads, "", axes)
    }"""
    check(text, target=target)
