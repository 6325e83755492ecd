"""ScratchV's intermediate representation. The names here are the public ones."""

from scratchv.ir.analysis import dominators, predecessors, successors, topological_order
from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Expr, symbol
from scratchv.ir.opcodes import OpCode
from scratchv.ir.parser import parse
from scratchv.ir.printer import IRPrinter
from scratchv.ir.serializer import IRSerializer
from scratchv.ir.types import BasicBlock, Function, Instruction, Program, Type, Value
from scratchv.ir.verifier import verify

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
    "dominators",
    "parse",
    "predecessors",
    "successors",
    "symbol",
    "topological_order",
    "verify",
]
