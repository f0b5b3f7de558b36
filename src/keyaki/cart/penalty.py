"""Choosing the penalty of cost-complexity pruning by cross-validation."""

from typing import Any

import numpy as np

from keyaki.cart.grower import Grower
from keyaki.cart.plot import Plot
from keyaki.cart.pruning import prune, prune_at
from keyaki.cart.tree import Tree, group_values
from keyaki.table.folds import fold_masks
from keyaki.table.target import Target
from keyaki.trees.predictor import Predictor

_N_FOLDS = 5
_MOST_CANDIDATES = 40


def choose_alpha(plot: Plot, grower: Grower, whole: Tree, weight: np.ndarray, seed: int, splits: Any) -> float:
    """The penalty of least held-out loss; the largest, if several tie. `whole` is the tree on all rows."""
    candidates = _candidates(prune_at(whole))
    target = plot.target._replace(weight=weight)
    if not target.n_classes:  # so that squares stay in range
        target = target._replace(values=target.values / (np.abs(target.values).max() or 1.0))
    losses = np.zeros(len(candidates))
    for is_training, is_test in fold_masks(target, _N_FOLDS, seed, splits):
        tree = grower.grow(weight * is_training, seed)
        leaves = Predictor(tree.ensemble, plot.encoder.n_levels).leaves(plot.features, 1)[:, 0]
        training, test = target.take(is_training), target.take(is_test)
        training_leaves, test_leaves, alphas = leaves[is_training], leaves[is_test], prune_at(tree)
        for place, alpha in enumerate(candidates):  # each cuts back what the last one left
            tree, new_leaves = prune(tree, alphas > alpha)
            training_leaves, test_leaves, alphas = (
                new_leaves[training_leaves],
                new_leaves[test_leaves],
                alphas[alphas > alpha],
            )
            by_median = plot.settings.criterion == "absolute_error"
            values = group_values(training_leaves, len(alphas) + 1, training, by_median)
            losses[place] += _loss(values, test_leaves, test, by_median)
    is_best = losses <= losses.min() * (1 + 1e-12)
    return float(candidates[is_best].max() if losses.any() else candidates[0])


def _candidates(alphas: np.ndarray) -> np.ndarray:
    """Penalties between those at which the tree changes, for trees whose sizes rise in equal ratios."""
    steps = np.unique(np.append(alphas, 0.0))
    middles = np.append(np.sqrt(steps[:-1]) * np.sqrt(steps[1:]), 2 * steps[-1])
    return middles[::-1][np.unique(np.geomspace(1, len(middles), _MOST_CANDIDATES).round().astype(int)) - 1][::-1]


def _loss(values: np.ndarray, leaves: np.ndarray, test: Target, is_absolute: bool) -> float:
    """Summed squared or absolute error. For classes it is that of the probabilities: the Brier score."""
    if test.n_classes:
        errors = 1 - 2 * values[leaves, test.values] + (values**2).sum(axis=1)[leaves]
    else:
        errors = np.abs(values[leaves, 0] - test.values) ** (1 if is_absolute else 2)
    return float(np.sum(errors * test.weight))
