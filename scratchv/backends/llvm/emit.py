"""A cfg-level program as LLVM text.

The module defines `i32 @sv_run(ptr words)`. `words` holds a context pointer and then the entry's
arguments, each pointer-sized. The result is 0, or `n` for the failed check `messages[n - 1]`.
Constant buffers are external symbols, and so are the hooks, which get the context first:

- `sv_launch(context, function, arguments, tasks)` calls `function(arguments, task, worker)` for
  each task;
- when profiling, `sv_mark(context, k)` comes before the entry's k-th call, and -1 after it;
- `sv_interrupted(context)` is asked in the entry's loops whenever the context's alarm is due. If it
  says yes, the result is `INTERRUPTED`.

`reserve` finds its segments, and the function that grows one, in the context.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from scratchv.backends.llvm.arithmetic import ELEMENTWISE
from scratchv.backends.llvm.context import field_address
from scratchv.backends.llvm.interrupts import INTERRUPTED
from scratchv.backends.llvm.memory import MEMORY, ZEROS, shared_addresses
from scratchv.backends.llvm.module import Definition, LLVMModule
from scratchv.backends.llvm.writer import Operand, Writer, lanes_of, quoted
from scratchv.errors import InternalError
from scratchv.ir import BasicBlock, Function, Instruction, OpCode, Program, Value
from scratchv.ir.analysis import immediate_dominators
from scratchv.ir.dtypes import Array
from scratchv.ir.origins import Origins, layers_of, located
from scratchv.targets import Target

CONTEXT = Operand("ptr", 0, "%context")


def symbol_of(function: Function) -> str:
    """The prefix keeps a program's names apart from the C library's and LLVM's."""
    return f"sv.{function.name}"


def emit_module(
    program: Program, target: Target, profile: bool = False, debug: bool = False
) -> LLVMModule:
    """With `debug`, instructions carry their origins as line numbers, through to assembly."""
    return ModuleEmitter(program, target, profile, debug).emit()


def _attributes(target: Target) -> list[str]:
    """Without these, LLVM calls the C library and the unwinder, and halves 512-bit vectors."""
    attributes = ["nounwind", '"no-builtins"']
    # Windows grows a stack only page by page. On x86, LLVM has the system's `__chkstk` touch them.
    if not target.is_windows:
        attributes.append('"no-stack-arg-probe"')
    elif target.family == "aarch64":
        attributes.append('"probe-stack"="inline-asm"')
    if target.vector_bytes == 64:
        attributes += ['"min-legal-vector-width"="512"', '"prefer-vector-width"="512"']
    return attributes


def _odds(odds: int) -> str:
    """Says that a branch goes its first way so many times for each time that it does not."""
    return f', !prof !{{!"branch_weights", i32 {min(odds, 1 << 30)}, i32 1}}' if odds > 0 else ""


def _edge_blocks(blocks: Sequence[BasicBlock], entries: Counter[BasicBlock]) -> set[BasicBlock]:
    """Blocks that only pass values along one edge of a `br_if`. Phis do that without a block, and
    LLVM allocates registers far better for a loop that is a single block."""
    found: set[BasicBlock] = set()
    for block in blocks:
        if block.last.opcode is OpCode.BR_IF:
            edges = [
                target
                for target in block.last.targets
                if target.last.opcode is OpCode.BR
                and target.label.next is target.last
                and entries[target] == 1
            ]
            ends = {t.last.targets[0] if t in edges else t for t in block.last.targets}
            found.update(edges if len(ends) == 2 else ())
    return found


def _loop_heads(function: Function) -> set[BasicBlock]:
    """Every cycle passes through one of these, as one of its edges must lead back."""
    order = {block: place for place, block in enumerate(immediate_dominators(function))}
    return {to for block in order for to in block.last.targets if order[to] <= order[block]}


class ModuleEmitter:
    """`_address_of`, `_globals` and `_exports` decide how the module meets the outside."""

    interruptible = True

    def __init__(
        self, program: Program, target: Target, profile: bool, debug: bool = False
    ) -> None:
        self.program, self.profile, self.debug = program, profile, debug
        self.out = Writer(target)
        self.module = LLVMModule()
        calls_out = any(op.opcode in (OpCode.LAUNCH, OpCode.RESERVE) for op in program.walk())
        self.stops = _loop_heads(program.entry) if self.interruptible else set()
        self.context = [CONTEXT] if calls_out or profile or self.stops else []
        self.values: dict[Value, Operand] = {}
        self.labels: dict[BasicBlock, str] = {}
        self.incoming: dict[BasicBlock, list[tuple[str, list[Operand]]]] = {}
        self.shortcuts: set[BasicBlock] = set()
        self.label = ""
        self.launched: dict[Function, None] = {}
        self.symbols: dict[int, str] = {}
        self.metadata: list[str] = []
        self.debug_lines: dict[Origins, int] = {(): 0}
        self.calls = 0
        self.attributes = _attributes(target)

    def emit(self) -> LLVMModule:
        out, target = self.out, self.out.target
        for function in self.program.functions:
            self._function(function)
        out.suffix = ""
        for function in self.launched:
            self._task_adapter(function)
        self._exports()
        head = [f"target triple = {quoted(target.triple)}", *self._globals()]
        if out.zero_bytes:
            zeros = f"[{out.zero_bytes} x i8] zeroinitializer, align {max(target.vector_bytes, 8)}"
            head.append(f"{ZEROS} = private constant {zeros}")
        tail = [
            *out.declarations.values(),
            f"attributes #0 = {{ {' '.join(self.attributes)} }}",
            *self._debug_tail(),
        ]
        self.module.head, self.module.tail = "\n".join([*head, ""]), "\n".join([*tail, ""])
        self.module.exports = "\n".join(out.lines)
        self.module.launches = bool(self.launched)
        return self.module

    def _address_of(self, array: Array) -> Operand:
        name = self.symbols.setdefault(id(array), f"sv_constant_{len(self.symbols)}")
        self.module.constants[name] = array
        return Operand("ptr", 0, f"@{name}")

    def _globals(self) -> Iterator[str]:
        return (f"@{name} = external constant i8" for name in self.module.constants)

    def _define(self, signature: str, attributes: str = "#0") -> None:
        """Makes a function of the lines written so far."""
        body, self.out.lines = "\n".join([f"{attributes} {{", *self.out.lines, "}\n"]), []
        self.module.functions.append(Definition(signature, body))

    def _return_type(self, function: Function) -> str:
        if function is self.program.entry:
            return "i32"
        types = [self.out.fresh_like(value).type for value in function.returned]
        return f"{{ {', '.join(types)} }}" if types else "void"

    def _function(self, function: Function) -> None:
        out = self.out
        blocks = list(immediate_dominators(function))  # definitions come before their uses
        entries = Counter([blocks[0], *(to for block in blocks for to in block.last.targets)])
        self.shortcuts = _edge_blocks(blocks, entries) - self.stops
        blocks = [block for block in blocks if block not in self.shortcuts]
        self.labels = {block: f"b{number}" for number, block in enumerate(blocks)}
        self.incoming = {block: [] for block in blocks}
        arguments = [out.fresh_like(value) for value in function.parameters]
        self.incoming[function.body].append(("start", arguments))
        scope = self._debug_scope(function)
        out.lines.append("start:")
        top, tops = len(out.lines), {}
        out.lines.append("  br label %b0")
        for block in blocks:
            self.label = self.labels[block]
            out.lines.append(f"{self.label}:")
            if entries[block] == 1:  # its dominator has been written, with the values that it gives
                given = self.incoming[block][0][1] if block.parameters else []
            else:
                tops[block], given = len(out.lines), list(map(out.fresh_like, block.parameters))
            self.values.update(zip(block.parameters, given, strict=True))
            out.shared_addresses = shared_addresses(block, out.target)
            if block in self.stops:
                self._stop_if_interrupted()
            for op in block.instructions[1:]:
                if scope:
                    out.suffix = self._debug_location(layers_of(op), scope)
                self._instruction(op, function)
        for block, position in reversed(tops.items()):
            out.lines[position:position] = self._phis(block)
        out.lines[top:top], out.stack = out.stack, []
        name, listed = quoted(symbol_of(function)), ", ".join(map(str, self.context + arguments))
        signature = f"{self._return_type(function)} @{name}({listed})"
        self._define(signature, f"#0 !dbg {scope}" if scope else "#0")

    def _phis(self, block: BasicBlock) -> list[str]:
        lines = []
        for position, parameter in enumerate(block.parameters):
            phi, edges = self.values[parameter], self.incoming[block]
            sources = ", ".join(f"[{values[position].text}, %{label}]" for label, values in edges)
            lines.append(f"  {phi.text} = phi {phi.type} {sources}")
        return lines

    def _instruction(self, op: Instruction, function: Function) -> None:
        out, opcode = self.out, op.opcode
        operands = [self.values[operand] for operand in op.operands]
        if opcode in ELEMENTWISE:
            lanes = lanes_of(op.result)
            keep = opcode is OpCode.SELECT and not operands[0].lanes  # one condition for all lanes
            operands[keep:] = [out.splat(operand, lanes) for operand in operands[keep:]]
            self.values[op.result] = ELEMENTWISE[opcode](out, op, *operands)
        elif opcode in MEMORY:
            if result := MEMORY[opcode](out, op, *operands):
                self.values[op.result] = result
        elif opcode is OpCode.LOAD_CONST:
            self.values[op.result] = self._constant(op)
        elif opcode is OpCode.BR:
            out.do(f"br label %{self._jump(op)}")
        elif opcode is OpCode.BR_IF:
            then, otherwise = (
                self._jump(target.last) if target in self.shortcuts else self.labels[target]
                for target in op.targets
            )
            out.do(f"br {operands[0]}, label %{then}, label %{otherwise}{_odds(op.attrs['odds'])}")
        elif opcode is OpCode.RETURN:
            self._return(function, operands)
        elif opcode is OpCode.CALL:
            self._call(op, operands, self.profile and function is self.program.entry)
        elif opcode is OpCode.LAUNCH:
            self._launch(self.program.function(op.attrs["callee"]), *operands)
        elif opcode is OpCode.CHECK:
            self._check(operands[0], located(op.origin, op.attrs["message"]))
        elif opcode is OpCode.RESERVE:
            self.values[op.result] = self._reserve(op, *operands)
        else:
            raise InternalError(
                f"`{op}` reached the LLVM back end without being lowered. A new opcode needs an "
                "`expand` rule in its definition, or a place in `ELEMENTWISE` in arithmetic.py"
            )

    def _jump(self, branch: Instruction) -> str:
        """Records the values that a `br` passes, as coming from here, and gives its label."""
        values = [self.values[operand] for operand in branch.operands]
        self.incoming[branch.targets[0]].append((self.label, values))
        return self.labels[branch.targets[0]]

    def _constant(self, op: Instruction) -> Operand:
        array = op.attrs["value"]
        if op.attrs["buffer"]:
            return self._address_of(array)
        return self.out.literal(array, op.result.dtype)

    def _return(self, function: Function, operands: Sequence[Operand]) -> None:
        type_ = self._return_type(function)
        record = Operand(type_, 0, {"void": "", "i32": "0"}.get(type_, "poison"))
        for position, operand in enumerate(operands):
            record = self.out.let(type_, 0, f"insertvalue {record}, {operand}, {position}")
        self.out.do(f"ret {record}")

    def _call_text(self, callee: Function, arguments: Sequence[Operand]) -> str:
        listed = ", ".join(map(str, [*self.context, *arguments]))
        return f"call {self._return_type(callee)} @{quoted(symbol_of(callee))}({listed})"

    def _call(self, op: Instruction, arguments: Sequence[Operand], marked: bool) -> None:
        out, callee = self.out, self.program.function(op.attrs["callee"])
        if marked:
            self._mark(self.calls)
            self.calls += 1
        if op.results:
            record = out.let(self._return_type(callee), 0, self._call_text(callee, arguments))
            for position, result in enumerate(op.results):
                like = out.fresh_like(result)
                text = f"extractvalue {record}, {position}"
                self.values[result] = out.let(like.element, like.lanes, text)
        else:
            out.do(self._call_text(callee, arguments))
        if marked:
            self._mark(-1)

    def _mark(self, number: int) -> None:
        self.out.do(self.out.declare("sv_mark", "void", (CONTEXT, Operand("i32", 0, str(number)))))

    def _check(self, condition: Operand, message: str) -> None:
        out = self.out
        self.module.messages.append(message)
        code = len(self.module.messages)
        self.label = f"passed{code}"
        out.do(f"br {condition}, label %{self.label}, label %failed{code}")
        out.lines += [f"failed{code}:", f"  ret i32 {code}", f"{self.label}:"]

    def _reserve(self, op: Instruction, size: Operand, kept: Operand) -> Operand:
        out, number = self.out, op.attrs["segment"]
        table = out.let("ptr", 0, f"load ptr, {out.let('ptr', 0, field_address('segments'))}")
        address, capacity, asked = (
            out.let("ptr", 0, f"getelementptr [3 x ptr], {table}, i32 {number}, i32 {word}")
            for word in range(3)
        )

        def fits() -> Operand:
            return out.compare(
                "icmp sle", size, out.let(out.index, 0, f"load {out.index}, {capacity}")
            )

        most = out.intrinsic("smax", size, out.let(out.index, 0, f"load {out.index}, {asked}"))
        out.do(f"store {most}, {asked}")
        grow, grown = (f"{step}{len(self.module.messages)}" for step in ("grow", "grown"))
        out.do(f"br {fits()}, label %{grown}, label %{grow}{_odds(1 << 10)}")
        out.lines.append(f"{grow}:")
        for name, operand in (("wanted", size), ("kept", kept)):
            out.do(f"store {operand}, {out.let('ptr', 0, field_address(name))}")
        hook = out.let("ptr", 0, f"load ptr, {out.let('ptr', 0, field_address('grow'))}")
        out.do(f"call void {hook.text}({out.index} {number})")
        out.do(f"br label %{grown}")
        out.lines.append(f"{grown}:")
        self._check(fits(), located(op.origin, "there is not enough memory"))
        return out.let("ptr", 0, f"load ptr, {address}")

    def _stop_if_interrupted(self) -> None:
        out = self.out
        ask, stop, self.label = (f"{self.label}.{step}" for step in ("ask", "stop", "on"))
        alarm = out.let("ptr", 0, f"load ptr, {out.let('ptr', 0, field_address('alarm'))}")
        flag = out.let("i32", 0, f"load atomic i32, {alarm} monotonic, align 4")
        quiet = out.compare("icmp eq", flag, out.filled(flag, 0))
        out.do(f"br {quiet}, label %{self.label}, label %{ask}{_odds(1 << 20)}")
        out.lines.append(f"{ask}:")
        raised = out.call("sv_interrupted", quiet, CONTEXT)
        out.do(f"br {raised}, label %{stop}, label %{self.label}")
        out.lines += [f"{stop}:", f"  ret i32 {INTERRUPTED}", f"{self.label}:"]

    def _fields(self, record: Operand, items: Sequence[Operand]) -> list[Operand]:
        layout = f"{{ {', '.join(item.type for item in items)} }}"
        paths = (f"getelementptr {layout}, {record}, i32 0, i32 {n}" for n in range(len(items)))
        return [self.out.let("ptr", 0, path) for path in paths]

    def _launch(self, callee: Function, tasks: Operand, *arguments: Operand) -> None:
        out, items = self.out, [CONTEXT, *arguments]
        self.launched[callee] = None
        record = out.alloca(f"{{ {', '.join(item.type for item in items)} }}", 64)
        for item, slot in zip(items, self._fields(record, items), strict=True):
            out.do(f"store {item}, {slot}, align 1")
        adapter = Operand("ptr", 0, f"@{quoted(f'sv_task.{callee.name}')}")
        out.do(out.declare("sv_launch", "void", (CONTEXT, adapter, record, tasks)))

    def _task_adapter(self, callee: Function) -> None:
        out = self.out
        task, worker, *items = map(out.fresh_like, callee.parameters)
        record = out.fresh("ptr")
        items.insert(0, CONTEXT)
        for item, slot in zip(items, self._fields(record, items), strict=True):
            out.do(f"{item.text} = load {item.type}, {slot}, align 1")
        out.do(self._call_text(callee, [task, worker, *items[1:]]))
        out.do("ret void")
        self._define(f"void @{quoted(f'sv_task.{callee.name}')}({record}, {task}, {worker})")

    def _exports(self) -> None:
        out, entry = self.out, self.program.entry
        items = [CONTEXT, *map(out.fresh_like, entry.parameters)]
        out.lines.append("define i32 @sv_run(ptr %words) #0 {")
        for item, slot in zip(items, self._fields(Operand("ptr", 0, "%words"), items), strict=True):
            out.do(f"{item.text} = load {item.type}, {slot}")
        out.do(f"ret {out.let('i32', 0, self._call_text(entry, items[1:]))}")
        out.lines.append("}\n")

    def _node(self, text: str) -> str:
        self.metadata.append(text)
        return f"!{len(self.metadata) - 1}"

    def _debug_scope(self, function: Function) -> str:
        if not self.debug:
            return ""
        if not self.metadata:
            self._node('!DIFile(filename: "origins", directory: "")')
            self._node(
                "distinct !DICompileUnit(language: DW_LANG_C, file: !0, "
                "emissionKind: DebugDirectivesOnly)"
            )
            self._node('!{i32 2, !"Debug Info Version", i32 3}')
        return self._node(
            f"distinct !DISubprogram(name: {quoted(function.name)}, file: !0, unit: !1, "
            "type: !DISubroutineType(types: !{}), spFlags: DISPFlagDefinition)"
        )

    def _debug_location(self, origins: Origins, scope: str) -> str:
        if origins not in self.debug_lines:
            self.module.origins.append(origins)
            self.debug_lines[origins] = len(self.module.origins)
        return f", !dbg !DILocation(line: {self.debug_lines[origins]}, scope: {scope})"

    def _debug_tail(self) -> list[str]:
        roots = ["!llvm.dbg.cu = !{!1}", "!llvm.module.flags = !{!2}"] if self.metadata else []
        return roots + [f"!{number} = {text}" for number, text in enumerate(self.metadata)]
