"""What every linear estimator shares: its training design, its coefficients, prediction and its file parts."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning

from keyaki._parameters import N_JOBS, Allowed
from keyaki._shards import combined
from keyaki.base import Estimator
from keyaki.linear.design import Design
from keyaki.linear.many_outputs import place_of_largest
from keyaki.linear.objective import Solution
from keyaki.store.checks import array_part, require
from keyaki.store.container import Parts
from keyaki.table.class_weights import class_factors
from keyaki.table.matrix import Terms, learn_terms, number_block
from keyaki.table.target import Target

NEVER = -50.0  # the score of a class that has no weight

COMMON_RULES: dict[str, Any] = {
    "fit_intercept": Allowed(bool),
    "standardize": Allowed(bool),
    "tol": Allowed(float, 0),
    "max_iter": Allowed(int, 1),
    "n_jobs": N_JOBS,
}

COMMON_REFERENCE = """fit_intercept : bool, default True
    standardize : bool, default True
        Penalise each column of numbers by its effect per standard deviation, so that its unit does not matter.
    categorical_features : names, positions or a mask, default None
        Columns of numbers to treat as categories. Text and category columns always are.
    n_jobs : int or None, default None
        The most threads. None or -1 allows every usable core. It never changes the model.

    Attributes
    ----------
    terms_ : array of str
        What each coefficient multiplies: the columns of numbers, then their missing flags, then categories' levels.
    coef_, intercept_ : arrays
        In the table's own units, whatever `standardize` is. A time counts days from 1970.
    n_iter_ : int
        The solver's iterations."""


class Training(NamedTuple):
    """The rows of positive weight."""

    terms: Terms
    design: Design
    target: Target  # with any class weights multiplied in
    classes: np.ndarray | None
    rows: np.ndarray | slice  # their places in the user's table
    sample_weight: np.ndarray | None  # theirs, without class weights

    @property
    def spread(self) -> np.ndarray:
        """The mean square of each of the design's columns."""
        terms, design = self.terms, self.design
        squares = (terms.deviation**2 + (terms.mean - design.centre) ** 2) / design.scale**2
        return np.concatenate([squares, [design.has_intercept]])

    @property
    def means(self) -> np.ndarray | None:
        """Of the design's terms. They are known only for the whole table."""
        return (self.terms.mean - self.design.centre) / self.design.scale if isinstance(self.rows, slice) else None

    def take_rows(self, rows: np.ndarray) -> "Training":
        values, weight, n_classes = self.target
        target = Target(values[rows], None if weight is None else weight[rows], n_classes)
        sample_weight = None if self.sample_weight is None else self.sample_weight[rows]
        return self._replace(design=self.design.take_rows(rows), target=target, rows=rows, sample_weight=sample_weight)


class LinearModel(Estimator):
    """A row's scores are `base + weights · (terms - their training means)`, so each term's part is its SHAP value."""

    fit_intercept: bool
    standardize: bool
    n_jobs: int | None
    coef_: np.ndarray
    intercept_: Any

    def _prepare(self, X: Any, y: Any, sample_weight: Any, centres: bool = True) -> Training:
        schema, features, target, classes = self._check_training_data(X, y, sample_weight)
        terms, matrix = learn_terms(schema, features, target, self.standardize, n_jobs=self.n_jobs)
        weighted = _weigh_classes(target, classes, getattr(self, "class_weight", None))
        design = Design.of(
            matrix, terms.mean if self.fit_intercept and centres else None, self.fit_intercept, self.n_jobs
        )
        training = Training(terms, design, weighted, classes, slice(None), target.weight)
        if weighted.weight is None or not combined(not weighted.weight.all()):
            return training
        return training.take_rows(np.flatnonzero(weighted.weight))

    def _warn_unless_converged(self, solution: Solution, stacklevel: int = 4) -> None:
        if not solution.converged:
            message = f"{type(self).__name__} stopped before it converged. Raise max_iter, tol or the penalty."
            warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)

    def _adopt_solution(self, training: Training, solution: Solution) -> None:
        terms, design, coefs = training.terms, training.design, solution.coefs
        weights = coefs[:, :-1] / design.scale
        self._adopt(terms.encoder, training.classes)
        self._adopt_weights(terms, weights, coefs[:, -1] + weights @ (terms.mean - design.centre), solution.n_iter)

    def _adopt_weights(self, terms: Terms, weights: np.ndarray, base: np.ndarray, n_iter: int) -> None:
        self._terms, self._weights, self._base, self.n_iter_ = terms, weights, base, n_iter
        coef, intercept = in_user_units(terms, weights, base)
        if not self.fit_intercept:
            intercept[np.abs(intercept) <= 1e-12 * (np.abs(weights) @ np.abs(terms.mean))] = 0.0
        is_classifier = isinstance(self, ClassifierMixin)
        self.coef_, self.intercept_ = (coef, intercept) if is_classifier else (coef[0], float(intercept[0]))

    @property
    def terms_(self) -> np.ndarray:
        self._check_fitted()
        return np.array(self._terms.names(), object)

    def _scores(self, X: Any) -> np.ndarray:
        """(n_outputs, n_rows)."""
        features = self._encode(X)
        terms = self._terms
        if terms.n_terms == len(terms.numbers):
            # A gap or an infinity shows in the scores, so a clean table is read only once.
            scores = self._multiply(number_block(features, terms.numbers))
            if np.isfinite(scores).all():
                return scores
        return self._multiply(terms.matrix(features).values)

    def _multiply(self, values: Any) -> np.ndarray:
        mean = self._terms.mean
        base = self._base if isinstance(values, np.ndarray) else self._base - (self._weights * mean).sum(axis=1)
        design = Design(values, mean, np.ones(len(mean)), True, self.n_jobs)
        return design.times(np.concatenate([self._weights, base[:, None]], axis=1), by_row=True)

    def _to_parts(self) -> Parts:
        learned = {"terms": self._terms.to_parts(), "weights": self._weights, "base": self._base}
        return super()._to_parts() | learned | {"n_iter": self.n_iter_}

    def _restore(self, parts: Parts) -> None:
        super()._restore(parts)
        terms, n_classes = Terms.from_parts(parts["terms"], self._encoder), len(getattr(self, "classes_", ()))
        base = array_part(parts["base"], np.float64, n_classes if n_classes > 2 else 1)
        weights = array_part(parts["weights"], np.float64, len(base), terms.n_terms)
        require(np.isfinite(weights).all() and np.isfinite(base).all() and type(parts["n_iter"]) is int)
        self._adopt_weights(terms, weights, base, parts["n_iter"])


class LinearClassifier(ClassifierMixin, LinearModel):
    def decision_function(self, X: Any) -> np.ndarray:
        """For two classes, a score that is positive for the second. For more, (n_rows, n_classes)."""
        scores = self._scores(X)
        return scores[0] if len(scores) == 1 else scores.T

    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest score, as it was given to `fit`."""
        scores = self._scores(X)
        return self.classes_.take((scores[0] > 0).view(np.uint8) if len(scores) == 1 else place_of_largest(scores.T))


def in_user_units(terms: Terms, weights: np.ndarray, base: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    origin, unit = terms.units
    return weights * unit, base - weights @ (terms.mean + origin)


def _weigh_classes(target: Target, classes: np.ndarray | None, class_weight: Any) -> Target:
    if class_weight is None or classes is None:
        return target
    weight = class_factors(class_weight, classes, target)[target.values]
    return target._replace(weight=weight if target.weight is None else weight * target.weight)
