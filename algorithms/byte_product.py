"""A register-blocked product of bytes, in LLVM IR.

Stored points are signed bytes, in strips of 32 points interleaved four features at a time. Queries are
bytes from 0 to 127, so that no sum of two products overflows 16 bits. Every CPU gets the same integers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from peakscale.algorithms import lanes
from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.fused import fused_multiply_add
from peakscale.algorithms.kernel import inner_kernel
from peakscale.algorithms.lanes import I32, LANES, address, broadcast, call, intrinsic, pick
from peakscale.algorithms.numba_internals import array_fields, cpu_features, for_range, stack_variable

STRIP = 2 * LANES
TILE = 8
QUERY_ZERO = 64
# A strip's rows of terms.
SQUARE, STEP, LENGTH, OFFSET = range(4)

WORDS = ir.VectorType(I32, LANES)
FLOATS = ir.VectorType(ir.FloatType(), LANES)


@inner_kernel
def quantize(
    points: Floats, point: int, origins: Floats, block: int, levels: float, zero: float, tile: Ints, row: int
) -> tuple[float, float]:
    """Write an offset as `zero` plus or minus up to `levels` steps; return its squared length and step."""
    width = points.shape[1]
    a, b, whole = point * width, block * width, (width - 1) // LANES * LANES
    ends = lanes.load_first(points, a + whole, width - whole) - lanes.load_first(
        origins, b + whole, width - whole
    )
    last = lanes.convert(ends, np.float32)
    squares, low, high = last * last, last, last
    for at in range(0, whole, LANES):
        offset = lanes.convert(lanes.load(points, a + at) - lanes.load(origins, b + at), np.float32)
        squares = squares + offset * offset
        low, high = lanes.minimum(low, offset), lanes.maximum(high, offset)
    step = max(lanes.greatest(lanes.maximum(high, low * -1)), 1e-30) / levels
    for at in range(0, width, LANES):
        offset = last
        if at < whole:
            offset = lanes.convert(lanes.load(points, a + at) - lanes.load(origins, b + at), np.float32)
        # Adding 1.5 * 2**23 leaves the nearest integer in a float32's lowest bits.
        rounded = lanes.reinterpret(lanes.multiply_add(offset, 1 / step, 12582912 + zero), np.int32)
        lanes.store(tile, row * tile.shape[1] + at, lanes.convert(rounded, np.int8))
    return lanes.total(squares), step


def _accumulate(builder: Any, features: set[str], sums: Any, query: Any, points: Any) -> Any:
    """Add to each 32-bit lane the dot product of its four bytes in `query` and in `points`."""

    def split(vector: Any, width: int) -> Any:
        element = ir.IntType(width)
        return builder.bitcast(vector, ir.VectorType(element, vector.type.count * 32 // width))

    def avx_vnni(sums: Any, query: Any, points: Any) -> Any:
        return call(
            builder, f"llvm.x86.avx512.vpdpbusd.{32 * sums.type.count}", sums.type, sums, query, points
        )

    def avx2(sums: Any, query: Any, points: Any) -> Any:
        shorts = ir.VectorType(ir.IntType(16), LANES)
        pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, split(query, 8), split(points, 8))
        return builder.add(
            sums, call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, shorts([1] * LANES))
        )

    def halves(vector: Any, width: int) -> tuple[Any, Any]:
        shift = vector.type([width] * vector.type.count)
        return builder.ashr(builder.shl(vector, shift), shift), builder.ashr(vector, shift)

    if "+avx512vnni" in features:
        return avx_vnni(sums, query, points)
    if "+avx2" in features:
        step = avx_vnni if "+avxvnni" in features else avx2
        low, high = (
            step(*(pick(builder, vector, part) for vector in (sums, query, points)))
            for part in (range(8), range(8, 16))
        )
        return pick(builder, low, range(LANES), high)
    even, odd = map(builder.mul, halves(split(query, 16), 8), halves(split(points, 16), 8))
    return builder.add(sums, builder.add(*halves(builder.bitcast(builder.add(even, odd), WORDS), 16)))


@intrinsic
def estimate_strip(
    typing: Any, codes: Any, terms: Any, strip: Any, tile: Any, factors: Any, estimates: Any, column: Any
) -> Any:
    """For each of a tile's queries q and a strip's points p, with (a, b, c) = factors[q], set

    dot = tile[q] . codes[p] - OFFSET[p]
    estimates[q, column + p] = SQUARE[p] + STEP[p] * (a * dot + b) + c * LENGTH[p]
    """
    signature = types.void(codes, terms, types.intp, tile, factors, estimates, types.intp)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        features = cpu_features(context)
        arrays = dict(zip(("codes", "terms", "strip", "tile", "factors", "estimates"), range(6), strict=True))
        index = args[2].type

        def size(name: str, axis: int) -> Any:
            array = array_fields(context, builder, signature.args[arrays[name]], args[arrays[name]])
            return builder.extract_value(array.shape, axis)

        def at(name: str, kind: Any, row: Any, stride: Any, offset: Any) -> Any:
            row, stride, offset = (index(v) if isinstance(v, int) else v for v in (row, stride, offset))
            position = builder.add(builder.mul(row, stride), offset)
            return address(context, builder, signature.args[arrays[name]], args[arrays[name]], position, kind)

        def term(row: int, half: int) -> Any:
            return builder.load(at("terms", FLOATS, args[2], 4 * STRIP, row * STRIP + half * LANES), align=1)

        def multiply_add(*operands: Any) -> Any:
            return fused_multiply_add(context, builder, *operands)

        n_groups = size("codes", 1)
        # As many queries at once as have room for their sums in registers.
        height = TILE if "+avx512vnni" in features else 2
        with for_range(builder, index(TILE // height)) as outer:
            rows = [builder.add(builder.mul(outer.index, index(height)), index(i)) for i in range(height)]
            starts = [builder.neg(builder.bitcast(term(OFFSET, half), WORDS)) for half in range(2)]
            sums = [[stack_variable(builder, start) for start in starts] for _ in rows]
            with for_range(builder, n_groups) as loop:
                group = builder.add(builder.mul(args[2], n_groups), loop.index)
                points = [
                    builder.load(at("codes", WORDS, group, 4 * STRIP, 64 * h), align=1) for h in range(2)
                ]
                for row, slots in zip(rows, sums, strict=True):
                    word = at("tile", I32, row, size("tile", 1), builder.mul(loop.index, index(4)))
                    query = broadcast(builder, builder.load(word, align=1))
                    for slot, half in zip(slots, points, strict=True):
                        builder.store(_accumulate(builder, features, builder.load(slot), query, half), slot)
            squares, steps, lengths = ([term(row, h) for h in range(2)] for row in (SQUARE, STEP, LENGTH))
            for row, slots in zip(rows, sums, strict=True):
                a, b, c = (
                    broadcast(
                        builder, builder.load(at("factors", ir.FloatType(), row, size("factors", 1), i))
                    )
                    for i in range(3)
                )
                for h, slot in enumerate(slots):
                    product = multiply_add(a, builder.sitofp(builder.load(slot), FLOATS), b)
                    value = multiply_add(steps[h], product, multiply_add(c, lengths[h], squares[h]))
                    target = at(
                        "estimates", FLOATS, row, size("estimates", 1), builder.add(args[6], index(h * LANES))
                    )
                    builder.store(value, target, align=1)

    return signature, emit
