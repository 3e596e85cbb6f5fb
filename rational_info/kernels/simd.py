"""Vectors for Numba: arithmetic, memory access, exp and log on `WIDTH` lanes at once.

Left to itself, Numba calls the C library's exp once per element. These operations compile to the vector
instructions of whichever CPU they run on, and a kernel written in them compiles in a fraction of a second.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model
from numpy.polynomial import Chebyshev, Polynomial

WIDTH = 16

#: Numba has no bfloat16, so a pointer to it is typed as a pointer to its bits.
BFLOAT16 = types.uint16

inlined = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class Lanes(types.Type):
    """A vector of float32, of float64, or of the booleans that comparing them gives."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, _vector_of(manager.lookup(lanes.dtype).get_value_type()))


_MASK = Lanes(types.boolean)


def _vector_of(element: ir.Type) -> ir.VectorType:
    return ir.VectorType(element, WIDTH)


def _splat(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    first = builder.insert_element(_vector_of(scalar.type)(ir.Undefined), scalar, _INT32(0))
    return builder.shuffle_vector(first, first, _vector_of(_INT32)(0))


def _name(kind: ir.Type) -> str:
    return f"v{WIDTH}{kind.element.intrinsic_name}"


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value, **options: Any) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **options)


def _lanes_among(kinds: tuple[Any, ...]) -> Lanes | None:
    vectors = [kind for kind in kinds if isinstance(kind, Lanes)]
    return next((kind for kind in vectors if kind != _MASK), _MASK) if vectors else None


def _define(function: Any, emit: Callable, result: Callable[[Lanes], Any], scalars: bool = False) -> None:
    """Teach Numba `function` for arguments that include lanes. Numbers spread over the lanes, unless `scalars`."""

    class Typing(AbstractTemplate):
        key = function

        def generic(self, kinds: tuple[Any, ...], keywords: dict) -> Any:
            lanes = _lanes_among(kinds)
            return None if lanes is None else result(lanes)(*map(types.unliteral, kinds))

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        lanes = _lanes_among(signature.args)
        assert lanes is not None

        def spread(value: ir.Value, kind: Any) -> ir.Value:
            if not isinstance(kind, types.Number):
                return value
            if scalars:
                return context.cast(builder, value, kind, types.int64)
            return _splat(builder, context.cast(builder, value, kind, lanes.dtype))

        return emit(builder, *map(spread, values, signature.args))

    infer_global(function, types.Function(Typing))
    if function.__module__ == __name__:
        lower_builtin(function, types.VarArg(types.Any))(lower)
    else:  # an operator, which must stay as it is for other types
        lower_builtin(function, Lanes, types.Any)(lower)
        lower_builtin(function, types.Number, Lanes)(lower)


def _operation(result: Callable[[Lanes], Any] = lambda lanes: lanes, scalars: bool = False) -> Callable:
    """Turn `emit(builder, *arguments)` into a function of the arguments that kernels can call."""

    def define(emit: Callable) -> Callable:
        _define(emit, emit, result, scalars)
        return emit

    return define


def _arithmetic(instruction: str) -> Callable:
    # "contract" allows fused multiply-adds and nothing else: infinities, NaN and the order of sums all stand.
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


for _name_of, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _name_of), _arithmetic(_instruction), lambda lanes: lanes)
_define(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), lambda _: _MASK)
_define(operator.ne, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), lambda _: _MASK)
_define(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), lambda _: _MASK)
_define(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), lambda _: _MASK)
_define(operator.and_, ir.IRBuilder.and_, lambda _: _MASK)
_define(operator.or_, ir.IRBuilder.or_, lambda _: _MASK)


@intrinsic
def splat(typing: Any, number: Any) -> Any:
    """A float32 or float64 in every lane."""
    return Lanes(number)(number), lambda context, builder, signature, values: _splat(builder, values[0])


@_operation()
def lane_numbers(builder: ir.IRBuilder, like: ir.Value) -> ir.Value:
    return like.type([float(lane) for lane in range(WIDTH)])


@_operation()
def where(builder: ir.IRBuilder, mask: ir.Value, chosen: ir.Value, otherwise: ir.Value) -> ir.Value:
    return builder.select(mask, chosen, otherwise)


@_operation()
def maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """`b` where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_operation(lambda _: types.boolean)
def any_lane(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return _call(builder, f"llvm.vector.reduce.or.{_name(mask.type)}", mask.type.element, mask)


def _fold(builder: ir.IRBuilder, lanes: ir.Value, combine: Callable) -> ir.Value:
    for bit in range(WIDTH.bit_length() - 1):
        partners = _vector_of(_INT32)([lane ^ (1 << bit) for lane in range(WIDTH)])
        lanes = combine(builder, lanes, builder.shuffle_vector(lanes, lanes, partners))
    return lanes


@_operation()
def sum_of_lanes(builder: ir.IRBuilder, lanes: ir.Value) -> ir.Value:
    """The sum, in every lane."""
    return _fold(builder, lanes, ir.IRBuilder.fadd)


@_operation()
def maximum_of_lanes(builder: ir.IRBuilder, lanes: ir.Value) -> ir.Value:
    """The maximum, in every lane."""
    return _fold(builder, lanes, maximum)


def _first(builder: ir.IRBuilder, count: ir.Value) -> ir.Value:
    numbers = _vector_of(_INT32)(list(range(WIDTH)))
    return builder.icmp_signed("<", numbers, _splat(builder, builder.trunc(count, _INT32)))


def _widen(builder: ir.IRBuilder, stored: ir.Value, kind: ir.VectorType) -> ir.Value:
    if stored.type.element == _INT64:
        return builder.sitofp(stored, kind)
    if isinstance(stored.type.element, ir.IntType):  # bfloat16 is the upper half of a float32
        bits = builder.shl(builder.zext(stored, _vector_of(_INT32)), _vector_of(_INT32)(16))
        stored = builder.bitcast(bits, _vector_of(ir.FloatType()))
    if stored.type == kind:
        return stored
    return builder.fpext(stored, kind) if kind.element == ir.DoubleType() else builder.fptrunc(stored, kind)


def _to_bfloat16(builder: ir.IRBuilder, lanes: ir.Value) -> ir.Value:
    """Rounded to nearest, ties to even."""
    word = _vector_of(_INT32)
    bits = builder.bitcast(lanes, word)
    odd = builder.and_(builder.lshr(bits, word(16)), word(1))
    rounded = builder.lshr(builder.add(bits, builder.add(odd, word(0x7FFF))), word(16))
    rounded = builder.select(builder.fcmp_unordered("uno", lanes, lanes), word(0x7FC0), rounded)
    return builder.trunc(rounded, _vector_of(ir.IntType(16)))


def _either(builder: ir.IRBuilder, condition: ir.Value, then: Callable, otherwise: Callable) -> ir.Value | None:
    """Branch, and give the value of the side taken."""
    results = []
    with builder.if_else(condition, likely=True) as sides:
        for side, emit in zip(sides, (then, otherwise), strict=True):
            with side:
                results.append((emit(), builder.block))
    if results[0][0] is None:
        return None
    merged = builder.phi(results[0][0].type)
    merged.incomings = results
    return merged


@_operation(scalars=True)
def load(
    builder: ir.IRBuilder, data: ir.Value, offset: ir.Value, stride: ir.Value, count: ir.Value, fill: ir.Value
) -> ir.Value:
    """`data[offset + lane * stride]` in the first `count` lanes, and `fill` in the others, which read nothing."""
    start, stored = builder.gep(data, [offset]), _vector_of(data.type.pointee)
    pointer, wanted = builder.bitcast(start, stored.as_pointer()), _first(builder, count)

    def adjacent() -> ir.Value:
        name = f"llvm.masked.load.{_name(stored)}.p0"
        return _call(builder, name, stored, pointer, _INT32(1), wanted, stored(None))

    def repeated() -> ir.Value:
        return _splat(builder, builder.load(start))

    def scattered() -> ir.Value:
        lanes = stored(ir.Undefined)
        for lane in range(WIDTH):  # the lanes past `count` read the first element again
            index = builder.select(builder.icmp_signed(">", count, _INT64(lane)), _INT64(lane), _INT64(0))
            element = builder.load(builder.gep(start, [builder.mul(index, stride)]))
            lanes = builder.insert_element(lanes, element, _INT32(lane))
        return lanes

    def in_part() -> ir.Value:
        unit, zero = (builder.icmp_signed("==", stride, _INT64(step)) for step in (1, 0))
        lanes = _either(builder, unit, adjacent, lambda: _either(builder, zero, repeated, scattered))
        return builder.select(wanted, _widen(builder, lanes, fill.type), fill)

    def whole() -> ir.Value:
        return _widen(builder, builder.load(pointer, align=1), fill.type)

    return _either(builder, _is_whole(builder, stride, count), whole, in_part)


@_operation(scalars=True)
def broadcast(builder: ir.IRBuilder, data: ir.Value, offset: ir.Value, like: ir.Value) -> ir.Value:
    """`data[offset]` in every lane."""
    return _widen(builder, _splat(builder, builder.load(builder.gep(data, [offset]))), like.type)


@_operation(lambda _: types.none, scalars=True)
def store(
    builder: ir.IRBuilder, data: ir.Value, offset: ir.Value, stride: ir.Value, count: ir.Value, lanes: ir.Value
) -> None:
    """Write the first `count` lanes to `data[offset + lane * stride]`."""
    if isinstance(data.type.pointee, ir.IntType):
        lanes = _to_bfloat16(builder, lanes)
    start = builder.gep(data, [offset])
    pointer = builder.bitcast(start, lanes.type.as_pointer())

    def whole() -> None:
        builder.store(lanes, pointer, align=1)

    def adjacent() -> None:
        name = f"llvm.masked.store.{_name(lanes.type)}.p0"
        _call(builder, name, ir.VoidType(), lanes, pointer, _INT32(1), _first(builder, count))

    def scattered() -> None:
        buffer = cgutils.alloca_once_value(builder, lanes)
        elements = builder.bitcast(buffer, data.type)
        written = builder.select(builder.icmp_signed("<", count, _INT64(WIDTH)), count, _INT64(WIDTH))
        with cgutils.for_range(builder, written) as loop:
            element = builder.load(builder.gep(elements, [loop.index]))
            builder.store(element, builder.gep(start, [builder.mul(loop.index, stride)]))

    def in_part() -> None:
        _either(builder, builder.icmp_signed("==", stride, _INT64(1)), adjacent, scattered)

    _either(builder, _is_whole(builder, stride, count), whole, in_part)


@_operation(lambda _: types.none, scalars=True)
def store_first(builder: ir.IRBuilder, data: ir.Value, offset: ir.Value, lanes: ir.Value) -> None:
    builder.store(builder.extract_element(lanes, _INT32(0)), builder.gep(data, [offset]))


def _is_whole(builder: ir.IRBuilder, stride: ir.Value, count: ir.Value) -> ir.Value:
    return builder.and_(builder.icmp_signed("==", stride, _INT64(1)), builder.icmp_signed(">=", count, _INT64(WIDTH)))


class _Float:
    """The format of a vector's floats, and arithmetic on them while a function is being emitted."""

    def __init__(self, builder: ir.IRBuilder, kind: ir.VectorType) -> None:
        self.builder, self.kind = builder, kind
        self.format = np.finfo(np.float64 if kind.element == ir.DoubleType() else np.float32)
        self.word = _vector_of(ir.IntType(self.format.bits))

    def multiply_add(self, a: ir.Value, b: ir.Value | float, c: ir.Value | float) -> ir.Value:
        b, c = (self.kind(value) if isinstance(value, float) else value for value in (b, c))
        return _call(self.builder, f"llvm.fmuladd.{_name(self.kind)}", self.kind, a, b, c)

    def polynomial(self, x: ir.Value, coefficients: list[float]) -> ir.Value:
        result = self.kind(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = self.multiply_add(result, x, coefficient)
        return result


def _powers_of_two(degree: int) -> list[float]:
    """A polynomial close to 2ʳ for |r| ≤ ½, and exactly 1 at 0: 1 + r times an interpolant at Chebyshev's points."""
    if degree > 8:  # interpolating would lose more to rounding than it gains on Taylor's series
        return [math.log(2) ** k / math.factorial(k) for k in range(degree + 1)]
    slope = Chebyshev.interpolate(lambda r: np.expm1(r * math.log(2)) / r, degree - 1, domain=(-0.5, 0.5))
    return [1.0, *map(float, slope.convert(kind=Polynomial).coef)]


@_operation()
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


@_operation()
def log(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """log(2ⁿ m) = n ln 2 + 2 atanh((m − 1) / (m + 1)) with m near 1, for x up to 2⁶⁰."""
    number = _Float(builder, x.type)
    fraction_bits = number.word(number.format.nmant)
    bits = builder.bitcast(builder.fmul(x, x.type(2.0**64)), number.word)  # scaled, so that no input is subnormal
    exponent = builder.ashr(builder.sub(bits, builder.bitcast(x.type(math.sqrt(0.5)), number.word)), fraction_bits)
    m = builder.bitcast(builder.sub(bits, builder.shl(exponent, fraction_bits)), x.type)
    s = builder.fdiv(builder.fsub(m, x.type(1.0)), builder.fadd(m, x.type(1.0)))
    terms = 5 if number.format.bits == 32 else 11
    series = builder.fmul(s, number.polynomial(builder.fmul(s, s), [2 / (2 * k + 1) for k in range(terms)]))
    n = builder.sitofp(builder.sub(exponent, number.word(64)), x.type)
    at_edge = builder.select(builder.fcmp_ordered("==", x, x.type(0.0)), x.type(-math.inf), x.type(math.nan))
    positive = builder.fcmp_ordered(">", x, x.type(0.0))
    return builder.select(positive, number.multiply_add(n, math.log(2), series), at_edge)


@intrinsic
def fetch_and_add(typing: Any, counter: Any, step: Any) -> Any:
    """Add to a counter that threads share, and give its earlier value."""
    return step(counter, step), lambda context, builder, signature, values: builder.atomic_rmw(
        "add", *values, "monotonic"
    )
