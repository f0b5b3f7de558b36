"""Exact SHAP values of trees.

The game is that of Lundberg et al. (2020): at a split on a known column a row goes its own way, and at any other
it goes both ways, in proportion to the training weight. A player is one or more features that are known together.

Let each player be known with probability t. The expected prediction is then the sum over leaves of

    value × share of the weight × Π (1 + t (p - 1))

where the product runs over the players on the way, and p is how much likelier knowing that player makes the leaf.
A Shapley value is the integral over t from 0 to 1 of the derivative in that player's own t (Owen, 1972). The
integrand is a polynomial, so Gauss–Legendre quadrature gives it exactly, and stays stable at any depth. Products
are passed down a tree and sums passed up, so the work is nodes × points.
"""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from keyaki._native.memory import aligned_zeros, round_up
from keyaki._native.team import for_each, thread_count
from keyaki.explain.tree_blocks import LANES, add_blocks
from keyaki.explain.tree_rows import add_rows
from keyaki.explain.tree_steps import Game, Plan, make_plan
from keyaki.table.features import Features, copy_rows, gather
from keyaki.trees.predictor import Predictor, SharingPredictor

_FEW_ROWS = 4
_CELLS_AT_A_TIME = 2**21
_SPLITS_AT_A_TIME = 2**14  # their steps stay in the cache while the blocks go by
_MOST_KEPT_STEPS = 2**20  # 64 MB
_WORK_PER_THREAD, _WORK_PER_CALL = 3e4, 1e7  # in steps × points × blocks, each of which takes about 10 ns


class TreeExplainer:
    """A column and all that is derived from it alone are one player.

    What is derived from several columns is a player of its own, whose value they share equally.
    """

    def __init__(self, predictor: Predictor, sources: list[tuple[int, ...]], n_columns: int) -> None:
        """`sources` gives the user's columns of each feature."""
        self._used, ensemble = predictor._compact
        teams: dict[tuple[int, ...], int] = {}
        players = [teams.setdefault(tuple(sorted(set(sources[j]))), len(teams)) for j in self._used.tolist()]
        sizes, columns = np.array([len(team) for team in teams], np.int64), [j for team in teams for j in team]
        starts = np.append(0, sizes.cumsum())
        self._credit = sparse.csc_array((np.repeat(1 / sizes, sizes), columns, starts), (n_columns, len(teams)))
        self._game = Game(ensemble, np.array(players, np.int32), isinstance(predictor, SharingPredictor))
        self._outputs = range(len(ensemble.baseline) == 2, len(ensemble.baseline))  # of two classes' shares, the second
        self._kept: dict[int, list[Plan]] = {}

    def explain(self, features: Features, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The values of the raw scores, (n_rows, n_columns, n_outputs), and their means."""
        n_rows, n_columns = features.shape[0], self._credit.shape[0]
        out, means = np.empty((n_rows, n_columns, len(self._outputs))), self._game.ensemble.baseline[self._outputs]
        if n_rows <= _FEW_ROWS:
            return out, means + self._fill_few(features, out)
        size = round_up(_CELLS_AT_A_TIME // max(len(self._used), n_columns) + 1, 8 * LANES)
        for start in range(0, n_rows, size):
            of_trees = self._fill_many(features, start, n_jobs, out[start : start + size])
        return out, means + of_trees

    def _fill_few(self, features: Features, out: np.ndarray) -> np.ndarray:
        values, means = copy_rows(features, self._used, np.arange(len(out))), np.zeros(len(self._outputs))
        for place, output in enumerate(self._outputs):
            by_player = np.zeros((len(out), self._credit.shape[1]))
            for plan in self._plans(output):
                means[place] += plan.mean
                add_rows(self._game, plan, values, by_player)
            out[:, :, place] = (self._credit @ by_player.T).T
        return means

    def _fill_many(self, features: Features, start: int, n_jobs: int | None, out: np.ndarray) -> np.ndarray:
        n_blocks, n_players, means = -(-len(out) // LANES), self._credit.shape[1], np.zeros(len(self._outputs))
        rows = start + np.minimum(np.arange(n_blocks * LANES), len(out) - 1)
        values = gather(features, self._used, rows).reshape(len(self._used), n_blocks, LANES).swapaxes(0, 1).copy()
        for place, output in enumerate(self._outputs):
            blocks = aligned_zeros((n_blocks, n_players, LANES), np.float64)
            for plan in self._plans(output):
                means[place] += plan.mean
                self._share_blocks(plan, values, n_jobs, blocks)
            out[:, :, place] = (self._credit @ blocks.swapaxes(0, 1).reshape(n_players, len(rows))).T[: len(out)]
        return means

    def _share_blocks(self, plan: Plan, values: np.ndarray, n_jobs: int | None, out: np.ndarray) -> None:
        work = len(values) * len(plan.steps) * (plan.n_points + 1)
        n_threads = thread_count(n_jobs, work / _WORK_PER_THREAD)
        size = -(-len(values) // round_up(int(work / _WORK_PER_CALL) + 1, n_threads))
        shares = [slice(start, start + size) for start in range(0, len(values), size)]
        for_each(shares, lambda share: add_blocks(self._game, plan, values[share], out[share]), n_threads)

    def _plans(self, output: int) -> Iterable[Plan]:
        """Making them takes longer than explaining a row, so they are kept unless they are large."""
        if output in self._kept:
            return self._kept[output]
        ensemble = self._game.ensemble
        parts, width = output - ensemble.tree_outputs, ensemble.leaf_values.shape[1]
        trees = np.flatnonzero((parts >= 0) & (parts < width))
        groups = np.diff(ensemble.tree_starts)[trees].cumsum() // _SPLITS_AT_A_TIME
        plans = (make_plan(self._game, group, output) for group in np.split(trees, np.flatnonzero(np.diff(groups)) + 1))
        if len(ensemble.splits) * min(width, len(self._outputs)) > _MOST_KEPT_STEPS:
            return plans
        return self._kept.setdefault(output, list(plans))
