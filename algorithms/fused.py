"""a * b + c with one rounding, in LLVM IR, and with the same bits on every CPU.

An x86 CPU without FMA would round twice, or call the C library for each value. There the result is built
from exact sums and products instead, by Boldo and Melquiond's rounding to odd. In double precision that
holds for factors below 1e299 whose product is zero or above 1e-290.
"""

import platform
from typing import Any

from llvmlite import ir

from peakscale.algorithms.numba_internals import cpu_features, declare_function

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
SPLITTER = 2.0**27 + 1


def fused_multiply_add(context: Any, builder: Any, a: Any, b: Any, c: Any) -> Any:
    """For vectors of float32 or float64."""
    vector, is_single = a.type, a.type.element == ir.FloatType()
    if not IS_X86 or "+fma" in cpu_features(context):
        name = f"llvm.fma.v{vector.count}f{32 if is_single else 64}"
        function = declare_function(builder.module, ir.FunctionType(vector, [vector] * 3), name)
        return builder.call(function, [a, b, c])
    if is_single:  # The product is exact in double precision.
        a, b, c = (builder.fpext(value, ir.VectorType(ir.DoubleType(), vector.count)) for value in (a, b, c))
        return builder.fptrunc(_sum_rounded_to_odd(builder, builder.fmul(a, b), c), vector)
    product, product_error = _exact_product(builder, a, b)
    total, total_error = _exact_sum(builder, product, c)
    result = builder.fadd(total, _sum_rounded_to_odd(builder, total_error, product_error))
    # The error of an infinity is NaN.
    return builder.select(builder.fcmp_ordered("==", result, result), result, total)


def _exact_sum(builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum, and what the rounding lost."""
    total = builder.fadd(a, b)
    b_part = builder.fsub(total, a)
    a_part = builder.fsub(total, b_part)
    return total, builder.fadd(builder.fsub(a, a_part), builder.fsub(b, b_part))


def _exact_product(builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded product, and what the rounding lost."""

    def halves(value: Any) -> tuple[Any, Any]:
        scaled = builder.fmul(value, value.type([SPLITTER] * value.type.count))
        high = builder.fsub(scaled, builder.fsub(scaled, value))
        return high, builder.fsub(value, high)

    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    product = builder.fmul(a, b)
    error = builder.fsub(builder.fmul(a_high, b_high), product)
    for pair in ((a_high, b_low), (a_low, b_high), (a_low, b_low)):
        error = builder.fadd(error, builder.fmul(*pair))
    return product, error


def _sum_rounded_to_odd(builder: Any, a: Any, b: Any) -> Any:
    """An inexact sum goes to its odd neighbour, so that a later rounding sees no false tie."""
    total, error = _exact_sum(builder, a, b)
    words = ir.VectorType(ir.IntType(64), a.type.count)
    bits = builder.bitcast(total, words)
    overshot = builder.lshr(builder.xor(bits, builder.bitcast(error, words)), words([63] * words.count))
    odd = builder.or_(builder.sub(bits, overshot), words([1] * words.count))
    is_inexact = builder.fcmp_ordered("!=", error, a.type(None))
    return builder.select(is_inexact, builder.bitcast(odd, a.type), total)
