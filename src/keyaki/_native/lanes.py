"""More operations on the vectors of `vector.py`: a fused multiply-add, and ways to find a lane."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from keyaki._native.memory import call_llvm
from keyaki._native.vector import _common_type, _compare, _reduction, _spread


@intrinsic
def multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """`first * second + addend`, rounded only once on any processor that can. Two may be scalars."""
    vector = _common_type(first, second, addend)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = [_spread(context, builder, *operand, vector) for operand in zip(args, signature.args, strict=True)]
        return call_llvm(builder, f"llvm.fmuladd.{vector.llvm_name}", operands[0].type, *operands)

    return vector(first, second, addend), build


smallest = _reduction(
    lambda builder, vector, a, b: builder.select(_compare(builder, vector, "<", a, b), a, b)
)  # `np.min`


@intrinsic
def as_bits(_: Any, mask: Any) -> Any:
    """An integer whose bit i is `mask[i]`, for up to 32 lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), build


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest set bit of an int64; 64 if there is none."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.int64), build
