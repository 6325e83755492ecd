"""The choices that one compilation makes, as one value."""

from __future__ import annotations

from dataclasses import dataclass

from scratchv.ir.carrying import Carry
from scratchv.targets import Target

PRECISIONS = ("float32", "bfloat16")


@dataclass(frozen=True)
class Options:
    target: Target
    threads: int = 1
    fuse: bool = True  # off: each operator gets a kernel of its own
    winograd: bool = True  # off: every convolution is computed directly
    precision: str = "float32"  # or "bfloat16", to which a layer may round what it multiplies
    tf32: bool = False  # on a GPU, float32 products may round their operands to 10 bits
    standalone: bool = False  # for an object file, whose arena also holds inputs, outputs and state
    max_ram: int | None = None  # the most bytes that the arena may take
    max_size: int | None = None  # the most that any size which data decides may be
    constant_bytes: int = 0  # of the whole program; lowering works it out
    schedules: str = ""  # plans that replace the cost model's, as the text of a file of them
    seed: int | None = None  # for random operators. None keeps the program's own
    carry: Carry = False  # pairs that may grow in place, for code that runs in this process

    @property
    def reserves(self) -> bool:
        """Whether a run may ask for memory. If not, every size that data decides needs a bound."""
        return not self.standalone and self.max_ram is None

    @property
    def rounds_products(self) -> bool:
        return self.precision == "bfloat16" and self.target.bfloat16_dot is not None

    @property
    def saves_memory(self) -> bool:
        """Whether a small arena is worth a longer search, and a little time in each run."""
        return self.target.short_of_ram or self.max_ram is not None
