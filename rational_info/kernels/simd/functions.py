"""exp and log by polynomials."""

import math

import numpy as np
from llvmlite import ir
from numpy.polynomial import Chebyshev, Polynomial

from rational_info.kernels.simd.lanes import call, operation, suffix, vector_of


class _Float:
    """The format of a vector's floats, and arithmetic on them while a function is being emitted."""

    def __init__(self, builder: ir.IRBuilder, kind: ir.VectorType) -> None:
        self.builder, self.kind = builder, kind
        self.format = np.finfo(np.float64 if kind.element == ir.DoubleType() else np.float32)
        self.word = vector_of(ir.IntType(self.format.bits))

    def multiply_add(self, a: ir.Value, b: ir.Value | float, c: ir.Value | float) -> ir.Value:
        b, c = (self.kind(value) if isinstance(value, float) else value for value in (b, c))
        return call(self.builder, f"llvm.fmuladd.{suffix(self.kind)}", self.kind, a, b, c)

    def polynomial(self, x: ir.Value, coefficients: list[float]) -> ir.Value:
        result = self.kind(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = self.multiply_add(result, x, coefficient)
        return result

    def twice_atanh(self, s: ir.Value, terms: int) -> ir.Value:
        coefficients = [2 / (2 * k + 1) for k in range(terms)]
        return self.builder.fmul(s, self.polynomial(self.builder.fmul(s, s), coefficients))


def _powers_of_two(degree: int) -> list[float]:
    """A polynomial close to 2ʳ for |r| ≤ ½, and exactly 1 at 0: 1 + r times an interpolant at Chebyshev's points."""
    if degree > 8:  # interpolating would lose more to rounding than it gains on Taylor's series
        return [math.log(2) ** k / math.factorial(k) for k in range(degree + 1)]
    slope = Chebyshev.interpolate(lambda r: np.expm1(r * math.log(2)) / r, degree - 1, domain=(-0.5, 0.5))
    return [1.0, *map(float, slope.convert(kind=Polynomial).coef)]


@operation()
def exp(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """exp(x) = 2ⁿ · 2ʳ with n + r = x / ln 2, for x up to 80. Results too small to be normal numbers are 0.

    The error is that of rounding x itself, plus about one unit in the last place.
    """
    number = _Float(builder, x.type)
    fraction_bits, bias = number.format.nmant, number.format.maxexp - 1
    rounder = 1.5 * 2.0**fraction_bits + bias  # adding it rounds to an integer, whose bits are 2ⁿ's exponent
    shifted = number.multiply_add(x, 1 / math.log(2), rounder)
    rest = number.multiply_add(x, 1 / math.log(2), builder.fsub(x.type(rounder), shifted))
    series = number.polynomial(rest, _powers_of_two(6 if number.format.bits == 32 else 13))
    power = builder.bitcast(builder.shl(builder.bitcast(shifted, number.word), number.word(fraction_bits)), x.type)
    underflows = builder.fcmp_ordered("<", x, x.type(math.log(number.format.smallest_normal) + 1))
    return builder.select(underflows, x.type(0.0), builder.fmul(series, power))


@operation()
def log(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """log(2ⁿ m) = n ln 2 + 2 atanh((m − 1) / (m + 1)) with m near 1, for x up to 2⁶⁰."""
    number = _Float(builder, x.type)
    fraction_bits = number.word(number.format.nmant)
    bits = builder.bitcast(builder.fmul(x, x.type(2.0**64)), number.word)  # scaled, so that no input is subnormal
    exponent = builder.ashr(builder.sub(bits, builder.bitcast(x.type(math.sqrt(0.5)), number.word)), fraction_bits)
    m = builder.bitcast(builder.sub(bits, builder.shl(exponent, fraction_bits)), x.type)
    s = builder.fdiv(builder.fsub(m, x.type(1.0)), builder.fadd(m, x.type(1.0)))
    series = number.twice_atanh(s, 5 if number.format.bits == 32 else 11)
    n = builder.sitofp(builder.sub(exponent, number.word(64)), x.type)
    at_edge = builder.select(builder.fcmp_ordered("==", x, x.type(0.0)), x.type(-math.inf), x.type(math.nan))
    positive = builder.fcmp_ordered(">", x, x.type(0.0))
    return builder.select(positive, number.multiply_add(n, math.log(2), series), at_edge)


@operation()
def log1p(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """log(1 + x) = 2 atanh(x / (2 + x)), for x from 0 to 1."""
    number = _Float(builder, x.type)
    return number.twice_atanh(builder.fdiv(x, builder.fadd(x, x.type(2.0))), 7 if number.format.bits == 32 else 16)
