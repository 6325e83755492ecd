"""Options that change a model, ours and ONNX Runtime's own, beside its answers."""

import os
import threading

import numpy as np
import onnx
import onnxruntime
import pytest

from scratchv import ort
from scratchv.errors import InputError, ModelError
from tests.runtime import models
from tests.runtime.models import floats

FOLDER = "session.model_external_initializers_file_folder_path"
FEED = {"x": np.arange(40, dtype="f").reshape(2, 20), "flag": np.array(True)}
GRAPH = """g (float[n,k] x, bool flag) => (float[n,20] y) {
    shift = Constant<value = float[1] {1}>()
    product = MatMul(x, w)
    biased = Add(product, b)
    shifted = Add(biased, shift)
    y = If(flag) <
        then_branch = yes () => (float[n,20] a) <float[1] gain = {2}> { a = Mul(shifted, gain) },
        else_branch = no () => (float[n,20] c) { c = Neg(shifted) }
    >
}"""


def whole_numbers(*shape, seed):
    """Their sums are exact in any order."""
    return np.round(floats(*shape, seed=seed) * 4)


W, B, ONE = whole_numbers(20, 20, seed=1), whole_numbers(20, seed=2), np.array([7], "f")
FILE = np.concatenate([W.ravel(), B])
# ONNX Runtime's options keep no initializer alive.
VALUES = {id(a): onnxruntime.OrtValue.ortvalue_from_numpy(a) for a in (W, B, ONE)}


@pytest.fixture(params=[ort, onnxruntime], ids=["ours", "theirs"])
def module(request):
    return request.param


@pytest.fixture(autouse=True)
def _one_disk_cache(tmp_path_factory, monkeypatch, compiles):
    """A weight that missed the key would give another test's answers."""
    monkeypatch.setenv("SCRATCHV_CACHE", str(tmp_path_factory.getbasetemp() / "options cache"))


@pytest.fixture
def path(tmp_path):
    model = models.onnx_model(GRAPH, w=whole_numbers(20, 20, seed=3), b=whole_numbers(20, seed=4))
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_FEATURE"
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, location="data", size_threshold=64
    )
    return tmp_path / "m.onnx"


def value(module, array):
    return VALUES[id(array)] if module is onnxruntime else ort.OrtValue.ortvalue_from_numpy(array)


def seen(session):
    ports = [port.shape for port in (*session.get_inputs(), *session.get_outputs())]
    return ports, session.run(None, FEED)[0].tolist()


def agree(model, module, fill):
    """Gives our session."""
    options, theirs = module.SessionOptions(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = theirs.intra_op_num_threads = 1
    fill(options, module)
    fill(theirs, onnxruntime)
    theirs.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model, options)
    assert seen(session) == seen(onnxruntime.InferenceSession(model, theirs))
    return session


def test_initializers_reach_the_answers_and_the_caches_key(path, module, compiles):
    def fill(options, module):
        for name, array in {"w": W, "gain": ONE, "shift": ONE, "of another model": B}.items():
            options.add_initializer(name, value(module, array))

    plain = agree(path, module, lambda *_: None)
    replaced = seen(agree(path, module, fill))
    assert replaced != seen(plain)
    compiles.clear()
    assert seen(agree(path, module, fill)) == replaced
    assert not compiles


def test_external_weights_from_elsewhere(path, module, tmp_path):
    def values(options, module):
        options.add_external_initializers(["b", "w"], [value(module, B), value(module, W)])

    def files(options, _):
        options.add_external_initializers_from_files_in_memory(["./data"], [FILE], [FILE.nbytes])

    def folder(options, _):
        options.add_session_config_entry(FOLDER, str(tmp_path / "other"))

    (tmp_path / "other").mkdir()
    FILE.tofile(tmp_path / "other/data")
    content = path.read_bytes()
    for model, fill in (content, values), (path, files), (path, folder), (content, folder):
        y = agree(model, module, fill).run(None, FEED)[0]
        np.testing.assert_array_equal(y, (FEED["x"] @ W + B + 1) * 2)


def test_free_dimensions(path, module):
    def fill(options, _):
        options.add_free_dimension_override_by_name("n", 2)
        options.add_free_dimension_override_by_name("n", 3)
        options.add_free_dimension_override_by_name("unknown", 5)
        options.add_free_dimension_override_by_denotation("data_Feature", 20)

    session = agree(path, module, fill)
    assert session.get_inputs()[0].shape == [2, 20]
    with pytest.raises(InputError, match="shape"):
        session.run(None, FEED | {"x": floats(3, 20)})


def test_weights_of_four_bits(module):
    model = models.onnx_model("g (float s) => (float[3] y) { y = DequantizeLinear(q, s) }")
    model.ir_version, model.opset_import[0].version = 10, 21
    q = model.graph.initializer.add(name="q", data_type=onnx.TensorProto.INT4, dims=[3])
    q.data_location = onnx.TensorProto.EXTERNAL
    q.external_data.add(key="location", value="q")
    options, content = module.SessionOptions(), b"\xf2\x07"
    options.add_external_initializers_from_files_in_memory(["q"], [content], [2])
    session = ort.InferenceSession(model.SerializeToString(), options)
    assert session.run(None, {"s": np.array(2, "f")})[0].tolist() == [4, -2, 14]


@pytest.mark.parametrize(
    ("fill", "said"),
    [
        (lambda o, v: o.add_initializer("w", v), r'"w" as float\[20\].*float\[20, 20\]'),
        (lambda o, v: o.add_external_initializers(["w"], [v]), r"float\[20\]|dimensions"),
        (lambda o, v: o.add_external_initializers(["nope"], [v]), "nope"),
        (lambda o, v: o.add_external_initializers(["gain"], [v]), "gain"),
        (
            lambda o, _: o.add_external_initializers_from_files_in_memory(["data"], [FILE], [9]),
            "9",
        ),
        (
            lambda o, _: (
                o.add_free_dimension_override_by_name("k", 2),
                o.add_free_dimension_override_by_denotation("DATA_FEATURE", 20),
            ),
            "(?i)free dimension",
        ),
        (lambda o, _: o.add_session_config_entry("session.gqa_value_layout", "BNHS"), "BNHS"),
    ],
)
def test_refusals(path, module, fill, said):
    options = module.SessionOptions()
    fill(options, value(module, B))
    with pytest.raises(InputError, match=said):
        ort.InferenceSession(path, options)


def test_bad_arguments(path):
    options, b = ort.SessionOptions(), value(onnxruntime, B)
    options.add_initializer("b", b)
    with pytest.raises(RuntimeError, match="already"):
        options.add_initializer("b", b)
    with pytest.raises(InputError, match="OrtValue"):
        options.add_initializer("w", W)
    with pytest.raises(InputError, match="as many names"):
        options.add_external_initializers(["w", "b"], [b])
    with pytest.raises(InputError, match="a size"):
        options.add_free_dimension_override_by_name("n", -1)
    options.add_session_config_entry(FOLDER, "nowhere")
    with pytest.raises(ModelError, match="missing"):
        ort.InferenceSession(path, options)
    options.add_external_initializers_from_files_in_memory(["other"], [b""], [0])
    with pytest.raises(InputError, match="not among"):
        ort.InferenceSession(path, options)


def test_reading_their_options_leaves_no_trace(path, monkeypatch, capfd):
    monkeypatch.chdir(path.parent)
    monkeypatch.setattr(onnxruntime, "InferenceSession", ort.InferenceSession)
    options, before = onnxruntime.SessionOptions(), sorted(os.listdir())
    options.enable_profiling, options.optimized_model_filepath = True, "optimised.onnx"
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    with pytest.warns(UserWarning, match="is set, but") as warned:
        onnxruntime.InferenceSession(path, options)
    assert [warning.filename for warning in warned] == [__file__] * 3
    assert sorted(os.listdir()) == before
    assert not capfd.readouterr().err
    assert options.enable_profiling
    options.add_initializer("w", value(onnxruntime, W))  # which it would refuse a second time


def test_an_active_adapter_is_refused(tmp_path):
    model = models.onnx_model(
        "g (float[20] x, float[20] b) => (float[20] y) { y = Add(x, b) }", b=B
    )
    session, options = ort.InferenceSession(model.SerializeToString()), onnxruntime.RunOptions()
    assert session.run(None, {"x": B}, options)[0].tolist() == (B + B).tolist()
    stored, adapter = onnxruntime.AdapterFormat(), onnxruntime.LoraAdapter()
    stored.set_parameters({"b": value(onnxruntime, B)})
    stored.export_adapter(str(tmp_path / "adapter"))
    adapter.Load(str(tmp_path / "adapter"))
    options.add_active_adapter(adapter)
    with pytest.raises(InputError, match="adapter"):
        session.run(None, {"x": B}, options)


def test_terminate_stops_the_loops_of_its_own_runs(module):
    model = models.onnx_model("""g (int64 trips, float x) => (float y) {
        y = Loop(trips, , x) <body = b (int64 i, bool go, float a) => (bool on, float c) {
            on = Identity(go)
            c = Cos(a)
        }>
    }""")
    session, errors = ort.InferenceSession(model.SerializeToString()), []
    endless, x = {"trips": np.array(1 << 62), "x": np.array(0, "f")}, np.array(0, "f")
    first, second, done = module.RunOptions(), module.RunOptions(), threading.Event()
    session.run_async(None, endless, lambda *got: (errors.append(got[2]), done.set()), None, second)
    try:
        threading.Timer(0.05, setattr, (first, "terminate", True)).start()
        with pytest.raises(InputError, match="terminate"):
            session.run(None, endless, first)
        assert not errors
    finally:
        second.terminate = True
    assert done.wait(60)
    assert "terminate" in errors[0]
    first.terminate = False
    assert session.run(None, {"trips": np.array(1), "x": x}, first)[0] == 1
