"""For the passes that work on a fused program."""

from __future__ import annotations

from scratchv.errors import InputError
from scratchv.ir import Program
from scratchv.ir.checks.levels import level_of, set_level
from scratchv.ir.types import Level


def require_fused(program: Program) -> None:
    """A program that does not say that it is fused may be so all the same."""
    if level_of(program) is not Level.FUSED:
        from scratchv.ir.checks.verifier import VerificationError, verify  # seldom needed

        try:
            verify(program, Level.FUSED)
        except VerificationError as error:
            advice = "`--emit fused` or the pass `fuse` gives a program that is"
            raise InputError(f"the program is not fused; {advice}. {error.faults[0]}") from None
        set_level(program, Level.FUSED)
