"""Operations on single numbers that Numba does not offer."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from keyaki._native.compile import inlined


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    """`np.bitwise_count(word)`, for the 64 bits of an int64."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def pick(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """`if_true if condition else if_false`, marked so that LLVM does not turn it into a branch."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return if_true(types.boolean, if_true, if_true), build


@inlined
def widen(number: Any) -> int:
    """An int64. Compiled, `int` would leave an int32 as it is."""
    return np.int64(number)  # type: ignore[return-value]
