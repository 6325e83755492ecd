"""The reference interpreter as an executable. Compiled models never use it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from scratchv.errors import UnsupportedError
from scratchv.frontends.fixed_shapes import Shapes
from scratchv.frontends.source import Source, Values
from scratchv.ir import OpCode, Program
from scratchv.ir.dtypes import Array
from scratchv.ir.interpreter import Interpreter
from scratchv.runtime.executable import Executable, Offered
from scratchv.runtime.lenient import lenient
from scratchv.runtime.specializing import build_or_specialize


class InterpretedExecutable(Executable):
    def __init__(self, program: Program) -> None:
        self.program = program
        self.messages = tuple(
            op.attrs["message"] for op in program.walk() if op.opcode is OpCode.CHECK
        )
        self._interpreter = Interpreter(program)
        if self._interpreter.interface.growing:
            raise UnsupportedError("only compiled code runs a program whose inputs grow in place")
        super().__init__(self._interpreter.interface)

    def run(self, inputs: Mapping[str, Any], offered: Offered = None) -> dict[str, Array]:
        with self._lock:
            self._interpreter.state = list(self.state)
            outputs = self._interpreter.run(inputs)
            self.state = tuple(self._interpreter.state)
            return outputs


def interpreted(source: Source, shapes: Shapes | None = None) -> Executable:
    return lenient(_interpret_reading(source, shapes), _interpret_reading, source, shapes)


def program_for(source: Source, shapes: Shapes | None, inputs: Mapping[str, Any]) -> Program:
    """The program that runs on these inputs, also for a model that specialises."""
    variant = interpreted(source, shapes).variant_for(inputs)
    assert isinstance(variant, InterpretedExecutable)
    return variant.program


def _interpret_reading(source: Source, shapes: Shapes | None) -> Executable:
    def build(source: Source, shapes: Shapes | None, values: Values) -> Executable:
        return InterpretedExecutable(source.import_model(shapes, values or None))

    return build_or_specialize(build, source, shapes)
