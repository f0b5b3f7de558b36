"""Predicting by walking rows down the trees, which serves any ensemble.

`values` is (n_rows, n_features) float64, and `raw` is (n_outputs, n_rows or more).
"""

from typing import Any

import numpy as np

from keyaki._native.compile import inlined, inner, kernel
from keyaki._native.scalar import pick
from keyaki.trees.ensemble import BY_SET, MISSING_RIGHT, Ensemble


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
    ensemble: Ensemble, splits: np.ndarray, values: np.ndarray, is_plain: bool, rows: np.ndarray, nodes: np.ndarray
) -> int:
    """Move each of `rows` to a child, and keep in `rows` those that have not reached a leaf. Returns their number."""
    n_walking = np.uint64(0)
    for i in range(len(rows)):
        row = rows[i]
        split = splits[np.uint32(nodes[row])]
        value, left, right = values[row, np.uint32(split.feature)], split.left, split.right
        is_right = value > split.threshold if is_plain else goes_right(ensemble, split, value)
        nodes[row] = child = pick(is_right, right, left)
        rows[n_walking] = row
        n_walking += np.uint64(child >= 0)
    return np.int64(n_walking)  # type: ignore[return-value]


@inner
def _descend(
    ensemble: Ensemble, tree: int, values: np.ndarray, is_plain: bool, rows: np.ndarray, nodes: np.ndarray
) -> None:
    """Set `nodes` to each row's `~leaf`. Rows go down in step, so none waits for another's memory or branches."""
    splits = ensemble.splits[ensemble.tree_starts[tree] : ensemble.tree_starts[tree + 1]]
    for first in range(0, len(values), len(rows)):  # few enough rows for their values to stay in the cache
        n_walking = min(len(rows), len(values) - first)
        for i in range(n_walking):
            rows[i], nodes[first + i] = first + i, 0 if len(splits) else ~0
        while n_walking and len(splits):
            if is_plain:
                n_walking = _step_down(ensemble, splits, values, True, rows[:n_walking], nodes)
            else:
                n_walking = _step_down(ensemble, splits, values, False, rows[:n_walking], nodes)


@kernel
def walk_many(
    ensemble: Ensemble, values: np.ndarray, is_plain: bool, rows: np.ndarray, nodes: np.ndarray, raw: np.ndarray
) -> None:
    """`is_plain` promises no missing values and no sets. rows: uint32 scratch.

    nodes: (1, n_rows) int32 scratch; or (n_trees, n_rows), to be left with each row's `~leaf` in each tree.
    """
    for output, score in enumerate(ensemble.baseline):
        raw[output, :] = score
    for tree, output in enumerate(ensemble.tree_outputs):
        reached, first_leaf = nodes[min(tree, len(nodes) - 1)], ensemble.tree_starts[tree] + tree
        _descend(ensemble, tree, values, is_plain, rows, reached)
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
