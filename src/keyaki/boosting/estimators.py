"""The gradient boosting estimators."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from keyaki._parameters import Allowed
from keyaki.boosting.inputs import check_groups, check_range
from keyaki.boosting.job import Labels
from keyaki.boosting.metrics import FOR_CLASSES, FOR_NUMBERS
from keyaki.boosting.model import Boosting
from keyaki.boosting.objectives import Objective, classification_objective, regression_objective
from keyaki.boosting.parameters import RULES, NameOrFunction
from keyaki.boosting.ranking import LambdaRank, list_queries, mean_ndcg
from keyaki.losses import BINARY_LOG, LANES, MULTICLASS_LOG, SQUARED_ERROR, to_probabilities
from keyaki.table.target import Target, check_numbers
from keyaki.trees.model import copy_scores, pick_classes

_REFERENCE = """
    n_estimators : int or None, default None
        None gives the default model, a blend of unlike boosters. A number gives one booster, with at most that
        many rounds, or with `early_stopping=False` exactly that many. Where a parameter below is "auto", the
        default model chooses for each of its boosters, and one booster takes the value in brackets.
    learning_rate : float, default "auto" (0.1)
        The share of each tree's Newton step that is taken, at most 2.
    growth : "leafwise", "depthwise" or "symmetric", default "auto" ("leafwise")
        Split the leaf with the most to gain, or level by level, or with one question for a whole level.
    splitter : "best" or "random", default "auto" ("best")
        Try every threshold of a column, or one drawn at random.
    max_depth : int or None, default "auto" (None if leafwise, else 6)
    max_leaf_nodes : int or None, default "auto" (31 if leafwise, else None)
    min_samples_leaf : int, default "auto" (a twentieth of the rows, kept between 1 and 20)
    min_curvature_leaf : float, default "auto" (a thousandth of a row's weight)
        The least sum of weighted curvatures in a leaf.
    min_split_gain : float, default 0
        What a split must gain, in terms of the sum of gradient² / curvature.
    l1_regularization : float, default 0
    l2_regularization : float, default "auto" (0)
        The penalties on leaf values.
    max_bins : int, default "auto" (255)
        The most bins for a column of numbers, from 2 to 255. Missing values have one more.
    subsample : float, default "auto" (1, or 0.3 with "goss")
        The share of rows drawn for each round.
    sampling : "uniform" or "goss", default "uniform"
        "goss" draws the rows with the largest gradients first.
    max_features : float, default "auto" (1)
    max_features_per_tree : float, default 1
        The share of columns drawn for each split, out of those drawn for each tree.
    ordered : bool, default False
        Shape trees by gradients from models that have not seen the row.
    derive_columns : "none", "numbers", "categories" or "all", default "auto" ("none")
        Look for arithmetic on pairs of numbers, and for target statistics of categories and their combinations.
    categorical_features : names, positions or a mask, default None
        Columns of numbers to treat as categories. Text and category columns always are.
    monotonic_cst : dict or list, default None
        For each column, 1 if scores must never fall along it, -1 if they must never rise, or 0.
    interaction_cst : lists of columns, or "no_interactions", default None
        The columns on a path through a tree must share a list. The unlisted ones make one more.
    early_stopping : bool, default True
        Find the number of rounds on rows that are set aside, or on `X_val` and `y_val`.
    time_limit : float or None, default None
        Seconds after which `fit` returns the model so far.
    warm_start : bool, default False
        Let `fit` add rounds to the fitted model, until it has `n_estimators` in all.
    n_jobs : int or None, default None
        The most threads. None or -1 allows every usable core. It never changes the model.
    random_state : int, NumPy generator or None, default 0

    Attributes
    ----------
    n_estimators_ : int
        The rounds in the model.
    boosters_ : list of dicts
        Each booster's name, weight, rounds and settings.
    derived_columns_ : list of str
        The derived columns that the trees use.
    feature_importances_ : array of shape (n_features_in_,)
        Each column's share of the total gain.
    learning_curve_ : dict of arrays
        The mean loss after 0, 1, 2... rounds on the "train" rows and on any "validation" rows, and any "metric".
        With early stopping it is the curve of the search, for the booster that weighs most.
    """
_REGRESSION_LOSSES = ("squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie")


@dataclass(eq=False, repr=False, kw_only=True)
class GradientBoostingRegressor(RegressorMixin, Boosting):
    __doc__ = (
        """Gradient-boosted trees that predict a number.

    >>> model = GradientBoostingRegressor().fit(frame, prices)  # text, dates and missing values as they are
    >>> model.predict(new_frame)

    Parameters
    ----------
    loss : str or function, default "squared_error"
        Or "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie", or a function of the target and
        the raw scores that returns gradients and curvatures.
    quantile : float, default 0.5
    huber_delta : float or None, default None
        Where the Huber loss turns straight. None means the target's median distance from its median.
    tweedie_power : float from 1 to 2, default 1.5
    metric : "rmse", "mae", function or None, default None
        What early stopping watches, if not the loss. A function takes the target and predictions; less is better."""
        + _REFERENCE
    )
    _links = ("identity", "log")
    _parameter_rules = RULES | {
        "loss": NameOrFunction(_REGRESSION_LOSSES),
        "quantile": Allowed(float, 0, 1, but_not=0),
        "huber_delta": Allowed(float, 0, but_not=0, or_none=True),
        "tweedie_power": Allowed(float, 1, 2),
        "metric": NameOrFunction((None, *FOR_NUMBERS)),
    }

    loss: Any = "squared_error"
    quantile: float = 0.5
    huber_delta: float | None = None
    tweedie_power: float = 1.5
    metric: Any = None

    def _objective(self, target: Target) -> Objective:
        if self.quantile == 1:
            raise ValueError("quantile must be below 1. For nearly the largest value, try 0.99.")
        return regression_objective(self.loss, target, self.quantile, self.huber_delta, self.tweedie_power)

    def _apply_link(self, raw: np.ndarray, out: np.ndarray) -> None:
        copy_scores(raw, out)
        if self._link == "log":
            np.exp(out, out=out)

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """`offset` is added to the raw scores, which are logarithms under the Poisson, gamma and Tweedie losses."""
        return self._scores(X, offset, self._apply_link)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """The predictions after each round."""
        return self._stages(X, self._apply_link)


@dataclass(eq=False, repr=False, kw_only=True)
class GradientBoostingClassifier(ClassifierMixin, Boosting):
    __doc__ = (
        """Gradient-boosted trees that predict a class. With over two classes, a round has a tree for each.

    >>> model = GradientBoostingClassifier().fit(frame, labels)  # text, dates and missing values as they are
    >>> model.predict_proba(new_frame)

    Parameters
    ----------
    loss : "log_loss" or function, default "log_loss"
        A function takes class numbers and raw scores, and returns gradients and curvatures.
    class_weight : dict, "balanced" or None, default None
        A factor on the weight of each class's rows.
    metric : "log_loss", "accuracy", "auc", "f1", function or None, default None
        What early stopping watches, if not the loss. A function takes labels and probabilities; less is better."""
        + _REFERENCE
    )
    _links = ("logit", "softmax")
    _parameter_rules = RULES | {"loss": NameOrFunction(("log_loss",)), "metric": NameOrFunction((None, *FOR_CLASSES))}

    loss: Any = "log_loss"
    class_weight: Any = None
    metric: Any = None

    def _objective(self, target: Target) -> Objective:
        return classification_objective(self.loss, target.n_classes)

    def _n_classes(self) -> int:
        self._check_fitted()
        return len(self.classes_)

    def _n_outputs(self) -> int:
        return 1 if self._n_classes() == 2 else self._n_classes()

    def _score_shape(self) -> tuple[int, ...]:
        return () if self._n_classes() == 2 else (self._n_classes(),)

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The likeliest class of each row, as it was given to `fit`."""
        numbers = self._scores(X, offset, pick_classes, dtype=np.intp)
        return self.classes_.take(numbers)

    def predict_proba(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Probabilities, (n_rows, n_classes), in the order of `classes_`."""
        return self._scores(X, offset, _to_probabilities, (self._n_classes(),))

    def decision_function(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Raw scores: the log odds of the second of two classes, or else (n_rows, n_classes) before softmax."""
        return self._scores(X, offset, copy_scores, self._score_shape())

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """`predict` after each round."""
        return (self.classes_.take(numbers) for numbers in self._stages(X, pick_classes, dtype=np.intp))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """`predict_proba` after each round."""
        return self._stages(X, _to_probabilities, (self._n_classes(),))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """`decision_function` after each round."""
        return self._stages(X, copy_scores, self._score_shape())


def _to_probabilities(raw: np.ndarray, out: np.ndarray) -> None:
    to_probabilities(BINARY_LOG if len(raw) == 1 else MULTICLASS_LOG, raw, np.empty((out.shape[1], LANES)), out)


class GradientBoostingRanker(Boosting):
    __doc__ = (
        """Gradient-boosted trees that put the rows of each query in order of relevance, by LambdaRank.

    >>> model = GradientBoostingRanker().fit(frame, relevance, groups=query_ids)
    >>> model.predict(new_frame)  # within a query, a higher score ranks first

    Relevance is a number from 0 to 31. The loss that is reported, and watched by early stopping, is 1 - NDCG@10.

    Parameters
    ----------"""
        + _REFERENCE
    )
    _parameter_rules = RULES

    def _objective(self, target: Target) -> Objective:
        return LambdaRank(SQUARED_ERROR)

    def _label(self, target: Target, offset: Any, groups: Any, suffix: str) -> Labels:
        if groups is None:
            raise ValueError(f"Ranking needs each row's query. Give groups{suffix}, with one id for each row.")
        return super()._label(target, offset, groups, suffix)

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Scores, whose order within a query is the ranking."""
        return self._scores(X, offset, copy_scores)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """The scores after each round."""
        return self._stages(X, copy_scores)

    def score(self, X: Any, y: Any, *, groups: Any) -> float:
        """The mean NDCG@10 of the queries. One with nothing relevant counts as 1."""
        scores = self.predict(X)
        relevance, queries = check_numbers(y, len(scores), "y"), check_groups(groups, len(scores), "groups")
        check_range(relevance, None, "lambdarank", "y")
        return mean_ndcg(list_queries(np.arange(len(scores)), np.asarray(queries), relevance), scores)
