"""Imports a program from text, verifies it and runs it."""

import numpy as np

from scratchv.frontends.dsl import import_text
from scratchv.ir import verify
from scratchv.ir.interface import Interface
from scratchv.ir.interpreter import Interpreter


def load(text, **shapes):
    """`|` ends a line."""
    program = import_text(text.replace("|", "\n"), shapes, name="p.dsl")
    verify(program)
    return program


def ports(text, **shapes):
    interface = Interface.of(load(text, **shapes))
    return [", ".join(map(str, group)) for group in (interface.inputs, interface.outputs)]


def outputs(text, **inputs):
    """As `scratchv run --input` does: the arrays give the shapes."""
    program = load(text, **{name: np.shape(array) for name, array in inputs.items()})
    return Interpreter(program).run(inputs)


def run(text, **inputs):
    (result,) = outputs(text, **inputs).values()
    return result


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def assert_close(found, expected):
    expected = np.asarray(expected, np.float32)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)
