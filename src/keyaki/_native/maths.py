"""`exp` and `log` on float64 vectors.

The C library's functions take one number at a time and differ in the last digit between systems.
"""

import math

import numpy as np

from keyaki._native.compile import inlined
from keyaki._native.vector import Vector, astype, maximum, rint, view

_LN2_HIGH = 0.693147180369123816490  # its low bits are zero, so multiples of it are exact
_LN2_LOW = 1.90821492927058770002e-10
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ATANH_SERIES = tuple(1 / power for power in range(19, 0, -2))
_BITS_OF_ROOT_HALF = int(np.sqrt(0.5).view(np.int64))


@inlined
def _polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    """An even number of coefficients, highest power first. Odd and even powers make two shorter chains."""
    square = x * x
    odd, even = square * coefficients[0] + coefficients[2], square * coefficients[1] + coefficients[3]
    for i in range(4, len(coefficients), 2):
        odd, even = odd * square + coefficients[i], even * square + coefficients[i + 1]
    return odd * x + even


@inlined
def exp(x: Vector) -> Vector:
    """`np.exp(x)` for x up to 709. It stays above 1e-305 rather than fall to zero."""
    x = maximum(x, -700.0)
    doublings = rint(x * (1 / _LN2_HIGH))
    rest = x - doublings * _LN2_HIGH - doublings * _LN2_LOW
    exponent = astype(astype(doublings, np.int32), np.int64)
    return _polynomial(rest, _EXP_SERIES) * view((exponent + 1023) << 52, np.float64)


@inlined
def log(x: Vector) -> Vector:
    """`np.log(x)` for positive, finite, normal x."""
    exponent = (view(x, np.int64) - _BITS_OF_ROOT_HALF) >> 52
    near_one = view(view(x, np.int64) - (exponent << 52), np.float64)
    z = (near_one - 1.0) / (near_one + 1.0)
    doublings = astype(astype(exponent, np.int32), np.float64)
    return doublings * (_LN2_HIGH + _LN2_LOW) + 2.0 * z * _polynomial(z * z, _ATANH_SERIES)
