"""Growing one tree with a team of threads.

Every member runs `grow`. Each partitions its own chunks of rows and searches its own range of columns,
and all keep the same list of leaves, so they need to meet only twice for a split:

    partition ─ fill ─┤meet├─ reduce ─ subtract ─ choose ─┤meet├     a large leaf: fill by rows
    partition ─┤meet├─ fill ─────────  subtract ─ choose ─┤meet├     a small leaf: fill by columns

On a small table each member partitions all the rows for itself, which spares a small leaf its first meeting.
Only the smaller child is filled. When leaf `l` becomes split `s`, its left child keeps the number `l`
and its right child is leaf `s + 1`.
"""

from typing import Any

import numpy as np

from keyaki._native.compile import inlined, inner
from keyaki._native.draws import mix
from keyaki._native.team import Member, meet
from keyaki.table.bins import Bins
from keyaki.trees.candidates import draw_for_leaf, draw_for_tree, narrow
from keyaki.trees.histogram import add_zeros, fill, reduce, subtract
from keyaki.trees.partition import split_leaf
from keyaki.trees.split import Node, Rules, choose, to_node
from keyaki.trees.units import Sums
from keyaki.trees.workspace import DEPTH_FIRST, LEVEL_FIRST, Limits, Private, Shared

_NO_SLOT = -1


@inlined
def own_chunks(member: Member, n_chunks: int) -> range:
    """Dealt in turn, so that the members get like shares of a leaf even in a sorted table."""
    return range(member.rank, n_chunks, member.n_members)


@inlined
def chunks_to_divide(member: Member, shared: Shared, own: Private) -> range:
    n_chunks = len(own.partition.rows)
    return own_chunks(member, n_chunks) if shared.shares_partition else range(n_chunks)


@inlined
def own_columns(member: Member, shared: Shared) -> range:
    return range(shared.column_starts[member.rank], shared.column_starts[member.rank + 1])


@inlined
def _sums(leaves: np.ndarray, leaf: int) -> Sums:
    return Sums(leaves[leaf].gradient, leaves[leaf].curvature, leaves[leaf].n_rows)


@inlined
def node(leaves: np.ndarray, leaf: int, rules: Rules) -> Node:
    return to_node(_sums(leaves, leaf), leaves[leaf].lowest, leaves[leaf].highest, rules)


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


@inlined
def fills_by_rows(leaf: int, shared: Shared, own: Private) -> bool:
    return own.leaves[leaf].n_rows >= shared.fewest_rows_to_fill_by_rows


@inlined
def build_histogram(member: Member, bins: Bins, leaf: int, side: int, shared: Shared, own: Private) -> bool:
    """Put this member's columns of a leaf's histogram in its slot. False if the job was cancelled.

    Two leaves that are filled by rows with no other meeting between them must differ in `side`, 0 or 1.
    """
    n_chunks, n_columns, columns = len(own.partition.rows), len(bins.columns) - 1, own_columns(member, shared)
    by_rows, slot = fills_by_rows(leaf, shared, own), own.leaves[leaf].slot
    fill(
        bins,
        shared.units,
        own.partition,
        leaf,
        own_chunks(member, n_chunks) if by_rows else range(n_chunks),
        range(n_columns) if by_rows else columns,
        own.words,
        shared.partial_histograms[side, member.rank] if by_rows else shared.histograms[slot],
    )
    if by_rows:
        if not meet(member):
            return False
        reduce(bins, shared.partial_histograms[side], columns, shared.histograms[slot])
    if len(bins.row_starts) or bins.is_bundled:
        add_zeros(bins, _sums(own.leaves, leaf), columns, shared.histograms[slot])
    return True


@inlined
def _can_split(leaves: np.ndarray, leaf: int, limits: Limits, rules: Rules) -> bool:
    return leaves[leaf].depth < limits.max_depth and leaves[leaf].n_rows >= 2 * rules.least_rows


@inlined
def _accept_offers(offers: np.ndarray, leaf: int, n_waiting: int, shared: Shared, own: Private) -> int:
    """Queue `leaf` with the best of the members' offers, if there is one. Returns the queue's length."""
    winner = 0
    for rank in range(1, len(offers)):
        if offers[rank].gain > offers[winner].gain:
            winner = rank
    has_offer = offers[winner].gain > 0
    if not has_offer or own.leaves[leaf].n_rows < shared.fewest_rows_to_keep_histogram:
        own.slot_is_free[own.leaves[leaf].slot], own.leaves[leaf].slot = True, _NO_SLOT
    own.choices[leaf], own.waiting[n_waiting] = offers[winner], leaf
    return n_waiting + has_offer


@inner
def pop_leaf(waiting: np.ndarray, leaves: np.ndarray, choices: np.ndarray, order: int) -> int:
    """The next leaf to split. The last of `waiting` moves to its place."""
    place = len(waiting) - 1
    for other in range(0 if order == DEPTH_FIRST else len(waiting)):
        lead = leaves[waiting[place]].depth - leaves[waiting[other]].depth if order == LEVEL_FIRST else 0
        if lead > 0 or (lead == 0 and choices[waiting[other]].gain > choices[waiting[place]].gain):
            place = other
    leaf, waiting[place] = waiting[place], waiting[-1]
    return leaf


@inlined
def record_split(bins: Bins, leaf: int, new_leaf: int, rules: Rules, own: Private) -> None:
    """Divide a leaf's sums as its choice says."""
    split, left, right = own.choices[leaf], own.leaves[leaf], own.leaves[new_leaf]
    own.splits[new_leaf - 1], own.split_leaves[new_leaf - 1] = split, leaf
    right.gradient, left.gradient = left.gradient - split.left_gradient, split.left_gradient
    right.curvature, left.curvature = left.curvature - split.left_curvature, split.left_curvature
    right.n_rows, left.n_rows = left.n_rows - split.left_rows, split.left_rows
    right.depth = left.depth = left.depth + 1
    narrow(split.column, leaf, new_leaf, own.candidates)
    right.lowest, right.highest = left.lowest, left.highest
    direction = bins.columns[split.column].direction
    middle = (node(own.leaves, leaf, rules).value + node(own.leaves, new_leaf, rules).value) / 2
    if direction > 0:  # no later value may cross the midpoint of these two
        left.highest = right.lowest = middle
    elif direction < 0:
        left.lowest = right.highest = middle


@inlined
def plant_root(root: Sums, seed: int, own: Private) -> None:
    leaf = own.leaves[0]
    leaf.gradient, leaf.curvature, leaf.n_rows = root
    leaf.depth, leaf.slot, leaf.lowest, leaf.highest = 0, 0, -np.inf, np.inf
    draw_for_tree(~seed, own.candidates)


@inlined
def choose_for(
    bins: Bins,
    histogram: np.ndarray,
    columns: range,
    leaf: int,
    newest: int,
    limits: Limits,
    rules: Rules,
    seed: int,
    own: Private,
    offer: Any,
) -> None:
    """Put in `offer` a leaf's best split on those `columns` that are drawn for it. `newest` is the tree's last leaf."""
    leaf_seed = mix(mix(seed, newest), leaf)
    draw_for_leaf(leaf_seed, leaf, own.candidates)
    searched, whole = (
        columns if _can_split(own.leaves, leaf, limits, rules) else range(0),
        node(own.leaves, leaf, rules),
    )
    choose(bins, histogram, searched, own.candidates.skipped, whole, rules, ~leaf_seed, own.keys, offer)


@inlined
def _search(
    member: Member,
    bins: Bins,
    pair: tuple[int, int],
    parent_slot: int,
    n_waiting: int,
    limits: Limits,
    rules: Rules,
    seed: int,
    turn: int,
    shared: Shared,
    own: Private,
) -> int:
    """Find the best splits of two new leaves, the smaller first, and queue them. The root pairs with itself.

    Returns the new length of the queue, or -1 if the job was cancelled.
    """
    leaves, histograms, columns = own.leaves, shared.histograms, own_columns(member, shared)
    n_new = 1 + (pair[0] != pair[1])
    offers = shared.offers[turn % 2]  # a slower member may still be reading the last turn's
    for side in range(n_new):
        leaf = pair[side]
        if side == 1 and parent_slot != _NO_SLOT:
            leaves[leaf].slot = parent_slot
            subtract(bins, histograms[leaves[pair[0]].slot], columns, histograms[parent_slot])
        else:
            leaves[leaf].slot = _take_slot(leaves, own.choices, own.waiting[:n_waiting], own.slot_is_free)
            needs_all_rows = side == 0 and shared.shares_partition and not fills_by_rows(leaf, shared, own)
            if (needs_all_rows and not meet(member)) or not build_histogram(member, bins, leaf, side, shared, own):
                return -1
        histogram, newest = histograms[leaves[leaf].slot], max(pair[0], pair[1])
        choose_for(bins, histogram, columns, leaf, newest, limits, rules, seed, own, offers[member.rank, side])
    if not meet(member):
        return -1
    for side in range(n_new):
        n_waiting = _accept_offers(offers[:, side], pair[side], n_waiting, shared, own)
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
    leaves, chunks = own.leaves, chunks_to_divide(member, shared, own)
    plant_root(root, seed, own)
    own.slot_is_free[:] = True
    n_leaves, n_waiting, n_searches, pair, parent_slot = 1, 0, 0, (0, 0), _NO_SLOT
    while n_leaves < limits.max_leaves:
        if _can_split(leaves, pair[1], limits, rules):
            n_searches += 1
            n_waiting = _search(
                member, bins, pair, parent_slot, n_waiting, limits, rules, seed, n_searches, shared, own
            )
        elif parent_slot != _NO_SLOT:
            own.slot_is_free[parent_slot] = True
        if n_waiting <= 0:
            return 0 if n_waiting < 0 else n_leaves
        leaf = pop_leaf(own.waiting[:n_waiting], leaves, own.choices, limits.order)
        record_split(bins, leaf, n_leaves, rules, own)
        split_leaf(bins, own.choices[leaf], leaf, n_leaves, chunks, own.partition, own.for_partition)
        pair = (leaf, n_leaves) if leaves[leaf].n_rows <= leaves[n_leaves].n_rows else (n_leaves, leaf)
        parent_slot, n_leaves, n_waiting = leaves[leaf].slot, n_leaves + 1, n_waiting - 1
    return n_leaves
