"""Which rows each leaf holds, and dividing them when it splits.

Each chunk lists its rows in two segments: the active ones, which the tree learns from, and the idle
ones, which only follow along to get their scores. A leaf owns a slice of every segment, and a split
reorders that slice:

    [2 4 5 7 9]  ->  [4 7 | 2 5 9]     each side stays in order, so memory is read forwards
"""

from typing import Any, NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner
from keyaki._native.memory import aligned_zeros
from keyaki._native.packing import store_chosen
from keyaki._native.vector import full, lane_numbers, load, store, where
from keyaki.table.bins import Bins
from keyaki.table.ranks import first_at_least
from keyaki.trees.split import BY_CATEGORY

ACTIVE, IDLE = range(2)
_LANES = 8


class Partition(NamedTuple):
    rows: np.ndarray  # (n_chunks, chunk_length) uint16, numbered within the chunk
    slices: np.ndarray  # (n_chunks, 2, max_leaves, 2) int32: start and stop, by segment and leaf


class PartitionScratch(NamedTuple):
    sides: np.ndarray  # (256,) uint8: 1 for the bins that go right
    right_rows: np.ndarray  # (chunk_length,) uint16
    sparse_column: np.ndarray  # (chunk_length,) uint8, all zero between uses


def new_partition(bins: Bins, max_leaves: int) -> Partition:
    n_chunks, _, length = bins.by_column.shape
    return Partition(
        aligned_zeros((n_chunks, length), np.uint16), aligned_zeros((n_chunks, 2, max_leaves, 2), np.int32)
    )


def new_partition_scratch(bins: Bins) -> PartitionScratch:
    length = bins.by_column.shape[2]
    return PartitionScratch(
        aligned_zeros(256, np.uint8), *(aligned_zeros(length, dtype) for dtype in (np.uint16, np.uint8))
    )


@inlined
def leaf_slice(partition: Partition, chunk: int, segment: int, leaf: int) -> slice:
    return slice(partition.slices[chunk, segment, leaf, 0], partition.slices[chunk, segment, leaf, 1])


@inlined
def divide_rows(rows: np.ndarray, column: np.ndarray, scratch: PartitionScratch) -> int:
    """Move the rows whose bin in `column` goes left to the front of `rows`. Returns how many they are."""
    sides, right_rows, _ = scratch
    n_left, n_right = 0, 0
    for i in range(0, len(rows) - _LANES + 1, _LANES):
        goes_right = 0
        for lane in range(_LANES):
            goes_right = 2 * goes_right + sides[column[rows[np.uint64(i + _LANES - 1 - lane)]]]
        some = load(rows, i, _LANES)  # only now, or LLVM would pick the rows out of it, which is slower
        n_left += store_chosen(rows, n_left, some, ~goes_right)  # overwrites only rows that were already read
        n_right += store_chosen(right_rows, n_right, some, goes_right)
    for i in range(n_left + n_right, len(rows)):
        rows[np.uint64(i - n_right)] = right_rows[np.uint64(n_right)] = row = rows[np.uint64(i)]  # with no branch
        n_right += sides[column[row]]
    back = rows[len(rows) - n_right :]
    for i in range(len(back)):
        back[i] = right_rows[i]
    return len(rows) - n_right


@inner
def _toggle_sparse_column(bins: Bins, column: int, chunk: int, out: np.ndarray) -> None:
    """Write a chunk of a sparse column into zeros, each bin XORed with the zero bin. A second call undoes it."""
    first_row, zero_bin = chunk * len(out), bins.columns[column].zero_bin
    rows = bins.column_rows[: bins.column_starts[column + 1]]
    first = first_at_least(rows, bins.column_starts[column], first_row)
    for entry in range(first, first_at_least(rows, first, first_row + len(out))):
        out[rows[entry] - first_row] ^= bins.column_bins[entry] ^ zero_bin


@inner
def split_leaf(
    bins: Bins,
    split: Any,
    leaf: int,
    new_leaf: int,
    chunks: range,
    partition: Partition,
    scratch: PartitionScratch,
) -> None:
    """In each of `chunks`, hand the rows of `leaf` that go right to `new_leaf`."""
    is_sparse, column = len(bins.row_starts) > 0, bins.columns[split.column]
    offset = column.zero_bin if is_sparse else 0
    if split.last_left_bin == BY_CATEGORY:
        for level in range(column.n_bins):
            scratch.sides[level ^ offset] = (split.right_bins[level >> 3] >> (level & 7)) & 1
    else:
        ones = full(256, 1, np.uint8)
        store(scratch.sides, 0, where(lane_numbers(ones) ^ offset > split.last_left_bin, ones, 0))
        scratch.sides[offset] = split.missing_right
    for chunk in chunks:
        if is_sparse:
            _toggle_sparse_column(bins, split.column, chunk, scratch.sparse_column)
        values = scratch.sparse_column if is_sparse else bins.by_column[chunk, split.column]
        for segment in range(2):
            slices = partition.slices[chunk, segment]
            rows = partition.rows[chunk][leaf_slice(partition, chunk, segment, leaf)]
            n_left = divide_rows(rows, values, scratch) if len(rows) else 0
            slices[new_leaf, 1] = slices[leaf, 1]
            slices[new_leaf, 0] = slices[leaf, 1] = slices[leaf, 0] + n_left
        if is_sparse:
            _toggle_sparse_column(bins, split.column, chunk, scratch.sparse_column)
