"""More operations on the vectors of `vector.py`: a fused multiply-add, ways to find a lane, and a register's size."""

import functools
from collections.abc import Callable
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from keyaki._native.memory import call_llvm
from keyaki._native.vector import _common_type, _shuffle, _spread


def _of_three(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def function(_: Any, first: Any, second: Any, addend: Any) -> Any:
        vector = _common_type(first, second, addend)

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = zip(args, signature.args, strict=True)
            return combine(builder, vector, *(_spread(context, builder, *operand, vector) for operand in operands))

        return vector(first, second, addend), build

    return function


def _fuse(builder: Any, vector: Any, a: Any, b: Any, addend: Any) -> Any:
    return call_llvm(builder, f"llvm.fmuladd.{vector.llvm_name}", a.type, a, b, addend)


def _dot(builder: Any, vector: Any, a: Any, b: Any, addend: Any) -> Any:
    if vector.is_float:
        return _fuse(builder, vector, a, b, addend)
    n_halves = 2 * vector.lanes
    narrow, wide = (ir.VectorType(ir.IntType(bits), n_halves) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(factor, narrow), wide) for factor in (a, b)))
    even, odd = (_shuffle(builder, products, products, list(range(i, n_halves, 2))) for i in (0, 1))
    return builder.add(builder.add(even, odd), addend)


# `first * second + addend` on floats, rounded only once on any processor that can. Two may be scalars.
multiply_add = _of_three(_fuse)
# The same, or on int32 whose factors hold two int16 to a lane: both products are added, in about the time of one.
dot_add = _of_three(_dot)


# `np.min`
@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest set bit of an int64; 64 if there is none."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.int64), build


@functools.cache
def _register_bytes() -> int:
    """LLVM does not tell this, but it shows: the widest vector that it adds in no more code than the narrowest."""

    def n_instructions(n_bytes: int) -> int:
        vector = f"<{n_bytes // 4} x float>"
        source = f"define {vector} @f({vector} %a, {vector} %b) {{ %c = fadd {vector} %a, %b ret {vector} %c }}"
        module = llvmlite.binding.parse_assembly(source)
        return cpu_target.target_context.codegen()._tm.emit_assembly(module).count("\n")

    return max(n_bytes for n_bytes in (16, 32, 64) if n_instructions(n_bytes) <= n_instructions(16))


@intrinsic
def lanes_in_two_registers(_: Any, array: Any) -> Any:
    """For the array's type on this processor, as a constant: from 4 to 32. No result may depend on it."""
    lanes = 2 * _register_bytes() * 8 // array.dtype.bitwidth

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant(types.int64, lanes)

    return types.literal(lanes)(array), build
