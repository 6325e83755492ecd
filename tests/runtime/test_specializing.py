"""Models whose code depends on what a run is given."""

import pickle

import numpy as np
import pytest

import scratchv
from scratchv.errors import InputError, UnsupportedError
from scratchv.frontends.source import Source
from scratchv.frontends.specialize import NeedsSpecialization
from scratchv.ir import parse
from scratchv.ir.interface import Interface
from scratchv.runtime import specializing
from scratchv.runtime.interpreted import InterpretedExecutable
from tests.runtime import models
from tests.runtime.models import assert_close, floats

X = floats(2, 3, 4)


def test_each_deciding_value_is_compiled_once(compiles):
    model = scratchv.compile(models.indexing_to_a_given_depth())
    assert [port.name for port in model.inputs] == ["x", "depth"]
    given = np.zeros(1, np.int64)
    for depth in (1, 2, 1, 2):
        given[0] = depth  # the same array each time
        assert_close(model(X + depth, given), (X + depth)[(0,) * depth])
    assert len(compiles) == 2


def test_old_variants_are_dropped(compiles, monkeypatch):
    monkeypatch.setattr(specializing, "_KEPT_VARIANTS", 2)
    model = scratchv.compile(models.indexing_to_a_given_depth())
    for depth in (1, 2, 1, 3, 1, 2):
        model(X, [depth])
    assert len(compiles) == 4


def test_the_model_outlives_its_file_and_a_pickle(tmp_path):
    path = models.saved(models.summing_over_given_axes(), tmp_path)
    model = scratchv.compile(path)
    path.write_bytes(b"something else")
    assert_close(model(X, [1]), X.sum(1))
    assert_close(pickle.loads(pickle.dumps(model))(X, [2]), X.sum(2))


def test_bad_inputs_are_named():
    model = scratchv.compile(models.summing_over_given_axes())
    with pytest.raises(InputError, match='"axes" is missing'):
        model.run({"x": X})
    with pytest.raises(InputError, match='"x"'):
        model(X[0], [0])
    with pytest.raises(scratchv.ScratchVError, match="make_y"):
        model(X, [7])


def test_interpret_specialises_and_load_says_what_to_do():
    proto = models.indexing_to_a_given_depth()
    assert_close(scratchv.interpret(proto, {"x": X, "depth": [1]})["y"], X[0])
    with pytest.raises(UnsupportedError, match=r'"depth".*scratchv\.compile'):
        scratchv.load(proto)


def test_an_importer_may_ask_for_more_but_not_for_ever():
    program = parse("func @main(%a: i32, %b: i32) {\n%sum = add %a, %b\nreturn %sum\n}")

    def asking_for(*wanted):
        def build(source, shapes, values):
            for name in wanted:
                if not shapes if name == "shapes" else name not in values:
                    need = NeedsSpecialization(f"needs {name}", [name], name == "shapes")
                    need.inputs = Interface.of(program).inputs
                    raise need
            return InterpretedExecutable(program)

        return specializing.build_or_specialize(build, Source.of(program), None)

    assert asking_for("a", "shapes", "b").run({"a": 2, "b": 3}) == {"sum": 5}
    with pytest.raises(UnsupportedError, match="needs c"):
        asking_for("a", "c").run({"a": 2, "b": 3})
