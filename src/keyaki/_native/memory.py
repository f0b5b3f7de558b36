"""Aligned buffers, prefetching, raw reads and atomic counters."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike

CACHE_LINE = 64


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """`np.zeros` on cache lines of its own, so that no vector straddles two and no thread disturbs another."""
    n_bytes = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(n_bytes + 2 * CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, buffer, offset=-buffer.ctypes.data % CACHE_LINE)


def round_up(count: Any, multiple: int) -> Any:
    return -(-count // multiple) * multiple


def item_pointer(context: Any, builder: Any, signature: Any, args: Any, n_items: int = 1) -> Any:
    """LLVM address of `array[index]`, the first two arguments. Negative indices do not wrap.

    Under NUMBA_BOUNDSCHECK, all of the `n_items` that start there must lie within the last axis.
    """
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    if isinstance(index_type, types.BaseTuple):
        parts = list(zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True))
    else:
        parts = [(args[1], index_type)]
    index = [context.cast(builder, value, kind, types.intp) for value, kind in parts]
    check = bool(n_items and context.enable_boundscheck)
    if check:
        last = [*index[:-1], builder.add(index[-1], index[-1].type(n_items - 1))]
        cgutils.get_item_pointer(context, builder, array_type, array, last, boundscheck=True)
    return cgutils.get_item_pointer(context, builder, array_type, array, index, boundscheck=check)


def call_llvm(builder: Any, name: str, result_type: Any, *args: Any) -> Any:
    function_type = ir.FunctionType(result_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start bringing `array[index]` into the cache. Any index is safe."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _prefetch(builder, builder.bitcast(item_pointer(context, builder, signature, args, 0), cgutils.voidptr_t))

    return types.void(array, index), build


@intrinsic
def prefetch_at(_: Any, address: Any) -> Any:
    """Start bringing a memory address into the cache. Any address is safe."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _prefetch(builder, builder.inttoptr(args[0], cgutils.voidptr_t))

    return types.void(types.int64), build


def _prefetch(builder: Any, pointer: Any) -> None:
    read, keep_close, data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, keep_close, data)


@intrinsic
def item_size(_: Any, array: Any) -> Any:
    """`array.itemsize` as a constant, which Numba's own is not."""
    return types.int64(array), lambda context, *_: context.get_constant(types.int64, array.dtype.bitwidth // 8)


@intrinsic
def read_at(_: Any, address: Any, dtype: Any) -> Any:
    """The number of type `dtype` at a memory address, aligned or not."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        number = context.get_data_type(signature.return_type)
        return builder.load(builder.inttoptr(args[0], number.as_pointer()), typ=number, align=1)

    return dtype.instance_type(types.int64, dtype), build


@intrinsic
def atomic_increment(_: Any, array: Any, index: Any) -> Any:
    """Add one to `array[index]`, publishing this thread's writes. Returns the old value."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        one = context.get_constant(array.dtype, 1)
        return builder.atomic_rmw("add", item_pointer(context, builder, signature, args), one, "acq_rel")

    return array.dtype(array, index), build


@intrinsic
def atomic_read(_: Any, array: Any, index: Any) -> Any:
    """`array[index]`, along with whatever was published by those who wrote it."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = item_pointer(context, builder, signature, args)
        return builder.load_atomic(pointer, "acquire", array.dtype.bitwidth // 8)

    return array.dtype(array, index), build
