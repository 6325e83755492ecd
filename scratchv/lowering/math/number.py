"""Values with Python's operators, so that a formula reads as one, and the anatomy of a float."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from scratchv.ir.builder import IRBuilder
from scratchv.ir.dtypes import DataType
from scratchv.ir.types import Value

Term: TypeAlias = "Number | float"


def _operator(method: str, reflected: bool = False) -> Callable[[Number, Term], Number]:
    def apply(self: Number, other: Term) -> Number:
        return self.apply(method, *((other, self) if reflected else (self, other)))

    return apply


@dataclass(frozen=True, eq=False)
class Number:
    """A scalar or vector. Each operator builds one instruction."""

    build: IRBuilder
    value: Value

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __mod__ = _operator("rem")
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __le__, __gt__ = _operator("lt"), _operator("le"), _operator("gt")
    equals, differs = _operator("eq"), _operator("ne")
    at_least, at_most = _operator("max"), _operator("min")

    def apply(self, method: str, *terms: Term) -> Number:
        operands = (term.value if isinstance(term, Number) else term for term in terms)
        return Number(self.build, getattr(self.build, method)(*operands))

    def constant(self, number: float) -> Number:
        """A scalar of this element type."""
        return Number(self.build, self.build.constant(number, self.value.dtype))

    def __abs__(self) -> Number:
        return self.apply("abs", self)

    def __neg__(self) -> Number:
        return self.apply("neg", self)

    def __invert__(self) -> Number:
        return self.apply("not_", self)

    def fma(self, factor: Term, addend: Term) -> Number:
        """No formula may rely on this rounding only once."""
        return self.apply("fma", self, factor, addend)

    def clip(self, low: float, high: float) -> Number:
        return self.at_least(low).at_most(high)

    def round(self) -> Number:
        return self.apply("round", self)

    def choose(self, chosen: Term, other: Term) -> Number:
        return self.apply("select", self, chosen, other)

    def to(self, dtype: DataType) -> Number:
        return Number(self.build, self.build.cast(self.value, dtype))

    def polynomial(self, coefficients: Sequence[float]) -> Number:
        """By Horner's rule. The constant term comes first."""
        *rest, second, highest = coefficients
        total = self.fma(highest, second)
        for coefficient in reversed(rest):
            total = total.fma(self, coefficient)
        return total

    def odd_polynomial(self, coefficients: Sequence[float]) -> Number:
        """`x + x**3 * P(x*x)`."""
        square = self * self
        return (square * square.polynomial(coefficients)).fma(self, self)

    @property
    def width(self) -> int:
        return self.value.dtype.bits

    @property
    def mantissa_bits(self) -> int:
        """Of the float of this width, as is `bias`."""
        return np.finfo(f"f{self.value.dtype.bytes}").nmant

    @property
    def bias(self) -> int:
        return np.finfo(f"f{self.value.dtype.bytes}").maxexp - 1

    @property
    def integer_shifter(self) -> float:
        """Adding this rounds a small float to an integer, left in the sum's lowest bits."""
        return 1.5 * (1 << self.mantissa_bits)

    def bits(self) -> Number:
        return self._reinterpret("u")

    def signed_bits(self) -> Number:
        return self._reinterpret("i")

    def as_float(self) -> Number:
        return self._reinterpret("f")

    def _reinterpret(self, kind: str) -> Number:
        return Number(self.build, self.build.bitcast(self.value, DataType(f"{kind}{self.width}")))

    def times_sign_of(self, other: Number) -> Number:
        """Negated where `other` has its sign bit set, as -0.0 has."""
        return (self.bits() ^ (other.bits() & (1 << (self.width - 1)))).as_float()

    def leading_half(self) -> Number:
        """The first 26 significant bits of an f64. The product of two such is exact."""
        return (self.signed_bits() & -(1 << 27)).as_float()
