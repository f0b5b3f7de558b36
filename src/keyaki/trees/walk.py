"""Predicting by walking rows down the trees, which serves any ensemble.

`values` is (n_rows, n_features) floats, and `raw` is (n_outputs, n_rows or more).
"""

from typing import Any, NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner, kernel
from keyaki._native.memory import aligned_zeros
from keyaki._native.packing import store_chosen
from keyaki._native.scalar import pick
from keyaki._native.vector import full, lane_numbers, load, store, to_bits
from keyaki.trees.ensemble import BY_SET, MISSING_RIGHT, Ensemble

_ROWS_IN_STEP, _LANES = 256, 8


class Walkers(NamedTuple):
    """Scratch for the rows that are going down a tree in step. All uint32."""

    rows: np.ndarray
    nodes: np.ndarray
    children: np.ndarray


def new_walkers() -> Walkers:
    return Walkers(*aligned_zeros((3, _ROWS_IN_STEP + 2 * _LANES), np.uint32))


@inlined
def goes_right(ensemble: Ensemble, split: Any, value: float) -> bool:
    if split.kind != BY_SET:
        return (value > split.threshold) | ((value != value) & (split.kind == MISSING_RIGHT))
    start, stop = ensemble.set_starts[int(split.threshold)], ensemble.set_starts[int(split.threshold) + 1]
    bit = int(value) + 1 if 0 <= value < 8 * (stop - start) - 1 else 0
    return (ensemble.set_bytes[start + (bit >> 3)] >> (bit & 7)) & 1 == 1


@inlined
def add_leaf(ensemble: Ensemble, leaf: int, share: float, output: int, row: int, raw: np.ndarray) -> None:
    """Add a share of a leaf's values to a row's scores. `leaf` counts over all the trees."""
    entry = np.int64(ensemble.leaf_entries[leaf]) if len(ensemble.leaf_entries) else leaf
    if entry < 0:
        raw[output + ~entry, row] += share
    else:
        for part in range(ensemble.leaf_values.shape[1]):
            raw[output + part, row] += share * ensemble.leaf_values[entry, part]


@kernel
def walk_few(ensemble: Ensemble, values: np.ndarray, raw: np.ndarray) -> None:
    """One row after another."""
    for output, score in enumerate(ensemble.baseline):
        raw[output, :] = score
    for tree, output in enumerate(ensemble.tree_outputs):
        start = ensemble.tree_starts[tree]
        splits = ensemble.splits[start : ensemble.tree_starts[tree + 1]]
        for row in range(len(values)):
            node = 0 if len(splits) else ~0
            while node >= 0:
                split = splits[node]
                node = split.right if goes_right(ensemble, split, values[row, split.feature]) else split.left
            add_leaf(ensemble, start + tree + ~node, 1.0, output, row, raw)


@inlined
def _step_down(
    ensemble: Ensemble, splits: np.ndarray, values: np.ndarray, n_walking: int, walkers: Walkers, reached: np.ndarray
) -> None:
    for i in range(np.uint64(n_walking)):
        row, split = walkers.rows[i], splits[walkers.nodes[i]]
        value, left, right = values[row, np.uint32(split.feature)], split.left, split.right
        walkers.children[i] = reached[row] = pick(goes_right(ensemble, split, value), right, left)


@inlined
def _step_down_plainly(
    splits: np.ndarray, values: np.ndarray, n_walking: int, walkers: Walkers, reached: np.ndarray
) -> bool:
    """For trees without sets. False if a value may have been missing, and the step must be taken with more care."""
    checksum = 0.0
    for i in range(np.uint64(n_walking)):
        row, split = walkers.rows[i], splits[walkers.nodes[i]]
        value, left, right = values[row, np.uint32(split.feature)], split.left, split.right
        walkers.children[i] = reached[row] = pick(value > split.threshold, right, left)
        checksum += value
    return checksum == checksum


@inlined
def _move_on(n_walking: int, walkers: Walkers) -> int:
    """Keep the rows that have not reached a leaf, at their new nodes. Returns how many they are."""
    n_kept = 0
    store(walkers.children, n_walking, full(_LANES, ~0, np.int32))
    for i in range(0, n_walking, _LANES):
        children = load(walkers.children, i, _LANES)
        is_kept = to_bits(children < 2**31)
        store_chosen(walkers.rows, n_kept, load(walkers.rows, i, _LANES), is_kept)
        n_kept += store_chosen(walkers.nodes, n_kept, children, is_kept)
    return n_kept


@inner
def _descend(
    ensemble: Ensemble, tree: int, values: np.ndarray, is_plain: bool, walkers: Walkers, reached: np.ndarray
) -> bool:
    """Set `reached` to each row's `~leaf`. Rows go down in step, so none waits for another's memory or branches.

    Returns whether the walk is still plain.
    """
    splits = ensemble.splits[ensemble.tree_starts[tree] : ensemble.tree_starts[tree + 1]]
    if not len(splits):
        reached[:] = ~0
        return is_plain
    zeros = full(_LANES, 0, np.int32)
    for first in range(0, len(values), _ROWS_IN_STEP):
        n_walking = min(_ROWS_IN_STEP, len(values) - first)
        for i in range(0, n_walking, _LANES):
            store(walkers.rows, i, lane_numbers(zeros) + (first + i))
            store(walkers.nodes, i, zeros)
        while n_walking:
            is_plain = is_plain and _step_down_plainly(splits, values, n_walking, walkers, reached)
            if not is_plain:
                _step_down(ensemble, splits, values, n_walking, walkers, reached)
            n_walking = _move_on(n_walking, walkers)
    return is_plain


@kernel
def walk_many(ensemble: Ensemble, values: np.ndarray, walkers: Walkers, nodes: np.ndarray, raw: np.ndarray) -> None:
    """nodes: (1, n_rows) int32 scratch; or (n_trees, n_rows), to be left with each row's `~leaf` in each tree."""
    for output, score in enumerate(ensemble.baseline):
        raw[output, :] = score
    is_plain = not len(ensemble.set_bytes)
    for tree, output in enumerate(ensemble.tree_outputs):
        reached, first_leaf = nodes[min(tree, len(nodes) - 1)], ensemble.tree_starts[tree] + tree
        is_plain = _descend(ensemble, tree, values, is_plain, walkers, reached)
        for row in range(len(values)):
            add_leaf(ensemble, first_leaf + ~reached[row], 1.0, output, row, raw)


@kernel
def walk_shared(
    ensemble: Ensemble, weights: np.ndarray, values: np.ndarray, waiting: np.ndarray, raw: np.ndarray
) -> None:
    """One tree, in which a row that lacks a split's value goes down both sides, in proportion to their `weights`.

    An infinite threshold asks whether the value is missing, so it shares nothing. weights: (n_nodes,), by node.
    waiting: (n_leaves, 2) float64 scratch, for nodes and the row's shares in them.
    """
    raw[:] = 0.0
    for row in range(len(values)):
        waiting[0, 0], waiting[0, 1], n_waiting = 0 if len(ensemble.splits) else ~0, 1.0, 1
        while n_waiting:
            n_waiting -= 1
            node, share = int(waiting[n_waiting, 0]), waiting[n_waiting, 1]
            while node >= 0:
                split, value = ensemble.splits[node], values[row, ensemble.splits[node].feature]
                if np.isnan(value) and split.threshold < np.inf:
                    waiting[n_waiting, 0], waiting[n_waiting, 1] = (
                        split.right,
                        share * weights[split.right] / weights[node],
                    )
                    node, share, n_waiting = split.left, share * weights[split.left] / weights[node], n_waiting + 1
                else:
                    node = split.right if goes_right(ensemble, split, value) else split.left
            add_leaf(ensemble, ~node, share, 0, row, raw)
