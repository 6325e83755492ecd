"""A cfg-level program as LLVM text or assembly, for people to read."""

from __future__ import annotations

import re
from collections import defaultdict

from scratchv.backends.arena_layout import ArenaLayout
from scratchv.backends.c_header import commented
from scratchv.backends.llvm.emit import emit_module, symbol_of
from scratchv.backends.llvm.object_file import generate
from scratchv.backends.llvm.standalone import StandaloneEmitter
from scratchv.ir import OpCode, Program
from scratchv.options import Options


def llvm_listing(program: Program, options: Options, name: str) -> str:
    """The object file's module, or else the one that runs in process."""
    if not options.standalone:
        return emit_module(program, options.target).text
    layout = ArenaLayout.of(program, options.target)
    return StandaloneEmitter(program, options.target, name, layout, listing=True).emit().text


def assembly_listing(program: Program, options: Options, name: str) -> str:
    """Comments before each kernel name the layers that it computes."""
    layers: dict[str, dict[str, None]] = defaultdict(dict)
    for op in program.walk():
        if op.opcode in (OpCode.CALL, OpCode.LAUNCH):
            named = op.attrs.get("layers") or filter(None, [op.origin])
            layers[symbol_of(program.function(op.attrs["callee"]))].update(dict.fromkeys(named))

    def labelled(label: re.Match[str]) -> str:
        return "".join(f"/* {commented(layer)} */\n" for layer in layers[label[1]]) + label[0]

    assembly, _ = generate("assembly", llvm_listing(program, options, name), options.target)
    return re.sub(r'^"?_?(sv\..*?)"?:', labelled, assembly.decode(), flags=re.MULTILINE)
