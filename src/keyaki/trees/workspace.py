"""The limits on a tree, and the buffers in which a team grows it."""

from typing import NamedTuple

import numpy as np

from keyaki._native.memory import aligned_zeros
from keyaki.table.bins import GROUP, Bins
from keyaki.trees.candidates import Candidates, new_candidates
from keyaki.trees.histogram import new_words
from keyaki.trees.partition import Partition, PartitionScratch, new_partition, new_partition_scratch
from keyaki.trees.split import CHOICE

LEAF = np.dtype(
    [(name, np.int64) for name in ("gradient", "curvature", "n_rows", "depth", "slot")]
    + [(name, np.float64) for name in ("lowest", "highest")]  # the bounds on its value
)
# Which leaf is split next. If `max_leaves` cannot be reached, any order gives one tree, and depth first is quicker.
DEPTH_FIRST, BEST_FIRST, LEVEL_FIRST, SYMMETRIC = range(4)
_HISTOGRAM_BYTES = 2**29  # past this, the least promising leaves give theirs up and refill them if needed
_MOST_ROWS_PER_LEAF_TO_COPY = 200  # dividing this many costs less than fetching them from another core


class Limits(NamedTuple):
    max_leaves: int
    max_depth: int
    order: int
    tree_share: float  # of the columns, drawn for each tree
    leaf_share: float  # of those, drawn for each leaf


class Shared(NamedTuple):
    """What the team works on together."""

    units: np.ndarray  # (1 or 2, n_rows) int64
    histograms: np.ndarray  # (n_slots, 3, n_cells)
    partial_histograms: np.ndarray  # (2, n_members, 3, n_cells): for each of two leaves
    offers: np.ndarray  # (2, n_members, 8) CHOICE: by turns, each member's best for two leaves, and padding
    column_starts: np.ndarray  # (n_members + 1,) int64
    shares_partition: bool  # or else each member divides all the rows, in a copy of its own
    fewest_rows_to_fill_by_rows: int
    fewest_rows_to_keep_histogram: int


class Private(NamedTuple):
    """What each member has for itself. After `grow`, the first four describe the tree."""

    partition: Partition
    leaves: np.ndarray  # (max_leaves,) LEAF
    splits: np.ndarray  # (max_leaves,) CHOICE, in the order made
    split_leaves: np.ndarray  # (max_leaves,) int64: the leaf that each of them divided
    choices: np.ndarray  # (max_leaves,) CHOICE: how each leaf would be split
    waiting: np.ndarray  # (max_leaves,) int64: the leaves that have a choice
    slot_is_free: np.ndarray  # (n_slots,) bool
    candidates: Candidates
    words: np.ndarray  # scratch for `fill`
    keys: np.ndarray  # scratch for `choose`
    level_gains: np.ndarray  # scratch for symmetric trees
    for_partition: PartitionScratch


def new_growth_space(
    bins: Bins, limits: Limits, column_groups: np.ndarray, is_wide: bool, n_members: int
) -> tuple[Shared, list[Private]]:
    shared, n_leaves = _new_shared(bins, limits, is_wide, n_members), limits.max_leaves
    partitions = [new_partition(bins, n_leaves) for _ in range(1 if shared.shares_partition else n_members)]
    return shared, [
        Private(
            partition=partitions[rank % len(partitions)],
            leaves=aligned_zeros(n_leaves, LEAF),
            splits=aligned_zeros(n_leaves, CHOICE),
            split_leaves=aligned_zeros(n_leaves, np.int64),
            choices=aligned_zeros(n_leaves, CHOICE),
            waiting=aligned_zeros(n_leaves, np.int64),
            slot_is_free=aligned_zeros(len(shared.histograms), bool),
            candidates=new_candidates(limits.tree_share, limits.leaf_share, column_groups, n_leaves),
            words=new_words(bins),
            keys=aligned_zeros(256, np.int32),
            level_gains=aligned_zeros(256, np.float32),
            for_partition=new_partition_scratch(bins),
        )
        for rank in range(n_members)
    ]


def _new_shared(bins: Bins, limits: Limits, is_wide: bool, n_members: int) -> Shared:
    sum_type = np.dtype(np.int64 if is_wide else np.int32)
    first_cells, is_sparse = bins.columns["first_cell"], len(bins.row_starts) > 0
    n_rows, n_columns, n_cells = (
        len(bins.by_column) * bins.by_column.shape[2],
        len(first_cells) - 1,
        int(first_cells[-1]),
    )
    n_slots = max(2, min(limits.max_leaves, _HISTOGRAM_BYTES // max(1, 3 * n_cells * sum_type.itemsize)))
    if limits.order == SYMMETRIC:  # a whole level is searched at once
        n_slots = max(2, limits.max_leaves)
    cost = first_cells + 64 * np.arange(n_columns + 1)  # filling costs by the column, and searching by the cell
    n_lanes = int(bins.columns["lane"][:-1].max(initial=0)) + 1
    # A pass over a whole histogram costs about as much as filling it from this many rows.
    break_even = int(n_cells / max(1, len(bins.row_cells) / n_rows if is_sparse else n_lanes))
    may_fill_by_rows = n_members > 1 and (is_sparse or n_lanes < GROUP * n_members)
    return Shared(
        units=aligned_zeros((1 + is_wide, n_rows), np.int64),
        histograms=aligned_zeros((n_slots, 3, n_cells), sum_type),
        partial_histograms=aligned_zeros((2, n_members, 3, n_cells), sum_type),
        offers=aligned_zeros((2, n_members, 8), CHOICE),
        column_starts=np.searchsorted(cost, np.arange(n_members + 1) * cost[-1] // n_members),
        shares_partition=n_rows > _MOST_ROWS_PER_LEAF_TO_COPY * min(limits.max_leaves, 256),
        fewest_rows_to_fill_by_rows=break_even * n_members * (1 if is_sparse else 16)
        if may_fill_by_rows
        else n_rows + 1,
        fewest_rows_to_keep_histogram=2 * break_even if limits.order != DEPTH_FIRST and not is_sparse else 0,
    )
