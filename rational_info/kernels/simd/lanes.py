"""The vector type, its arithmetic, and the means to define further operations."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

WIDTH = 16

inlined = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")

INT32, INT64 = ir.IntType(32), ir.IntType(64)


class Lanes(types.Type):
    """A vector of float32, of float64, or of the booleans that comparing them gives."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, vector_of(manager.lookup(lanes.dtype).get_value_type()))


_MASK = Lanes(types.boolean)


def vector_of(element: ir.Type) -> ir.VectorType:
    return ir.VectorType(element, WIDTH)


def repeat(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    first = builder.insert_element(vector_of(scalar.type)(ir.Undefined), scalar, INT32(0))
    return builder.shuffle_vector(first, first, vector_of(INT32)(0))


def suffix(kind: ir.Type) -> str:
    return f"v{WIDTH}{kind.element.intrinsic_name}"


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value, **options: Any) -> ir.Value:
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
            return repeat(builder, context.cast(builder, value, kind, lanes.dtype))

        return emit(builder, *map(spread, values, signature.args))

    infer_global(function, types.Function(Typing))
    if function.__module__ != "_operator":
        lower_builtin(function, types.VarArg(types.Any))(lower)
    else:  # an operator must stay as it is for other types
        lower_builtin(function, Lanes, types.Any)(lower)
        lower_builtin(function, types.Number, Lanes)(lower)


def operation(result: Callable[[Lanes], Any] = lambda lanes: lanes, scalars: bool = False) -> Callable:
    """Turn `emit(builder, *arguments)` into a function of the arguments that kernels can call."""

    def define(emit: Callable) -> Callable:
        _define(emit, emit, result, scalars)
        return emit

    return define


def _arithmetic(instruction: str) -> Callable:
    # "contract" allows fused multiply-adds and nothing else: infinities, NaN and the order of sums all stand.
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


for _operator, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _operator), _arithmetic(_instruction), lambda lanes: lanes)
_define(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), lambda _: _MASK)
_define(operator.ne, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), lambda _: _MASK)
_define(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), lambda _: _MASK)
_define(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), lambda _: _MASK)
_define(operator.and_, ir.IRBuilder.and_, lambda _: _MASK)
_define(operator.or_, ir.IRBuilder.or_, lambda _: _MASK)


@intrinsic
def splat(typing: Any, number: Any) -> Any:
    """A float32 or float64 in every lane."""
    return Lanes(number)(number), lambda context, builder, signature, values: repeat(builder, values[0])


@operation()
def lane_numbers(builder: ir.IRBuilder, like: ir.Value) -> ir.Value:
    return like.type([float(lane) for lane in range(WIDTH)])


@operation()
def where(builder: ir.IRBuilder, mask: ir.Value, chosen: ir.Value, otherwise: ir.Value) -> ir.Value:
    return builder.select(mask, chosen, otherwise)


@operation()
def maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """`b` where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@operation(lambda _: types.boolean)
def any_lane(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return call(builder, f"llvm.vector.reduce.or.{suffix(mask.type)}", mask.type.element, mask)


def _fold(builder: ir.IRBuilder, lanes: ir.Value, combine: Callable) -> ir.Value:
    for bit in range(WIDTH.bit_length() - 1):
        partners = vector_of(INT32)([lane ^ (1 << bit) for lane in range(WIDTH)])
        lanes = combine(builder, lanes, builder.shuffle_vector(lanes, lanes, partners))
    return lanes


@operation()
def sum_of_lanes(builder: ir.IRBuilder, lanes: ir.Value) -> ir.Value:
    """The sum, in every lane."""
    return _fold(builder, lanes, ir.IRBuilder.fadd)


@operation()
def maximum_of_lanes(builder: ir.IRBuilder, lanes: ir.Value) -> ir.Value:
    """The maximum, in every lane."""
    return _fold(builder, lanes, maximum)
