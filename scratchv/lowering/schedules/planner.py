"""The one pass that decides: it checks the plans that it is given, and fills in the others."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

from scratchv.errors import ScheduleWarning
from scratchv.ir import Function, Instruction, OpCode, Program, Value
from scratchv.ir.building.clone import clone_function, clone_instruction
from scratchv.ir.checks.fused_rules import stages_called
from scratchv.ir.checks.signatures import format_types
from scratchv.ir.interface import Interface
from scratchv.ir.shapes import Shape, dense_strides
from scratchv.lowering.fusion.level import require_fused
from scratchv.lowering.kernels.kinds import live_ops
from scratchv.lowering.kernels.stage import Stage
from scratchv.lowering.schedules.chain_plans import Apart, chain_plan_of
from scratchv.lowering.schedules.file import Schedules
from scratchv.lowering.schedules.kernel_stages import open_kernel, structure
from scratchv.lowering.schedules.plan import IllegalPlan, Record
from scratchv.lowering.schedules.stages import plan_of
from scratchv.options import Options
from scratchv.passes.registry import register_pass


@register_pass(
    "choose-schedules", "Check each kernel's plan, and choose those that are missing", "program"
)
def choose_schedules(program: Program, options: Options) -> None:
    require_fused(program)
    _Planner(program, options).run()


def is_planned(program: Program, options: Options) -> bool:
    plans = (function.attrs.get("schedule") for function in program.functions[1:])
    complete = all(plan and plan.get("kind") != Apart.kind for plan in plans)
    return (
        complete
        and not options.schedules
        and program.attrs.get("planned_for") == circumstances(program, options)
    )


def circumstances(program: Program, options: Options) -> dict[str, Any]:
    """What the legality of a plan depends on, besides its kernel."""
    target = options.target
    return {
        "vector_bytes": target.vector_bytes,
        "registers": target.registers,
        "fma": target.has_fma,
        "dot": target.dot.name if target.dot else None,
        "caches": target.has_caches,
        "symbols": tuple(Interface.of(program).symbols),
    }


def with_constant_bytes(options: Options, program: Program) -> Options:
    constants = (op.result for op in program.entry.walk() if op.opcode is OpCode.LOAD_CONST)
    size = sum(x.const_value.nbytes for x in constants if x.const_value is not None)
    return replace(options, constant_bytes=size)


def signature(function: Function) -> str:
    """What a kernel computes, to tell it from one of the same name in another model."""
    ops = (op for part in stages_called(function) or [function] for op in live_ops(part))
    taken, given = ([x.type for x in group] for group in (function.parameters, function.returned))
    names = " ".join(str(op.opcode) for op in ops if op.opcode is not OpCode.LOAD_CONST)
    return f"{names}: {format_types(taken)} -> {format_types(given)}"


def kernel_calls(program: Program) -> list[Instruction]:
    return [op for op in program.entry.walk() if op.opcode is OpCode.CALL]


def draft_stages(program: Program, call: Instruction, options: Options) -> Iterator[Stage]:
    """The stages of a call, in a kernel that is thrown away."""
    _, stages = open_kernel(Program(), program.function(call.attrs["callee"]), *_use(call), options)
    return (stage for stage in stages if not stage.ahead)


def use_key(program: Program, call: Instruction) -> Hashable:
    """Equal for calls that can share a plan and a kernel."""
    return structure(program.function(call.attrs["callee"])), _use(call)


def _use(call: Instruction) -> tuple[tuple[bool, ...], Shape]:
    return tuple(x.constant for x in call.operands), _likely_strides(call.result)


def _likely_strides(tensor: Value) -> Shape:
    """A part of a concatenation is written in place. A wrong guess costs only speed."""
    while tensor.user_count == 1 and (user := tensor.users[0]).opcode is OpCode.CONCAT:
        tensor = user.result
    return dense_strides(tensor.shape)


class _Planner:
    def __init__(self, program: Program, options: Options) -> None:
        self.program, self.options = program, with_constant_bytes(options, program)
        self.here = circumstances(program, options)
        self.chosen: dict[Hashable, list[Record]] = {}
        self.passed_over: list[str] = []
        # Plans that were made for another machine or other shapes give way where they must.
        self.foreign: set[str] = set()

    def run(self) -> None:
        program = self.program
        _copy_shared_functions(program)
        if program.attrs.get("planned_for", self.here) != self.here:
            self.foreign.update(function.name for function in program.functions)
        if self.options.schedules:
            self._adopt(Schedules.parse(self.options.schedules))
        for call in kernel_calls(program):
            self._plan(call)
        program.attrs["planned_for"] = self.here
        program.attrs.pop("passed_over", None)
        if self.passed_over:
            program.attrs["passed_over"] = tuple(self.passed_over)
            warnings.warn(ScheduleWarning.about(self.passed_over), stacklevel=1)

    def _adopt(self, given: Schedules) -> None:
        kernels = {function.name: function for function in self.program.functions[1:]}
        for name, record in given.plans.items():
            function, computes = kernels.get(name), given.signatures.get(name)
            if function is None:
                self.passed_over.append(f"there is no kernel @{name}")
            elif computes not in (None, signature(function)):
                self.passed_over.append(f"@{name} no longer computes {computes}")
            else:
                function.attrs["schedule"] = record
                self.foreign.discard(name)
                if given.planned_for not in (None, self.here):
                    self.foreign.add(name)

    def _plan(self, call: Instruction) -> None:
        function = self.program.function(call.attrs["callee"])
        stages = stages_called(function)
        if stages:
            plan = self._settle_chain(function)
            if plan["kind"] == Apart.kind:
                for inner in _dissolve(self.program, call, function):
                    self._plan(inner)
                return
            function.attrs["schedule"] = plan
        if call.result.size == 0:
            function.attrs.pop("schedule", None)  # nothing will run
            return
        key = use_key(self.program, call)
        if key not in self.chosen:
            drafts = draft_stages(self.program, call, self.options)
            self.chosen[key] = list(map(self._settle_stage, drafts))
        for stage, record in zip(stages or [function], self.chosen[key], strict=True):
            stage.attrs["schedule"] = dict(record)

    def _settle_chain(self, function: Function) -> Record:
        try:
            return chain_plan_of(self.program, function, self.options.target).record()
        except IllegalPlan as error:
            self._give_way(function.name, error)
            del function.attrs["schedule"]
            return self._settle_chain(function)

    def _settle_stage(self, stage: Stage) -> Record:
        try:
            return plan_of(stage).record()
        except IllegalPlan as error:
            self._give_way(stage.name, error)
            return plan_of(replace(stage, schedule=None)).record()

    def _give_way(self, name: str, error: IllegalPlan) -> None:
        if name not in self.foreign:
            raise error
        self.passed_over.append(f"the plan of @{name} is for another machine or other shapes")


def _copy_shared_functions(program: Program) -> None:
    """A plan suits one call: another may pass other constants, or be a stage of a chain."""
    called: set[str] = set()
    pending = kernel_calls(program)
    for call in pending:
        function = program.function(call.attrs["callee"])
        if function.name in called:
            function = clone_function(function)
            while program.has_function(function.name):
                function.name += "_"
            call.attrs["callee"] = program.add_function(function).name
        called.add(function.name)
        pending += [op for op in function.body if op.opcode is OpCode.CALL]
    program.remove_functions([f for f in program.functions[1:] if f.name not in called])


def _dissolve(program: Program, call: Instruction, chain: Function) -> list[Instruction]:
    """Puts a chain's calls in the place of the call of it."""
    assert call.block is not None
    mapping = dict(zip(chain.parameters, call.operands, strict=True))
    calls = [clone_instruction(op, mapping) for op in chain.body.instructions[1:-1]]
    for inner in calls:
        call.block.insert(inner, before=call)
    call.replace_with(mapping[chain.returned[0]])
    program.remove_functions([chain])
    return calls
