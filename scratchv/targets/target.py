"""The description of a machine that schedules and the back end read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from scratchv.ir.dtypes import DataType


class DotProduct(NamedTuple):
    """The instruction that `dot_add` becomes: `group` products summed into each i32 lane."""

    name: str
    group: int
    activation: DataType
    weight: DataType


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    cpu: str = ""
    features: str = ""
    abi: str = ""
    pointer_bits: int = 64
    vector_bytes: int = 0  # 0: no vector unit
    registers: int = 16  # vector registers, or without a vector unit the ones free for tiles
    has_fma: bool = False
    has_masks: bool = False  # masked vector loads and stores cost no more than plain ones
    dot: DotProduct | None = None
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    microcontroller: bool = False  # no caches, and RAM is the scarce thing

    def lanes(self, dtype: DataType) -> int:
        return max(1, self.vector_bytes // dtype.bytes)

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")
