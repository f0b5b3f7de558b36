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
from keyaki.table.bins import Bins
from keyaki.trees.split import goes_right

ACTIVE, IDLE = range(2)


class Partition(NamedTuple):
    rows: np.ndarray  # (n_chunks, chunk_length) uint16, numbered within the chunk
    slices: np.ndarray  # (n_chunks, 2, max_leaves, 2) int32: start and stop, by segment and leaf


class PartitionScratch(NamedTuple):
    sides: np.ndarray  # (256,) uint8: 1 for the bins that go right
    right_rows: np.ndarray  # (chunk_length,) uint16
    sparse_column: np.ndarray  # (chunk_length,) uint8, all zero between uses


def new_partition(bins: Bins, max_leaves: int) -> Partition:
    n_chunks, _, length = bins.by_column.shape
    return Partition(aligned_zeros((n_chunks, length), np.uint16), np.zeros((n_chunks, 2, max_leaves, 2), np.int32))


def new_partition_scratch(bins: Bins) -> PartitionScratch:
    length = bins.by_column.shape[2]
    return PartitionScratch(np.zeros(256, np.uint8), np.zeros(length, np.uint16), np.zeros(length, np.uint8))


@inlined
def leaf_slice(partition: Partition, chunk: int, segment: int, leaf: int) -> slice:
    return slice(partition.slices[chunk, segment, leaf, 0], partition.slices[chunk, segment, leaf, 1])


@inner
def divide_rows(rows: np.ndarray, column: np.ndarray, sides: np.ndarray, right_rows: np.ndarray) -> int:
    """Move the rows that go left to the front of `rows`. Returns how many they are."""
    n_right = np.uint64(0)
    for i in range(len(rows)):
        row = rows[i]
        rows[np.uint64(i) - n_right] = right_rows[n_right] = row  # both, as a branch would be mispredicted
        n_right += sides[column[row]]
    n_left = len(rows) - np.int64(n_right)
    back = rows[n_left:]
    for i in range(len(back)):
        back[i] = right_rows[i]
    return n_left  # type: ignore[return-value]


@inner
def _first_entry_from(bins: Bins, column: int, row: int) -> int:
    low, high = bins.column_starts[column], bins.column_starts[column + 1]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if bins.column_rows[middle] < row else (low, middle)
    return low


@inner
def _toggle_sparse_column(bins: Bins, column: int, chunk: int, out: np.ndarray) -> None:
    """Write a chunk of a sparse column into zeros, each bin XORed with the zero bin. A second call undoes it."""
    first_row, zero_bin = chunk * len(out), bins.columns[column].zero_bin
    for entry in range(
        _first_entry_from(bins, column, first_row), _first_entry_from(bins, column, first_row + len(out))
    ):
        out[bins.column_rows[entry] - first_row] ^= bins.column_bins[entry] ^ zero_bin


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
    for bin_number in range(column.n_bins):
        scratch.sides[bin_number ^ (column.zero_bin if is_sparse else 0)] = goes_right(split, bin_number)
    for chunk in chunks:
        if is_sparse:
            _toggle_sparse_column(bins, split.column, chunk, scratch.sparse_column)
        values = scratch.sparse_column if is_sparse else bins.by_column[chunk, split.column]
        for segment in range(2):
            slices = partition.slices[chunk, segment]
            n_left = divide_rows(
                partition.rows[chunk][leaf_slice(partition, chunk, segment, leaf)],
                values,
                scratch.sides,
                scratch.right_rows,
            )
            slices[new_leaf, 1] = slices[leaf, 1]
            slices[new_leaf, 0] = slices[leaf, 1] = slices[leaf, 0] + n_left
        if is_sparse:
            _toggle_sparse_column(bins, split.column, chunk, scratch.sparse_column)
