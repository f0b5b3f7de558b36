"""Least squares, ridge, lasso and elastic net."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from keyaki._parameters import Allowed
from keyaki.linear.least_squares import LeastSquares
from keyaki.linear.model import COMMON_REFERENCE, COMMON_RULES, Training
from keyaki.linear.penalized import CV_ATTRIBUTES, CV_REFERENCE, CrossValidated, Penalized, WithPath

_RULES = COMMON_RULES | {"positive": Allowed(bool)}
_ALPHA = {"alpha": Allowed(float, 0)}

_REFERENCE = f"""positive : bool, default False
        Keep every coefficient at 0 or above.
    tol : float, default 1e-4
        How far from the optimum an iterative solver may stop, relative to the residuals. Most tables are
        solved exactly.
    max_iter : int
        The most iterations of such a solver.
    {COMMON_REFERENCE}"""


class _Regressor(RegressorMixin, Penalized):
    _parameter_rules = _RULES

    def _problem(self, training: Training) -> LeastSquares:
        return LeastSquares(training.design, training.target, training.spread, training.means)

    def _mean_loss(self, training: Training, scores: np.ndarray) -> float:
        return np.average((scores[0] - training.target.values) ** 2, weights=training.target.weight)

    def predict(self, X: Any) -> np.ndarray:
        return self._scores(X)[0]


class LinearRegression(_Regressor):
    __doc__ = f"""Least squares. Of equally good coefficients, as on collinear columns, it finds the smallest.

    >>> model = LinearRegression().fit(frame, rents)  # text, dates and missing values as they are
    >>> print(model.summary())

    Parameters
    ----------
    {_REFERENCE}
    """

    alpha = l1_ratio = 0.0

    def __init__(
        self,
        *,
        positive: bool = False,
        tol: float = 1e-4,
        max_iter: int = 10000,
        fit_intercept: bool = True,
        standardize: bool = True,
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.positive = positive
        self.tol = tol
        self.max_iter = max_iter
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs


class Ridge(WithPath, _Regressor):
    __doc__ = f"""Minimises Σ (y - prediction)² + alpha |w|².

    >>> Ridge(alpha=10).fit(frame, rents).predict(new_frame)

    Parameters
    ----------
    alpha : float, default 1
    {_REFERENCE}
    """

    _parameter_rules = _RULES | _ALPHA
    l1_ratio = 0.0

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        positive: bool = False,
        tol: float = 1e-4,
        max_iter: int = 10000,
        fit_intercept: bool = True,
        standardize: bool = True,
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.positive = positive
        self.tol = tol
        self.max_iter = max_iter
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs


class Lasso(WithPath, _Regressor):
    __doc__ = f"""Minimises mean((y - prediction)²) / 2 + alpha |w|₁, which sets weak coefficients to exactly zero.

    >>> Lasso(alpha=0.1).fit(frame, rents).summary()

    Parameters
    ----------
    alpha : float, default 1
        In the target's units. `LassoCV` finds a good one.
    {_REFERENCE}
    """

    _parameter_rules = _RULES | _ALPHA
    _averages_loss, l1_ratio = True, 1.0

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        positive: bool = False,
        tol: float = 1e-4,
        max_iter: int = 1000,
        fit_intercept: bool = True,
        standardize: bool = True,
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.positive = positive
        self.tol = tol
        self.max_iter = max_iter
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs


class ElasticNet(WithPath, _Regressor):
    __doc__ = f"""Minimises mean((y - prediction)²) / 2 + alpha (l1_ratio |w|₁ + (1 - l1_ratio) |w|² / 2).

    >>> ElasticNet(alpha=0.1, l1_ratio=0.7).fit(frame, rents).predict(new_frame)

    Parameters
    ----------
    alpha : float, default 1
    l1_ratio : float, default 0.5
    {_REFERENCE}
    """

    _parameter_rules = _RULES | _ALPHA | {"l1_ratio": Allowed(float, 0, 1)}
    _averages_loss = True

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        positive: bool = False,
        tol: float = 1e-4,
        max_iter: int = 1000,
        fit_intercept: bool = True,
        standardize: bool = True,
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.positive = positive
        self.tol = tol
        self.max_iter = max_iter
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs


class RidgeCV(CrossValidated, _Regressor):
    __doc__ = f"""`Ridge` with the penalty chosen by cross-validation.

    >>> RidgeCV().fit(frame, rents).alpha_

    Parameters
    ----------
    {CV_REFERENCE}
    {_REFERENCE}
    {CV_ATTRIBUTES}
    """

    l1_ratio = 0.0

    def __init__(
        self,
        alphas: Any = 30,
        *,
        cv: Any = 5,
        random_state: Any = 0,
        positive: bool = False,
        tol: float = 1e-4,
        max_iter: int = 10000,
        fit_intercept: bool = True,
        standardize: bool = True,
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alphas = alphas
        self.cv = cv
        self.random_state = random_state
        self.positive = positive
        self.tol = tol
        self.max_iter = max_iter
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs


class LassoCV(CrossValidated, _Regressor):
    __doc__ = f"""`Lasso` with the penalty chosen by cross-validation.

    >>> LassoCV().fit(frame, rents).alpha_

    Parameters
    ----------
    {CV_REFERENCE}
    {_REFERENCE}
    {CV_ATTRIBUTES}
    """

    _averages_loss, l1_ratio = True, 1.0

    def __init__(
        self,
        alphas: Any = 100,
        *,
        cv: Any = 5,
        random_state: Any = 0,
        positive: bool = False,
        tol: float = 1e-4,
        max_iter: int = 1000,
        fit_intercept: bool = True,
        standardize: bool = True,
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alphas = alphas
        self.cv = cv
        self.random_state = random_state
        self.positive = positive
        self.tol = tol
        self.max_iter = max_iter
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs


class ElasticNetCV(CrossValidated, _Regressor):
    __doc__ = f"""`ElasticNet` with the penalty chosen by cross-validation.

    >>> ElasticNetCV().fit(frame, rents).alpha_

    Parameters
    ----------
    {CV_REFERENCE}
    l1_ratio : float or list of floats to try, default 0.5
    {_REFERENCE}
    {CV_ATTRIBUTES}
    """

    _averages_loss = True

    def __init__(
        self,
        alphas: Any = 100,
        *,
        l1_ratio: Any = 0.5,
        cv: Any = 5,
        random_state: Any = 0,
        positive: bool = False,
        tol: float = 1e-4,
        max_iter: int = 1000,
        fit_intercept: bool = True,
        standardize: bool = True,
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alphas = alphas
        self.l1_ratio = l1_ratio
        self.cv = cv
        self.random_state = random_state
        self.positive = positive
        self.tol = tol
        self.max_iter = max_iter
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
