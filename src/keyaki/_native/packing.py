"""Storing some lanes of a vector side by side.

Few processors have an instruction for it. Most can reorder lanes as another vector says, and a table gives that
vector for each mask.
"""

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from keyaki._native.memory import item_pointer
from keyaki._native.vector import _shuffle


@functools.cache
def _orders(n_lanes: int, parts_per_lane: int) -> bytes:
    """For each mask, the numbers of the chosen lanes' parts, then those of the others."""
    is_chosen = np.arange(2**n_lanes)[:, None] >> np.arange(n_lanes) & 1
    lanes = np.argsort(1 - is_chosen, axis=1, kind="stable")
    return (lanes[:, :, None] * parts_per_lane + np.arange(parts_per_lane)).astype(np.uint8).tobytes()


def _pack(context: Any, builder: Any, piece: Any, lane_bits: int, bits: Any) -> Any:
    """Lanes of 16 bits move as bytes, and wider ones as 32-bit parts, which is what processors offer."""
    part_bits = 8 if lane_bits == 16 else 32
    n_parts = piece.type.count * lane_bits // part_bits
    part_vector, entry = ir.VectorType(ir.IntType(part_bits), n_parts), ir.VectorType(cgutils.int8_t, n_parts)
    table = context.insert_const_bytes(builder.module, _orders(piece.type.count, lane_bits // part_bits))
    order = builder.load(builder.gep(builder.bitcast(table, entry.as_pointer()), [bits]), align=1)
    order, parts, packed = builder.zext(order, part_vector), builder.bitcast(piece, part_vector), part_vector(None)
    for place in map(cgutils.int32_t, range(n_parts)):
        part = builder.extract_element(parts, builder.extract_element(order, place))
        packed = builder.insert_element(packed, part, place)
    return builder.bitcast(packed, piece.type)


@intrinsic
def store_chosen(_: Any, array: Any, index: Any, vector: Any, mask: Any) -> Any:
    """Store `vector[mask]` at `array[index]`, then anything up to a whole vector. Returns how many were chosen.

    The mask may also be an integer, as from `to_bits`.
    """
    lane_bits = vector.dtype.bitwidth
    n_lanes = min(8, 256 // lane_bits)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, count = item_pointer(context, builder, signature, args, vector.lanes), cgutils.intp_t(0)
        all_bits = args[3]
        if not isinstance(mask, types.Integer):
            all_bits = builder.zext(builder.bitcast(all_bits, ir.IntType(vector.lanes)), count.type)
        for first in range(0, vector.lanes, n_lanes):
            bits = builder.and_(builder.lshr(all_bits, count.type(first)), count.type(2**n_lanes - 1))
            piece = _shuffle(builder, args[2], args[2], list(range(first, first + n_lanes)))
            place = builder.bitcast(builder.gep(pointer, [count]), piece.type.as_pointer())
            builder.store(_pack(context, builder, piece, lane_bits, bits), place, align=1)
            count = builder.add(count, builder.ctpop(bits))
        return count

    return (types.int64(array, index, vector, mask), build) if array.dtype == vector.dtype else None
