"""An ensemble of trees as a graph.

`TreeEnsemble` compares doubles with thresholds. Its own test of membership is not used, as runtimes expand it into a
copy of the subtree for each level. Instead, each set of levels becomes a column that is 1 where a row goes right.
"""

from collections.abc import Callable

import numpy as np

from keyaki.export.columns import Columns
from keyaki.export.graph import Tensor
from keyaki.trees.ensemble import BY_SET, MISSING_LEFT, Ensemble, values_of_leaves
from keyaki.trees.predictor import SHARE_STEP

_BRANCH_LEQ = 0
_GAP = 2


class _Questions:
    """Puts every split as: is this column of a matrix at most this threshold?

    With `marks_gaps`, a set's column holds `_GAP` for a missing level.
    """

    def __init__(self, columns: Columns, trees: Ensemble, marks_gaps: bool = False) -> None:
        splits, by_set = trees.splits, trees.splits["kind"] == BY_SET
        numbers = np.unique(splits["feature"][~by_set])
        self._graph, self._values = columns.graph, columns.graph.stack([columns.value(j) for j in numbers.tolist()])
        self.columns, self.n_columns = np.searchsorted(numbers, splits["feature"]), max(len(numbers), 1)
        self.thresholds = np.where(by_set, 0.5, splits["threshold"])
        self._levels: list[Tensor] = []
        self._tables: list[np.ndarray] = []
        for feature in np.unique(splits["feature"][by_set]).tolist():
            is_own = by_set & (splits["feature"] == feature)
            sets, places = np.unique(splits["threshold"][is_own].astype(np.int64), return_inverse=True)
            columns.graph.check_room(len(sets) * (columns.encoder.n_levels[feature] + 1))
            table, copies = _distinct_sides(trees, sets, columns.encoder.n_levels[feature])
            self.columns[is_own] = self.n_columns + copies[places]
            self.n_columns += table.shape[1]
            self._levels.append(columns.level(feature))
            self._tables.append(np.vstack([table[:-1], np.full_like(table[-1], _GAP)]) if marks_gaps else table)

    def answer(self, work: Callable[[Tensor], Tensor], n_cells: int, width: int) -> Tensor:
        """`work` on the matrix, as for `Graph.in_blocks`."""

        def work_on_block(values: Tensor, *levels: Tensor) -> Tensor:
            sides = [level.look_up(table) for level, table in zip(levels, self._tables, strict=True)]
            return work(self._graph.join([values, self._graph.join(sides).astype(np.float64)]) if sides else values)

        return self._graph.in_blocks(work_on_block, [self._values, *self._levels], self.n_columns + n_cells, width)


def _distinct_sides(trees: Ensemble, sets: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    """(n_levels + 1, n_distinct) uint8, 1 where a level goes right; and which of those columns each set is."""
    places: dict[bytes, int] = {}
    copies = np.empty(len(sets), np.int64)
    for i, number in enumerate(sets):
        bits = np.unpackbits(
            trees.set_bytes[trees.set_starts[number] : trees.set_starts[number + 1]], bitorder="little"
        )
        sides = bits[1 : n_levels + 1].tobytes().ljust(n_levels + 1, bits[:1].tobytes())
        copies[i] = places.setdefault(sides, len(places))
    return np.frombuffer(b"".join(places), np.uint8).reshape(len(places), -1).T, copies


def _walk(
    matrix: Tensor, questions: _Questions, trees: Ensemble, targets: np.ndarray, weights: np.ndarray, n_targets: int
) -> Tensor:
    """Each leaf that a row reaches adds its weight to its target: (n_rows, n_targets)."""
    splits, starts, n_splits = trees.splits, trees.tree_starts[:-1], np.diff(trees.tree_starts)
    tree = np.repeat(np.arange(len(starts)), n_splits)
    # A tree with no split gets one, after all the others, with its leaf on one side and a copy on the other.
    bare = np.flatnonzero(n_splits == 0)
    roots, blanks = starts.copy(), np.zeros(len(bare), np.int64)
    roots[bare] = len(splits) + np.arange(len(bare))
    # Up to 1.23, onnxruntime takes a root whose children have one number for a leaf, even if one is a split.
    # A root's only split child is the next split, so two unused leaves in front keep the numbers apart.
    branches, targets, weights = {}, np.append([0, 0], targets), np.append([0, 0], weights)
    lone, copies = starts[bare] + bare + 2, len(targets) + np.arange(len(bare))
    for side, child, leaves in ("true", splits["left"], lone), ("false", splits["right"], copies):
        numbers = starts[tree] + np.where(child < 0, tree + ~child + 2, child)
        branches[f"nodes_{side}nodeids"] = np.append(numbers, leaves).tolist()
        branches[f"nodes_{side}leafs"] = np.append(child < 0, blanks + 1).tolist()
    return matrix.apply(
        "TreeEnsemble",
        n_targets=n_targets,
        tree_roots=roots.tolist(),
        nodes_modes=np.full(len(splits) + len(bare), _BRANCH_LEQ, np.uint8),
        nodes_featureids=np.append(questions.columns, blanks).tolist(),
        nodes_splits=np.append(questions.thresholds, blanks),
        nodes_missing_value_tracks_true=np.append(splits["kind"] == MISSING_LEFT, blanks).tolist(),
        leaf_targetids=np.append(targets, targets[lone]).tolist(),
        leaf_weights=np.append(weights, weights[lone]).astype(np.float64),
        **branches,
    )


def combine_leaves(columns: Columns, trees: Ensemble, combine: Callable[[Tensor], Tensor], width: int) -> Tensor:
    """`combine` turns the values of the leaves reached, (n_rows, n_trees, a leaf's values), into (n_rows, width)."""
    questions, n_trees, (n_entries, n_values) = (
        _Questions(columns, trees),
        len(trees.tree_outputs),
        trees.leaf_values.shape,
    )
    table, entries = trees.leaf_values, np.arange(n_entries)
    if len(trees.leaf_entries):
        table = np.vstack([table, np.eye(n_values)])
        entries = np.where(trees.leaf_entries < 0, n_entries + ~trees.leaf_entries, trees.leaf_entries)
    tree = np.repeat(np.arange(n_trees), np.diff(trees.tree_starts) + 1)

    def work(matrix: Tensor) -> Tensor:
        return combine(_walk(matrix, questions, trees, tree, entries, n_trees).astype(np.int64).look_up(table))

    return questions.answer(work, n_trees * (n_values + 2), width)


def raw_scores(columns: Columns, trees: Ensemble) -> Tensor:
    """(n_rows, n_outputs)."""
    n_outputs = len(trees.baseline)
    if trees.leaf_values.shape[1] > 1:  # the operator's leaves hold one number each
        return combine_leaves(columns, trees, Tensor.sum, n_outputs) + trees.baseline
    questions, values = _Questions(columns, trees), values_of_leaves(trees, slice(None))[:, 0]
    targets = np.repeat(trees.tree_outputs, np.diff(trees.tree_starts) + 1)
    sums = questions.answer(lambda matrix: _walk(matrix, questions, trees, targets, values, n_outputs), 0, n_outputs)
    return sums + trees.baseline


def shared_scores(columns: Columns, tree: Ensemble, weights: np.ndarray) -> Tensor:
    """For one tree that shares a row with a missing value among its branches, by its nodes' `weights`.

    A leaf's share is the product of the shares along its path. Each step doubles the stretch that has been multiplied.
    """
    splits, values = tree.splits, values_of_leaves(tree, slice(None))
    if not len(splits):
        return columns.graph.stack([]) + values
    questions, n_splits = _Questions(columns, tree, marks_gaps=True), len(splits)
    if_missing = np.where(splits["threshold"] < np.inf, weights[splits["right"]] / weights[:n_splits], 1.0)
    # For each node, in the order of `weights`: its parent, and its edge among the left ones, the right ones and a 1.
    parents, edges = np.zeros(len(weights), np.int64), np.full(len(weights), 2 * n_splits)
    children = np.append(splits["left"], splits["right"])
    parents[children], edges[children] = np.tile(np.arange(n_splits), 2), np.arange(2 * n_splits)

    def work(matrix: Tensor) -> Tensor:
        asked = matrix.take(questions.columns)
        is_missing = asked.apply("IsNaN").apply("Or", asked.equals(np.where(splits["kind"] == BY_SET, _GAP, np.nan)))
        right = is_missing.choose(if_missing, (asked > questions.thresholds).astype(np.float64))
        shares, above = columns.graph.join([1.0 - right, right, right.take([0]) * 0.0 + 1.0]).take(edges), parents
        while above.any():
            shares, above = shares * shares.take(above), above[above]
        scores = shares.take(len(weights) - 1 - np.arange(len(values))) @ (values / SHARE_STEP)
        return scores.apply("Round") * SHARE_STEP

    return questions.answer(work, 4 * len(weights), values.shape[1])
