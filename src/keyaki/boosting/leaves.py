"""Leaf values that are worked out after a tree is grown, from the leaf that each row fell in."""

from typing import Any

import numpy as np

from keyaki._native.compile import kernel
from keyaki.boosting.gradients import VALIDATION
from keyaki.boosting.objectives import Layout, Objective
from keyaki.trees.grown import GrownTrees


@kernel
def _sort_by_leaf(
    rows: np.ndarray, leaves: np.ndarray, layout: Any, ends: np.ndarray, residuals: np.ndarray, weights: np.ndarray
) -> None:
    """List the residuals and any weights of `rows` leaf by leaf. `ends`, all zero, gets where each leaf's end."""
    target, raw, weight = layout
    for row in rows:
        ends[np.uint32(leaves[row])] += 1
    start = 0
    for leaf in range(len(ends)):
        ends[leaf], start = start, start + ends[leaf]
    for row in rows:
        place = np.uint64(ends[np.uint32(leaves[row])])
        ends[np.uint32(leaves[row])] += 1
        residuals[place] = target[row] - raw[row]
        if len(weights):
            weights[place] = weight[row]


@kernel
def add_leaf_values(values: np.ndarray, leaves: np.ndarray, raw: np.ndarray) -> None:
    for row in range(len(raw)):
        raw[row] += values[np.uint32(leaves[row])]


class LineSearch:
    """Gives each leaf the value that suits its training rows best, such as the median of their residuals."""

    def __init__(self, objective: Objective, layout: Layout, learning_rate: float) -> None:
        self._objective, self._layout, self._rate = objective, layout, learning_rate
        self._rows = np.flatnonzero(layout.state.roles > VALIDATION).astype(np.uint32)
        self._residuals = np.empty(len(self._rows))
        self._weights = np.empty(len(self._rows) if len(layout.problem.weight) else 0)

    def revalue(self, output: int, values: np.ndarray) -> None:
        problem, state, residuals, weights = *self._layout[:2], self._residuals, self._weights
        ends, by_row = np.zeros(len(values), np.int64), (problem.target, state.raw[output], problem.weight)
        _sort_by_leaf(self._rows, state.leaves[output], by_row, ends, residuals, weights)
        for leaf, rows in enumerate(map(slice, [0, *ends.tolist()], ends.tolist())):
            values[leaf] = self._rate * self._objective.best_step(
                residuals[rows], weights[rows] if len(weights) else None
            )


def restore_order(trees: GrownTrees, tree: int, directions: np.ndarray) -> None:
    """Clip a tree's leaf values until, at each split on a column with a direction, its two sides do not overlap.

    Clipping keeps any order that leaves already have, so splits are mended from the bottom up.
    """
    values, weights = trees.leaf_values[tree], trees.leaf_weights[tree]
    below: dict[int, list[int]] = {}
    for split in range(trees.n_splits[tree] - 1, -1, -1):
        left, right = ([~child] if child < 0 else below.pop(child) for child in trees.children[tree, split].tolist())
        below[split] = left + right
        if not (direction := directions[trees.choices[tree, split]["column"]]):
            continue
        lower, upper = (np.array(side) for side in ((left, right) if direction > 0 else (right, left)))
        crossing = np.append(lower[values[lower] > values[upper].min()], upper[values[upper] < values[lower].max()])
        if len(crossing):
            middle = np.average(values[crossing], weights=weights[crossing] + np.float64(1e-300))
            values[lower], values[upper] = np.minimum(values[lower], middle), np.maximum(values[upper], middle)
