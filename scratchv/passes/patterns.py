"""Rewrite rules, and the driver that applies them until none fires."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from scratchv.ir import Function, Instruction, IRBuilder, OpCode, Value
from scratchv.ir.ops import OPS
from scratchv.ir.origins import hand_on
from scratchv.passes.reachability import remove_unreachable_blocks
from scratchv.passes.registry import PassError

Rewrite: TypeAlias = Callable[[Instruction, IRBuilder], Value | Sequence[Value] | None]

_FIRINGS_TO_BLAME = 20


@dataclass(frozen=True)
class Pattern:
    roots: tuple[OpCode, ...]
    rewrite: Rewrite

    @property
    def name(self) -> str:
        return self.rewrite.__name__


def pattern(*roots: OpCode) -> Callable[[Rewrite], Pattern]:
    """Declares a rule: given an instruction, it returns the value that replaces it, or None.

    For any other number of results it returns a sequence. With no roots it sees every instruction.
    """
    if not all(isinstance(root, OpCode) for root in roots):
        raise PassError("a pattern's roots are opcodes, as in `@pattern(OpCode.ADD)`")
    return lambda rewrite: Pattern(roots, rewrite)


def has_effects(instruction: Instruction) -> bool:
    """Whether it, or anything in its regions, must run even if nothing reads the results."""
    if OPS[instruction.opcode].effects:
        return True
    nested = (inner for region in instruction.regions for inner in region.walk())
    return any(OPS[i.opcode].effects and i.opcode is not OpCode.LABEL for i in nested)


def is_dead(instruction: Instruction) -> bool:
    """Whether nothing reads it and it does nothing else."""
    for result in instruction.results:
        if result.user_count:
            return False
    definition = OPS[instruction.opcode]
    if definition.effects or definition.terminator:
        return False
    return not (instruction.regions and has_effects(instruction))


class _Worklist:
    def __init__(self, instructions: Iterable[Instruction]) -> None:
        self.queue = deque(instructions)
        self.queued = set(self.queue)

    def revisit(self, instructions: Sequence[Instruction]) -> None:
        """Puts them first and in order, so that a change is followed up while it is local."""
        for instruction in reversed(instructions):
            if instruction not in self.queued:
                self.queued.add(instruction)
                self.queue.appendleft(instruction)

    def erase(self, instruction: Instruction) -> list[Instruction | None]:
        """Returns the instructions that it read."""
        read: Sequence[Value] = instruction.operands
        if instruction.regions:
            read = [*read, *instruction.captures()]
        instruction.erase()
        return [value.instruction for value in read]

    def erase_dead(self, instructions: Iterable[Instruction | None]) -> None:
        pending = list(instructions)
        while pending:
            instruction = pending.pop()
            if instruction is None or instruction.block is None:
                continue
            if is_dead(instruction):
                pending += self.erase(instruction)
            elif len(instruction.results) == 1 and instruction.results[0].user_count == 1:
                self.revisit(instruction.results[0].users)  # rules often ask for a sole user


def apply_patterns(
    function: Function, patterns: Iterable[Pattern], max_iterations: int = 100
) -> bool:
    """Rewrites to a fixed point, erasing what dies, and returns whether any rule fired.

    Rules get a folding builder placed before the instruction. Gives up after `max_iterations`
    rewrites for each instruction that the function began with.
    """
    if max_iterations < 1:
        raise PassError(f"max-iterations must be at least 1, not {max_iterations}")
    rules = list(patterns)
    by_root = cache(lambda opcode: [r for r in rules if opcode in r.roots or not r.roots])
    instructions = list(function.walk())
    work = _Worklist(op for op in instructions if by_root(op.opcode))
    build, budget = IRBuilder(fold=True), max_iterations * len(instructions)
    fired: list[Pattern] = []
    while work.queue:
        op = work.queue.popleft()
        work.queued.discard(op)
        if op.block is None or op.previous is None:  # erased, or a label
            continue
        rule = _rewrite(op, by_root(op.opcode), build, work)
        if rule is not None:
            fired.append(rule)
            if len(fired) > budget:
                recent = Counter(rule.name for rule in fired[-_FIRINGS_TO_BLAME:])
                raise PassError(
                    f"rewriting does not settle after {budget} rewrites; "
                    f"still firing: {', '.join(name for name, _ in recent.most_common())}"
                )
    if fired:
        remove_unreachable_blocks(function)  # what they read may no longer dominate them
    return bool(fired)


def _rewrite(
    op: Instruction, rules: list[Pattern], build: IRBuilder, work: _Worklist
) -> Pattern | None:
    """Applies the first rule that matches, and returns it."""
    if not rules:
        return None
    mark = op.previous
    build.before(op)
    for rule in rules:
        answer = rule.rewrite(op, build)
        if answer is not None and (values := _checked(op, answer, rule)) is not None:
            _replace(op, values, _built_since(mark, op), work)
            return rule
        if op.previous is not mark:  # not a change, so nothing is revisited
            for unused in filter(is_dead, reversed(_built_since(mark, op))):
                unused.erase()
    return None


def _checked(op: Instruction, answer: object, rule: Pattern) -> Sequence[Value] | None:
    """The values that replace `op`'s results, or None if they are those very results."""
    values = tuple(answer) if isinstance(answer, list | tuple) else (answer,)
    if values and values == op.results:
        return None
    if op.block is None:
        raise PassError(f"the rule {rule.name} erased its root; return the replacement instead")
    types = [value.type if isinstance(value, Value) else None for value in values]
    if types != [result.type for result in op.results]:
        old, new = (", ".join(map(repr, group)) or "nothing" for group in (op.results, values))
        raise PassError(f"the rule {rule.name} replaced {old} with {new}")
    return values


def _built_since(mark: Instruction | None, op: Instruction) -> list[Instruction]:
    built = []
    instruction = op.previous
    while instruction is not mark and instruction is not None:
        built.append(instruction)
        instruction = instruction.previous
    return built[::-1]


def _replace(
    op: Instruction, values: Sequence[Value], built: list[Instruction], work: _Worklist
) -> None:
    changed, new = list(built), set(built)
    for result, value in zip(op.results, values, strict=True):
        if value.instruction in new and value.name[1:].isdigit():
            value.name = result.name  # a model's tensor stays recognisable
        for user in result.users:
            if user in new:
                raise PassError(f"`{user}` reads {result.name}, which it was built to replace")
            user.set_operands([value if old is result else old for old in user.operands])
            changed.append(user)
            if user.next is None and (owner := user.owner):
                changed.append(owner)
    hand_on(op, values)
    work.erase_dead([*built, *work.erase(op)])
    work.revisit(changed)
