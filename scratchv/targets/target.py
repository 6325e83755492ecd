"""The description of a machine that schedules and the back end read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from scratchv.ir.dtypes import DataType

_FAMILIES = (
    (("x86_64", "amd64"), "x86_64"),
    (("aarch64", "arm64"), "aarch64"),
    (("arm", "thumb"), "arm"),
    (("riscv",), "riscv"),
)
_NO_SYSTEM = frozenset({"none", "unknown", "elf", "eabi", "eabihf", "esp"})


class DotProduct(NamedTuple):
    """The instruction that `dot_add` becomes: `group` products summed into each lane."""

    name: str
    group: int
    activation: DataType
    weight: DataType


VPMADDWD = DotProduct("vpmaddwd", 2, DataType.INT16, DataType.INT16)
# Weights of 4 bits are cheapest to decode as unsigned, so they take the unsigned side.
_VPDPBUSD_SWAPPED = DotProduct("vpdpbusd", 4, DataType.INT8, DataType.UINT8)
_VPMADDUBSW = DotProduct("vpmaddubsw", 2, DataType.INT8, DataType.UINT8)  # into i16 lanes
SMLAD = DotProduct("smlad", 4, DataType.INT8, DataType.INT8)  # two, on a word's even and odd bytes
VMLADAV = DotProduct("vmladav", 16, DataType.INT8, DataType.INT8)
# Helium widens as it loads, so that it can also take fewer terms at a time, or wider ones.
_HELIUM = (
    *(VMLADAV._replace(group=group) for group in (16, 8, 4)),
    VMLADAV._replace(group=8, activation=DataType.INT16),
)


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
    vector_floats: bool = True  # off: floats are for its scalar unit
    has_fma: bool = False
    has_masks: bool = False  # masked vector loads and stores cost no more than plain ones
    dot: DotProduct | None = None
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    # Without caches there is nothing to block or align for, and time goes by the instruction.
    has_caches: bool = True
    short_of_ram: bool = False  # a smaller arena is worth a little time
    short_of_flash: bool = False  # and so are smaller weights

    @property
    def architecture(self) -> str:
        return self.triple.split("-")[0]

    @property
    def family(self) -> str:
        """One name for an architecture's spellings and versions."""
        for prefixes, family in _FAMILIES:
            if self.architecture.startswith(prefixes):
                return family
        return self.architecture

    @property
    def is_bare_metal(self) -> bool:
        return all(part in _NO_SYSTEM for part in self.triple.split("-")[1:])

    @property
    def is_gpu(self) -> bool:
        """Its kernels are written in Triton, from the fused stage."""
        return self.name == "triton"

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    @property
    def is_elf(self) -> bool:
        return not any(part in self.triple for part in ("apple", "darwin", "windows", "wasm"))

    @property
    def dot_products(self) -> tuple[DotProduct, ...]:
        """Best first. Every x86 also has the 16-bit one."""
        if self.sums_across_lanes:
            return _HELIUM
        return tuple(
            filter(None, (self.dot, VPMADDWD if self.dot and self.family == "x86_64" else None))
        )

    @property
    def bfloat16_dot(self) -> DotProduct | None:
        if self.has("avx512bf16") and self.has("avx512vl") and self.vector_bytes:
            return DotProduct("vdpbf16ps", 2, DataType.BFLOAT16, DataType.BFLOAT16)
        if self.family == "aarch64" and self.has("bf16"):
            return DotProduct("bfdot", 2, DataType.BFLOAT16, DataType.BFLOAT16)
        return None

    def dot_for_blocks(self, bits: int) -> DotProduct | None:
        """The instruction for int8 activations and weights of this many bits, summed in blocks."""
        name = self.dot.name if self.dot else None
        if name == "vpdpbusd":
            return _VPDPBUSD_SWAPPED
        if name == "sdot":
            return self.dot
        return _VPMADDUBSW if self.has("avx2") and bits == 4 else None

    @property
    def sums_across_lanes(self) -> bool:
        """Its dot product adds a whole vector of products to one general register."""
        return self.dot == VMLADAV

    @property
    def flushing_floats(self) -> bool:
        """Its vectors hold floats, but take subnormal ones for zero."""
        return self.has("mve.fp")

    @property
    def copy_bytes(self) -> int:
        """The most that a general register moves at once between addresses of any alignment."""
        return 4 if self.family == "arm" and self.has("v7") and not self.has("strict-align") else 1

    def lanes(self, dtype: DataType) -> int:
        return max(1, self.vector_bytes // dtype.bytes)

    def has(self, feature: str) -> bool:
        return f",+{feature}," in f",{self.features},"
