"""Separating a vector of pairs into the pairs' first and second halves."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from keyaki._native.vector import VectorType, _shuffle


@intrinsic
def unzip(_: Any, vector: Any) -> Any:
    """`vector[::2], vector[1::2]`."""
    halves = types.UniTuple(VectorType(vector.dtype, vector.lanes // 2), 2)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [_shuffle(builder, args[0], args[0], list(range(first, vector.lanes, 2))) for first in (0, 1)]
        return context.make_tuple(builder, halves, parts)

    return halves(vector), build
