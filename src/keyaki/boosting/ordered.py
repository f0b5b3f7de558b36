"""Ordered boosting (Prokhorenkova et al., 2018): trees are shaped by gradients from models that never saw the row.

The rows are shuffled and cut into blocks that double in length. Supporting model b shares the booster's trees,
but takes its leaf values from the blocks before b alone, and scores block b:

    model 1  learns [0]            scores [1]
    model 2  learns [0 1]          scores [2 2]
    model 3  learns [0 1 2 2]      scores [3 3 3 3]

The booster's own leaf values come from all the rows, as ever.
"""

from itertools import pairwise

import numpy as np

from keyaki._native.compile import kernel
from keyaki._native.draws import draw_for_rows
from keyaki.boosting.gradients import DRAWN, VALIDATION
from keyaki.boosting.leaves import add_leaf_values
from keyaki.boosting.objectives import Layout, Objective
from keyaki.boosting.rounds import Steps
from keyaki.table.target import Target
from keyaki.trees.units import CURVATURE, GRADIENT

_SHORTEST_BLOCK = 16


@kernel
def _sum_by_leaf(
    leaves: np.ndarray, gradient: np.ndarray, curvature: np.ndarray, weight: np.ndarray, out: np.ndarray
) -> None:
    for row, leaf in enumerate(leaves):
        factor = weight[row] if len(weight) else 1.0
        out[np.uint32(leaf), GRADIENT] += gradient[row] * factor
        out[np.uint32(leaf), CURVATURE] += curvature[row] * factor


class SupportingModels:
    def __init__(self, objective: Objective, layout: Layout, steps: Steps) -> None:
        problem, state = layout[:2]
        rows = np.flatnonzero(state.roles > VALIDATION)
        rows = rows[np.argsort(draw_for_rows(~steps.seed, len(rows)))]
        n_models = max(1, (len(rows) // _SHORTEST_BLOCK).bit_length() - 1)
        ends = [len(rows) >> halvings for halvings in range(n_models, -1, -1)]
        blocks = [np.sort(block) for block in np.split(rows, ends[:-1])]
        # The models' rows are laid end to end. For each model: where it starts, stops learning, and stops scoring.
        self._rows = np.concatenate([block for model in range(n_models) for block in blocks[: model + 2]])
        starts = np.cumsum([0, *ends[1:]]).tolist()
        self._spans = [(start, start + n, stop) for (start, stop), n in zip(pairwise(starts), ends, strict=False)]
        self._sources = np.full(len(state.roles), -1)  # the place of the copy that scores each row
        for _, middle, stop in self._spans:
            self._sources[self._rows[middle:stop]] = np.arange(middle, stop)
        self._is_scored = self._sources >= 0
        self._weight = problem.weight[self._rows] if len(problem.weight) else problem.weight
        target = Target(problem.target[self._rows], None)
        self._state, self._refresh = objective.start_apart(target, np.full(len(self._rows), DRAWN))
        self._state.raw[:, : len(self._rows)] = state.raw[:, self._rows]
        self._layout, self._steps, self._own = layout, steps, np.empty_like(state.derivatives)

    def lend_derivatives(self) -> None:
        """Put theirs in place of the booster's own, which are kept for its leaf values."""
        derivatives = self._layout.state.derivatives
        self._own[:] = derivatives
        self._refresh()
        np.take(self._state.derivatives, self._sources, axis=2, out=derivatives, mode="wrap")
        derivatives *= self._is_scored

    def revalue(self, output: int, values: np.ndarray) -> None:
        """Add the new tree to each supporting model, and set the booster's own `values` for it."""
        leaves = self._layout.state.leaves[output]
        values[:] = self._newton_steps(leaves, self._own[:, output], self._layout.problem.weight, len(values))
        leaves, derivatives = leaves.take(self._rows), self._state.derivatives[:, output]
        for start, middle, stop in self._spans:
            known = slice(start, middle)
            steps = self._newton_steps(leaves[known], derivatives[:, known], self._weight[known], len(values))
            add_leaf_values(steps, leaves[start:stop], self._state.raw[output, start:stop])

    def _newton_steps(
        self, leaves: np.ndarray, derivatives: np.ndarray, weight: np.ndarray, n_leaves: int
    ) -> np.ndarray:
        sums, steps = np.zeros((n_leaves, 2)), self._steps
        _sum_by_leaf(leaves, derivatives[GRADIENT], derivatives[CURVATURE], weight, sums)
        pulls = sums[:, GRADIENT].clip(-steps.l1, steps.l1) - sums[:, GRADIENT]
        values = steps.learning_rate * pulls / np.maximum(sums[:, CURVATURE] + steps.l2, steps.least_curvature + 1e-300)
        return values.clip(-steps.longest_step, steps.longest_step)
