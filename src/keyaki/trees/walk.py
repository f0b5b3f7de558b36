"""Predicting by walking rows down the trees, which serves any ensemble.

`values` is (n_rows, n_features) float64, and `raw` is (n_outputs, n_rows or more).
"""

from typing import Any, NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner, kernel
from keyaki._native.halves import unzip
from keyaki._native.memory import aligned_zeros, read_at
from keyaki._native.packing import store_chosen
from keyaki._native.scalar import pick, widen
from keyaki._native.vector import full, lane_numbers, load, load_strided, store, view, where
from keyaki.trees.ensemble import BY_SET, MISSING_RIGHT, SPLIT, Ensemble

_ROWS_IN_STEP, _LANES = 512, 16
_SPLIT_SIZE, _FEATURE_OFFSET = SPLIT.itemsize, 16


class Walkers(NamedTuple):
    """Scratch for the rows that go down a tree in step: the first four for those still walking."""

    rows: np.ndarray  # int32
    nodes: np.ndarray  # int32
    values: np.ndarray  # float64: each row's value of its node's feature
    forks: np.ndarray  # float64, two for each row: its node's threshold, then the bytes of its children
    arrivals: np.ndarray  # (2, n) int32: the rows that have reached a leaf, and their `~leaf`


def new_walkers() -> Walkers:
    n = _ROWS_IN_STEP + _LANES
    rows, nodes, arrivals = aligned_zeros(n, np.int32), aligned_zeros(n, np.int32), aligned_zeros((2, n), np.int32)
    return Walkers(rows, nodes, aligned_zeros(n, np.float64), aligned_zeros(2 * n, np.float64), arrivals)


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
def _step_down(ensemble: Ensemble, splits: np.ndarray, values: np.ndarray, n_walking: int, walkers: Walkers) -> None:
    for i in range(np.uint64(n_walking)):
        split = splits[np.uint32(walkers.nodes[i])]
        value, left, right = values[np.uint32(walkers.rows[i]), np.uint32(split.feature)], split.left, split.right
        walkers.nodes[i] = pick(goes_right(ensemble, split, value), right, left)


@inlined
def _step_down_plainly(splits: np.ndarray, values: np.ndarray, n_walking: int, walkers: Walkers) -> None:
    """Fetching comes apart from comparing, so that many rows wait for memory at once."""
    for i in range(np.uint64(n_walking)):
        address = widen(splits.ctypes.data) + widen(np.uint32(walkers.nodes[i])) * _SPLIT_SIZE
        walkers.values[i] = values[np.uint32(walkers.rows[i]), read_at(address + _FEATURE_OFFSET, np.uint32)]
        store(walkers.forks, i + i, load_strided(address, 8, 2, np.float64))
    for i in range(0, n_walking, _LANES):
        thresholds, children = unzip(load(walkers.forks, 2 * i, 32))
        children = view(children, np.int64)
        store(walkers.nodes, i, where(load(walkers.values, i, _LANES) > thresholds, children >> 32, children))


@inlined
def _retire(n_walking: int, n_arrived: int, walkers: Walkers) -> int:
    """Move the rows that have reached a leaf to the arrivals. Returns how many still walk."""
    n_kept = 0
    for i in range(0, n_walking, _LANES):
        rows, nodes = load(walkers.rows, i, _LANES), load(walkers.nodes, i, _LANES)
        is_row = lane_numbers(rows) < n_walking - i
        is_kept, has_arrived = is_row & (nodes >= 0), is_row & (nodes < 0)
        store_chosen(walkers.rows, n_kept, rows, is_kept)
        store_chosen(walkers.arrivals, (0, n_arrived), rows, has_arrived)
        n_kept += store_chosen(walkers.nodes, n_kept, nodes, is_kept)
        n_arrived += store_chosen(walkers.arrivals, (1, n_arrived), nodes, has_arrived)
    return n_kept


@inner
def _descend(
    ensemble: Ensemble, tree: int, values: np.ndarray, is_plain: bool, walkers: Walkers, reached: np.ndarray
) -> None:
    """Set `reached` to each row's `~leaf`. Rows go down in step, so none waits for another's memory or branches."""
    splits = ensemble.splits[ensemble.tree_starts[tree] : ensemble.tree_starts[tree + 1]]
    if not len(splits):
        reached[:] = ~0
        return
    zeros = full(_LANES, 0, np.int32)
    for first in range(0, len(values), _ROWS_IN_STEP):
        n_rows = n_walking = min(_ROWS_IN_STEP, len(values) - first)
        for i in range(0, n_rows, _LANES):
            store(walkers.rows, i, lane_numbers(zeros) + (first + i))
            store(walkers.nodes, i, zeros)
        while n_walking:
            if is_plain:
                _step_down_plainly(splits, values, n_walking, walkers)
            else:
                _step_down(ensemble, splits, values, n_walking, walkers)
            n_walking = _retire(n_walking, n_rows - n_walking, walkers)
        for i in range(n_rows):
            reached[np.uint32(walkers.arrivals[0, i])] = walkers.arrivals[1, i]


@kernel
def walk_many(
    ensemble: Ensemble, values: np.ndarray, is_plain: bool, walkers: Walkers, nodes: np.ndarray, raw: np.ndarray
) -> None:
    """`is_plain` promises no missing values and no sets.

    nodes: (1, n_rows) int32 scratch; or (n_trees, n_rows), to be left with each row's `~leaf` in each tree.
    """
    for output, score in enumerate(ensemble.baseline):
        raw[output, :] = score
    for tree, output in enumerate(ensemble.tree_outputs):
        reached, first_leaf = nodes[min(tree, len(nodes) - 1)], ensemble.tree_starts[tree] + tree
        _descend(ensemble, tree, values, is_plain, walkers, reached)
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
