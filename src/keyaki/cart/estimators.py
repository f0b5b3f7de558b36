"""The decision tree estimators."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Bunch

from keyaki._native.team import Member, run_team
from keyaki._parameters import Either, OneOf, draw_seed
from keyaki.base import TrainingData
from keyaki.cart.grower import Grower
from keyaki.cart.node import EVERY_CUT, ONE_CUT
from keyaki.cart.penalty import choose_alpha
from keyaki.cart.plot import (
    CLASS_CRITERIA,
    EVERY_LEVEL,
    GROWTH_REFERENCE,
    GROWTH_RULES,
    NUMBER_CRITERIA,
    Plot,
    prepare_plot,
    read_settings,
)
from keyaki.cart.pruning import prune_at
from keyaki.cart.tree import Tree, feature_gains, total_impurity
from keyaki.reading.legend import survey
from keyaki.reading.readable import ReadableTree
from keyaki.store.container import Parts
from keyaki.table.class_weights import weigh_rows
from keyaki.trees.model import MeanPredictions, SharePredictions

_RULES = GROWTH_RULES | {
    "splitter": OneOf(("best", "random")),
    "ccp_alpha": Either((GROWTH_RULES["ccp_alpha"], OneOf(("cv",)))),
}

_REFERENCE = f"""
    Parameters
    ----------{GROWTH_REFERENCE}
    splitter : "best" or "random", default "best"
        Try every threshold of each candidate column, or one at random.
    ccp_alpha : float or "cv", default 0
        The penalty on each leaf in cost-complexity pruning. "cv" chooses it by five-fold cross-validation.

    Attributes
    ----------
    ccp_alpha_ : float
        The penalty that was used.
    feature_importances_ : array of shape (n_features_in_,)
        Each column's share of the fall in impurity.
    """


class DecisionTree(ReadableTree):
    ccp_alpha: float | str
    splitter: str
    random_state: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, splits: Any = None) -> Self:
        """Learn from a table and its target. `splits`, (train, test) rows, replace the folds of `ccp_alpha="cv"`."""
        data = self._check_training_data(X, y, sample_weight)
        plot, weight, seed = self._lay_out(data)

        def grow(member: Member) -> tuple[Tree, float]:
            grower = Grower(plot, member)
            if self.ccp_alpha != "cv":
                return grower.grow(weight, seed), plot.settings.ccp_alpha
            whole = grower.grow(weight, seed)
            alpha = choose_alpha(plot, Grower(plot, member), whole, weight, seed, splits)
            return grower.prune(whole, weight, alpha), alpha

        [(tree, self.ccp_alpha_)] = run_team(1, grow)
        self._adopt(plot.encoder, data.classes)
        self._adopt_trees(tree.ensemble, feature_gains(tree, plot.encoder.n_features))
        self._facts = survey(plot.ranks)
        return self

    def _lay_out(
        self, data: TrainingData, most_levels: int = EVERY_LEVEL, n_jobs: int | None = 1
    ) -> tuple[Plot, np.ndarray, int]:
        """The plot, each row's weight, and the seed."""
        seed, most_cuts = draw_seed(self.random_state), EVERY_CUT if self.splitter == "best" else ONE_CUT
        weight = weigh_rows(getattr(self, "class_weight", None), data.classes, data.target)
        settings = read_settings(self, weight, most_cuts)
        return prepare_plot(data, settings, most_levels, seed, n_jobs), weight, seed

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """`ccp_alphas`, the penalties at which the full tree shrinks, and its leaves' total `impurities` at each."""
        plot, weight, seed = self._lay_out(self._check_training_data(X, y, sample_weight))
        plot = plot._replace(settings=plot.settings._replace(ccp_alpha=0.0))
        [tree] = run_team(1, lambda member: Grower(plot, member).grow(weight, seed))
        alphas, steps = np.unique(np.append(prune_at(tree), 0.0), return_inverse=True)
        regained = np.bincount(steps[:-1], tree.gains, len(alphas)).cumsum()
        at_root = total_impurity(plot.target._replace(weight=weight), plot.settings.criterion)
        return Bunch(ccp_alphas=alphas, impurities=np.maximum(at_root - (regained[-1] - regained), 0.0))

    def _to_parts(self) -> Parts:
        return super()._to_parts() | {"alpha": self.ccp_alpha_}

    def _restore(self, parts: Parts) -> None:
        super()._restore(parts)
        self.ccp_alpha_ = float(parts["alpha"])


class DecisionTreeClassifier(ClassifierMixin, SharePredictions, DecisionTree):
    __doc__ = (
        """A CART tree, which tries every threshold and subsets of categories.

    >>> tree = DecisionTreeClassifier(ccp_alpha="cv").fit(frame, labels)
    >>> print(tree.to_text())
    """
        + _REFERENCE
    )
    _parameter_rules = _RULES | {"criterion": CLASS_CRITERIA}

    def __init__(
        self,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        splitter: str = "best",
        ccp_alpha: float | str = 0.0,
        class_weight: Any = None,
        categorical_features: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.splitter = splitter
        self.ccp_alpha = ccp_alpha
        self.class_weight = class_weight
        self.categorical_features = categorical_features
        self.random_state = random_state


class DecisionTreeRegressor(RegressorMixin, MeanPredictions, DecisionTree):
    __doc__ = (
        """A CART tree whose leaves predict their rows' mean, or their median under absolute error.

    >>> tree = DecisionTreeRegressor(max_depth=3).fit(frame, prices)
    >>> print(*tree.rules(), sep="\\\\n")
    """
        + _REFERENCE
    )
    _parameter_rules = _RULES | {"criterion": NUMBER_CRITERIA}

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        splitter: str = "best",
        ccp_alpha: float | str = 0.0,
        categorical_features: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.splitter = splitter
        self.ccp_alpha = ccp_alpha
        self.categorical_features = categorical_features
        self.random_state = random_state
