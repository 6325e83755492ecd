"""Layouts in the IR. NumPy's own reshapes and ONNX Runtime give the expected values."""

import numpy as np
import pytest

import scratchv
from scratchv import pipeline
from scratchv.errors import IRError
from scratchv.ir import DataType, IRBuilder, IRSerializer, OpCode, parse, symbol
from scratchv.ir.layout import parse_layout
from scratchv.options import Options
from scratchv.passes import run_passes
from scratchv.targets import TARGETS
from tests.ir.support import assert_round_trips
from tests.onnx import support as onnx_support
from tests.onnx.support import floats
from tests.runtime.guards import compile_guarded


def pad(x, fill, **amounts):
    widths = [amounts.get(axis, (0, 0)) for axis in "nchw"]
    return np.pad(x, widths, constant_values=fill)


def channel_tiles(x, fill):
    n, c, h, w = x.shape
    return pad(x, fill, c=(0, -c % 4)).reshape(n, -1, 4, h, w).transpose(0, 1, 3, 4, 2)


def every_other(x, fill):
    spaced = np.full((*x.shape[:3], 2 * x.shape[3] + 1), fill, x.dtype)
    spaced[..., 1::2] = x
    return spaced


# Each layout, and what it does to an NCHW array, with `fill` in the cells left over.
LAYOUTS = {
    "NCHW": lambda x, fill: x,
    "N...C": lambda x, fill: x.transpose(0, 2, 3, 1),
    "WCNH": lambda x, fill: x.transpose(3, 1, 0, 2),
    "NCHW4c": channel_tiles,
    "N(1+H+2)W(C+1)": lambda x, fill: pad(x, fill, h=(1, 2), c=(0, 1)).transpose(0, 2, 3, 1),
    "NCH(1+2*W)": every_other,
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS)


def assert_gives(program, x, expected):
    assert_round_trips(program)
    for outputs in scratchv.interpret(program, {"x": x}), compile_guarded(program).run({"x": x}):
        for found, wanted in zip(outputs.values(), expected, strict=True):
            np.testing.assert_allclose(found, wanted, 1e-4, 1e-5, strict=True)


def optimised(program):
    graph = pipeline.lower(program, Options(TARGETS["x86-64-v3"]), until="graph")
    return [str(op.opcode) for op in graph.walk() if op.opcode is not OpCode.LOAD_CONST][1:-1]


def test_a_layout_is_a_map_of_indices():
    n, c, h, w = map(symbol, "nchw")
    assert parse_layout("NC(1+H)(2*W)8c", 4).index((n, c, h, w)) == (n, c // 8, h + 1, 2 * w, c % 8)
    assert parse_layout("BTF -> F B T", 3).index((n, h, c)) == (c, n, h)
    assert parse_layout("...IJ->...IJ4i2j", 3).packed_shape((5, 9, 4)) == (5, 3, 2, 4, 2)


@every_layout
def test_pack_and_unpack(layout):
    x, build = floats(2, 6, 3, 5), IRBuilder()
    shape = ["n", *x.shape[1:]]
    build.ret(build.pack(build.input("x", shape=shape), layout))
    assert_gives(build.program, x, [LAYOUTS[layout](x, 0)])

    packed, build = LAYOUTS[layout](x, np.nan), IRBuilder()
    build.ret(build.unpack(build.input("x", shape=packed.shape), layout, x.shape))
    assert_gives(build.program, packed, [x])


@every_layout
def test_a_convolution_ignores_spare_cells_and_zeroes_its_own(layout):
    x, weight, bias = floats(2, 6, 7, 5), floats(10, 3, 3, 2), floats(10)
    attrs = {"strides": [2, 1], "pads": [1, 0, 1, 1]}
    model, feed = onnx_support.one_node("Conv", x, weight, bias, group=2, **attrs)
    (y,) = onnx_support.oracle(model, feed).values()
    packed, build = LAYOUTS[layout](x, np.nan), IRBuilder()
    operands = build.input("x", shape=packed.shape), build.constant(weight), build.constant(bias)
    build.ret(build.conv(*operands, groups=2, layout=layout, **attrs))
    assert_gives(build.program, packed, [LAYOUTS[layout](y, 0)])


@every_layout
def test_a_pool_in_any_layout(layout):
    x = floats(1, 8, 5, 6)
    model, feed = onnx_support.one_node("MaxPool", x, kernel_shape=[2, 3], pads=[1, 0, 0, 1])
    (y,) = onnx_support.oracle(model, feed).values()
    packed, build = LAYOUTS[layout](x, np.nan), IRBuilder()
    image = build.input("x", shape=packed.shape)
    build.ret(build.maxpool(image, [2, 3], pads=[1, 0, 0, 1], layout=layout))
    assert_gives(build.program, packed, [LAYOUTS[layout](y, 0)])


def test_a_pools_spare_cells_reach_no_channel():
    x, build = floats(1, 6, 2, 2), IRBuilder()
    tiles = build.input("x", shape=[1, 2, 2, 2, 4])
    pooled = build.sumpool(tiles, [2, 2], layout="NCHW4c")
    build.ret(build.unpack(pooled, "NCHW4c", [1, 6, 1, 1]))
    assert_gives(build.program, channel_tiles(x, np.nan), [x.sum((2, 3), keepdims=True)])


@every_layout
def test_conversions_between_layers_cancel(layout):
    build, weight = IRBuilder(), floats(6, 6, 1, 1)
    x = build.unpack(build.input("x", shape=[1, 4, 4, 6]), "NHWC", [1, 6, 4, 4])
    y = build.conv(build.pack(x, layout), build.constant(weight), layout=layout)
    y = build.conv(build.max(build.neg(y), 0.5), build.constant(weight), layout=layout)
    build.ret(build.pack(build.unpack(y, layout, x.shape), "NHWC"))
    assert optimised(build.program) == ["conv", "neg", "max", "conv"]


def test_different_layouts_of_one_shape_do_not_cancel():
    x, build = floats(2, 3), IRBuilder()
    build.ret(build.unpack(build.pack(build.input("x", shape=[2, 3]), "N(C+1)"), "N(1+C)", [2, 3]))
    assert_gives(build.program, x, [np.pad(x, [(0, 0), (0, 1)])[:, 1:]])


def test_rules_for_plain_windows_leave_padded_layouts_alone():
    program = parse("""func @main(%x: f32[1,2,4]) {
      %w = load_const 1.0 : f32[2,2,1]
      %wider = pad %x, 0.0 before=[0, 0, 1] after=[0, 0, 0]
      %y = conv %wider, %w layout="NC(1+W)"
      %scaled = mul %y, 2.0
      %z = sumpool %scaled kernel=[9] pads=[0, 8] layout="NC(1+W)"
      return %z
    }""")
    before = str(program)
    run_passes(program, "canonicalize,layout,fold-weights,trim-windows")
    assert str(program) == before


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('pack %x layout="NHC"', "the usual axes are N, C"),
        ('pack %x layout="NWC"', "names 3 axes, but the tensor has 4"),
        ('pack %x layout="NHHC"', "it has H twice"),
        ('pack %x layout="NCHW8x"', "tiles of X, but no X"),
        ('pack %x layout="NCHW0c"', 'cannot read "0c"'),
        ('pack %x layout="ABCD->ABCE"', "the same capital letters"),
        ('unpack %x layout="NHWC" shape=[1, 4, 4, 3]', r"is \[1,4,3,4\], not f32\[1,3,4,4\]"),
        ('maxpool %x kernel=[2] layout="NCW4w"', "can tile only N and C"),
        ('maxpool %x kernel=[2] layout="NCW8c"', r"no tensor has the shape \[1,3,4,4\]"),
        ('maxpool %x kernel=[2, 2] layout="NC(5+H)W"', "no tensor has the shape"),
        ('maxpool %x kernel=[2, 2] layout="CDHW"', "must have the axes N and C"),
    ],
)
def test_a_wrong_layout_is_refused(body, message):
    with pytest.raises(IRError, match=message):
        parse(f"func @main(%x: f32[1,3,4,4]) {{\n%y = {body}\nreturn %y\n}}")


def test_the_flag_of_version_1_becomes_a_layout():
    text = """func @main(%x: f32[1,3,2]) {
      %y = sumpool %x kernel=[2] channels_last=true
      %z = sumpool %x kernel=[2] channels_last=false
      return %y, %z
    }"""
    document = IRSerializer().to_dict(parse(text)) | {"version": 1}
    for record in document["functions"][0]["blocks"][0]["instructions"][:2]:
        record["attrs"]["channels_last"] = record["attrs"].pop("layout") == "N...C"
    x = np.arange(6, dtype=DataType.FLOAT32.numpy).reshape(1, 3, 2)
    for program in parse(text), parse(f"scratchv 1\n{text}"), IRSerializer().from_dict(document):
        y, z = scratchv.interpret(program, {"x": x}).values()
        assert (y.tolist(), z.tolist()) == ([[[2, 4], [6, 8]]], [[[1], [5], [9]]])
