"""Gradients and curvatures as integers, called units.

Sums of integers are exact and do not depend on their order. That makes sibling subtraction exact and a
model the same however its rows are divided among threads.

Narrow units, the usual kind, pack a row into one word, so that one addition updates all three sums:

    | gradient: 26 bits, signed | curvature: 25 bits | count: 13 bits |

and their histograms are int32. Wide units have a word each for gradient and curvature and int64
histograms. They are slower, and serve tables whose typical row would round to almost nothing.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner
from keyaki._shards import combined, every_so_often

GRADIENT, CURVATURE, COUNT = range(3)  # the planes of a histogram

_COUNT_BITS, _CURVATURE_BITS = 13, 25
ROOM = 2**_CURVATURE_BITS - 1  # words can be added up while their `bulk` totals no more than this
_CENTRING = 2**61  # makes the gradient positive, unless it is beyond a quarter of its range
_TOP_BITS = -(2**62) | 3 << _COUNT_BITS + _CURVATURE_BITS - 2 | 3 << _COUNT_BITS - 2
_UNITS_PER_ROW = 2.0**11
_FEWEST_TYPICAL_UNITS = 16


class Sums(NamedTuple):
    """Over the rows of a node."""

    gradient: int
    curvature: int
    n_rows: int


@inlined
def pack(gradient: Any, curvature: Any) -> Any:
    return (gradient << (_COUNT_BITS + _CURVATURE_BITS)) + (curvature << _COUNT_BITS) + 1


@inlined
def unpack(word: Any) -> tuple[Any, Any, Any]:
    """Gradient, curvature and count, from a word, a sum of words or a vector of either."""
    return word >> (_COUNT_BITS + _CURVATURE_BITS), (word >> _COUNT_BITS) & ROOM, word & (2**_COUNT_BITS - 1)


@inlined
def bulk(word: int) -> int:
    """At least the share of `ROOM` that a row takes in the fullest of its three fields."""
    gradient, curvature, _ = unpack(word)
    return abs(gradient) | curvature | 2 ** (_CURVATURE_BITS - _COUNT_BITS)


@inlined
def is_crowded(word: int) -> int:
    """Not 0 if any field of a sum of words has reached a quarter of its range. Until then, any row fits in."""
    return (word + _CENTRING) & _TOP_BITS


@inlined
def row_units(units: np.ndarray, row: int) -> tuple[int, int]:
    """A row's gradient and curvature. units: (1, n_rows) int64 if narrow, (2, n_rows) if wide."""
    if len(units) == 2:
        return units[GRADIENT, row], units[CURVATURE, row]
    gradient, curvature, _ = unpack(units[0, row])
    return gradient, curvature


@inner
def choose_scale(total: float, largest: float, n_rows: float, is_wide: bool) -> float:
    """Units per 1.0 for magnitudes with this total and this largest: as many as cannot overflow.

    A power of two, so that scaling is exact.
    """
    if total == 0:
        return 1.0
    if is_wide:
        limit = 2.0**60 / total
    else:
        limit = min(min(max(n_rows * _UNITS_PER_ROW, 2.0**24), 2.0**30) / total, 2.0**24 / largest)
    return math.ldexp(1.0, min(math.frexp(limit)[1] - 1, 1000))


def needs_wide(magnitudes: np.ndarray) -> bool:
    """Whether narrow units would be too coarse for the typical one of these magnitudes."""
    sample = every_so_often(magnitudes, 1000)
    if not len(sample := sample[sample > 0]):
        return False
    size, peak = combined(float(magnitudes.sum())), combined(float(magnitudes.max(initial=0)), max)
    scale = choose_scale(size, peak, combined(len(magnitudes)), False)
    return bool(np.quantile(sample, 0.25, method="lower") * scale < _FEWEST_TYPICAL_UNITS)
