"""The linear support vector machines."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from keyaki._native.blas import one_blas_thread
from keyaki._native.team import for_each, thread_count
from keyaki._parameters import Allowed, OneOf, draw_seed
from keyaki.linear.design import CYCLES_PER_CALL, Design
from keyaki.linear.model import COMMON_REFERENCE, COMMON_RULES, NEVER, LinearClassifier, LinearModel, Training
from keyaki.linear.objective import Penalty, Solution
from keyaki.linear.proximal import Proximal
from keyaki.store.container import Parts
from keyaki.svm.calibration import Calibration, among_kept_rows, calibrate, one_against_rest
from keyaki.svm.linear_loss import MarginLoss, Margins
from keyaki.svm.linear_solver import solve_exactly
from keyaki.svm.linear_sweeps import Sweeper
from keyaki.table.matrix_moments import measure
from keyaki.table.target import Target

_DEFAULT_TOL = {"exact": 1e-6, "pegasos": 1e-3}
_SCALING = Allowed(float, 0, but_not=0, or_none=True)
_RULES = COMMON_RULES | {
    "C": Allowed(float, 0, but_not=0),
    "solver": OneOf(tuple(_DEFAULT_TOL)),
    "tol": Allowed(float, 0, or_none=True),
}

_REFERENCE = f"""solver : "exact" or "pegasos", default "exact"
        Pegasos takes stochastic subgradient steps, and only comes near the optimum.
    intercept_scaling : "auto", float or None, default "auto"
        A number s adds (intercept / s)² / 2 to the penalty, as scikit-learn does. None leaves the intercept
        unpenalised, as textbooks and `SVC` do. "auto" is None if `standardize` is on, and else 1.
    tol : float or None, default None
        The exact solver stops within this share of the least objective (1e-6 if None), and Pegasos when it no
        longer lowers the objective by this share (1e-3 if None).
    max_iter : int, default 1000
        The most Newton steps, or passes over the rows.
    random_state : int, NumPy generator or None, default 0
        The seed of the order in which rows are visited.
    {COMMON_REFERENCE}"""


def _bounds(C: float, target: Target) -> np.ndarray:
    return np.full(len(target.values), float(C)) if target.weight is None else C * target.weight


class _LinearMachine(LinearModel):
    loss: str
    solver: str
    intercept_scaling: Any
    tol: float | None
    max_iter: int

    def _intercept_l2(self) -> float:
        scaling = self.intercept_scaling
        if isinstance(scaling, str) and scaling == "auto":
            return 0.0 if self.standardize else 1.0
        if not _SCALING.admits(scaling):
            raise ValueError(f"intercept_scaling must be 'auto' or {_SCALING}, but is {scaling!r}.")
        return 0.0 if scaling is None else float(scaling) ** -2

    def _prepare_machine(self, X: Any, y: Any, sample_weight: Any) -> Training:
        return self._prepare(X, y, sample_weight, centres=not self._intercept_l2())

    def _tol(self) -> float:
        return _DEFAULT_TOL[self.solver] if self.tol is None else float(self.tol)

    def _solve(self, sweeper: Sweeper, margins: Margins, seed: int) -> Solution:
        if self.solver == "pegasos":
            return sweeper.pegasos(margins, self._tol(), self.max_iter, seed)
        penalty = Penalty(l2=1.0, intercept_l2=self._intercept_l2())
        return solve_exactly(sweeper, margins, penalty, self._tol(), self.max_iter, seed)


class LinearSVR(RegressorMixin, _LinearMachine):
    __doc__ = f"""Minimises |w|² / 2 + C Σ max(|y - prediction| - epsilon, 0), or with that excess squared.

    >>> LinearSVR().fit(frame, rents).predict(new_frame)

    Parameters
    ----------
    epsilon : float, default 0
        Errors up to this cost nothing.
    C : float or None, default None
        With the unsquared loss it is in the target's units, so None means the target's standard deviation.
        With the squared loss or `standardize=False`, None means 1. The value that was used is `C_`.
    loss : "epsilon_insensitive" or "squared_epsilon_insensitive", default "epsilon_insensitive"
    {_REFERENCE}
    """

    _parameter_rules = _RULES | {
        "C": Allowed(float, 0, but_not=0, or_none=True),
        "epsilon": Allowed(float, 0),
        "loss": OneOf(("epsilon_insensitive", "squared_epsilon_insensitive")),
    }

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        C: float | None = None,
        loss: str = "epsilon_insensitive",
        solver: str = "exact",
        intercept_scaling: Any = "auto",
        tol: float | None = None,
        max_iter: int = 1000,
        random_state: Any = 0,
        fit_intercept: bool = True,
        standardize: bool = True,
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.epsilon = epsilon
        self.C = C
        self.loss = loss
        self.solver = solver
        self.intercept_scaling = intercept_scaling
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a table and its target. A row's weight multiplies its C."""
        with one_blas_thread():
            training = self._prepare_machine(X, y, sample_weight)
            (values, weight, _), is_squared = training.target, self.loss.startswith("squared")
            is_scaled = self.standardize and not is_squared and self.C is None
            C = float(self.C or (is_scaled and measure(values[:, None].copy(), weight, str).deviation[0]) or 1)
            margins = Margins(np.array(values), _bounds(C, training.target), float(self.epsilon), is_squared, True)
            sweeper = Sweeper(training.design, self._intercept_l2())
            solution = self._solve(sweeper, margins, draw_seed(self.random_state))
            self._warn_unless_converged(solution)
            self._adopt_solution(training, solution)
        self.C_ = C
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._scores(X)[0]

    def _to_parts(self) -> Parts:
        return super()._to_parts() | {"C": self.C_}

    def _restore(self, parts: Parts) -> None:
        super()._restore(parts)
        self.C_ = float(parts["C"])


def _offers_probabilities(model: "LinearSVC") -> bool:
    if not (model._calibration if hasattr(model, "_calibration") else model.probability):
        raise AttributeError("predict_proba needs a model that was fitted with probability=True.")
    return True


class LinearSVC(LinearClassifier, _LinearMachine):
    __doc__ = f"""Minimises |w|² / 2 + C Σ max(1 - y score, 0)², or unsquared, setting each class against the rest.

    >>> LinearSVC().fit(frame, labels).predict(new_frame)

    Parameters
    ----------
    penalty : "l2" or "l1", default "l2"
        "l1" puts |w|₁ in place of |w|² / 2, and never penalises the intercept. It needs the other defaults below.
    loss : "squared_hinge" or "hinge", default "squared_hinge"
    C : float, default 1
    class_weight : dict, "balanced" or None, default None
        Multiplies the C of each class's rows.
    probability : bool, default False
        Calibrate `predict_proba` on five further fits.
    {_REFERENCE}
    """

    _parameter_rules = _RULES | {
        "penalty": OneOf(("l2", "l1")),
        "loss": OneOf(("squared_hinge", "hinge")),
        "probability": Allowed(bool),
    }

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        C: float = 1.0,
        class_weight: Any = None,
        probability: bool = False,
        solver: str = "exact",
        intercept_scaling: Any = "auto",
        tol: float | None = None,
        max_iter: int = 1000,
        random_state: Any = 0,
        fit_intercept: bool = True,
        standardize: bool = True,
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.C = C
        self.class_weight = class_weight
        self.probability = probability
        self.solver = solver
        self.intercept_scaling = intercept_scaling
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, splits: Any = None) -> Self:
        """Learn from a table and its labels. A row's weight multiplies its C. `splits` are as for `SVC.fit`."""
        with one_blas_thread():
            training, seed = self._prepare_machine(X, y, sample_weight), draw_seed(self.random_state)
            if self.penalty == "l1" and (self.loss, self.solver) != ("squared_hinge", "exact"):
                raise ValueError("penalty='l1' works only with loss='squared_hinge' and solver='exact'.")

            def fit_and_score(fitted: np.ndarray, scored: np.ndarray) -> np.ndarray:
                coefs = self._fit_contests(training.take_rows(fitted), seed).coefs
                return training.design.take_rows(scored).times(coefs).T

            solution, target = (
                self._fit_contests(training, seed),
                training.target._replace(weight=training.sample_weight),
            )
            contests = one_against_rest(target.n_classes)
            splits = splits if isinstance(training.rows, slice) else among_kept_rows(splits, training.rows)
            calibration = calibrate(fit_and_score, contests, target, seed, splits) if self.probability else None
            self._warn_unless_converged(solution)
            self._adopt_solution(training, solution)
        self._calibration = calibration
        return self

    def _fit_contests(self, training: Training, seed: int) -> Solution:
        (labels, _, n_classes), design = training.target, training.design
        favoured = one_against_rest(n_classes)[:, 0].tolist()
        n_threads = thread_count(self.n_jobs, min(len(favoured), design.pass_cycles / CYCLES_PER_CALL))
        sweeper = Sweeper(replace(design, n_jobs=1) if n_threads > 1 else design, self._intercept_l2())
        bounds, solutions = _bounds(self.C, training.target), {}

        def fit_contest(label: int) -> None:
            margins = Margins(np.where(labels == label, 1.0, -1.0), bounds, 0.0, self.loss == "squared_hinge", False)
            if np.ptp(margins.target) == 0:
                solutions[label] = Solution(np.append(np.zeros(design.n_terms), -NEVER * margins.target[0])[None], 1)
            elif self.penalty == "l1":
                solutions[label] = self._solve_l1(sweeper.design, margins, training.spread)
            else:
                solutions[label] = self._solve(sweeper, margins, seed)

        for_each(favoured, fit_contest, n_threads)
        coefs, n_iters, converged, *_ = zip(*(solutions[label] for label in favoured), strict=True)
        return Solution(np.vstack(coefs), max(n_iters), all(converged))

    def _solve_l1(self, design: Design, margins: Margins, spread: np.ndarray) -> Solution:
        solver = Proximal(design, MarginLoss(margins, design.n_jobs), spread)
        return solver.solve(
            Penalty(l1=1.0), np.zeros((1, design.n_terms + 1)), np.sqrt(self._tol()) / 10, self.max_iter
        )

    @available_if(_offers_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, (n_rows, n_classes). Near a boundary the largest may not be the predicted class."""
        scores = self._scores(X)
        assert self._calibration is not None
        return self._calibration.probabilities(scores.T)

    def _to_parts(self) -> Parts:
        return super()._to_parts() | {"calibration": self._calibration and self._calibration.to_parts()}

    def _restore(self, parts: Parts) -> None:
        super()._restore(parts)
        contests, calibration = one_against_rest(len(self.classes_)), parts["calibration"]
        self._calibration = None if calibration is None else Calibration.from_parts(calibration, contests)
