"""ScratchV's intermediate representation. The names here are the public ones."""

from typing import TYPE_CHECKING

from scratchv.ir.analysis import dominators, predecessors, successors, topological_order
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Expr, symbol
from scratchv.ir.opcodes import OpCode
from scratchv.ir.types import BasicBlock, Conveniences, Function, Instruction, Program, Type, Value
from scratchv.support.lazy import lazy_function, lazy_names

if TYPE_CHECKING:
    from scratchv.ir.builder import IRBuilder
    from scratchv.ir.checks.verifier import verify
    from scratchv.ir.formats.parser import parse
    from scratchv.ir.formats.serializer import IRSerializer
    from scratchv.ir.forms.dag import dag_form
    from scratchv.ir.forms.let import let_form
    from scratchv.ir.printer import IRPrinter
else:
    __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "IRBuilder": "builder",
            "IRPrinter": "printer",
            "IRSerializer": "formats.serializer",
            "dag_form": "forms.dag",
            "let_form": "forms.let",
            "parse": "formats.parser",
            "verify": "checks.verifier",
        },
    )

Conveniences.splice = lazy_function("scratchv.ir.building.by_hand", "splice")
Conveniences.settle = lazy_function("scratchv.ir.building.by_hand", "settle")
Conveniences.format = lazy_function("scratchv.ir.printer", "format_program")
Conveniences.short_text = lazy_function("scratchv.ir.forms.notebook", "short_text")
Conveniences.html = lazy_function("scratchv.ir.forms.notebook", "as_html")
Conveniences.reduce = lazy_function("scratchv.ir.formats.serializer", "for_pickle")

__all__ = [
    "BasicBlock",
    "DataType",
    "Expr",
    "Function",
    "IRBuilder",
    "IRPrinter",
    "IRSerializer",
    "Instruction",
    "OpCode",
    "Program",
    "Type",
    "Value",
    "dag_form",
    "dominators",
    "let_form",
    "parse",
    "predecessors",
    "successors",
    "symbol",
    "topological_order",
    "verify",
]
