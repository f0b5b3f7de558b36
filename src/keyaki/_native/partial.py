"""Loading a vector from the end of a row, where fewer items than lanes are left."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from keyaki._native.memory import call_llvm, item_pointer
from keyaki._native.vector import VectorType, _spread


@intrinsic(prefer_literal=True)
def load_first(_: Any, array: Any, index: Any, count: Any, lanes: Any) -> Any:
    """`array[index : index + min(count, lanes)]`, then zeros. Nothing beyond those items is read."""
    if not isinstance(lanes, types.IntegerLiteral) or array.layout != "C":
        return None
    vector, counts = VectorType(array.dtype, lanes.literal_value), VectorType(types.int32, lanes.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(vector)
        limit = _spread(context, builder, args[2], count, counts)
        mask = builder.icmp_signed("<", ir.Constant(limit.type, list(range(vector.lanes))), limit)
        pointer = builder.bitcast(item_pointer(context, builder, signature, args, 0), cgutils.voidptr_t)
        name = f"llvm.masked.load.{vector.llvm_name}.p0"
        return call_llvm(builder, name, kind, pointer, cgutils.int32_t(1), mask, kind(None))

    return vector(array, index, count, lanes), build
