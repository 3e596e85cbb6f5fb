"""Loads and stores of any stride, which convert to and from the stored dtype."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rational_info.kernels.simd.lanes import INT32, INT64, WIDTH, call, operation, repeat, suffix, vector_of

#: Numba has no bfloat16, so a pointer to it is typed as a pointer to its bits.
BFLOAT16 = types.uint16


def _first(builder: ir.IRBuilder, count: ir.Value) -> ir.Value:
    numbers = vector_of(INT32)(list(range(WIDTH)))
    return builder.icmp_signed("<", numbers, repeat(builder, builder.trunc(count, INT32)))


def _widen(builder: ir.IRBuilder, stored: ir.Value, kind: ir.VectorType) -> ir.Value:
    if stored.type.element == INT64:
        return builder.sitofp(stored, kind)
    if stored.type.element == ir.IntType(8):
        return builder.uitofp(stored, kind)
    if isinstance(stored.type.element, ir.IntType):  # bfloat16 is the upper half of a float32
        bits = builder.shl(builder.zext(stored, vector_of(INT32)), vector_of(INT32)(16))
        stored = builder.bitcast(bits, vector_of(ir.FloatType()))
    if stored.type == kind:
        return stored
    return builder.fpext(stored, kind) if kind.element == ir.DoubleType() else builder.fptrunc(stored, kind)


def _to_bfloat16(builder: ir.IRBuilder, lanes: ir.Value) -> ir.Value:
    """Rounded to nearest, ties to even."""
    word = vector_of(INT32)
    bits = builder.bitcast(lanes, word)
    odd = builder.and_(builder.lshr(bits, word(16)), word(1))
    rounded = builder.lshr(builder.add(bits, builder.add(odd, word(0x7FFF))), word(16))
    rounded = builder.select(builder.fcmp_unordered("uno", lanes, lanes), word(0x7FC0), rounded)
    return builder.trunc(rounded, vector_of(ir.IntType(16)))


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


@operation(scalars=True)
def load(
    builder: ir.IRBuilder, data: ir.Value, offset: ir.Value, stride: ir.Value, count: ir.Value, fill: ir.Value
) -> ir.Value:
    """`data[offset + lane * stride]` in the first `count` lanes, and `fill` in the others, which read nothing."""
    start, stored = builder.gep(data, [offset]), vector_of(data.type.pointee)
    pointer, wanted = builder.bitcast(start, stored.as_pointer()), _first(builder, count)

    def adjacent() -> ir.Value:
        name = f"llvm.masked.load.{suffix(stored)}.p0"
        return call(builder, name, stored, pointer, INT32(1), wanted, stored(None))

    def repeated() -> ir.Value:
        return repeat(builder, builder.load(start))

    def scattered() -> ir.Value:
        lanes = stored(ir.Undefined)
        for lane in range(WIDTH):  # the lanes past `count` read the first element again
            index = builder.select(builder.icmp_signed(">", count, INT64(lane)), INT64(lane), INT64(0))
            element = builder.load(builder.gep(start, [builder.mul(index, stride)]))
            lanes = builder.insert_element(lanes, element, INT32(lane))
        return lanes

    def in_part() -> ir.Value:
        unit, zero = (builder.icmp_signed("==", stride, INT64(step)) for step in (1, 0))
        lanes = _either(builder, unit, adjacent, lambda: _either(builder, zero, repeated, scattered))
        return builder.select(wanted, _widen(builder, lanes, fill.type), fill)

    def whole() -> ir.Value:
        return _widen(builder, builder.load(pointer, align=1), fill.type)

    return _either(builder, _is_whole(builder, stride, count), whole, in_part)


@operation(scalars=True)
def broadcast(builder: ir.IRBuilder, data: ir.Value, offset: ir.Value, like: ir.Value) -> ir.Value:
    """`data[offset]` in every lane."""
    return _widen(builder, repeat(builder, builder.load(builder.gep(data, [offset]))), like.type)


@operation(lambda _: types.none, scalars=True)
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
        name = f"llvm.masked.store.{suffix(lanes.type)}.p0"
        call(builder, name, ir.VoidType(), lanes, pointer, INT32(1), _first(builder, count))

    def scattered() -> None:
        buffer = cgutils.alloca_once_value(builder, lanes)
        elements = builder.bitcast(buffer, data.type)
        written = builder.select(builder.icmp_signed("<", count, INT64(WIDTH)), count, INT64(WIDTH))
        with cgutils.for_range(builder, written) as loop:
            element = builder.load(builder.gep(elements, [loop.index]))
            builder.store(element, builder.gep(start, [builder.mul(loop.index, stride)]))

    def in_part() -> None:
        _either(builder, builder.icmp_signed("==", stride, INT64(1)), adjacent, scattered)

    _either(builder, _is_whole(builder, stride, count), whole, in_part)


@operation(lambda _: types.none, scalars=True)
def store_first(builder: ir.IRBuilder, data: ir.Value, offset: ir.Value, lanes: ir.Value) -> None:
    builder.store(builder.extract_element(lanes, INT32(0)), builder.gep(data, [offset]))


def _is_whole(builder: ir.IRBuilder, stride: ir.Value, count: ir.Value) -> ir.Value:
    return builder.and_(builder.icmp_signed("==", stride, INT64(1)), builder.icmp_signed(">=", count, INT64(WIDTH)))


@intrinsic
def fetch_and_add(typing: Any, counter: Any, step: Any) -> Any:
    """Add to a counter that threads share, and give its earlier value."""
    return step(counter, step), lambda context, builder, signature, values: builder.atomic_rmw(
        "add", *values, "monotonic"
    )
