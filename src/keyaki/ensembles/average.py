"""Committees that average members fitted to random bags of rows: what forests and bagging share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from keyaki._native.team import Member, run_team, thread_count
from keyaki._parameters import N_JOBS, SHARE, Allowed, Either
from keyaki._progress import watcher
from keyaki._shards import hand_in, own_turns
from keyaki.cart.grower import Grower
from keyaki.cart.plot import Plot
from keyaki.cart.tree import Tree
from keyaki.ensembles.bags import score_out_of_bag
from keyaki.ensembles.committee import Committee
from keyaki.store.checks import array_part
from keyaki.store.container import Parts
from keyaki.table.target import Target
from keyaki.trees.ensemble import values_of_leaves
from keyaki.trees.predictor import Predictor

AVERAGE_RULES = {
    "n_estimators": Allowed(int, 1),
    "bootstrap": Allowed(bool),
    "max_samples": Either((SHARE, Allowed(int, 1, 2**31 - 1, or_none=True))),
    "oob_score": Allowed(bool),
    "n_jobs": N_JOBS,
}

AVERAGE_REFERENCE = """
    bootstrap : bool
        Draw each member's rows with replacement, in proportion to their weights.
    max_samples : int, float or None, default None
        How many rows to draw. A float is a share of the rows, and None is as many as there are.
    oob_score : bool, default False
        Predict each training row by the members that did not draw it.
    n_jobs : int or None, default None
        The most threads. None or -1 allows every usable core. It never changes the model.

    Attributes
    ----------
    estimators_ : list
        The fitted members.
    feature_importances_ : array of shape (n_features_in_,)
        The mean of the members' importances, where they have any.
    oob_score_ : float
        The accuracy or R² of the out-of-bag predictions.
    oob_decision_function_, oob_prediction_ : array
        A classifier's out-of-bag probabilities, or a regressor's predictions. NaN for a row that all members drew.
    """

_ROWS_PER_THREAD = 2000  # over all the trees

# From a tree's number: each row's weight, the seed, and the features that it may use if not all.
Draw = Callable[[int], tuple[np.ndarray, int, np.ndarray | None]]


def grow_trees(plot: Plot, n_trees: int, draw: Draw, n_jobs: int | None) -> list[Tree]:
    trees: dict[int, Tree] = {}
    numbers, report = iter(own_turns(n_trees)), watcher.get()

    def work(member: Member) -> None:
        grower = Grower(plot, member)
        for number in numbers:
            trees[number] = grower.grow(*draw(number))

    n_threads = thread_count(n_jobs, min(n_trees, n_trees * plot.features.shape[0] / _ROWS_PER_THREAD))
    run_team(n_threads, work, lambda: report("Growing trees", len(trees), n_trees))
    return [tree for _, tree in sorted(hand_in(trees).items())]


def sum_out_of_bag(plot: Plot, trees: list[Tree], draw: Draw, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the summed outputs of the trees that did not draw it, and their number."""
    n_rows = plot.features.shape[0]
    sums, n_votes = np.zeros((n_rows, plot.target.n_classes or 1)), np.zeros(n_rows)
    for number, tree in enumerate(trees):
        rows = np.flatnonzero(draw(number)[0] == 0)
        leaves = Predictor(tree.ensemble, plot.encoder.n_levels).leaves(plot.features, n_jobs, rows)[:, 0]
        sums[rows] += values_of_leaves(tree.ensemble, leaves)
        n_votes[rows] += 1
    return sums, n_votes


class Average(Committee):
    oob_score: bool

    @property
    def _n_averaged(self) -> int:
        return self._n_members

    @property
    def _oob_name(self) -> str:
        return "oob_decision_function_" if hasattr(self, "classes_") else "oob_prediction_"

    def _adopt_out_of_bag(self, sums: np.ndarray, n_votes: np.ndarray, target: Target) -> None:
        means, self.oob_score_ = score_out_of_bag(sums, n_votes, target)
        setattr(self, self._oob_name, means if target.n_classes else means[:, 0])

    def _to_parts(self) -> Parts:
        out_of_bag: Any = [self.oob_score_, getattr(self, self._oob_name)] if hasattr(self, "oob_score_") else None
        return super()._to_parts() | {"out_of_bag": out_of_bag}

    def _restore(self, parts: Parts) -> None:
        super()._restore(parts)
        if parts["out_of_bag"]:
            score, means = parts["out_of_bag"]
            self.oob_score_ = float(score)
            setattr(self, self._oob_name, array_part(means, np.float64, *means.shape))
