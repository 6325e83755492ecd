"""Sizes that `shape_signature` leaves open, and settings that come from inputs."""

import numpy as np
import pytest

import scratchv
from scratchv.errors import InputError
from scratchv.frontends.tflite import stored_shapes
from tests.tflite.builder import SAME, Net
from tests.tflite.float_cases import Inputs
from tests.tflite.oracles import LiteRT, assert_same, compiled, load

F32, I32 = np.float32, np.int32


def _image_net():
    net = Net()
    n, window = Inputs(net), {"padding": SAME, "stride_h": 2, "stride_w": 2}
    x = net.input(F32, (-1, -1, -1, 3), name="x")
    y = net.op("CONV_2D", x, n.weights(3, 3, 3, 3), n.weights(3), **window)
    y = net.op("AVERAGE_POOL_2D", y, filter_height=2, filter_width=3, **window)
    size = net.op("STRIDED_SLICE", net.op("SHAPE", x, out=I32, out_type=2), [1], [3], [1])
    y = net.op("ADD", x, net.op("RESIZE_BILINEAR", y, size, half_pixel_centers=True))
    return net.returns(net.op("RESHAPE", y, [-1, 3]), net.op("MEAN", y, [1, 2]))


def test_one_program_serves_every_size(tmp_path):
    net = _image_net()
    model = scratchv.compile(load(net, tmp_path), threads=1)
    for shape in [(1, 1, 1, 3), (2, 9, 6, 3), (3, 4, 11, 3)]:
        feeds = {"x": Inputs(net).weights(*shape)}
        assert_same(model.run(feeds), LiteRT(net).run(feeds))


def test_only_a_batch_defaults_to_the_stored_size(cli, tmp_path):
    net = Net()
    net.returns(net.op("ABS", net.input(F32, (-1, 4), name="x")))
    assert stored_shapes(net.save(tmp_path)) == {"x": (1, 4)}
    path = _image_net().save(tmp_path)
    assert stored_shapes(path) == {}
    assert cli("run", path, "-o", tmp_path / "out.npz").status == 0
    assert next(iter(np.load(tmp_path / "out.npz").values())).shape == (32 * 32, 3)


def test_shapes_fix_the_sizes(tmp_path):
    net = _image_net()
    program = load(net, tmp_path, shapes={"x": (2, 5, 4, 3)})
    assert [y.shape for y in program.entry.returned] == [(40, 3), (2, 3)]


@pytest.mark.parametrize(
    ("shapes", "message"), [({"y": (1,)}, 'no input "y"'), ({"x": (2, 3)}, "does not suit")]
)
def test_shapes_that_do_not_fit_are_refused(shapes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(_image_net(), tmp_path, shapes=shapes)


def test_two_dynamic_sizes_agree_or_broadcast_or_fail(tmp_path):
    net = Net()
    net.returns(net.op("ADD", net.input(F32, (-1,)), net.input(F32, (-1,))))
    model = compiled(net, tmp_path)
    assert model(F32([1, 2]), F32([10, 20])).tolist() == [11, 22]
    assert model(F32([1]), F32([10, 20])).tolist() == [11, 21]
    with pytest.raises(InputError, match="broadcast"):
        model(F32([1, 2, 3]), F32([10, 20]))


def test_a_rank_that_depends_on_a_size_specialises_each_run(tmp_path):
    net = Net()
    model = compiled(net.returns(net.op("SQUEEZE", net.input(F32, (-1, 1, 2)))), tmp_path)
    assert [model(np.ones((n, 1, 2), F32)).shape for n in (1, 3)] == [(2,), (3, 2)]


def test_a_shape_from_the_data_needs_no_bound(tmp_path):
    net = Net()
    size = net.op("REDUCE_MAX", net.input(I32, (1000,)), [0], keep_dims=True)
    net.returns(net.op("FILL", size, 1.0, out=F32))
    model = compiled(net, tmp_path)
    for size in (0, 3, 5000):
        np.testing.assert_array_equal(model(np.full(1000, size, I32)), np.ones(size, F32))


def test_a_rank_from_the_data_that_agrees_again_is_one_program(tmp_path):
    net = Net()
    x = net.input(F32, (4,), name="x")
    found = net.op("WHERE", net.op("GREATER", x, 0.0, out=np.bool_), out=np.int64)
    net.returns(net.op("RESHAPE", net.op("GATHER", x, net.op("SQUEEZE", found)), [-1]))
    model = scratchv.compile(load(net, tmp_path), threads=1)
    for values in ([1, -2, 3, 4], [-1, 2, -3, -4], [-1, -2, -3, -4]):
        assert model(F32(values)).tolist() == [value for value in values if value > 0]
