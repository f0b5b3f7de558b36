"""The plot: a table prepared once, on which any number of trees then grow."""

import math
from typing import Any, NamedTuple

import numpy as np

from keyaki._parameters import SHARE, Allowed, Either, OneOf, share_of
from keyaki.base import TrainingData
from keyaki.table.class_weights import weigh_rows
from keyaki.table.derived import LevelStatistic, learn_derived
from keyaki.table.encoder import Encoder
from keyaki.table.features import Features
from keyaki.table.ranks import Ranks, rank_table
from keyaki.table.target import Target

# The most levels that a category is split by. One tree must stay readable; in a committee, subsets of more fit noise.
EVERY_LEVEL, SOME_LEVELS = 2**31, 255

GROWTH_RULES: dict[str, Any] = {
    "max_depth": Allowed(int, 1, or_none=True),
    "min_samples_split": Either((Allowed(int, 2), SHARE)),
    "min_samples_leaf": Either((Allowed(int, 1), SHARE)),
    "min_weight_fraction_leaf": Allowed(float, 0, 0.5),
    "max_features": Either((OneOf(("sqrt", "log2")), SHARE, Allowed(int, 1, or_none=True))),
    "max_leaf_nodes": Allowed(int, 2, or_none=True),
    "min_impurity_decrease": Allowed(float, 0),
    "ccp_alpha": Allowed(float, 0),
}
CLASS_CRITERIA, NUMBER_CRITERIA = OneOf(("gini", "entropy", "log_loss")), OneOf(("squared_error", "absolute_error"))

GROWTH_REFERENCE = """
    criterion : str
        "gini" (the default) or "entropy" for classes; "squared_error" (the default) or "absolute_error" for numbers.
    max_depth, max_leaf_nodes : int or None, default None
        Limits on a tree's size. With `max_leaf_nodes`, the leaf with the most to gain is split first.
    min_samples_split, min_samples_leaf : int or float, default 2 and 1
        The fewest rows in a node that is split, and in a leaf. A float is a share of all the rows.
    min_weight_fraction_leaf : float, default 0
        The least share of the total weight in a leaf.
    min_impurity_decrease : float, default 0
        The least fall in impurity, times the node's share of the weight, for which a split is made.
    max_features : int, float, "sqrt", "log2" or None
        How many columns are drawn as candidates for each split. A float is a share, and None is all.
    class_weight : dict, "balanced" or None, default None
        For classifiers, what each class's weights are multiplied by.
    categorical_features : names, positions or a mask, default None
        Columns of numbers to treat as categories. Text and category columns always are.
    random_state : int, NumPy generator or None, default 0
        The seed of every random draw."""


class Settings(NamedTuple):
    """scikit-learn's parameters, with shares of the rows turned into counts."""

    criterion: str
    max_depth: int | None
    max_leaf_nodes: int | None
    min_samples_split: int
    min_samples_leaf: int
    min_weight_fraction_leaf: float
    min_impurity_decrease: float
    max_features: Any
    ccp_alpha: float
    most_cuts: int

    def n_candidates(self, n_features: int) -> int:
        if isinstance(self.max_features, str):
            return max(1, int((math.sqrt if self.max_features == "sqrt" else math.log2)(n_features)))
        return min(share_of(self.max_features or 1.0, n_features, int), n_features)


class Plot(NamedTuple):
    encoder: Encoder
    features: Features
    ranks: Ranks
    usable: np.ndarray  # the features that may be split on
    target: Target
    settings: Settings


def read_settings(estimator: Any, weight: np.ndarray, most_cuts: int) -> Settings:
    n_rows = int(np.count_nonzero(weight))
    return Settings(
        criterion=estimator.criterion,
        max_depth=estimator.max_depth,
        max_leaf_nodes=estimator.max_leaf_nodes,
        min_samples_split=min(share_of(estimator.min_samples_split, n_rows, math.ceil), n_rows + 1),
        min_samples_leaf=min(share_of(estimator.min_samples_leaf, n_rows, math.ceil), n_rows),
        min_weight_fraction_leaf=float(estimator.min_weight_fraction_leaf),
        min_impurity_decrease=float(estimator.min_impurity_decrease),
        max_features=estimator.max_features,
        ccp_alpha=0.0 if estimator.ccp_alpha == "cv" else float(estimator.ccp_alpha),
        most_cuts=most_cuts,
    )


def prepare_plot(data: TrainingData, settings: Settings, most_levels: int, seed: int, n_jobs: int | None) -> Plot:
    """A category of more than `most_levels` levels is replaced by its levels' statistics."""
    derived, features = learn_derived(data.schema, data.features, data.target, most_levels, seed)
    encoder, is_usable = Encoder(data.schema, derived), np.ones(features.shape[1], bool)
    is_usable[[column.source for column in derived if isinstance(column, LevelStatistic)]] = False
    ranks = rank_table(features, encoder.n_levels, weigh_rows(None, None, data.target), n_jobs)
    return Plot(encoder, features, ranks, np.flatnonzero(is_usable), data.target, settings)
