"""Growing one tree with a team of threads.

Every member runs `grow`. Each partitions its own chunks of rows and searches its own range of columns,
and all keep the same list of leaves, so they need to meet only twice for a split:

    partition ─ fill ─┤meet├─ reduce ─ subtract ─ choose ─┤meet├     a large leaf: fill by rows
    partition ─┤meet├─ fill ─────────  subtract ─ choose ─┤meet├     a small leaf: fill by columns

Only the smaller child is filled. When leaf `l` becomes split `s`, its left child keeps the number `l`
and its right child is leaf `s + 1`.
"""

from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner
from keyaki._native.draws import mix
from keyaki._native.memory import aligned_zeros
from keyaki._native.team import Member, meet
from keyaki.table.bins import GROUP, Bins
from keyaki.trees.histogram import add_zeros, fill, new_words, reduce, subtract
from keyaki.trees.partition import (
    Partition,
    PartitionScratch,
    new_partition,
    new_partition_scratch,
    split_leaf,
)
from keyaki.trees.split import CHOICE, Rules, SplitScratch, choose, new_split_scratch
from keyaki.trees.units import Sums

LEAF = np.dtype([(name, np.int64) for name in ("gradient", "curvature", "n_rows", "depth", "slot")])
_NO_SLOT = -1
_HISTOGRAM_BYTES = 2**29  # past this, the least promising leaves give theirs up and refill them if needed
_FEWEST_ROWS_TO_FILL_BY_ROWS = 4096  # for each member


class Limits(NamedTuple):
    max_leaves: int
    max_depth: int
    best_first: bool  # False if `max_leaves` cannot be reached: order is then free, and depth first is quicker
    n_candidates: int  # columns drawn for each leaf


class Shared(NamedTuple):
    """What the team works on together."""

    units: np.ndarray  # (1 or 2, n_rows) int64
    partition: Partition
    histograms: np.ndarray  # (n_slots, 3, n_cells)
    partial_histograms: np.ndarray  # (n_members, 3, n_cells)
    offers: np.ndarray  # (n_members, 4) CHOICE: each member's best for two leaves, and padding
    column_starts: np.ndarray  # (n_members + 1,) int64


class Private(NamedTuple):
    """What each member has for itself. After `grow`, the first three describe the tree."""

    leaves: np.ndarray  # (max_leaves,) LEAF
    splits: np.ndarray  # (max_leaves,) CHOICE, in the order made
    split_leaves: np.ndarray  # (max_leaves,) int64: the leaf that each of them divided
    choices: np.ndarray  # (max_leaves,) CHOICE: how each leaf would be split
    waiting: np.ndarray  # (max_leaves,) int64: the leaves that have a choice
    slot_is_free: np.ndarray  # (n_slots,) bool
    allowed: np.ndarray  # (n_columns,) bool
    words: np.ndarray
    for_partition: PartitionScratch
    for_split: SplitScratch


def new_workspace(bins: Bins, limits: Limits, is_wide: bool, n_members: int) -> tuple[Shared, list[Private]]:
    sum_type = np.int64 if is_wide else np.int32
    first_cells, n_leaves = bins.columns["first_cell"], limits.max_leaves
    n_cells = int(first_cells[-1])
    n_slots = max(2, min(n_leaves, _HISTOGRAM_BYTES // max(1, 3 * n_cells * np.dtype(sum_type).itemsize)))
    partition = new_partition(bins, n_leaves)
    # Filling costs the same for any column; searching costs by the cell.
    cost = first_cells + 64 * np.arange(len(first_cells))
    shared = Shared(
        aligned_zeros((1 + is_wide, partition.rows.size), np.int64),
        partition,
        aligned_zeros((n_slots, 3, n_cells), sum_type),
        aligned_zeros((n_members, 3, n_cells), sum_type),
        np.zeros((n_members, 4), CHOICE),
        np.searchsorted(cost, np.arange(n_members + 1) * cost[-1] // n_members),
    )
    private = [
        Private(
            leaves=np.zeros(n_leaves, LEAF),
            splits=np.zeros(n_leaves, CHOICE),
            split_leaves=np.zeros(n_leaves, np.int64),
            choices=np.zeros(n_leaves, CHOICE),
            waiting=np.zeros(n_leaves, np.int64),
            slot_is_free=np.zeros(n_slots, bool),
            allowed=np.ones(len(first_cells) - 1, bool),
            words=new_words(),
            for_partition=new_partition_scratch(bins),
            for_split=new_split_scratch(sum_type),
        )
        for _ in range(n_members)
    ]
    return shared, private


@inlined
def own_chunks(member: Member, n_chunks: int) -> range:
    """Dealt in turn, so that the members get like shares of a leaf even in a sorted table."""
    return range(member.rank, n_chunks, member.n_members)


@inlined
def _own_columns(member: Member, shared: Shared) -> range:
    return range(shared.column_starts[member.rank], shared.column_starts[member.rank + 1])


@inlined
def _sums(leaves: np.ndarray, leaf: int) -> Sums:
    return Sums(leaves[leaf].gradient, leaves[leaf].curvature, leaves[leaf].n_rows)


@inner
def _draw_columns(seed: int, n_candidates: int, allowed: np.ndarray) -> None:
    """Allow a random `n_candidates` of the columns (Floyd's algorithm)."""
    if n_candidates < len(allowed):
        allowed[:] = False
        for last in range(len(allowed) - n_candidates, len(allowed)):
            column = mix(seed, last) % (last + 1)
            allowed[last if allowed[column] else column] = True


@inner
def _take_slot(leaves: np.ndarray, choices: np.ndarray, waiting: np.ndarray, slot_is_free: np.ndarray) -> int:
    """A place for a histogram: a free one, or else that of the waiting leaf with the least to gain."""
    for slot in range(len(slot_is_free)):
        if slot_is_free[slot]:
            slot_is_free[slot] = False
            return slot
    loser = -1
    for leaf in waiting:
        if leaves[leaf].slot != _NO_SLOT and (loser < 0 or choices[leaf].gain < choices[loser].gain):
            loser = leaf
    slot, leaves[loser].slot = leaves[loser].slot, _NO_SLOT
    return slot


@inner
def _build_histogram(member: Member, bins: Bins, leaf: int, n_waiting: int, shared: Shared, own: Private) -> bool:
    """Give `leaf` a histogram of this member's columns. False if the job was cancelled."""
    slot = own.leaves[leaf].slot = _take_slot(own.leaves, own.choices, own.waiting[:n_waiting], own.slot_is_free)
    n_chunks, n_columns, is_sparse = len(shared.partition.rows), len(own.allowed), len(bins.row_starts) > 0
    columns = _own_columns(member, shared)
    is_large = own.leaves[leaf].n_rows >= _FEWEST_ROWS_TO_FILL_BY_ROWS * member.n_members
    by_rows = member.n_members > 1 and (is_sparse or (is_large and n_columns < GROUP * member.n_members))
    if not by_rows and not meet(member):
        return False
    fill(
        bins,
        shared.units,
        shared.partition,
        leaf,
        own_chunks(member, n_chunks) if by_rows else range(n_chunks),
        range(n_columns) if by_rows else columns,
        own.words,
        shared.partial_histograms[member.rank] if by_rows else shared.histograms[slot],
    )
    if by_rows:
        if not meet(member):
            return False
        reduce(bins, shared.partial_histograms, columns, shared.histograms[slot])
    if is_sparse:
        add_zeros(bins, _sums(own.leaves, leaf), columns, shared.histograms[slot])
    return True


@inlined
def _can_split(leaves: np.ndarray, leaf: int, limits: Limits, rules: Rules) -> bool:
    return leaves[leaf].depth < limits.max_depth and leaves[leaf].n_rows >= 2 * rules.least_rows


@inner
def _accept_offers(offers: np.ndarray, side: int, leaf: int, n_waiting: int, own: Private) -> int:
    """Queue `leaf` with the best of the members' offers, or free its histogram. Returns the queue's length."""
    winner = 0
    for rank in range(1, len(offers)):
        if offers[rank, side].gain > offers[winner, side].gain:
            winner = rank
    if offers[winner, side].gain == 0:
        own.slot_is_free[own.leaves[leaf].slot] = True
        return n_waiting
    own.choices[leaf], own.waiting[n_waiting] = offers[winner, side], leaf
    return n_waiting + 1


@inner
def _pop_leaf(waiting: np.ndarray, choices: np.ndarray, best_first: bool) -> int:
    """The next leaf to split. The last of `waiting` moves to its place."""
    place = len(waiting) - 1
    for other in range(len(waiting) if best_first else 0):
        if choices[waiting[other]].gain > choices[waiting[place]].gain:
            place = other
    leaf, waiting[place] = waiting[place], waiting[-1]
    return leaf


@inner
def _record_split(leaf: int, new_leaf: int, own: Private) -> None:
    split, left, right = own.choices[leaf], own.leaves[leaf], own.leaves[new_leaf]
    own.splits[new_leaf - 1], own.split_leaves[new_leaf - 1] = split, leaf
    right.gradient, left.gradient = left.gradient - split.left_gradient, split.left_gradient
    right.curvature, left.curvature = left.curvature - split.left_curvature, split.left_curvature
    right.n_rows, left.n_rows = left.n_rows - split.left_rows, split.left_rows
    right.depth = left.depth = left.depth + 1


@inner
def _search(
    member: Member,
    bins: Bins,
    pair: tuple[int, int],
    parent_slot: int,
    n_waiting: int,
    limits: Limits,
    rules: Rules,
    seed: int,
    shared: Shared,
    own: Private,
) -> int:
    """Find the best splits of two new leaves, the smaller first, and queue them. The root pairs with itself.

    Returns the new length of the queue, or -1 if the job was cancelled.
    """
    leaves, histograms, columns = own.leaves, shared.histograms, _own_columns(member, shared)
    n_new = 1 + (pair[0] != pair[1])
    for side in range(n_new):
        leaf = pair[side]
        if side == 1 and parent_slot != _NO_SLOT:
            leaves[leaf].slot = parent_slot
            subtract(bins, histograms[leaves[pair[0]].slot], columns, histograms[parent_slot])
        # Before filling a second time, wait for the others to finish reading this member's partial histogram.
        elif (side == 1 and not meet(member)) or not _build_histogram(member, bins, leaf, n_waiting, shared, own):
            return -1
        _draw_columns(mix(seed, leaf), limits.n_candidates, own.allowed)
        searched = columns if _can_split(leaves, leaf, limits, rules) else range(0)
        histogram, offer = histograms[leaves[leaf].slot], shared.offers[member.rank, side]
        choose(bins, histogram, searched, own.allowed, _sums(leaves, leaf), rules, own.for_split, offer)
    if not meet(member):
        return -1
    for side in range(n_new):
        n_waiting = _accept_offers(shared.offers, side, pair[side], n_waiting, own)
    return n_waiting


@inner
def grow(
    member: Member,
    bins: Bins,
    root: Sums,
    limits: Limits,
    rules: Rules,
    seed: int,
    shared: Shared,
    own: Private,
) -> int:
    """Grow a tree on the rows of leaf 0. Returns its number of leaves, or 0 if the job was cancelled."""
    leaves, chunks = own.leaves, own_chunks(member, len(shared.partition.rows))
    leaves[0].gradient, leaves[0].curvature, leaves[0].n_rows = root
    leaves[0].depth = 0
    own.slot_is_free[:] = True
    n_leaves, n_waiting, pair, parent_slot = 1, 0, (0, 0), _NO_SLOT
    while n_leaves < limits.max_leaves:
        if _can_split(leaves, pair[1], limits, rules):
            n_waiting = _search(
                member, bins, pair, parent_slot, n_waiting, limits, rules, mix(seed, n_leaves), shared, own
            )
        elif parent_slot != _NO_SLOT:
            own.slot_is_free[parent_slot] = True
        if n_waiting <= 0:
            return 0 if n_waiting < 0 else n_leaves
        leaf = _pop_leaf(own.waiting[:n_waiting], own.choices, limits.best_first)
        _record_split(leaf, n_leaves, own)
        split_leaf(bins, own.choices[leaf], leaf, n_leaves, chunks, shared.partition, own.for_partition)
        pair = (leaf, n_leaves) if leaves[leaf].n_rows <= leaves[n_leaves].n_rows else (n_leaves, leaf)
        parent_slot, n_leaves, n_waiting = leaves[leaf].slot, n_leaves + 1, n_waiting - 1
    return n_leaves
