"""The gradient boosting estimators."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from keyaki._parameters import N_JOBS, Allowed, draw_seed
from keyaki._progress import watcher
from keyaki.boosting.job import Settings
from keyaki.boosting.training import Plan, train
from keyaki.losses import BINARY_LOG, LANES, MULTICLASS_LOG, to_probabilities
from keyaki.store.checks import array_part, require
from keyaki.store.container import Parts
from keyaki.table.derived import learn_derived
from keyaki.table.encoder import Encoder
from keyaki.table.features import Features
from keyaki.table.grid import MOST_BINS
from keyaki.table.target import Target, check_numbers, check_weight, number_labels
from keyaki.trees.model import Finish, TreeModel, copy_scores, pick_classes

_PARAMETERS = {
    "n_estimators": Allowed(int, 1, or_none=True),
    "learning_rate": Allowed(float, 0, 2, but_not=0),  # beyond 2, each step would overshoot by more than the last
    "max_depth": Allowed(int, 1, or_none=True),
    "max_leaf_nodes": Allowed(int, 2, or_none=True),
    "min_samples_leaf": Allowed(int, 1, or_none=True),
    "l2_regularization": Allowed(float, 0),
    "max_bins": Allowed(int, 2, MOST_BINS),
    "subsample": Allowed(float, 0, 1, but_not=0),
    "max_features": Allowed(float, 0, 1, but_not=0),
    "early_stopping": Allowed(bool),
    "n_jobs": N_JOBS,
}


_REFERENCE = """
    Parameters
    ----------
    n_estimators : int or None, default None
        The most rounds (2,000 if None), or with `early_stopping=False` the exact number (100 if None).
    learning_rate : float, default 0.1
        The share of each tree's Newton step that is taken, at most 2.
    max_depth : int or None, default None
        The most splits between the root and a leaf.
    max_leaf_nodes : int or None, default 31
        The most leaves in a tree. The leaf with the most to gain is split first.
    min_samples_leaf : int or None, default None
        The fewest rows in a leaf. None means a twentieth of the rows, kept between 1 and 20.
    l2_regularization : float, default 0
        The penalty on leaf values, added to each leaf's curvature.
    max_bins : int, default 255
        The most bins for a column of numbers, from 2 to 255. Missing values have one more.
    subsample : float, default 1
        The share of rows drawn for each round.
    max_features : float, default 1
        The share of columns drawn for each split.
    categorical_features : names, positions or a mask, default None
        Columns of numbers to treat as categories. Text and category columns always are.
    early_stopping : bool, default True
        Find the number of rounds on rows that are set aside, then train on all rows. Given `X_val`
        and `y_val`, stop by those instead.
    n_jobs : int or None, default None
        The most threads. None or -1 allows every usable core. It never changes the model.
    random_state : int, NumPy generator or None, default 0
        The seed of every random draw.

    Attributes
    ----------
    n_estimators_ : int
        The rounds in the model.
    feature_importances_ : array of shape (n_features_in_,)
        Each column's share of the total gain.
    learning_curve_ : dict of arrays
        The mean loss after 0, 1, 2... rounds on the "train" rows and on any "validation" rows.
        With early stopping it is the curve of the search, which runs on past its lowest point.
    """


class _GradientBoosting(TreeModel):
    _parameter_rules = _PARAMETERS

    def __init__(
        self,
        n_estimators: int | None = None,
        *,
        learning_rate: float = 0.1,
        max_depth: int | None = None,
        max_leaf_nodes: int | None = 31,
        min_samples_leaf: int | None = None,
        l2_regularization: float = 0.0,
        max_bins: int = 255,
        subsample: float = 1.0,
        max_features: float = 1.0,
        categorical_features: Any = None,
        early_stopping: bool = True,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_leaf = min_samples_leaf
        self.l2_regularization = l2_regularization
        self.max_bins = max_bins
        self.subsample = subsample
        self.max_features = max_features
        self.categorical_features = categorical_features
        self.early_stopping = early_stopping
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Learn from a table and its target. Early stopping watches `X_val` and `y_val` if they are given."""
        schema, features, target, classes = self._check_training_data(X, y, sample_weight)
        settings = self._settings(features.shape[0])
        derived, features = learn_derived(schema, features, target, MOST_BINS, settings.seed)
        encoder, data = Encoder(schema, derived), [(features, target)]
        if not (X_val is y_val is sample_weight_val is None):
            data.append(self._check_validation_data(encoder, classes, X_val, y_val, sample_weight_val))
        plan = Plan(self.n_estimators, self.early_stopping, int(self.max_bins), self.n_jobs)
        result = train(data, encoder.n_levels, settings, plan, watcher.get())
        self._adopt(encoder, classes)
        self._adopt_trees(result.ensemble, result.feature_gains)
        self.learning_curve_ = result.curve
        return self

    def _settings(self, n_rows: int) -> Settings:
        return Settings(
            learning_rate=self.learning_rate,
            max_depth=self.max_depth,
            max_leaf_nodes=self.max_leaf_nodes,
            min_samples_leaf=self.min_samples_leaf or min(max(n_rows // 20, 1), 20),
            l2_regularization=self.l2_regularization,
            subsample=self.subsample,
            max_features=self.max_features,
            seed=draw_seed(self.random_state),
        )

    def _check_validation_data(
        self, encoder: Encoder, classes: np.ndarray | None, X: Any, y: Any, weight: Any
    ) -> tuple[Features, Target]:
        if X is None or y is None:
            raise ValueError("X_val and y_val go together. Give both or neither.")
        features = encoder.encode(X, type(self).__name__)
        if not (n_rows := features.shape[0]):
            raise ValueError("X_val has no rows. Give it some, or leave it out.")
        values = check_numbers(y, n_rows, "y_val") if classes is None else number_labels(y, n_rows, classes, "y_val")
        return features, Target(values, check_weight(weight, n_rows, "sample_weight_val"))

    @property
    def n_estimators_(self) -> int:
        self._check_fitted()
        return len(self._predictor.ensemble.tree_outputs) // self._n_outputs()

    def _stages(
        self, X: Any, finish: Finish, shape: tuple[int, ...] = (), dtype: type = np.float64
    ) -> Iterator[np.ndarray]:
        features = self._encode(X)
        for raw in self._predictor.score_in_stages(features, self._n_outputs(), self.n_jobs):
            out: np.ndarray = np.empty((features.shape[0], *shape), dtype)
            finish(raw, out)
            yield out

    def _to_parts(self) -> Parts:
        return super()._to_parts() | {"curve": self.learning_curve_}

    def _restore(self, parts: Parts) -> None:
        super()._restore(parts)
        require(len(self._predictor.ensemble.tree_outputs) % self._n_outputs() == 0)
        self.learning_curve_ = {name: array_part(curve, np.float64, None) for name, curve in parts["curve"].items()}


class GradientBoostingRegressor(RegressorMixin, _GradientBoosting):
    __doc__ = (
        """Gradient-boosted trees that minimise squared error.

    >>> model = GradientBoostingRegressor().fit(frame, prices)  # text, dates and missing values as they are
    >>> model.predict(new_frame)
    """
        + _REFERENCE
    )

    def predict(self, X: Any) -> np.ndarray:
        return self._predict(X, copy_scores)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """The predictions after each round."""
        return self._stages(X, copy_scores)


class GradientBoostingClassifier(ClassifierMixin, _GradientBoosting):
    __doc__ = (
        """Gradient-boosted trees that minimise log loss. With over two classes, a round has a tree for each.

    >>> model = GradientBoostingClassifier().fit(frame, labels)  # text, dates and missing values as they are
    >>> model.predict_proba(new_frame)
    """
        + _REFERENCE
    )

    def _n_classes(self) -> int:
        self._check_fitted()
        return len(self.classes_)

    def _n_outputs(self) -> int:
        return 1 if self._n_classes() == 2 else self._n_classes()

    def _score_shape(self) -> tuple[int, ...]:
        return () if self._n_classes() == 2 else (self._n_classes(),)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row, as it was given to `fit`."""
        numbers = self._predict(X, pick_classes, dtype=np.intp)
        return self.classes_.take(numbers)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities, (n_rows, n_classes), in the order of `classes_`."""
        return self._predict(X, _apply_link, (self._n_classes(),))

    def decision_function(self, X: Any) -> np.ndarray:
        """Raw scores: the log odds of the second of two classes, or else (n_rows, n_classes) before softmax."""
        return self._predict(X, copy_scores, self._score_shape())

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """`predict` after each round."""
        return (self.classes_.take(numbers) for numbers in self._stages(X, pick_classes, dtype=np.intp))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """`predict_proba` after each round."""
        return self._stages(X, _apply_link, (self._n_classes(),))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """`decision_function` after each round."""
        return self._stages(X, copy_scores, self._score_shape())


def _apply_link(raw: np.ndarray, out: np.ndarray) -> None:
    to_probabilities(BINARY_LOG if len(raw) == 1 else MULTICLASS_LOG, raw, np.empty((out.shape[1], LANES)), out)
