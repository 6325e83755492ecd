"""Arithmetic on the unevaluated sum of two f64s, good to about 77 bits."""

from __future__ import annotations

from dataclasses import dataclass

from scratchv.lowering.math.number import Number, Term


@dataclass(frozen=True)
class Pair:
    high: Number
    low: Number

    @staticmethod
    def sum(a: Number, b: Term) -> Pair:
        """`a + b` exactly, by Knuth's two-sum."""
        high = a + b
        b_share = high - a
        return Pair(high, (a - (high - b_share)) + (b - b_share))

    @staticmethod
    def of(a: Number) -> Pair:
        return Pair(a, a.constant(0.0))

    def __add__(self, other: Pair) -> Pair:
        total = Pair.sum(self.high, other.high)
        return Pair.sum(total.high, total.low + (self.low + other.low))

    def __mul__(self, other: Pair) -> Pair:
        a, b = self.high.leading_half(), other.high.leading_half()
        a_rest, b_rest = (self.high - a) + self.low, (other.high - b) + other.low
        return Pair.sum(a * b, a.fma(b_rest, a_rest * other.high))

    def __truediv__(self, other: Pair) -> Pair:
        guess = self.high / other.high
        product = Pair.of(guess) * other
        return Pair(guess, ((self.high - product.high) - product.low + self.low) / other.high)

    def scaled(self, power_of_two: float) -> Pair:
        return Pair(self.high * power_of_two, self.low * power_of_two)
