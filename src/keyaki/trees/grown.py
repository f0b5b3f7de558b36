"""Collecting trees as they are grown, in terms of bins, and restating them in terms of features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inner
from keyaki.table.grid import Grid
from keyaki.trees.ensemble import BY_SET, SPLIT, Ensemble
from keyaki.trees.split import BY_CATEGORY, CHOICE
from keyaki.trees.workspace import Private

_CHOICE_BYTES = np.dtype((np.void, CHOICE.itemsize))  # NumPy copies records field by field


class GrownTrees(NamedTuple):
    """A row for each tree while they are being grown; after `compact`, flat as in an `Ensemble`."""

    n_splits: np.ndarray  # (n_trees,) int64
    choices: np.ndarray  # (n_trees, max_leaves) CHOICE
    children: np.ndarray  # (n_trees, max_leaves, 2) int32
    leaf_values: np.ndarray  # (n_trees, max_leaves) float64
    leaf_weights: np.ndarray  # (n_trees, max_leaves) float32


def new_grown_trees(n_trees: int, max_leaves: int) -> GrownTrees:
    shape = (n_trees, max_leaves)
    leaves = np.empty(shape), np.empty(shape, np.float32)
    return GrownTrees(np.zeros(n_trees, np.int64), np.empty(shape, CHOICE), np.empty((*shape, 2), np.int32), *leaves)


def compact(trees: GrownTrees) -> GrownTrees:
    spare = trees.n_splits[:, None] - np.arange(trees.choices.shape[1])
    splits, leaves = np.flatnonzero(spare > 0), np.flatnonzero(spare >= 0)
    choices, children = (
        trees.choices.view(_CHOICE_BYTES).take(splits).view(CHOICE),
        trees.children.reshape(-1, 2).take(splits, axis=0),
    )
    return GrownTrees(
        trees.n_splits, choices, children, trees.leaf_values.take(leaves), trees.leaf_weights.take(leaves)
    )


@inner
def record_tree(
    tree: Private, leaf_values: np.ndarray, scales: tuple[float, float], number: int, out: GrownTrees
) -> None:
    """Store the tree that `grow` left behind. Its list of waiting leaves is overwritten."""
    gradient_scale, curvature_scale = scales
    gain_of_unit, weight_of_unit = curvature_scale / gradient_scale / gradient_scale, 1 / curvature_scale
    nodes = tree.waiting  # going back through the splits: what each leaf later turned into
    for leaf, value in enumerate(leaf_values):
        out.leaf_values[number, leaf] = value
        out.leaf_weights[number, leaf] = tree.leaves[leaf].curvature * weight_of_unit
        nodes[leaf] = ~leaf
    out.n_splits[number] = len(leaf_values) - 1
    for split in range(len(leaf_values) - 2, -1, -1):
        leaf = tree.split_leaves[split]
        out.choices[number, split] = tree.splits[split]
        out.choices[number, split].gain *= gain_of_unit
        out.children[number, split, 0], out.children[number, split, 1] = nodes[leaf], nodes[split + 1]
        nodes[leaf] = split


def to_ensemble(batches: Sequence[GrownTrees], grid: Grid, baseline: np.ndarray) -> tuple[Ensemble, np.ndarray]:
    """The ensemble of compacted batches whose trees take the outputs in turn, and each split's gain."""
    n_splits, choices, children, values, weights = (
        np.concatenate(arrays) if len(arrays) > 1 else arrays[0] for arrays in zip(*batches, strict=True)
    )
    columns, by_set = grid.columns.take(choices["column"]), choices["last_left_bin"] == BY_CATEGORY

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
        leaf_entries=np.empty(0, np.int32),
        leaf_values=values[:, None],
        leaf_weights=weights,
        set_starts=np.concatenate([[0], np.cumsum(set_sizes)]),
        set_bytes=choices["right_bins"][by_set][np.arange(32) < set_sizes[:, None]],
    )
    return ensemble, choices["gain"]
