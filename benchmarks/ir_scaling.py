"""Times the IR's own machinery beside xDSL's, on one chain of integer arithmetic.

Every fourth instruction adds zero, which both canonicalisers remove. Times are CPU seconds, the
best of several runs, each on a fresh heap with the garbage collector on. Python's full
collections add a fixed share to building that the smallest size escapes; `--no-gc` leaves it out.

    python benchmarks/ir_scaling.py [--sizes 10000 100000] [--repeats 3] [--no-xdsl] [--no-gc]
"""

import argparse
import gc
import io
import time

from scratchv.ir import DataType, IRBuilder, IRPrinter, OpCode, parse, verify
from scratchv.passes import run_passes

STAGES = ("build", "verify", "print", "parse", "canonicalize")


class ScratchV:
    def build(self, size):
        build = IRBuilder()
        x, y = build.input("x", DataType.INT32), build.input("y", DataType.INT32)
        zero, value = build.constant(0, DataType.INT32), x
        for _ in range(size // 4):
            value = build.sub(build.add(build.add(build.mul(value, y), zero), y), x)
        build.ret(value)
        return build.program

    def verify(self, program):
        verify(program)

    def print(self, program):
        return IRPrinter().format(program)

    def parse(self, text):
        return parse(text)

    def canonicalize(self, program):
        run_passes(program, "canonicalize")

    def arithmetic_count(self, program):
        return sum(op.opcode in (OpCode.ADD, OpCode.SUB, OpCode.MUL) for op in program.walk())


class XDSL:
    def __init__(self):
        from xdsl.context import Context
        from xdsl.dialects import arith, builtin, func

        self.context = Context()
        for dialect in (builtin.Builtin, arith.Arith, func.Func):
            self.context.load_dialect(dialect)

    def build(self, size):
        from xdsl.builder import Builder
        from xdsl.dialects import arith, builtin, func
        from xdsl.rewriter import InsertPoint

        function = func.FuncOp("main", ([builtin.i32] * 2, [builtin.i32]))
        x, y = function.args
        insert = Builder(InsertPoint.at_end(function.body.block)).insert
        zero, value = insert(arith.ConstantOp.from_int_and_width(0, 32)).result, x
        for _ in range(size // 4):
            value = insert(arith.MuliOp(value, y)).result
            value = insert(arith.AddiOp(value, zero)).result
            value = insert(arith.AddiOp(value, y)).result
            value = insert(arith.SubiOp(value, x)).result
        insert(func.ReturnOp(value))
        return builtin.ModuleOp([function])

    def verify(self, module):
        module.verify()

    def print(self, module):
        from xdsl.printer import Printer

        stream = io.StringIO()
        Printer(stream).print_op(module)
        return stream.getvalue()

    def parse(self, text):
        from xdsl.parser import Parser

        return Parser(self.context, text).parse_module()

    def canonicalize(self, module):
        from xdsl.transforms.canonicalize import CanonicalizePass

        CanonicalizePass().apply(self.context, module)

    def arithmetic_count(self, module):
        return sum(op.name in ("arith.addi", "arith.subi", "arith.muli") for op in module.walk())


def run_once(system, size):
    seconds = {}

    def timed(stage, argument):
        gc.collect()
        start = time.process_time()
        result = getattr(system, stage)(argument)
        seconds[stage] = time.process_time() - start
        return result

    program = timed("build", size)
    timed("verify", program)
    text = timed("print", program)
    del program
    program = timed("parse", text)
    timed("canonicalize", program)
    if system.arithmetic_count(program) != size // 4 * 3:
        raise SystemExit(f"{type(system).__name__} did not remove exactly the additions of zero")
    return seconds


def measure(system, size, repeats):
    run_once(system, 100)  # imports and caches
    runs = [run_once(system, size) for _ in range(repeats)]
    return {stage: min(run[stage] for run in runs) for stage in STAGES}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 30_000, 100_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-xdsl", action="store_true")
    parser.add_argument("--no-gc", action="store_true")
    options = parser.parse_args()
    if options.no_gc:
        gc.disable()

    print("| Stage | Instructions | Seconds | µs each | xDSL seconds | Times as fast |")
    print("|---|--:|--:|--:|--:|--:|")
    ours = {size: measure(ScratchV(), size, options.repeats) for size in options.sizes}
    peer_sizes = [] if options.no_xdsl else options.sizes
    peer = {size: measure(XDSL(), size, options.repeats) for size in peer_sizes}
    for stage in STAGES:
        for size in options.sizes:
            seconds = ours[size][stage]
            cells = [stage, f"{size:,}", f"{seconds:.3f}", f"{seconds / size * 1e6:.1f}", "", ""]
            if peer:
                cells[4:] = f"{peer[size][stage]:.3f}", f"{peer[size][stage] / seconds:.1f}"
            print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
