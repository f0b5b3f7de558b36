"""One grown tree, and the values of its leaves."""

from typing import NamedTuple

import numpy as np
from scipy.special import entr

from keyaki.table.target import Target
from keyaki.trees.ensemble import Ensemble


class Tree(NamedTuple):
    ensemble: Ensemble  # of this one tree; a leaf holds a prediction, or each class's share
    gains: np.ndarray  # (n_splits,): each split's fall in impurity, times its share of the weight
    leaf_draws: np.ndarray  # for regression, (n_leaves,): the target of one of each leaf's rows


def group_values(groups: np.ndarray, n_groups: int, target: Target, by_median: bool) -> np.ndarray:
    """Each group's class shares, mean or median: (n_groups, n_classes or 1). Every group must have some weight."""
    values, n_classes = target.values, target.n_classes
    weight = np.ones(len(values)) if target.weight is None else target.weight
    amounts = np.bincount(groups, weight, n_groups)
    if n_classes:
        sums = np.bincount(groups * n_classes + values, weight, n_groups * n_classes)
        return sums.reshape(n_groups, n_classes) / amounts[:, None]
    if not by_median:
        return (np.bincount(groups, weight * values, n_groups) / amounts)[:, None]
    # With each group's weights summing to 1, group g is half done where their running total reaches g + 0.5.
    order = np.lexsort((values, groups))
    progress, halves = np.cumsum((weight / amounts[groups])[order]), np.arange(n_groups) + 0.5
    lower, upper = (values[order[np.searchsorted(progress, halves + margin)]] for margin in (-1e-9, 1e-9))
    return (lower / 2 + upper / 2)[:, None]


def with_leaf_values(tree: Tree, leaves: np.ndarray, target: Target, by_median: bool) -> Tree:
    """`tree` with the values of the rows in its leaves. `leaves` has each row's, or -1."""
    is_in = leaves >= 0
    values = group_values(leaves[is_in], len(tree.ensemble.leaf_weights), target.take(is_in), by_median)
    entries = np.arange(len(values) if target.n_classes else 0, dtype=np.int32)
    return tree._replace(ensemble=tree.ensemble._replace(leaf_entries=entries, leaf_values=values))


def feature_gains(tree: Tree, n_features: int) -> np.ndarray:
    return np.bincount(tree.ensemble.splits["feature"], tree.gains, n_features)


def total_impurity(target: Target, criterion: str) -> float:
    """The impurity of all the rows together."""
    values = group_values(np.zeros(len(target.values), np.intp), 1, target, criterion == "absolute_error")[0]
    if target.n_classes:
        return float(1 - values @ values if criterion == "gini" else entr(values).sum() / np.log(2))
    errors = np.abs(target.values - values[0])
    return float(np.average(errors if criterion == "absolute_error" else errors**2, weights=target.weight))
