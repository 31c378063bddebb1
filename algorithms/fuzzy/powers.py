"""Powers of many numbers at once. The C library's `pow` takes one at a time, and would dominate FCM."""

import math

import numpy as np

from peakscale.algorithms.arrays import Floats
from peakscale.algorithms.kernel import vector_kernel
from peakscale.algorithms.lanes import LANES, load, reinterpret, splat, store

LN2 = math.log(2)
ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
ROUNDER = 1.5 * 2.0**52  # Adding it leaves the nearest integer in the low bits.
ROUNDER_BITS = 0x4338000000000000
LOG_SERIES = tuple(2 / LN2 / odd for odd in range(15, 0, -2))  # log2 of (1 + s) / (1 - s), over s, in s^2.
EXP_SERIES = tuple(LN2**order / math.factorial(order) for order in range(11, -1, -1))


@vector_kernel
def raise_to(bases: Floats, exponent: float, powers: Floats) -> None:
    """To about 12 digits. The float64 arrays hold a multiple of 16 values.

    Each base is zero, or else both it and its power lie between 1e-300 and 1e300.
    """
    whole = round(exponent)
    if 0 < whole < 1 << 20 and abs(exponent - whole) < 1e-13 * whole:
        for start in range(0, len(bases), LANES):
            square, product, left = load(bases, start), splat(1.0), whole
            while left > 1:
                if left & 1:
                    product = product * square
                square = square * square
                left >>= 1
            store(powers, start, product * square)
        return
    for place in range(len(bases)):
        bits = reinterpret(bases[place], np.int64)
        twos = (bits - ROOT_HALF_BITS) >> 52
        mantissa = reinterpret(bits - (twos << 52), np.float64)
        s = (mantissa - 1) / (mantissa + 1)
        series = 0.0
        for term in LOG_SERIES:
            series = series * (s * s) + term
        powers[place] = exponent * (np.int32(twos) + s * series)
    for place in range(len(bases)):
        twos = reinterpret(powers[place] + ROUNDER, np.int64) - ROUNDER_BITS
        fraction = powers[place] - np.int32(twos)
        series = 0.0
        for term in EXP_SERIES:
            series = series * fraction + term
        power = series * reinterpret((twos + 1023) << 52, np.float64)
        powers[place] = power if bases[place] > 0 else 0.0
