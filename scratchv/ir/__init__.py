"""ScratchV's intermediate representation. The names here are the public ones."""

from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.expr import Expr, symbol
from scratchv.ir.opcodes import OpCode
from scratchv.ir.types import BasicBlock, Function, Instruction, Program, Type, Value

__all__ = [
    "BasicBlock",
    "DataType",
    "Expr",
    "Function",
    "IRBuilder",
    "Instruction",
    "OpCode",
    "Program",
    "Type",
    "Value",
    "symbol",
]
