"""The nearest-neighbour estimators."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from keyaki._parameters import N_JOBS, Allowed, OneOf, check_parameters
from keyaki.base import Estimator
from keyaki.neighbors.index import METRICS, Index
from keyaki.neighbors.nearest import Nearest
from keyaki.neighbors.votes import average, elect, share_votes, weigh
from keyaki.pairwise.rows import Rows, choose_dense_columns, split_rows
from keyaki.store.checks import array_part, require
from keyaki.store.container import Parts
from keyaki.table.matrix import Terms, learn_terms

_PARAMETERS: dict[str, Any] = {
    "n_neighbors": Allowed(int, 1),
    "weights": OneOf(("uniform", "distance")),
    "algorithm": OneOf(("auto", "kd_tree", "brute")),
    "metric": OneOf(("minkowski", *METRICS)),
    "p": OneOf((1, 2)),
    "standardize": Allowed(bool),
    "n_jobs": N_JOBS,
}

_REFERENCE = """
    The search is exact. Of two training rows at the same distance, the earlier is the nearer.

    Parameters
    ----------
    n_neighbors : int, default 5
        How many training rows decide each prediction.
    weights : "uniform" or "distance", default "uniform"
        With "distance", a neighbour counts in inverse proportion to its distance, and any at distance 0 decide alone.
    algorithm : "auto", "kd_tree" or "brute", default "auto"
        It changes the speed, never the result. "auto" tries a tree and keeps it if it pays.
        A table with sparse columns, or with more than 32, is always scanned.
    metric : "minkowski", "euclidean", "manhattan" or "cosine", default "minkowski"
    p : 1 or 2, default 2
        What "minkowski" means: Manhattan or Euclidean.
    standardize : bool, default True
        Measure each column of numbers in standard deviations from its mean.
    categorical_features : names, positions or a mask, default None
        Columns of numbers to treat as categories. Text and category columns always are.
    n_jobs : int or None, default None
        The most threads. None or -1 allows every usable core. It never changes a result.

    Attributes
    ----------
    n_samples_fit_ : int
        The number of training rows. The model, and so its file, holds every one.
    effective_metric_ : "euclidean", "manhattan" or "cosine"
    """


class _KNeighbors(Estimator):
    _parameter_rules = _PARAMETERS

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str = "uniform",
        algorithm: str = "auto",
        metric: str = "minkowski",
        p: int = 2,
        standardize: bool = True,
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.metric = metric
        self.p = p
        self.standardize = standardize
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """Remember a table and its target."""
        schema, features, target, classes = self._check_training_data(X, y, None)
        terms, matrix = learn_terms(schema, features, target, self.standardize, n_jobs=self.n_jobs)
        is_dense = choose_dense_columns(matrix)
        metric = self.metric if self.metric in METRICS else "manhattan" if self.p == 1 else "euclidean"
        self._adopt_rows(terms, is_dense, split_rows(matrix, is_dense), metric, target.values.copy())
        self._adopt(terms.encoder, classes)
        return self

    def _adopt_rows(self, terms: Terms, is_dense: np.ndarray, rows: Rows, metric: str, targets: np.ndarray) -> None:
        self._index = Index(rows, metric, self.algorithm, int(self.n_neighbors), self.n_jobs)
        self._terms, self._is_dense, self._targets = terms, is_dense, targets
        self.n_samples_fit_, self.effective_metric_ = rows.n_rows, metric

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The distances to each row's neighbours and their places in the training table, nearest first.

        Both are (n_rows, n_neighbors). Without `X`, these are the training rows' neighbours other than themselves.
        """
        k = self._check_count(self.n_neighbors if n_neighbors is None else n_neighbors, X is None)
        n_rows, search = self._prepare_search(X, k)
        distances, rows = np.empty((n_rows, k)), np.empty((n_rows, k), np.int64)

        def finish(block: slice, nearest: Nearest) -> None:
            distances[block], rows[block] = nearest

        search(finish)
        return (distances, rows) if return_distance else rows

    def _check_count(self, k: Any, leaves_one_out: bool) -> int:
        self._check_fitted()
        check_parameters(self, self._parameter_rules)  # some take effect without another fit
        if not Allowed(int, 1).admits(k):
            raise ValueError(f"n_neighbors must be {Allowed(int, 1)}, but is {k!r}.")
        if k > (most := self.n_samples_fit_ - leaves_one_out):
            raise ValueError(
                f"n_neighbors is {k}, but there are only {most} training rows to choose from. "
                "Lower n_neighbors, or train on more rows."
            )
        return int(k)

    def _prepare_search(self, X: Any, k: int) -> tuple[int, Callable[[Callable[[slice, Nearest], None]], None]]:
        """The number of queries, and a function that hands each block of their neighbours to its argument."""
        index = self._index
        if X is not None:
            matrix = self._terms.matrix(self._encode(X))
            n_rows = matrix.values.shape[0]
            return n_rows, partial(index.search, n_rows, partial(split_rows, matrix, self._is_dense), k, self.n_jobs)
        return index.rows.n_rows, partial(index.search_own_rows, k, self.n_jobs)

    def _predict(
        self, X: Any, combine: Callable[[np.ndarray, np.ndarray], np.ndarray], shape: tuple[int, ...], dtype: type
    ) -> np.ndarray:
        """An entry of this shape for each row, made by `combine` from its neighbours' targets and weights."""
        n_rows, search = self._prepare_search(X, self._check_count(self.n_neighbors, X is None))
        out: np.ndarray = np.empty((n_rows, *shape), dtype)

        def finish(block: slice, nearest: Nearest) -> None:
            out[block] = combine(self._targets[nearest.rows], weigh(nearest.distances, self.weights))

        search(finish)
        return out

    def _to_parts(self) -> Parts:
        return super()._to_parts() | {
            "terms": self._terms.to_parts(),
            "is_dense": self._is_dense,
            "rows": self._index.rows.to_parts(),
            "metric": self._index.metric,
            "targets": self._targets,
        }

    def _restore(self, parts: Parts) -> None:
        super()._restore(parts)
        terms = Terms.from_parts(parts["terms"], self._encoder)
        is_dense = array_part(parts["is_dense"], bool, terms.n_terms)
        rows, classes = Rows.from_parts(parts["rows"], is_dense), parts["classes"]
        targets = array_part(parts["targets"], np.float64 if classes is None else np.int32, rows.n_rows)
        require(np.isfinite(targets).all() if classes is None else np.isin(targets, range(len(classes))).all())
        require(rows.n_rows and parts["metric"] in METRICS)
        self._adopt_rows(terms, is_dense, rows, parts["metric"], targets)


class KNeighborsRegressor(RegressorMixin, _KNeighbors):
    __doc__ = (
        """Predicts the mean target of the nearest training rows.

    >>> model = KNeighborsRegressor().fit(frame, prices)  # text, dates and missing values as they are
    >>> model.predict(new_frame)
    """
        + _REFERENCE
    )

    def predict(self, X: Any) -> np.ndarray:
        """With `X=None`, each training row is predicted from the others."""
        return self._predict(X, average, (), np.float64)


class KNeighborsClassifier(ClassifierMixin, _KNeighbors):
    __doc__ = (
        """Predicts by a vote of the nearest training rows.

    >>> model = KNeighborsClassifier().fit(frame, labels)  # text, dates and missing values as they are
    >>> model.predict_proba(new_frame)
    """
        + _REFERENCE
    )

    def predict(self, X: Any) -> np.ndarray:
        """A tie goes to the first of `classes_`. With `X=None`, each training row is predicted from the others."""
        numbers = self._predict(X, elect, (), np.intp)
        return self.classes_.take(numbers)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's share of the vote, (n_rows, n_classes), in the order of `classes_`."""
        self._check_fitted()
        n_classes = len(self.classes_)
        return self._predict(X, partial(share_votes, n_classes=n_classes), (n_classes,), np.float64)
