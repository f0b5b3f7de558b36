"""The kernel that grows one tree, on one thread."""

from typing import Any, NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner, kernel
from keyaki._native.draws import mix, uniform
from keyaki._native.packing import store_chosen
from keyaki._native.scalar import widen
from keyaki._native.team import Member, is_cancelled
from keyaki._native.vector import (
    count_true,
    full,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    store,
    total,
    where,
)
from keyaki.cart.cuts import NO_CUT
from keyaki.cart.node import LANES, ONE_CUT, Node, Planes, Rules, Sample, examine, first_lanes, has_class_planes
from keyaki.cart.search import Choice, Scratch, find_split, make_keys
from keyaki.table.edges import midway
from keyaki.table.ranks import Ranks, read_ranks
from keyaki.trees.ensemble import BY_SET, MISSING_LEFT, MISSING_RIGHT

# A node that is waiting. Once searched, its rows are already divided and the last five fields hold its split.
TASK = np.dtype(
    [(name, np.int64) for name in ("start", "n_rows", "depth", "parent", "n_constant", "n_left", "feature", "kind")]
    + [("threshold", np.float64), ("gain", np.float64)]
)
_UNSEARCHED = np.inf
_FEW_LANES = 8
N_SPLITS, N_LEAVES, N_VALUES, N_SETS = range(4)


class Output(NamedTuple):
    """As in an `Ensemble`, with room for the largest possible tree, but not always for its sets."""

    counts: np.ndarray  # (4,) int64: N_SPLITS, N_LEAVES, N_VALUES, N_SETS
    splits: np.ndarray
    gains: np.ndarray
    leaf_entries: np.ndarray
    leaf_values: np.ndarray
    leaf_weights: np.ndarray
    leaf_draws: np.ndarray  # float64: the target of one of the leaf's rows, drawn by weight
    leaf_slices: np.ndarray  # (max_leaves, 2) int64: start and length in the sample
    set_starts: np.ndarray
    set_bytes: np.ndarray


@inlined
def _divide(values: np.ndarray, keys: np.ndarray, n_rows: int, key: int, spare: np.ndarray) -> int:
    """Move to the front the values whose key is at most `key`, keeping both sides in order. Returns their number."""
    n_left = n_right = 0
    beyond = load(values, n_rows, _FEW_LANES)  # whole vectors are written, so the next node's values are put back
    for i in range(0, n_rows, _FEW_LANES):
        some, their_keys = load(values, i, _FEW_LANES), load(keys, i, _FEW_LANES)
        is_row = lane_numbers(their_keys) < n_rows - i
        is_left, is_right = (their_keys <= key) & is_row, (their_keys > key) & is_row
        n_left += store_chosen(values, n_left, some, is_left)
        n_right += store_chosen(spare, n_right, some, is_right)
    for i in range(0, n_right, _FEW_LANES):
        store(values, n_left + i, load(spare, i, _FEW_LANES))
    store(values, n_rows, beyond)
    return n_left


@inner
def _store_set(n_levels: int, ranks: np.ndarray, keys: np.ndarray, key: int, default_right: bool, out: Output) -> int:
    """Returns the new set's number, or -1 if there is no room."""
    number = out.counts[N_SETS]
    start = out.set_starts[number]
    bits = out.set_bytes[start : start + n_levels // 8 + 1]
    if len(bits) <= n_levels // 8:
        return -1
    bits[:] = 255 if default_right else 0
    for i, rank in enumerate(ranks):
        bits[rank >> 3] = bits[rank >> 3] & ~(1 << (rank & 7)) | ((keys[i] > key) << (rank & 7))
    out.counts[N_SETS], out.set_starts[number + 1] = number + 1, start + len(bits)
    return number


@inlined
def _describe(table: Ranks, choice: Choice, node: Node, rules: Rules, scratch: Scratch, task: Any, out: Output) -> None:
    """Put the split in `task`, in terms of values. Those that the node has not seen go with the heavier side."""
    below, above, n_missing = full(LANES, 0, np.int32), full(LANES, NO_CUT, np.int32), 0
    left_weights = full(LANES, 0.0, np.float64)
    for i in range(0, node.n_rows, LANES):
        is_row, ranks, keys = first_lanes(node.n_rows - i), load(scratch.ranks, i, LANES), load(scratch.keys, i, LANES)
        below = maximum(below, where(is_row & (keys <= choice.key), ranks, 0))
        above = minimum(above, where(is_row & (keys > choice.key) & (ranks > 0), ranks, NO_CUT))
        left_weights += where(keys <= choice.key, load(scratch.planes.amounts, (0, i), LANES), 0.0)
        n_missing += count_true(is_row & (ranks == 0))
    column, right_is_heavier = table.columns[choice.feature], 2 * total(left_weights) <= node.weight
    task.feature, task.gain = choice.feature, max(choice.gain, 0.0)
    if column.n_levels:
        ranks = scratch.ranks[: node.n_rows]
        task.kind, task.threshold = (
            BY_SET,
            _store_set(column.n_levels, ranks, scratch.keys, choice.key, right_is_heavier, out),
        )
        return
    low, high = widen(largest(below)), widen(smallest(above))
    task.kind = MISSING_RIGHT if (choice.order == 0 if n_missing else right_is_heavier) else MISSING_LEFT
    if high == NO_CUT:
        task.threshold = np.inf
    else:
        if rules.most_cuts == ONE_CUT:  # a random cut stays where it fell
            low, high = choice.key, choice.key + 1
        task.threshold = midway(table.values[column.first_value + low], table.values[column.first_value + high])


@inlined
def _search(
    table: Ranks, sample: Sample, node: Node, seed: int, rules: Rules, scratch: Scratch, task: Any, out: Output
) -> bool:
    """Find the node's split and divide its rows. False if it has none."""
    n_known = 0 if rules.best_first else task.n_constant  # out of depth-first order, others reshuffle the features
    choice, task.n_constant = find_split(table, sample, node, n_known, seed, rules, scratch)
    if choice.feature < 0 or choice.gain < rules.least_gain * (1 - 1e-12) - 1e-12 * node.impurity:
        return False
    read_ranks(table, choice.feature, sample.rows[node.start : node.start + node.n_rows], scratch.ranks)
    make_keys(table, choice.feature, choice.order, mix(seed, ~choice.feature), node, rules, scratch)
    _describe(table, choice, node, rules, scratch, task, out)
    task.n_left = _divide(sample.rows[node.start :], scratch.keys, node.n_rows, choice.key, scratch.cuts.cells)
    for values in sample.weights, sample.targets:
        _divide(values[node.start :], scratch.keys, node.n_rows, choice.key, scratch.planes.amounts[1])
    return True


@inlined
def _add_leaf(sample: Sample, node: Node, seed: int, rules: Rules, planes: Planes, out: Output) -> int:
    leaf, entry = out.counts[N_LEAVES], out.counts[N_VALUES]
    out.counts[N_LEAVES], out.leaf_weights[leaf] = leaf + 1, node.weight
    out.leaf_slices[leaf, 0], out.leaf_slices[leaf, 1] = node.start, node.n_rows
    if rules.n_classes and node.is_pure:
        out.leaf_entries[leaf] = ~int(node.mean)
        return leaf
    out.leaf_entries[leaf], out.counts[N_VALUES] = entry, entry + 1
    if has_class_planes(rules):
        out.leaf_values[entry, :] = 0.0
        for plane in range(1, node.n_planes):
            out.leaf_values[entry, planes.class_of_plane[plane]] = planes.totals[plane] / node.weight
    elif rules.n_classes:
        out.leaf_values[entry, 0], out.leaf_values[entry, 1] = 1 - node.mean, node.mean
    else:
        drawn, remaining = node.start, uniform(seed, 0) * node.weight
        while drawn + 1 < node.start + node.n_rows and remaining >= sample.weights[drawn]:
            drawn, remaining = drawn + 1, remaining - sample.weights[drawn]
        out.leaf_values[entry, 0], out.leaf_draws[leaf] = node.mean, sample.targets[drawn]
    return leaf


@inlined
def _link(parent: int, child: int, splits: np.ndarray) -> None:
    """`parent` is twice a split's number, plus one for its right side; -1 for the root."""
    if parent >= 0 and parent & 1:
        splits[parent >> 1].right = child
    elif parent >= 0:
        splits[parent >> 1].left = child


@inlined
def _set_task(task: Any, start: int, n_rows: int, depth: int, parent: int, n_constant: int) -> None:
    task.start, task.n_rows, task.depth, task.parent, task.n_constant = start, n_rows, depth, parent, n_constant
    task.gain = _UNSEARCHED


@inlined
def _add_split(task: Any, right_task: Any, left_task: Any, out: Output) -> None:
    """Record a searched task's split and queue its children. `right_task` may be `task` itself."""
    number = out.counts[N_SPLITS]
    split, out.gains[number], out.counts[N_SPLITS] = out.splits[number], task.gain, number + 1
    split.feature, split.kind, split.threshold = task.feature, task.kind, task.threshold
    _link(task.parent, number, out.splits)
    start, n_left, depth = task.start, task.n_left, task.depth + 1
    _set_task(left_task, start, n_left, depth, 2 * number, task.n_constant)
    _set_task(right_task, start + n_left, task.n_rows - n_left, depth, 2 * number + 1, task.n_constant)


@kernel
def grow(
    member: Member,
    table: Ranks,
    sample: Sample,
    n_rows: int,
    seed: int,
    rules: Rules,
    scratch: Scratch,
    tasks: np.ndarray,
    out: Output,
) -> bool:
    """Grow a tree on the first `n_rows` of `sample`. False if cancelled, or if `out` has no room for its sets."""
    out.counts[:] = 0
    _set_task(tasks[0], 0, n_rows, 0, -1, 0)
    n_tasks = 1
    while n_tasks and not is_cancelled(member):
        place = n_tasks - 1
        for other in range(n_tasks if rules.best_first else 0):
            place = other if tasks[other].gain > tasks[place].gain else place
        task, is_full = tasks[place], out.counts[N_SPLITS] + 1 >= rules.max_leaves
        if task.gain != _UNSEARCHED and not is_full:
            _add_split(task, task, tasks[n_tasks], out)
            n_tasks += 1
            continue
        node, node_seed = examine(sample, task.start, task.n_rows, rules, scratch.planes), mix(seed, task.parent)
        may_split = task.depth < rules.max_depth and node.n_rows >= rules.least_rows_to_split
        if (
            may_split
            and not is_full
            and not node.is_pure
            and _search(table, sample, node, node_seed, rules, scratch, task, out)
        ):
            if task.kind == BY_SET and task.threshold < 0:
                return False
            continue
        _link(task.parent, ~_add_leaf(sample, node, node_seed, rules, scratch.planes, out), out.splits)
        n_tasks -= 1
        tasks[place] = tasks[n_tasks]
    return n_tasks == 0
