"""Graph level to loop level: tensors get buffers, and fused functions become kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from scratchv.ir import (
    BasicBlock,
    DataType,
    Function,
    Instruction,
    IRBuilder,
    OpCode,
    Program,
    Value,
)
from scratchv.ir.checks.fused_rules import stages_called
from scratchv.ir.checks.levels import set_level
from scratchv.ir.convention import Role, entry_parameter, entry_slots
from scratchv.ir.expr import Dim, free_symbols, symbol
from scratchv.ir.interface import Interface
from scratchv.ir.ops.compute import bind_message
from scratchv.ir.shapes import dense_strides
from scratchv.ir.types import Level
from scratchv.lowering.buffers.allocation import Allocation
from scratchv.lowering.buffers.found_sizes import FoundSizes
from scratchv.lowering.buffers.kernel_library import KernelLibrary
from scratchv.lowering.buffers.order import order_for_memory
from scratchv.lowering.buffers.overlap import Overlap, overlaps_of
from scratchv.lowering.buffers.places import Place, Places
from scratchv.lowering.buffers.plan import Sweep, plan_memory
from scratchv.lowering.buffers.segments import check_size, plan_segments
from scratchv.lowering.buffers.shape_checks import requirements
from scratchv.lowering.buffers.state import share_state
from scratchv.lowering.buffers.stores import Store, Stores
from scratchv.lowering.kernels.kernel import Argument, Kernel
from scratchv.lowering.schedules.planner import choose_schedules, is_planned, with_constant_bytes
from scratchv.options import Options
from scratchv.passes.registry import register_pass


@register_pass("bufferize", "Build each kernel as its schedule says, and plan the arena", "program")
def bufferize(program: Program, options: Options) -> None:
    if not is_planned(program, options):
        choose_schedules(program, options)
    # A growing buffer's journal must be written before it, though no value links them.
    if options.saves_memory and not Interface.of(program).growing:
        order_for_memory(program.entry.body)
    lowered = Program(dict(program.attrs))
    del lowered.attrs["planned_for"]
    set_level(lowered, Level.LOOP)
    _Bufferizer(program, lowered, options).run()
    functions = list(lowered.functions)
    program.remove_functions(program.functions)
    for function in functions:
        program.add_function(function)
    program.attrs = lowered.attrs | {"threads": options.threads}  # scratch is sized for so many


class _Bufferizer:
    def __init__(self, source: Program, program: Program, options: Options) -> None:
        self.source, self.options = source, options
        self.build = IRBuilder(program)
        self.build.create_function(source.entry.name)
        self.library = KernelLibrary(program, with_constant_bytes(options, source))
        self.interface = Interface.of(source)
        sizes = free_symbols(*(size for x in source.entry.returned for size in x.shape))
        self.found = [name for name in sizes if name not in self.interface.symbols]
        # The bounds themselves are known only at the end, and decide nothing of the signature.
        draft = replace(
            self.interface, bounds=dict.fromkeys(self.found, 0), segments=options.reserves
        )
        slots, self.reserved = entry_slots(draft), draft.reserved
        self.parameters = {slot: entry_parameter(slot, source.entry) for slot in slots}
        self.build.new_block(parameters=list(self.parameters.values()))
        (arena,) = self._taken(Role.ARENA)
        self.sizes = FoundSizes(source.entry, options)
        self.places = Places(self.build, arena, draft.symbols, self.sizes, options.reserves)
        self.sweeps: list[Sweep] = []
        self.checked: set[Dim] = set()
        self.limited: set[Dim] = set()  # the sizes that `check_size` has seen
        self.positions = {op: number for number, op in enumerate(source.entry.walk())}
        self.stores = Stores(self.places, self.library, self.positions, len(self.reserved))

    def run(self) -> None:
        build, graph, interface = self.build, self.source.entry, self.interface
        for slot, parameter in self.parameters.items():
            if slot.role.is_given:
                self.places.chosen[slot.tensor_of(graph)] = Place(parameter)
            elif slot.role is Role.SYMBOL:
                build.name_index(slot.name, parameter)
        self._write_results(graph)
        for sizes in self._taken(Role.FOUND_SIZES):
            for position, name in enumerate(self.found):
                build.store(build.cast(self._symbol(name), DataType.INT64), sizes, position)
        build.origins = graph.body.last.origins
        build.ret()
        self.stores.size_allocations()
        ports = self._port_allocations() if self.options.standalone else []
        if ports and self.options.saves_memory:
            ports = share_state(ports, self.places, self.library, self.sweeps)
        arena_bytes = plan_memory(build, ports + self.places.allocations, self.sweeps, self.options)
        segments = plan_segments(build, self.places.reserved, self.stores.next_segment)
        if self.options.reserves:
            bounds = {name: self.sizes.bounds[name] for name in self.found}
        else:
            bounds = {name: self.sizes.most(symbol(name)) for name in self.found}
        lowered = replace(interface, arena_bytes=arena_bytes, bounds=bounds, segments=segments)
        lowered.attach(build.program)

    def _write_results(self, graph: Function) -> None:
        """A segment can be asked for only once its output's size is known."""
        fixed, late = [], []
        for slot, buffer in self.parameters.items():
            if slot.role is Role.OUTPUT and slot.name in self.reserved:
                late.append((slot.tensor_of(graph), self.reserved[slot.name]))
            elif slot.role in (Role.OUTPUT, Role.NEXT_STATE):
                fixed.append((slot.tensor_of(graph), buffer))
            elif slot.role is Role.GROWING:
                number = slot.number - len(self.interface.inputs) + len(self.interface.outputs)
                fixed.append((graph.returned[number], buffer))
        waiting = self.places.output_segments = dict(late)
        direct = dict(late)
        self._block_into(graph.body, fixed)
        for value, segment in late:
            if value in waiting or direct[value] != segment:
                place = self.places.reserve_output(value, segment)
                self._copy(value, self.places.source(value), place)

    def _taken(self, *roles: Role) -> list[Value]:
        return [parameter for slot, parameter in self.parameters.items() if slot.role in roles]

    def _port_allocations(self) -> list[Allocation]:
        """The entry still takes these as parameters, but is right to get them from the arena.

        If any has a symbolic size, they all stay with the caller.
        """
        if self.found or self.interface.symbols:
            return []
        return [
            Allocation(buffer, slot.tensor_of(self.source.entry).size * slot.dtype.bytes, slot.role)
            for slot, buffer in self.parameters.items()
            if slot.role.is_tensor
        ]

    def _symbol(self, name: str) -> Value:
        return self.build.index(symbol(name))

    def _block(self, block: BasicBlock) -> tuple[Value, ...]:
        """Lowers a block, and returns the tensors that it hands on."""
        outer = set(self.checked), set(self.limited), self.build.origins
        for op in block.instructions[1:-1]:
            self.build.origins = op.origins
            _LOWERINGS[op.opcode](self, op)
            self._let_go_of_weights(op)
        self.checked, self.limited, self.build.origins = outer
        return block.last.operands

    def _let_go_of_weights(self, op: Instruction) -> None:
        """Those that no later call reads, so that few are held both as they came and packed."""
        for x in op.operands if op.opcode is OpCode.CALL else ():
            if x.instruction and x.constant and (x.user_count == 1 or self._is_last_call(x, op)):
                x.instruction.let_go()

    def _is_last_call(self, weight: Value, call: Instruction) -> bool:
        if weight.size == 1 or any(user.opcode is not OpCode.CALL for user in weight.users):
            return False
        return max(map(self.positions.__getitem__, weight.users)) == self.positions[call]

    def _block_into(self, block: BasicBlock, results: Sequence[tuple[Value, Value]]) -> list[Value]:
        """`results` pairs each tensor that the block hands on with the buffer that it goes to."""
        for value, buffer in results:
            if value.instruction and value.instruction.block is block and not value.constant:
                self.places.chosen.setdefault(value, Place(buffer))
        self._block(block)
        for value, buffer in results:
            self._copy(value, self.places.source(value), Place(buffer))
        return []

    def _scalar(self, tensor: Value) -> Value:
        if tensor.const_value is not None:
            return self.build.constant(tensor.const_value, tensor.dtype)
        return self.build.load(self.places.source(tensor))

    def _require(self, op: Instruction) -> None:
        build = self.build
        for result in op.results if self.options.reserves else ():
            if (size := result.size) not in self.limited and self.sizes.decide(size):
                self.limited.add(size)
                outer, build.origins = build.origins, op.origins
                check_size(build, result)
                build.origins = outer
        for amount, message in requirements(op):
            if amount not in self.checked:
                self.checked.add(amount)
                outer, build.origins = build.origins, op.origins
                build.check(build.ge(build.index(amount), 0), message)
                build.origins = outer

    def _invoke(
        self,
        kernel: Kernel,
        operands: Sequence[Value],
        output: Place,
        layers: Sequence[str],
        source: Value | None = None,
    ) -> None:
        def argument(wanted: Argument) -> Value:
            tensors = [operands[position] for position in wanted.operands]
            if wanted.prepare:
                prepare, arrays = wanted.prepare, [tensor.const_value for tensor in tensors]
                return self.places.constant((prepare, *map(id, arrays)), lambda: prepare(*arrays))
            if wanted.kind == "operand":
                return source or self.places.source(tensors[0])
            if wanted.kind == "scratch":
                return self.places.allocate(DataType.UINT8, kernel.scratch_bytes)
            return output.buffer if wanted.kind == "output" else self._symbol(wanted.symbol)

        buffers = [argument(wanted) for wanted in kernel.arguments]
        self.build.call(kernel.function, buffers, layers)
        if (output.strides is None or kernel.leads) and self.options.threads == 1:
            self.sweeps.append(
                Sweep(self.build.block.last, output.buffer, _overlaps(kernel, buffers))
            )

    def _copy(self, like: Value, source: Value, target: Place) -> None:
        if source is not target.buffer and like.size != 0:
            kernel = self.library.copier(like, target.strides or dense_strides(like.shape))
            layers = self.build.origins or (like.instruction.origins if like.instruction else ())
            self._invoke(kernel, [like], target, layers, source)

    def _call(self, op: Instruction) -> None:
        callee = self.source.function(op.attrs["callee"])
        for stage in stages_called(callee) or [callee]:
            for inner in stage.body:
                self._require(inner)
        if updated := _updated_operand(op, callee):
            # Updates that are read from the same tensor must not see the earlier ones.
            read_once = len(callee.parameters[op.operands.index(updated)].uses) == 1
            in_place = read_once and self._is_last_read_of_carried(updated, op)
            if in_place and op.result not in self.places.chosen:
                self.places.chosen[op.result] = self.places.chosen[updated]
            self._copy(updated, self.places.source(updated), self.places.destination(op.result))
        place = self.places.destination(op.result, strided=True)
        if op.result.size != 0:
            strides = place.strides or dense_strides(op.result.shape)
            kernel = self.library.kernel_for(self.source, op, strides)
            self._invoke(kernel, op.operands, place, op.attrs["layers"])

    def _is_last_read_of_carried(self, tensor: Value, op: Instruction) -> bool:
        block = op.block
        if block is None or op.owner is None or tensor.instruction is not block.label:
            return False
        is_body = block is op.owner.regions[-1]
        earlier = (u for u in tensor.users if u is not op)
        return is_body and all(
            user.opcode is OpCode.CALL and self.positions[user] < self.positions[op]
            for user in earlier
        )

    def _reshape(self, op: Instruction) -> None:
        self._require(op)
        source = self.places.source(op.operands[0])
        self._copy(op.result, source, self.places.chosen.setdefault(op.result, Place(source)))

    def _held(self, op: Instruction) -> None:
        self._require(op)
        source = self.stores.held(op)
        self._copy(op.result, source, self.places.chosen.setdefault(op.result, Place(source)))

    def _concat(self, op: Instruction) -> None:
        whole = self.places.destination(op.result, strided=True)
        for position, part in enumerate(op.operands):
            if (op, position) not in self.places.in_concat:
                self._copy(part, self.places.source(part), self.places.part(op, position, whole))

    def _check(self, op: Instruction) -> None:
        self.build.check(self._scalar(op.operands[0]), op.attrs["message"])

    def _bind(self, op: Instruction) -> None:
        self.sizes.add(op)
        build, name, bound = self.build, op.attrs["symbol"], op.attrs["bound"]
        size = self._scalar(op.operands[0]) if op.operands else build.index(bound)
        size = build.cast(size, DataType.INT64)
        fits = build.and_(
            build.ge(size, 0), build.le(size, build.cast(build.index(bound), DataType.INT64))
        )
        origins, build.origins = build.origins, ()  # the message names it already
        build.check(fits, bind_message(op))
        build.origins = origins
        build.name_index(name, build.cast(size, DataType.INDEX))

    def _if(self, op: Instruction) -> None:
        buffers = [self.places.destination(result).buffer for result in _tensors(op.results)]
        stores = self.stores.enter_branch(op)

        def side(region: BasicBlock) -> list[Value]:
            self._block_into(
                region, list(zip(_tensors(region.last.operands), buffers, strict=True))
            )
            self.stores.hand_on(region, stores)
            return []

        self.build.if_(self._scalar(op.operands[0]), *(partial(side, r) for r in op.regions))
        self.stores.leave(op, stores)

    def _carry(self, op: Instruction) -> tuple[list[Value], list[Store]]:
        """Carried tensors live in the results' buffers for the whole loop."""
        count = len(op.results)
        buffers = [self.places.destination(result).buffer for result in _tensors(op.results)]
        firsts = _tensors(op.operands[len(op.operands) - count :])
        for first, buffer in zip(firsts, buffers, strict=True):
            self._copy(first, self.places.source(first), Place(buffer))
        for region in op.regions:
            carried = _tensors(region.parameters[len(region.parameters) - count :])
            self.places.chosen.update(zip(carried, map(Place, buffers), strict=True))
        return buffers, self.stores.enter_loop(op)

    def _loop_body(
        self, body: BasicBlock, buffers: Sequence[Value], stores: Sequence[Store]
    ) -> list[Value]:
        """Carried values are replaced all at once, so one that moves goes through a temporary."""
        tensors = _tensors(self._block(body))
        sources = [self.places.source(tensor) for tensor in tensors]
        for position, (tensor, source) in enumerate(zip(tensors, sources, strict=True)):
            if source in buffers and source is not buffers[position]:
                sources[position] = self.places.allocate(tensor.dtype, tensor.size)
                self._copy(tensor, source, Place(sources[position]))
        for tensor, source, buffer in zip(tensors, sources, buffers, strict=True):
            self._copy(tensor, source, Place(buffer))
        self.stores.hand_on(body, stores)
        return []

    def _for(self, op: Instruction) -> None:
        start, stop = map(self._scalar, op.operands[:2])
        (buffers, stores), body = self._carry(op), op.regions[0]

        def step(counter: Value) -> list[Value]:
            given = (counter, self.build.index(0))  # a parallel loop's worker is the second
            for parameter, value in zip(
                body.parameters[: 1 + op.attrs["parallel"]], given, strict=False
            ):
                self.places.chosen[parameter] = Place(self.places.allocate(value.dtype, 1))
                self.build.store(value, self.places.chosen[parameter].buffer)
            return self._loop_body(body, buffers, stores)

        self.build.for_(start, stop, [], step)
        self.stores.leave(op, stores)

    def _while(self, op: Instruction) -> None:
        (buffers, stores), (test, body) = self._carry(op), op.regions
        self.build.while_(
            [],
            lambda: self._scalar(self._block(test)[0]),
            lambda: self._loop_body(body, buffers, stores),
        )
        self.stores.leave(op, stores)


def _tensors(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if not value.is_buffer]


def _overlaps(kernel: Kernel, buffers: Sequence[Value]) -> dict[Value, Overlap]:
    """One buffer may be several of the kernel's operands."""
    allowed, found = overlaps_of(kernel.source, kernel.sweep), defaultdict(list)
    for wanted, buffer in zip(kernel.arguments, buffers, strict=True):
        if allowed and wanted.kind == "operand":
            found[buffer].append(allowed[wanted.operands[0]])
        elif wanted in kernel.leads:
            found[buffer].append(Overlap(kernel.leads[wanted]))
    return {buffer: Overlap.strictest(overlaps) for buffer, overlaps in found.items()}


def _updated_operand(call: Instruction, callee: Function) -> Value | None:
    """The tensor that a scatter starts from."""
    scatter = callee.returned[0].produced_by(OpCode.SCATTER)
    return call.operands[callee.parameters.index(scatter.operands[0])] if scatter else None


_LOWERINGS: dict[OpCode, Callable[[_Bufferizer, Instruction], None]] = {
    OpCode.LOAD_CONST: lambda *_: None,  # each reader asks for it in the form that it wants
    OpCode.CALL: _Bufferizer._call,
    OpCode.RESHAPE: _Bufferizer._reshape,
    OpCode.CONCAT: _Bufferizer._concat,
    OpCode.CHECK: _Bufferizer._check,
    OpCode.BIND: _Bufferizer._bind,
    OpCode.HOLD: lambda self, op: self.stores.hold(op),
    OpCode.HELD: _Bufferizer._held,
    OpCode.IF: _Bufferizer._if,
    OpCode.FOR: _Bufferizer._for,
    OpCode.WHILE: _Bufferizer._while,
}
