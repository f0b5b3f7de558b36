"""Logistic regression."""

from typing import Any

import numpy as np
from scipy.special import log_softmax

from keyaki._native.memory import round_up
from keyaki._parameters import Allowed
from keyaki._shards import combined
from keyaki.linear.log_loss import LogLoss
from keyaki.linear.model import COMMON_REFERENCE, COMMON_RULES, NEVER, LinearClassifier, Training
from keyaki.linear.objective import Penalty, SharedLoss, Solution
from keyaki.linear.penalized import CV_ATTRIBUTES, CV_REFERENCE, CrossValidated, Penalized, Problem, WithPath
from keyaki.losses import LANES, log_loss_for, to_probabilities
from keyaki.table.target import Target

_REFERENCE = f"""class_weight : dict, "balanced" or None, default None
        Multiplies the weight of each class's rows. "balanced" gives all classes the same total.
    tol : float, default 1e-4
        Roughly how far the scores may be from their optimum.
    max_iter : int, default 200
        The most Newton steps.
    {COMMON_REFERENCE}"""


class _AmongPresentClasses:
    """A `Problem` in which some classes have no rows. Those get no coefficients, and are never predicted."""

    def __init__(self, training: Training, is_present: np.ndarray) -> None:
        (labels, weight, n_classes), self._is_present = training.target, is_present
        self._coefs = np.zeros((n_classes, training.design.n_terms + 1))
        self._coefs[~is_present, -1] = NEVER
        target = Target((np.cumsum(is_present) - 1)[labels], weight, int(is_present.sum()))
        self._inner = LogLoss(training.design, target, training.spread, True) if target.n_classes > 1 else None

    def gradient_at_start(self) -> np.ndarray:
        return self._inner.gradient_at_start() if self._inner else np.zeros(1)

    def solve(self, penalty: Penalty, start: np.ndarray | None, tol: float, max_iter: int) -> Solution:
        coefs = self._coefs.copy()
        if not self._inner:
            return Solution(np.diff(coefs, axis=0) if len(coefs) == 2 else coefs, 1)
        solution = self._inner.solve(penalty, None if start is None else start[self._is_present], tol, max_iter)
        coefs[self._is_present] = solution.coefs
        return solution._replace(coefs=coefs)

    def losses(self, solution: Solution) -> tuple[float, float]:
        if not self._inner:
            return 0.0, 0.0
        return self._inner.losses(solution._replace(coefs=solution.coefs[self._is_present]))

    def information(self, coefs: np.ndarray) -> None:
        return None


class _Logistic(LinearClassifier, Penalized):
    _parameter_rules = COMMON_RULES

    def _problem(self, training: Training) -> Problem:
        labels, _, n_classes = training.target
        if (is_present := combined(np.bincount(labels, minlength=n_classes)) > 0).all():
            return LogLoss(training.design, training.target, training.spread, n_classes > 2)
        return _AmongPresentClasses(training, is_present)

    def _mean_loss(self, training: Training, scores: np.ndarray) -> float:
        labels, weight, n_classes = training.target
        loss = SharedLoss(log_loss_for(n_classes), labels, weight, len(scores), self.n_jobs)
        return loss.evaluate(scores, 1.0)[0] / loss.weight.sum()

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities, (n_rows, n_classes), in the order of `classes_`."""
        scores = self._scores(X)
        n_rows, n_classes = scores.shape[1], len(self.classes_)
        raw, out = np.zeros((len(scores), round_up(n_rows, LANES))), np.empty((n_rows, n_classes))
        raw[:, :n_rows] = scores
        to_probabilities(log_loss_for(n_classes), raw, np.empty((n_classes, LANES)), out)
        return out

    def predict_log_proba(self, X: Any) -> np.ndarray:
        scores = self._scores(X).T
        return log_softmax(np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores, axis=1)


class LogisticRegression(WithPath, _Logistic):
    __doc__ = f"""Minimises Σ log loss + alpha (l1_ratio |w|₁ + (1 - l1_ratio) |w|² / 2). Over two classes, multinomial.

    >>> model = LogisticRegression().fit(frame, labels)  # text, dates and missing values as they are
    >>> model.predict_proba(new_frame)

    Parameters
    ----------
    alpha : float, default 1
        The 1 / C of other libraries. 0 is no penalty, which gives `summary` its p-values.
    l1_ratio : float, default 0
    {_REFERENCE}
    """

    _parameter_rules = COMMON_RULES | {"alpha": Allowed(float, 0), "l1_ratio": Allowed(float, 0, 1)}

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.0,
        class_weight: Any = None,
        tol: float = 1e-4,
        max_iter: int = 200,
        fit_intercept: bool = True,
        standardize: bool = True,
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs


class LogisticRegressionCV(CrossValidated, _Logistic):
    __doc__ = f"""`LogisticRegression` with the penalty chosen by cross-validated log loss.

    >>> LogisticRegressionCV().fit(frame, labels).alpha_

    Parameters
    ----------
    {CV_REFERENCE}
    l1_ratio : float or list of floats to try, default 0
    {_REFERENCE}
    {CV_ATTRIBUTES}
    """

    def __init__(
        self,
        alphas: Any = 20,
        *,
        l1_ratio: Any = 0.0,
        cv: Any = 5,
        random_state: Any = 0,
        class_weight: Any = None,
        tol: float = 1e-4,
        max_iter: int = 200,
        fit_intercept: bool = True,
        standardize: bool = True,
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alphas = alphas
        self.l1_ratio = l1_ratio
        self.cv = cv
        self.random_state = random_state
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
