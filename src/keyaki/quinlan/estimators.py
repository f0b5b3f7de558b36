"""The ID3 and C4.5 estimators."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin

from keyaki._parameters import Allowed
from keyaki.cart.plot import EVERY_LEVEL
from keyaki.quinlan.chains import to_ensemble
from keyaki.quinlan.growth import Style, grow, prune_by_errors
from keyaki.reading.legend import Legend, survey
from keyaki.reading.readable import ReadableTree
from keyaki.table.class_weights import weigh_rows
from keyaki.table.derived import learn_derived
from keyaki.table.encoder import Encoder
from keyaki.table.ranks import rank_table
from keyaki.trees.model import SharePredictions
from keyaki.trees.predictor import SharingPredictor

_MOST_LEVELS = 10_000
_RULES = {"max_depth": Allowed(int, 1, or_none=True), "min_samples_leaf": Allowed(int, 1)}

_REFERENCE = """
    A column of numbers is cut at a threshold. A row that lacks the value is shared among the branches, in training
    and in prediction, and a node may also ask whether a value is missing.

    Parameters
    ----------
    max_depth : int or None, default None
        The most questions between the root and a leaf.
    min_samples_leaf : int
        A question must leave this many rows, by weight, in each of two branches.
    class_weight : dict, "balanced" or None, default None
        What each class's weights are multiplied by.
    categorical_features : names, positions or a mask, default None
        Columns of numbers to treat as categories. Text and category columns always are."""


class _Quinlan(ClassifierMixin, SharePredictions, ReadableTree):
    _is_multiway, _predictor_type = True, SharingPredictor
    _by_ratio: ClassVar[bool]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a table and its target."""
        schema, features, target, classes = self._check_training_data(X, y, sample_weight)
        derived, features = learn_derived(schema, features, target, EVERY_LEVEL, 0)
        encoder, weight = Encoder(schema, derived), weigh_rows(self.class_weight, classes, target)
        facts = survey(rank_table(features, encoder.n_levels, weight, 1))
        for feature, n_levels in encoder.n_levels.items():
            if n_levels > _MOST_LEVELS:
                raise ValueError(
                    f"Column {Legend(encoder, facts).name(feature)!r} has {n_levels:,} categories, and this tree "
                    f"gives a branch to at most {_MOST_LEVELS:,}. Drop it, or use DecisionTreeClassifier."
                )
        target = target._replace(weight=weight / min(1.0, weight[weight > 0].mean()))  # weights are read as counts
        is_category = np.isin(np.arange(encoder.n_features), list(encoder.n_levels))
        nodes = grow(features, is_category, target, Style(self._by_ratio, self.max_depth, self.min_samples_leaf))
        if confidence := getattr(self, "confidence", None):
            prune_by_errors(nodes, confidence)
        self._adopt(encoder, classes)
        self._adopt_trees(*to_ensemble(nodes, encoder.n_features))
        self._facts = facts
        return self


class ID3Classifier(_Quinlan):
    __doc__ = f"""A tree that asks the question of most information gain, with a branch for each category.

    >>> print(ID3Classifier().fit(weather, play).to_text())
    {_REFERENCE}
    """
    _parameter_rules, _by_ratio = _RULES, False

    def __init__(
        self,
        *,
        max_depth: int | None = None,
        min_samples_leaf: int = 1,
        class_weight: Any = None,
        categorical_features: Any = None,
    ) -> None:
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.class_weight = class_weight
        self.categorical_features = categorical_features


class C45Classifier(_Quinlan):
    __doc__ = f"""A tree that asks the question of best gain ratio, and is then pruned by its estimated errors.

    >>> print(C45Classifier().fit(frame, labels).to_text())
    {_REFERENCE}
    confidence : float or None, default 0.25
        Lower values prune more, and None does not prune.
    """
    _parameter_rules, _by_ratio = _RULES | {"confidence": Allowed(float, 0, 0.5, but_not=0, or_none=True)}, True

    def __init__(
        self,
        *,
        confidence: float | None = 0.25,
        max_depth: int | None = None,
        min_samples_leaf: int = 2,
        class_weight: Any = None,
        categorical_features: Any = None,
    ) -> None:
        self.confidence = confidence
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.class_weight = class_weight
        self.categorical_features = categorical_features
