"""What the converters of one model share."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from scratchv.errors import UnsupportedError
from scratchv.frontends.common.noise import Noise
from scratchv.frontends.common.ranks import check_rank_case, rank_case
from scratchv.frontends.common.regions import RegionBuilder
from scratchv.frontends.onnx.tensors import TensorReader
from scratchv.frontends.specialize import NeedsSpecialization, is_setting
from scratchv.ir.dtypes import Array, DataType
from scratchv.ir.expr import Expr, free_symbols
from scratchv.ir.opcodes import OpCode
from scratchv.ir.types import Value


@dataclass
class Context:
    tensors: TensorReader
    build: RegionBuilder = field(default_factory=RegionBuilder)
    inputs: dict[Value, str] = field(default_factory=dict)
    carried: set[Value] = field(default_factory=set)  # inputs that the caller never sees
    ranks: dict[str, bool] = field(default_factory=dict)  # the cases that the program assumes
    # Packed weights and their numbers, by address, size and bits. Tied ones are unpacked once.
    unpacked: dict[tuple[int, int, int], tuple[Array, Array]] = field(default_factory=dict)

    @cached_property
    def noise(self) -> Noise:
        return Noise(self.build)

    def assume_rank(self, condition: Value, subject: str, usually: bool, place: str) -> bool:
        """Whether to take the condition as true. `place` tells this choice from others.

        Raises if only shapes and flags decide it, as a run shows those before it starts.
        """
        case = rank_case(self.build, subject, place)
        need = self.undecided(condition, f"a rank depends on whether {subject}")
        if isinstance(need, NeedsSpecialization) and case not in self.ranks:
            given = (value for value, name in self.inputs.items() if name in need.values)
            if not need.values and (ratios := self.build.ratios(condition)):
                need.ranks = {case: ratios[0].top}
            if all(value.dtype is DataType.BOOL and value.size == 1 for value in given):
                raise need
        holds = self.ranks.setdefault(case, usually)
        check_rank_case(self.build, case, condition, holds, subject)
        return holds

    def undecided(self, value: Value, problem: str) -> UnsupportedError:
        """The error for a `value` that compiling needs. It asks for the inputs that would decide
        the value, unless those are real data."""
        refusal = UnsupportedError(f"{problem}, and that depends on data")
        names, needs_shapes = [], False
        pending, seen = [value], {value}
        while pending:
            current = pending.pop()
            op = current.instruction
            if current in self.inputs and is_setting(current):
                names.append(self.inputs[current])
                continue
            if op is None or op.opcode is OpCode.LABEL:
                return refusal
            sources = [*op.operands, *op.captures()]
            listed = [
                item for attr in op.attrs.values() if isinstance(attr, tuple) for item in attr
            ]
            dims = [dim for dim in (*current.shape, *listed) if isinstance(dim, Expr)]
            for name in free_symbols(*dims):
                if name in self.build.bound_sizes:
                    sources.append(self.build.bound_sizes[name])
                else:
                    needs_shapes = True
            pending += [source for source in dict.fromkeys(sources) if source not in seen]
            seen.update(sources)
        if not names and not needs_shapes:
            return refusal
        causes = [f'the input "{name}"' for name in sorted(names)]
        causes += ["the inputs' shapes"] * needs_shapes
        message = f"{problem}, and that depends on {' and '.join(causes)}"
        return NeedsSpecialization(message, sorted(names), needs_shapes)
