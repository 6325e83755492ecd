"""`carry`: outputs that come back as inputs, and caches that grow in place."""

import copy
import functools
import pickle

import numpy as np
import onnx
import pytest

import scratchv
from scratchv.errors import InputError
from scratchv.runtime.native.executable import NativeExecutable
from tests.onnx.support import f32, floats, i64, integers, parse
from tests.runtime.decoders import WORDS, decoder, expected_logits, feed

TEXT = integers(0, WORDS, 300)
FORMS = ["genai", "optimum"]


@functools.cache
def _compiled(*kind):
    return scratchv.compile(decoder(*kind), carry=True, threads=2)


def fresh(*kind):
    _compiled(*kind).reset()
    return _compiled(*kind)


def steps(*ends):
    return [feed(TEXT[start:end], start) for start, end in zip((0, *ends), ends, strict=False)]


def assert_follows(model, source, feeds, skip=0, tolerance=1e-5):
    for inputs, expected in list(zip(feeds, expected_logits(source, feeds), strict=True))[skip:]:
        found = model.run(inputs)
        assert list(found) == ["logits"]
        np.testing.assert_allclose(found["logits"], expected, 0, tolerance, strict=True)


def cache_of(model):
    return model._executable.state


@pytest.mark.parametrize("form", FORMS)
def test_a_cache_grows_in_place_and_moves_when_it_is_full(form):
    model, feeds = fresh(form), steps(5, 6, 7, 200, 201, 204, 290, 291)
    assert [port.name for port in model.inputs] == ["input_ids", "attention_mask"]
    assert [port.name for port in model.outputs] == ["logits"]
    assert_follows(model, decoder(form), feeds[:1])
    first = cache_of(model)
    assert_follows(model, decoder(form), feeds[:3], skip=1)
    assert all(map(np.shares_memory, first, cache_of(model)))
    assert_follows(model, decoder(form), feeds, skip=3)
    model.reset()
    assert_follows(model, decoder(form), feeds[:2])


@pytest.mark.parametrize("kind", [("genai", np.float16), ("optimum", np.float16, np.float32)])
def test_a_float16_model_has_a_float16_cache(kind):
    model = fresh(*kind)
    assert_follows(model, decoder(*kind), steps(40, 41, 42), tolerance=4e-3)
    assert {array.dtype.name for array in cache_of(model)} == {"float16"}
    assert not cache_of(model)[0].flags.c_contiguous
    with pytest.raises(InputError, match="index is out of range"):
        model.run(feed([WORDS], 42))


@pytest.mark.parametrize(("form", "padded"), [("genai", slice(2, 6)), ("optimum", slice(0, 4))])
def test_a_batch_of_padded_prompts(form, padded):
    feeds = [feed(TEXT[:12].reshape(2, 6), 0), feed([[1], [2]], 6), feed([[3], [4]], 7)]
    for inputs in feeds:
        inputs["attention_mask"][1, padded] = 0
    assert_follows(fresh(form), decoder(form), feeds)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("fork", [copy.copy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_fork_goes_its_own_way(form, fork):
    model, feeds = fresh(form), steps(4, 5, 6)
    unused = fork(model)
    model.run(feeds[0])
    twin, others = fork(model), [feeds[0], feed([7, 8], 4), feed([9], 6)]
    assert_follows(twin, decoder(form), others[:2], skip=1)
    assert_follows(model, decoder(form), feeds, skip=1)
    assert_follows(twin, decoder(form), others, skip=2)
    assert_follows(unused, decoder(form), feeds[:1])


def test_a_shorter_mask_goes_back_and_spares_a_fork():
    model, feeds = fresh("genai"), [feed(TEXT[:6], 0), feed([7], 3), feed([8], 4)]
    model.run(feeds[0])
    twin = copy.copy(model)
    assert_follows(model, decoder("genai"), feeds, skip=1)
    assert_follows(twin, decoder("genai"), steps(6, 7), skip=1)


@pytest.mark.parametrize("form", FORMS)
def test_a_failed_run_leaves_the_state(form):
    model, feeds = fresh(form), steps(4, 5)
    with pytest.raises(InputError, match="the array for it has"):
        model.run(feeds[0], out={"logits": np.empty(3, np.float32)})
    model.run(feeds[0])
    refused = [
        (feed([WORDS] * 200, 4), "index is out of range"),
        (feed([1], 9), "must count the tokens|does not broadcast"),
        (feed([[1], [2]], 4), r"makes batch 2, but .* has 1\. Call `reset\(\)`"),
        ({"input_ids": [[1]]}, r'"attention_mask" is missing\. Its inputs are: [^.]*$'),
        (feeds[1] | {"mask": 1}, r'no input "mask"\. Its inputs are: [^.]*$'),
        (feeds[1] | {"past_key_values.0.key": 1}, "is carried from run to run"),
    ]
    for inputs, message in refused:
        with pytest.raises(InputError, match=message):
            model.run(inputs)
    assert_follows(model, decoder(form), feeds, skip=1)


def test_a_failed_run_puts_back_the_tokens_that_it_wrote_over(monkeypatch):
    source = decoder("genai")
    late = onnx.helper.make_node("Gather", ["logits", "place"], ["picked"], axis=2)
    source.graph.node.append(late)
    source.graph.input.append(onnx.helper.make_tensor_value_info("place", 7, []))
    source.graph.output.append(onnx.helper.make_empty_tensor_value_info("picked"))
    model, good = scratchv.compile(source, carry=True), {"place": np.int64(0)}
    model.run(feed([TEXT[:6], TEXT[6:12]], 0) | good)
    model.run(feed([[1], [2]], 4) | good)  # what this wrote over stays gone
    before = [x.copy() for x in cache_of(model)]
    masked = feed([[3, 4], [5, 6]], 6)  # longer than the cache, and yet it goes back
    masked["attention_mask"][1, 3:] = 0
    call = NativeExecutable._call

    def interrupted(*arguments):
        call(*arguments)
        raise KeyboardInterrupt

    def assert_undone(error, inputs, **options):
        model._executable.state = tuple(before)
        model.run(feed([[1], [2]], 4) | good)  # the same again, so that the buffers are in use
        with pytest.raises(error), monkeypatch.context() as patch:
            if error is KeyboardInterrupt:
                patch.setattr(NativeExecutable, "_call", interrupted)
            model.run(inputs, **options)
        np.testing.assert_array_equal(cache_of(model), before, strict=True)

    for inputs in feed([[7], [8]], 2), feed([TEXT[20:29]] * 2, 0), masked:
        assert_undone(InputError, inputs | {"place": np.int64(WORDS)})
        assert_undone(InputError, inputs | good, out={"logits": np.empty(3, np.float32)})
        assert_undone(InputError, inputs, out={"logits": np.empty(3, np.float32)})
        assert_undone(KeyboardInterrupt, inputs | good)


def test_pairs_that_are_no_appends_are_copied():
    source = parse(
        """(float[b,n] x, float[b,p] recent, float[b,2] sums, float[b,q] all)
        => (float[b,m] y, float[b,m] window, float[b,2] next, float[b,r] longer, float[b,q] old) {
            joined = Concat<axis=1>(recent, x)  window = Slice(joined, start, end, one)
            y = Neg(window)  total = ReduceSum(x, one)  next = Add(sums, total)
            longer = Concat<axis=1>(all, next)  old = Identity(all)
        }""",
        start=i64(-3),
        end=i64(2**62),
        one=i64(1),
    )
    model = scratchv.compile(source, carry={"window": "recent", "next": "sums", "longer": "all"})
    runs = [model.run({"x": f32(*x)[None]}) for x in ([1, 2], [3, 4], [5])]
    assert [run["y"].tolist() for run in runs] == [[[-1, -2]], [[-2, -3, -4]], [[-3, -4, -5]]]
    assert [run["old"].tolist() for run in runs] == [[[]], [[3, 3]], [[3, 3, 10, 10]]]


def test_a_past_that_shares_a_name_with_the_input_starts_empty():
    source = parse(
        """(float[n,2] x, float[n,2] past) => (float[2] y, float[m,2] present) {
            present = Concat<axis=0>(past, x)  y = ReduceMean<axes=[0], keepdims=0>(present)
        }"""
    )
    model, rows = scratchv.compile(source, carry=True), floats(5, 2)
    for start, end in [(0, 2), (2, 4), (4, 5)]:
        np.testing.assert_allclose(model(rows[start:end]), rows[:end].mean(0), 1e-5)


@pytest.mark.parametrize(
    ("carry", "message"),
    [
        (True, "there is nothing to carry"),
        ("y", "carry must be True, or like"),
        ({"yy": "x"}, 'no output "yy" to carry; did you mean `y`'),
        ({"y": "w"}, 'no input "w" to carry'),
        ({"size": "x"}, r"size: i64\[1\] cannot be carried into the input x: f32"),
        ({"y": "x", "z": "x"}, 'two outputs cannot both be carried into "x"'),
    ],
)
def test_bad_pairs_are_refused(carry, message):
    source = parse(
        "(float[n] x) => (float[n] y, float[n] z, int64[1] size)"
        "{ y = Neg(x)  z = Abs(x)  size = Shape(x) }"
    )
    with pytest.raises(InputError, match=message):
        scratchv.compile(source, carry=carry)


def test_a_pair_cannot_have_two_layouts():
    source = parse("(float[1,3,3,3] past) => (float[1,3,3,3] present) { present = Neg(past) }")
    with pytest.raises(InputError, match="give both one layout"):
        scratchv.compile(source, carry=True, layouts={"past": "NCHW->NHWC"})


def test_tuning_times_the_kernels_that_carrying_makes(tmp_path, cli):
    source = parse(
        """(float[1,8] x, float[p,8] past, float[8,8] w) => (float[m,8] y, float[m,8] present)
        { present = Concat<axis=0>(past, x)  y = MatMul(present, w) }"""
    )
    onnx.save(source, model := tmp_path / "model.onnx")
    plans = tmp_path / "plans.json"
    tuned = cli("tune", model, "--carry", "cache", "--seconds", "0.5", "-o", plans)
    assert tuned.status == 0
    assert cli("run", model, "--carry", "cache", "--schedules", plans).out.startswith("y: f32[1,8]")


def test_the_commands_take_the_flag(tmp_path, cli):
    source = parse(
        """(float[2] x, float[p] past) => (float[m] y, float[m] present)
        { present = Concat<axis=0>(past, x)  y = Neg(present) }"""
    )
    onnx.save(source, model := tmp_path / "model.onnx")
    assert cli("run", model, "--carry", "present=past").out.startswith("y: f32[2]\n")
    assert cli("bench", model, "--carry", "cache", "--seconds", "0.01", "--profile").status == 0
    assert "is not like present=past" in cli("run", model, "--carry", "present").err
    carrying = model, "--carry", "cache"
    verified = cli("verify", *carrying)
    assert verified.status == 0
    assert "present (run 3)" in verified.out
    assert "capacity" in cli("opt", *carrying, "--grow-in-place").out
    assert "--check-each cannot" in cli("opt", *carrying, "--check-each").err
    assert "it is for --emit graph" in cli("compile", *carrying, "-o", tmp_path).err
    assert cli("compile", *carrying, "-o", tmp_path, "--emit", "graph").status == 0
    assert "capacity" in (text := tmp_path / "model.sv").read_text()
    assert cli("run", text, "--carry", "cache").out.startswith("y: f32[2]\n")
    assert "only compiled code" in cli("verify", text, "--carry", "cache").err
