"""The `layouts` option. The oracles run the model as it is, and NumPy moves their axes."""

import json
import pickle

import numpy as np
import pytest

import scratchv
from scratchv import driver
from scratchv.errors import InputError
from scratchv.frontends.port_layouts import with_layouts
from scratchv.frontends.source import Source
from scratchv.ir import parse as parse_ir
from tests.deploy.support import require_emulator
from tests.onnx.support import assert_same, floats, i64, oracle, parse
from tests.runtime.models import saved

BOTH = {"x": "NHWC", "y": "NHWC"}
X = floats(2, 3, 6, 5)


def nhwc(x):
    return x.transpose(0, 2, 3, 1)


def network(shape="n,3,h,w"):
    return parse(
        f"""(float[{shape}] x) => (float[a,4,b,c] y) {{
            centred = Sub(x, mean)
            sums = Conv<pads=[1,1,1,1]>(centred, weight)
            y = Relu(sums)
        }}""",
        mean=floats(3, 1, 1),
        weight=floats(4, 3, 3, 3),
    )


Y = oracle(network(), {"x": X})["y"]


@pytest.mark.parametrize("options", [{}, {"fuse": False}, {"shapes": {"x": (2, 6, 5, 3)}}], ids=str)
def test_the_caller_passes_and_receives_channels_last(options):
    model = scratchv.compile(network(), layouts=BOTH, **options)
    assert (model.inputs[0].shape[-1], model.outputs[0].shape[-1]) == (3, 4)
    assert_same(model.run({"x": nhwc(X)}), {"y": nhwc(Y)})


def test_a_microcontroller():
    require_emulator("cortex-m4")
    model = scratchv.compile(network(), layouts=BOTH, target="cortex-m4")
    assert_same(model.run({"x": nhwc(X)}), {"y": nhwc(Y)})


def test_the_conversions_cancel(cli, tmp_path):
    words = ["compile", saved(network(), tmp_path), "-o", tmp_path, "--emit", "graph"]
    for flags, transposes in ([], 2), (["--layout", "x=NHWC", "--layout", "y=nhwc"], 0):
        assert cli(*words, *flags).status == 0
        assert (tmp_path / "net.sv").read_text().count("= transpose") == transposes


def test_peers_get_the_models_own_layout(cli, tmp_path):
    flags = "--layout", "x=NHW(C+1)", "--shape", "x=2x6x5x4", "--seconds", 0, "--json"
    report = json.loads(cli("bench", saved(network(), tmp_path), *flags).out)
    assert "ONNX Runtime" in report["seconds"] and not report["failed_peers"]


@pytest.mark.parametrize("shape", ["2,3,6,5", "n,3,h,w"])
def test_padding_tiles_and_strides(shape):
    model = scratchv.compile(network(shape), layouts={"x": "NH(W+3)(C+1)", "y": "NCH(2*W)2c"})
    frame = np.pad(nhwc(X), [(0, 0), (0, 0), (0, 3), (0, 1)], constant_values=np.nan)
    expected = np.zeros((2, 2, 6, 10, 2), np.float32)
    expected[:, :, :, ::2] = Y.reshape(2, 2, 2, 6, 5).transpose(0, 1, 3, 4, 2)
    assert_same(model.run({"x": frame}), {"y": expected})


def test_a_tile_may_have_more_room_than_the_model_has_channels():
    model = scratchv.compile(network(), layouts={"x": "NCHW4c"}, shapes={"x": (2, 1, 6, 5, 4)})
    assert_same(model.run({"x": np.pad(nhwc(X), [(0, 0)] * 3 + [(0, 1)])[:, None]}), {"y": Y})


@pytest.mark.parametrize(
    ("channels", "to_first"),
    [(4, "Transpose<perm=[0,3,1,2]>(x)"), (1, "Reshape(x, planes)")],
    ids=["transposed", "reshaped"],
)
def test_a_converted_model_is_known_to_be_channels_last(channels, to_first):
    onnx_model = parse(
        f"""(float[1,4,4,{channels}] x) => (float[1,4,4,4] y) {{
            first = {to_first}
            sums = Conv(first, weight)
            last = Transpose<perm=[0,2,3,1]>(sums)
            y = Relu(last)
        }}""",
        planes=i64(1, 1, 4, 4),
        weight=floats(4, channels, 1, 1),
    )
    x = floats(1, 4, 4, channels)
    y = oracle(onnx_model, {"x": x})["y"]
    assert_same(scratchv.compile(onnx_model, layouts=BOTH).run({"x": x}), {"y": y})
    planar = scratchv.compile(onnx_model, layouts={"x": "NCHW", "y": "NCHW"})
    assert_same(planar.run({"x": np.moveaxis(x, 3, 1)}), {"y": np.moveaxis(y, 3, 1)})


@pytest.mark.parametrize(
    "layers",
    [
        "inner = MaxPool<kernel_shape=[1,2], pads=[0,0,0,1]>(first)",
        """steps = QuantizeLinear(first, scale)  real = DequantizeLinear(steps, scale)
        inner = Conv(real, weight)""",
        """deep = SpaceToDepth<blocksize=2>(first)  sums = Conv(deep, wide)
        inner = DepthToSpace<blocksize=2>(sums)""",
        """small = Conv<strides=[2,2]>(first, weight)
        inner = ConvTranspose<strides=[2,2]>(small, up)""",
        "inner = LRN<size=3>(sums)  sums = Conv(first, weight)",
    ],
    ids=["pool", "quantised", "blocks", "transposed", "lrn"],
)
def test_the_order_is_followed_through_other_layers(layers):
    onnx_model = parse(
        f"""(float[1,4,4,4] x) => (float[1,4,4,4] y) {{
            first = Transpose<perm=[0,3,1,2]>(x)  {layers}  y = Transpose<perm=[0,2,3,1]>(inner)
        }}""",
        scale=np.float32(0.25),
        weight=floats(4, 4, 1, 1),
        wide=floats(16, 16, 1, 1),
        up=floats(4, 4, 2, 2),
    )
    for name in BOTH:
        program = with_layouts(Source.of(onnx_model), {name: "NCHW"}).import_model()
        assert 'layout="NHWC->NCHW"' in str(program)


def softmax(shape):
    return parse(f"(float[{shape}] x) => (float[{shape}] y) {{ y = Softmax(x) }}")


@pytest.mark.parametrize("shape", ["n,h,w,3", "1,32,24,3", "1,7,7,64"])
@pytest.mark.parametrize("name", BOTH)
def test_sizes_that_speak_against_the_formats_order_are_refused(shape, name):
    with pytest.raises(InputError, match=f'axis of "{name}".*: NCHW->NHWC or NHWC->NHWC'):
        scratchv.compile(softmax(shape), layouts={name: "NHWC"})


@pytest.mark.parametrize("shape", ["1,4,4,4", "n,c,h,w"])
def test_otherwise_onnx_is_channels_first(shape):
    x = floats(1, 4, 4, 4)
    y = oracle(softmax(shape), {"x": x})["y"]
    model = scratchv.compile(softmax(shape), layouts=BOTH)
    assert_same(model.run({"x": np.moveaxis(x, 1, 3)}), {"y": np.moveaxis(y, 1, 3)})


def test_an_output_follows_its_input():
    x = floats(1, 4, 4, 4)
    y = oracle(softmax("1,4,4,4"), {"x": x})["y"]
    model = scratchv.compile(softmax("1,4,4,4"), layouts={"x": "NHWC->NHWC", "y": "NCHW"})
    assert_same(model.run({"x": x}), {"y": np.moveaxis(y, 3, 1)})


def test_tiles_of_an_open_size_must_be_said_to_be_full():
    source = parse("(float[2,c] x) => (float[1,1] y) { y = ReduceMean(x) }")
    x = np.float32([[[1, 2, 3, np.nan]], [[4, 5, 6, np.nan]]])
    for options in {}, {"shapes": {"x": x.shape}}:
        with pytest.raises(InputError, match=r"Write 4c! for tiles that are full"):
            scratchv.compile(source, layouts={"x": "NC4c"}, **options)
    assert scratchv.compile(source, layouts={"x": "N(C+1)4c!"})(x) == 3.5
    with pytest.raises(scratchv.ScratchVError, match="3 cells, which do not fill tiles of 4"):
        scratchv.compile(network(), layouts={"x": "NCHW4c!"})


def test_tflite_is_channels_last(cli, tmp_path):
    from tests.tflite.builder import Net

    net, x = Net(), nhwc(X)
    y = net.tensor(shape=x.shape, name="y")
    net.returns(net.op("RELU", net.input(shape=(-1, 6, 5, 3), name="x"), out=y))
    path = net.save(tmp_path)
    model = scratchv.compile(path, layouts={"x": "NCHW"})
    assert_same(model.run({"x": X}), {"y": np.maximum(x, 0)})
    done = cli("compile", path, "--layout", "x=NCHW", "-o", tmp_path, "--emit", "graph")
    assert done.status == 0 and ",3,6,5])" in (tmp_path / "model.sv").read_text()


def test_the_dsl_takes_its_shapes_in_the_callers_order(tmp_path):
    path = tmp_path / "twice.dsl"
    path.write_text("y = add(x, x)\nreturn y\n")
    model = scratchv.compile(path, layouts={"x": "NHWC"}, shapes={"x": (2, 6, 5, 3)})
    np.testing.assert_array_equal(model(nhwc(X)), 2 * X)


def test_an_arrow_names_any_axes_and_state_stays():
    program = parse_ir("""attr state=[f32[2,3](1.0)]
    func @main(%x: f32[2,3], %total: f32[2,3]) {
      %y = add %x, %total
      return %y, %x, %y
    }""")
    model, x = scratchv.compile(program, layouts={"x": "TB->BT"}), floats(2, 3)
    for runs in (1, 2):
        assert_same(model.run({"x": x.T}), {"y": 1 + runs * x, "x": x.T})


def test_a_model_that_specialises():
    onnx_model = parse("""(float[n,3,h,w] x, int64[k] axes) => (float[a,b,c,d] y) {
        total = ReduceSum<keepdims = 0>(x, axes)
        y = Unsqueeze(total, axes)
    }""")
    model = scratchv.compile(onnx_model, layouts=BOTH)
    assert model.inputs[0].shape[-1] == 3
    y = X.sum(2, keepdims=True)
    assert_same(model.run({"x": nhwc(X), "axes": i64(2)}), {"y": nhwc(y)})


def test_the_cache_and_pickles_tell_layouts_apart(tmp_path, monkeypatch, compiles):
    monkeypatch.setenv("SCRATCHV_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(driver, "has_extensions", lambda: False)  # other tests load some
    path = saved(network(), tmp_path)
    for _ in range(2):
        assert_same(scratchv.compile(path).run({"x": X}), {"y": Y})
        model = scratchv.compile(path, layouts={"y": "NHWC"})
        assert_same(model.run({"x": X}), {"y": nhwc(Y)})
    assert len(compiles) == 2
    stored = pickle.dumps(model)
    monkeypatch.setattr(driver, "compiler_digest", lambda: b"a later compiler")
    assert_same(pickle.loads(stored).run({"x": X}), {"y": nhwc(Y)})
    assert len(compiles) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layouts": "NHWC"}, "layouts must be like"),
        ({"layouts": {"x": (0, 2, 3, 1)}}, "layouts must be like"),
        ({"layouts": {"image": "NHWC"}}, r'no input or output "image".*x: f32\[n,3,h,w\]'),
        ({"layouts": {"x": "HWC"}}, '"x": .* names 3 axes, but the tensor has 4'),
        ({"layouts": {"y": "NHWX"}}, '"y": .* the usual axes are'),
        ({"layouts": {"x": ""}}, "names 0 axes"),
        ({"layouts": BOTH, "shapes": {"x": X.shape}}, r"\[2,3,6,5\]: .* expects \[n,h,w,3\]"),
        ({"layouts": {"x": "NCH(W+9)"}, "shapes": {"x": X.shape}}, "no room for the padding"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        scratchv.compile(network(), **options)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--layout", "NHWC"], 2, "not like x=NHWC"),
        (["--layout", "x=NHWC", "--layout", "x=NCHW"], 2, "given twice"),
        (["--layout", "x=NHWC"], 1, "layouts are settled"),
    ],
)
def test_mistakes_in_the_flag(cli, tmp_path, flags, status, message):
    assert cli("compile", saved(network(), tmp_path), "-o", tmp_path, "--emit", "loop").status == 0
    done = cli("run", tmp_path / "net.sv", *flags)
    assert done.status == status and message in done.err
