"""A damaged file gives an answer or a clear error, and nothing else."""

import numpy as np
import pytest

import scratchv
from scratchv.errors import InternalError, ModelError, ScratchVError
from scratchv.frontends.tflite import import_model, survey
from scratchv.ir import verify
from scratchv.ir.interface import Interface
from tests.tflite.builder import Net, schema
from tests.tflite.float_cases import Inputs
from tests.tflite.integer_cases import CASES, Draw
from tests.tflite.test_state import resource_in_regions

LARGEST_RUN = 1 << 16  # elements; damage may ask for far more, which is only slow


def _integer_model():
    net = Net()
    for kind in ("DEPTHWISE_CONV_2D", "SOFTMAX"):
        net.returns(CASES[kind](Draw(net, np.random.default_rng(3), np.int8), kind))
    return net.to_bytes()


def _stateful_model():
    net = Net()
    return net.returns(*resource_in_regions(Inputs(net))).to_bytes()


def survives(path):
    """Whether the model imports. If it does, and has no loop that may now be endless, it runs."""
    try:
        survey(path)
        program = import_model(path)
    except InternalError:
        raise
    except ScratchVError:
        return False
    verify(program)
    sizes = [size for op in program.walk() for y in op.results for size in (y.size, *y.shape)]
    is_small = all(isinstance(size, int) and size <= LARGEST_RUN for size in sizes)
    if is_small and not any(op.regions for op in program.walk()):
        ports = Interface.of(program).inputs
        try:
            scratchv.interpret(program, {p.name: np.ones(p.shape, p.dtype) for p in ports})
        except scratchv.errors.InputError:
            return False
    return True


@pytest.mark.parametrize("model", [_integer_model, _stateful_model])
def test_flipped_bytes_give_answers_or_errors(model, tmp_path):
    rng, data, path, outcomes = np.random.default_rng(0), model(), tmp_path / "m.tflite", set()
    for _ in range(150):
        damaged = np.frombuffer(data, np.uint8).copy()
        places = rng.integers(len(data), size=rng.integers(1, 4))
        damaged[places] ^= rng.choice(np.uint8([1, 2, 4, 16, 128, 255]), len(places))
        path.write_bytes(damaged.tobytes())
        outcomes.add(survives(path))
    assert outcomes == {True, False}


def test_every_truncation_is_refused(tmp_path):
    data, path = _integer_model().rstrip(b"\0"), tmp_path / "m.tflite"
    for length in [*range(0, len(data), 37), *range(len(data) - 8, len(data) - 4)]:
        path.write_bytes(data[:length])
        with pytest.raises(ModelError):
            import_model(path)


def test_a_string_that_runs_past_the_end_is_refused(tmp_path):
    net = Net()
    data = net.returns(net.input(name="last")).to_bytes()
    path = tmp_path / "m.tflite"
    path.write_bytes(data.replace(b"\4\0\0\0last", b"\xff\1\0\0last"))
    with pytest.raises(ModelError, match="cut short or damaged"):
        import_model(path)


class _Shared(schema.SubGraphT):
    """Is written once, however often the model lists it."""

    offset = None

    def Pack(self, builder):
        self.offset = self.offset or super().Pack(builder)
        return self.offset


def test_offsets_that_multiply_the_work_are_refused(tmp_path):
    net, graph = Net(), _Shared()
    graph.inputs = list(range(2000))
    net.model.subgraphs = [graph] * 2000
    with pytest.raises(ModelError, match="more than its size can hold"):
        import_model(net.save(tmp_path))
