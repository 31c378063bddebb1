"""Vectors of 16 values for use in kernels.

They are plain LLVM vectors, which the compiler maps to whatever registers the CPU has. Arithmetic and
comparisons work lane by lane, and a scalar on the right of an operator stands for 16 copies of itself.
Offsets count elements from the start of a C-ordered array, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable

from peakscale.algorithms.arrays import Array
from peakscale.algorithms.fused import fused_multiply_add
from peakscale.algorithms.numba_internals import array_fields, declare_function

LANES = 16
I32 = ir.IntType(32)
# Callers do not pass an intrinsic's first argument, which its declared type would demand.
intrinsic: Callable[[Any], Any] = extending.intrinsic


class Lanes(types.Type):
    def __init__(self, scalar: Any) -> None:
        self.scalar = scalar
        super().__init__(f"Lanes({scalar})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.scalar).get_value_type(), LANES))


def read_only(array: Array, dtype: Any = None) -> Array:
    """A C-ordered view that cannot be written, so that arrays in memory and mapped files share a kernel."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line: a vector that straddles two lines costs twice as much."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def broadcast(builder: Any, value: Any, count: int = LANES) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, count)(None))


def pick(builder: Any, vector: Any, lanes: range, second: Any = None) -> Any:
    return builder.shuffle_vector(vector, second or vector, ir.VectorType(I32, len(lanes))(list(lanes)))


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(declare_function(builder.module, signature, name), args)


def address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, target: Any) -> Any:
    data = array_fields(context, builder, array_type, array).data
    return builder.bitcast(builder.gep(data, [offset]), target.as_pointer())


def _suffix(scalar: Any) -> str:
    return f"v{LANES}{'f' if isinstance(scalar, types.Float) else 'i'}{scalar.bitwidth}"


def _operands(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    scalar = next(kind.scalar for kind in signature.args if isinstance(kind, Lanes) and kind != MASK)
    return [
        value if isinstance(kind, Lanes) else broadcast(builder, context.cast(builder, value, kind, scalar))
        for kind, value in zip(signature.args, args, strict=True)
    ]


def _define(function: Any, emit: Callable[..., Any], result: Any = None) -> None:
    @type_callable(function)
    def infer(context: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            fits = isinstance(left, Lanes) and (right == left or isinstance(right, types.Number))
            return (result or left) if fits else None

        return typer

    @lower_builtin(function, Lanes, Lanes)
    @lower_builtin(function, Lanes, types.Number)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if signature.args[0] != MASK:
            args = _operands(context, builder, signature, args)
        return emit(builder, isinstance(signature.args[0].scalar, types.Float), *args)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, real, a, b: getattr(builder, "f" * real + name)(a, b)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, real, a, b: (builder.fcmp_ordered if real else builder.icmp_signed)(symbol, a, b)


def _extreme(symbol: str) -> Callable[..., Any]:
    return lambda builder, real, a, b: builder.select(_comparison(symbol)(builder, real, a, b), a, b)


def minimum(a: Any, b: Any) -> Any:
    """The lesser value in each lane."""


def maximum(a: Any, b: Any) -> Any:
    """The greater value in each lane."""


MASK = Lanes(types.boolean)
for _name in ("add", "sub", "mul", "and_", "or_"):
    _define(getattr(operator, _name), _arithmetic(_name))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "eq": "==", "ne": "!="}.items():
    _define(getattr(operator, _name), _comparison(_symbol), MASK)
_define(operator.lshift, _arithmetic("shl"))
_define(operator.rshift, _arithmetic("ashr"))
_define(minimum, _extreme("<"))
_define(maximum, _extreme(">"))


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    return Lanes(value)(value), lambda context, builder, signature, args: broadcast(builder, args[0])


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(address(context, builder, array, args[0], args[1], vector), align=1)

    return Lanes(array.dtype)(array, types.intp), emit


@intrinsic
def load_first(typing: Any, array: Any, offset: Any, count: Any) -> Any:
    """Read `count` values, and no memory beyond them. The other lanes are zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        source = address(context, builder, array, args[0], args[1], vector)
        wanted = builder.icmp_signed(
            "<", ir.VectorType(I32, LANES)(list(range(LANES))), broadcast(builder, args[2])
        )
        name = f"llvm.masked.load.{_suffix(array.dtype)}.p0"
        return call(builder, name, vector, source, I32(1), wanted, vector(None))

    return Lanes(array.dtype)(array, types.intp, types.int32), emit


@intrinsic
def store(typing: Any, array: Any, offset: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], address(context, builder, array, args[0], args[1], args[2].type), align=1)

    return types.void(array, types.intp, Lanes(array.dtype)), emit


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target = address(context, builder, array, args[0], args[1], ir.IntType(8))
        call(builder, "llvm.prefetch.p0", ir.VoidType(), target, I32(0), I32(2), I32(1))

    return types.void(array, types.intp), emit


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(*_operands(context, builder, signature, args))

    return chosen(mask, chosen, other), emit


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return fused_multiply_add(context, builder, *_operands(context, builder, signature, args))

    return a(a, b, c), emit


@intrinsic
def sqrt(typing: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call(builder, f"llvm.sqrt.{_suffix(values.scalar)}", args[0].type, args[0])

    return values(values), emit


@intrinsic
def convert(typing: Any, values: Any, dtype: Any) -> Any:
    """Change the width of floats or of signed integers."""
    source, target = values.scalar, dtype.instance_type
    widen, narrow = ("fpext", "fptrunc") if isinstance(target, types.Float) else ("sext", "trunc")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        change = getattr(builder, widen if target.bitwidth > source.bitwidth else narrow)
        return change(args[0], context.get_value_type(signature.return_type))

    return Lanes(target)(values, dtype), emit


@intrinsic
def reinterpret(typing: Any, values: Any, dtype: Any) -> Any:
    """The same bits as another type of the same width. It takes a scalar too."""
    result = Lanes(dtype.instance_type) if isinstance(values, Lanes) else dtype.instance_type

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(values, dtype), emit


@intrinsic
def shift_up(typing: Any, before: Any, values: Any) -> Any:
    """`values` moved up one lane, with the last lane of `before` in the first."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return pick(builder, args[0], range(LANES - 1, 2 * LANES - 1), args[1])

    return values(values, values), emit


def _reduction(combine: Callable[..., Any]) -> Any:
    def reduce_lanes(typing: Any, values: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            # The order is fixed, so that a sum is the same wherever it is computed.
            vector = args[0]
            while (half := vector.type.count // 2) > 0:
                halves = pick(builder, vector, range(half)), pick(builder, vector, range(half, 2 * half))
                vector = combine(builder, isinstance(values.scalar, types.Float), *halves)
            return builder.extract_element(vector, I32(0))

        return values.scalar(values), emit

    return intrinsic(reduce_lanes)


total = _reduction(_arithmetic("add"))
least = _reduction(_extreme("<"))
greatest = _reduction(_extreme(">"))


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """A mask as an integer whose bit i is lane i."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(MASK), emit


@intrinsic
def lowest_bit(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


@intrinsic
def count_bits(typing: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])
