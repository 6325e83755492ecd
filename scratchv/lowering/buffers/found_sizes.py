"""The sizes that a run finds, and the most that each can be."""

from __future__ import annotations

from scratchv.errors import InputError
from scratchv.ir import Function, Instruction, OpCode
from scratchv.ir.expr import Dim, free_symbols, interval, minimum, text_length
from scratchv.ir.limits import NO_BOUND
from scratchv.ir.origins import located
from scratchv.ir.shapes import upper_bound
from scratchv.options import Options

_LONGEST_BOUND = 1000
_BELIEVABLE = 1 << 20  # a larger bound that stems from `NO_BOUND` is none


class FoundSizes:
    """The option `max_size` is the user's own bound on every size that data decides."""

    def __init__(self, entry: Function, options: Options) -> None:
        max_size, self._reserves = options.max_size, options.reserves
        self.bounds: dict[str, Dim] = {}  # over the inputs' symbols, for those bound so far
        self._max_size = max_size
        self._unbounded: dict[str, str] = {}  # each with the layer that is the cause
        dims = (dim for op in entry.walk() for result in op.results for dim in result.shape)
        self._in_shapes = set(free_symbols(*dims)) if max_size is not None else set()

    def add(self, bind: Instruction) -> None:
        """Also lowers the instruction's own bound to the user's."""
        assert bind.opcode is OpCode.BIND
        name, bound = bind.attrs["symbol"], bind.attrs["bound"]
        is_capped = bound == NO_BOUND or (name in self._in_shapes and bind.operands)
        if self._max_size is not None and is_capped:
            bind.attrs = bind.attrs | {"bound": (bound := minimum(bound, self._max_size))}
        if self._reserves and not bind.operands:  # its bound is slow to work out, and of no use
            bound = NO_BOUND
        most = upper_bound(bound, self.bounds)
        causes = [self._unbounded[n] for n in free_symbols(bound) if n in self._unbounded]
        if bound == NO_BOUND or text_length(most) > _LONGEST_BOUND:
            most, causes = NO_BOUND, [bind.origin]
        if causes and interval(most)[1] > _BELIEVABLE:
            self._unbounded[name] = causes[0]
        self.bounds[name] = most

    def decide(self, size: Dim) -> bool:
        return bool(self.bounds) and not self.bounds.keys().isdisjoint(free_symbols(size))

    def most(self, size: Dim) -> Dim:
        """For memory that is planned before the run."""
        for name in free_symbols(size):
            if name in self._unbounded:
                problem = (
                    "the data decides a size here, and nothing bounds it. An arena that is planned "
                    "ahead needs a bound: give the most that such a size can be, as in "
                    "--max-size 1000 (max_size= in Python)"
                )
                raise InputError(located(self._unbounded[name], problem))
        return upper_bound(size, self.bounds)
