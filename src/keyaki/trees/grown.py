"""Collecting trees as they are grown, in terms of bins, and restating them in terms of features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inner
from keyaki.table.grid import Grid
from keyaki.trees.ensemble import BY_SET, SPLIT, Ensemble
from keyaki.trees.growth import Private
from keyaki.trees.split import BY_CATEGORY, CHOICE


class GrownTrees(NamedTuple):
    """Laid out as in an `Ensemble`, with room to spare until trimmed."""

    n_trees: np.ndarray  # (1,) int64
    tree_starts: np.ndarray  # (max_trees + 1,) int64
    choices: np.ndarray  # CHOICE
    children: np.ndarray  # (max_splits, 2) int32
    leaf_values: np.ndarray  # float64
    leaf_weights: np.ndarray  # float32


def new_grown_trees(max_trees: int, max_leaves: int) -> GrownTrees:
    n = max_trees * max_leaves
    counters = np.zeros(1, np.int64), np.zeros(max_trees + 1, np.int64)
    return GrownTrees(*counters, np.empty(n, CHOICE), np.empty((n, 2), np.int32), np.empty(n), np.empty(n, np.float32))


def trim(trees: GrownTrees, n_trees: int) -> GrownTrees:
    """A compact copy of the first `n_trees`."""
    n_splits = trees.tree_starts[n_trees]
    sizes = (n_trees + 1, n_splits, n_splits, n_splits + n_trees, n_splits + n_trees)
    return GrownTrees(np.array([n_trees]), *(array[:size].copy() for array, size in zip(trees[1:], sizes, strict=True)))


@inner
def record_tree(
    tree: Private, leaf_values: np.ndarray, gain_of_unit: float, weight_of_unit: float, out: GrownTrees
) -> None:
    """Append the tree that `grow` left behind. Its list of waiting leaves is overwritten."""
    number, n_splits = out.n_trees[0], len(leaf_values) - 1
    start = out.tree_starts[number]
    nodes = tree.waiting  # going back through the splits: what each leaf later turned into
    for leaf, value in enumerate(leaf_values):
        out.leaf_values[start + number + leaf] = value
        out.leaf_weights[start + number + leaf] = tree.leaves[leaf].curvature * weight_of_unit
        nodes[leaf] = ~leaf
    for split in range(n_splits - 1, -1, -1):
        leaf = tree.split_leaves[split]
        out.choices[start + split] = tree.splits[split]
        out.choices[start + split].gain *= gain_of_unit
        out.children[start + split, 0], out.children[start + split, 1] = nodes[leaf], nodes[split + 1]
        nodes[leaf] = split
    out.n_trees[0], out.tree_starts[number + 1] = number + 1, start + n_splits


def to_ensemble(batches: Sequence[GrownTrees], grid: Grid, baseline: np.ndarray) -> tuple[Ensemble, np.ndarray]:
    """The ensemble of trimmed batches whose trees take the outputs in turn, and each split's gain."""
    choices, children, values, weights = (np.concatenate(arrays) for arrays in list(zip(*batches, strict=True))[2:])
    n_splits = np.concatenate([np.diff(batch.tree_starts) for batch in batches])
    columns, by_set = grid.columns[choices["column"]], choices["last_left_bin"] == BY_CATEGORY

    splits = np.empty(len(choices), SPLIT)
    splits["feature"], splits["left"], splits["right"] = columns["feature"], children[:, 0], children[:, 1]
    splits["kind"] = np.where(by_set, BY_SET, choices["missing_right"])
    thresholds = grid.edges[columns["start"] + np.maximum(choices["last_left_bin"], 1) - 1]
    splits["threshold"] = np.where(by_set, np.cumsum(by_set) - 1, thresholds)

    set_sizes = (columns["n_edges"][by_set] + 1) // 8 + 1
    ensemble = Ensemble(
        baseline=baseline,
        tree_starts=np.concatenate([[0], np.cumsum(n_splits)]),
        tree_outputs=np.arange(len(n_splits)) % len(baseline),
        splits=splits,
        leaf_values=values[:, None],
        leaf_weights=weights,
        set_starts=np.concatenate([[0], np.cumsum(set_sizes)]),
        set_bytes=choices["right_bins"][by_set][np.arange(32) < set_sizes[:, None]],
    )
    return ensemble, choices["gain"]
