"""Rewrite rules, and the driver that applies them until none fires."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from scratchv.errors import IRError
from scratchv.ir import Function, Instruction, IRBuilder, OpCode, Value
from scratchv.ir.ops import OPS

Rewrite = Callable[[Instruction, IRBuilder], Value | None]


@dataclass(frozen=True)
class Pattern:
    roots: tuple[OpCode, ...]
    rewrite: Rewrite

    @property
    def name(self) -> str:
        return self.rewrite.__name__


def pattern(*roots: OpCode) -> Callable[[Rewrite], Pattern]:
    """Declares a rule: given an instruction, it returns the value that replaces it, or None."""
    return lambda rewrite: Pattern(roots, rewrite)


def is_dead(instruction: Instruction) -> bool:
    """Whether nothing reads it and it does nothing else."""
    definition = OPS[instruction.opcode]
    if definition.effects or definition.terminator:
        return False
    if any(result.user_count for result in instruction.results):
        return False
    nested = (inner for region in instruction.regions for inner in region.walk())
    return not any(OPS[i.opcode].effects and i.opcode is not OpCode.LABEL for i in nested)


class _Worklist:
    def __init__(self, instructions: Iterable[Instruction]) -> None:
        self.queue = deque(instructions)
        self.queued = set(self.queue)

    def revisit(self, instructions: Iterable[Instruction]) -> None:
        """Puts them first and in order, so that a change is followed up while it is local."""
        for instruction in reversed(list(instructions)):
            if instruction not in self.queued:
                self.queued.add(instruction)
                self.queue.appendleft(instruction)

    def erase_dead(self, instructions: Iterable[Instruction | None]) -> None:
        pending = list(instructions)
        while pending:
            instruction = pending.pop()
            if instruction is None or instruction.block is None:
                continue
            if is_dead(instruction):
                read = [*instruction.operands, *instruction.captures()]
                instruction.erase()
                pending += [value.instruction for value in read]
            elif len(instruction.results) == 1 and instruction.result.user_count == 1:
                self.revisit(instruction.result.users)  # rules often ask for a sole user


def apply_patterns(
    function: Function, patterns: Iterable[Pattern], max_iterations: int = 100
) -> bool:
    """Rewrites to a fixed point, erasing what dies, and returns whether any rule fired.

    Rules get a folding builder placed before the instruction. Gives up after `max_iterations`
    rewrites for each instruction that the function began with.
    """
    by_root: dict[OpCode, list[Pattern]] = {}
    for rule in patterns:
        for root in rule.roots:
            by_root.setdefault(root, []).append(rule)
    work, build = _Worklist(function.walk()), IRBuilder(fold=True)
    budget = max_iterations * len(work.queue)
    fired: list[str] = []
    while work.queue:
        op = work.queue.popleft()
        work.queued.discard(op)
        if op.block is None or op.opcode not in by_root or len(op.results) != 1:
            continue
        mark = op.previous
        for rule in by_root[op.opcode]:
            replacement = rule.rewrite(op, build.before(op))
            if replacement is not None and replacement is not op.result:
                fired.append(rule.name)
                _replace(op, replacement, rule, _built_since(mark, op), work)
                break
        else:
            work.erase_dead(_built_since(mark, op))
        if len(fired) > budget:
            culprits = ", ".join(name for name, _ in Counter(fired[-20:]).most_common())
            raise IRError(f"rewriting @{function.name} does not settle; still firing: {culprits}")
    return bool(fired)


def _built_since(mark: Instruction | None, op: Instruction) -> list[Instruction]:
    built = []
    instruction = op.previous
    while instruction is not mark and instruction is not None:
        built.append(instruction)
        instruction = instruction.previous
    return built[::-1]


def _replace(
    op: Instruction, replacement: Value, rule: Pattern, built: list[Instruction], work: _Worklist
) -> None:
    if replacement.type != op.result.type:
        raise IRError(f"the rule {rule.name} replaced {op.result!r} with {replacement!r}")
    users = [user for user in op.result.users if user not in built]
    for user in users:
        user.set_operands([replacement if v is op.result else v for v in user.operands])
    work.erase_dead([*built, op])
    work.revisit([*built, *users])
