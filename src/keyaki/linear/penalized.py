"""Estimators that minimise a shared loss and an elastic net penalty: one fit, a path, and cross-validation."""

import warnings
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv

from keyaki._native.blas import one_blas_thread
from keyaki._parameters import Allowed, draw_seed
from keyaki._progress import watcher
from keyaki._shards import combined
from keyaki.linear.inference import Evidence, Statistics
from keyaki.linear.model import LinearModel, Training, in_user_units
from keyaki.linear.objective import Penalty, Solution
from keyaki.linear.summary import Summary, summarize
from keyaki.store.checks import array_part, require
from keyaki.store.container import Parts
from keyaki.table.folds import NO_FOLD, deal_folds

_N_FOLDS = Allowed(int, 2, 127)
_N_ALPHAS = Allowed(int, 1)
_RATIO = Allowed(float, 0, 1)


class Problem(Protocol):
    """A loss on training rows. Coefficients are the design's."""

    def gradient_at_start(self) -> np.ndarray: ...
    def solve(self, penalty: Penalty, start: np.ndarray | None, tol: float, max_iter: int) -> Solution: ...
    def losses(self, solution: Solution) -> tuple[float, float]: ...
    def information(self, coefs: np.ndarray) -> np.ndarray | None: ...


class Path(NamedTuple):
    """Coefficients as the penalty weakens, in the table's own units."""

    alphas: np.ndarray  # (n_alphas,), falling
    coefs: np.ndarray  # a `coef_` for each
    intercepts: np.ndarray  # an `intercept_` for each
    terms: list[str]


class Penalized(LinearModel):
    """A subclass gives `_problem` and `_mean_loss`, and has `alpha` and `l1_ratio` as parameters or constants."""

    alpha: float
    l1_ratio: Any
    tol: float
    max_iter: int
    _evidence: Evidence | Statistics
    _shards_hold: ClassVar[str | None] = "runs of rows"
    _averages_loss = False  # whether `alpha` is set against the mean of the losses, or their sum

    def _problem(self, training: Training) -> Problem:
        raise NotImplementedError

    def _mean_loss(self, training: Training, scores: np.ndarray) -> float:
        raise NotImplementedError

    def _loss_scale(self, training: Training) -> float:
        weight = training.target.weight
        return (
            (training.design.n_all_rows if weight is None else combined(weight.sum())) if self._averages_loss else 1.0
        )

    def _penalty(self, training: Training, alpha: float, l1_ratio: float) -> Penalty:
        strength = float(alpha) * self._loss_scale(training)
        return Penalty(strength * l1_ratio, strength * (1 - l1_ratio), bool(getattr(self, "positive", False)))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a table and its target."""
        with one_blas_thread():
            training = self._prepare(X, y, sample_weight)
            self._fit(training, self._problem(training), self._penalty(training, self.alpha, self.l1_ratio))
        return self

    def _fit(self, training: Training, problem: Problem, penalty: Penalty) -> None:
        solution = problem.solve(penalty, None, self.tol, self.max_iter)
        if solution.separable:
            warnings.warn(
                "The classes are separable, wholly or in part, so no coefficients are best: larger ones would always "
                "fit better. The predicted classes are sound, but not the probabilities. Set alpha above 0.",
                ConvergenceWarning,
                stacklevel=4,
            )
        self._warn_unless_converged(solution, stacklevel=5)
        (loss, null_loss), design = problem.losses(solution), training.design
        is_free = not any(penalty) and not solution.separable
        information = problem.information(solution.coefs) if is_free else None
        self._adopt_solution(training, solution)
        fit = design.n_all_rows, float(loss), float(null_loss), solution.separable, is_free
        self._evidence = Evidence(*fit, information, design.centre, design.scale, design.has_intercept)

    def _statistics(self) -> Statistics:
        return self._evidence if isinstance(self._evidence, Statistics) else self._evidence.statistics(self._terms)

    def _alphas(self, alphas: Any, training: Training, problem: Problem, l1_ratio: float) -> np.ndarray:
        """Those given, falling, or so many from where the model is all but constant to where it is all but free."""
        if not _N_ALPHAS.admits(alphas):
            values = np.asarray(alphas)
            if not (values.ndim == 1 and values.size and all(Allowed(float, 0).admits(alpha) for alpha in values)):
                raise ValueError(
                    f"alphas must be a count, or a list of numbers that are at least 0, but is {alphas!r}."
                )
            return np.sort(values.astype(np.float64))[::-1]
        design, weight = training.design, training.target.weight
        amount = design.n_rows if weight is None else weight.sum()
        spread = training.spread[:-1]
        spread = spread[spread > 0] if spread.any() else np.ones(1)
        strongest = 10 * max(amount, design.n_terms) * spread.mean()
        weakest = min(1e-2, 1e-4 * amount) * np.median(spread)
        if l1_ratio:
            emptying = np.abs(problem.gradient_at_start()).max() * (1 + 1e-12) or 1.0
            strongest, weakest = emptying / l1_ratio, emptying * (1e-4 if amount > design.n_terms else 1e-2)
            if l1_ratio < 1:  # the L2 part does not grow with the target's unit, so it must be made weak as well
                weakest = min(weakest, 1e-4 * amount * np.median(spread) / (1 - l1_ratio))
        return np.geomspace(strongest, weakest, alphas) / self._loss_scale(training)

    def _walk(self, training: Training, problem: Problem, alphas: np.ndarray, l1_ratio: float) -> Iterator[Solution]:
        """Each solution starts from the last."""
        coefs = None
        for alpha in alphas:
            yield (solution := problem.solve(self._penalty(training, alpha, l1_ratio), coefs, self.tol, self.max_iter))
            coefs = solution.coefs

    def _path(self, X: Any, y: Any, sample_weight: Any, alphas: Any) -> Path:
        with one_blas_thread():
            training = self._prepare(X, y, sample_weight)
            problem, terms, design = self._problem(training), training.terms, training.design
            alphas = self._alphas(alphas, training, problem, self.l1_ratio)
            solutions = list(self._walk(training, problem, alphas, self.l1_ratio))
        self._warn_unless_converged(min(solutions, key=lambda solution: solution.converged))
        coefs = np.array([each.coefs[0] if training.classes is None else each.coefs for each in solutions])
        weights, intercepts = design.in_term_units(coefs)
        return Path(alphas, *in_user_units(terms, weights, intercepts + weights @ terms.mean), terms.names())

    def summary(self, level: float = 0.95) -> Summary:
        """A table of the terms. Without a penalty it has standard errors, p-values and intervals at this `level`."""
        self._check_fitted()
        if not (Allowed(float, 0, 1).admits(level) and 0 < level < 1):
            raise ValueError(f"level must be a number between 0 and 1, such as 0.95, but is {level!r}.")
        return summarize(self, self._terms, self._statistics(), level)

    def _to_parts(self) -> Parts:
        return super()._to_parts() | {"statistics": self._statistics()._asdict()}

    def _restore(self, parts: Parts) -> None:
        super()._restore(parts)
        self._evidence = Statistics.from_parts(parts["statistics"], self._terms, max(len(self._base) - 1, 1))


class WithPath(Penalized):
    def path(self, X: Any, y: Any, sample_weight: Any = None, *, alphas: Any = 100) -> Path:
        """The coefficients at each of `alphas`, a list or a count. The estimator itself is left as it is."""
        return self._path(X, y, sample_weight, alphas)


CV_REFERENCE = """alphas : int or list of numbers
        The penalties to try, or how many to spread over the range in which they matter.
    cv : int, scikit-learn splitter or list of (train, test) rows, default 5
        A number deals the rows into that many folds, shuffled, and even within each class.
    random_state : int, NumPy generator or None, default 0
        The seed of that shuffle."""

CV_ATTRIBUTES = """alpha_, l1_ratio_ : float
        The penalty with the least mean loss on held-out rows. The model is fitted to all rows with it.
    alphas_ : array of shape (n_alphas,)
        Those tried with `l1_ratio_`, falling.
    cv_losses_ : array of shape (n_alphas, n_folds)
        Their mean squared error or log loss on each fold."""


class CrossValidated(Penalized):
    alphas: Any
    cv: Any
    random_state: Any
    _shards_hold = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Choose the penalty and learn from a table and its target. `groups` is for a `cv` that needs it."""
        ratios = np.atleast_1d(np.asarray(self.l1_ratio, object)).tolist()
        if not (ratios and all(map(_RATIO.admits, ratios))):
            raise ValueError(f"l1_ratio must be {_RATIO}, or a list of such, but is {self.l1_ratio!r}.")
        with one_blas_thread():
            training = self._prepare(X, y, sample_weight)
            problem, splits = self._problem(training), self._splits(training, X, y, groups)
            grids = [self._alphas(self.alphas, training, problem, ratio) for ratio in ratios]
            losses = np.empty((len(ratios), len(grids[0]), len(splits)))
            for fold, (fitted, scored) in enumerate(splits):
                watcher.get()("Cross-validating", fold, len(splits))
                losses[..., fold] = self._score_fold(
                    training.take_rows(fitted), training.take_rows(scored), grids, ratios
                )
            best, place = np.unravel_index(losses.mean(axis=2).argmin(), losses.shape[:2])
            self._fit(training, problem, self._penalty(training, grids[best][place], ratios[best]))
        self.alpha_, self.l1_ratio_ = float(grids[best][place]), float(ratios[best])
        self.alphas_, self.cv_losses_ = grids[best].copy(), losses[best]
        return self

    def _score_fold(self, fitted: Training, scored: Training, grids: list[np.ndarray], ratios: list[float]) -> list:
        problem = self._problem(fitted)
        return [
            [self._mean_loss(scored, scored.design.times(each.coefs)) for each in self._walk(fitted, problem, *choice)]
            for choice in zip(grids, ratios, strict=True)
        ]

    def _splits(self, training: Training, X: Any, y: Any, groups: Any) -> list[tuple[np.ndarray, np.ndarray]]:
        """As places among the training rows, which lack those of weight zero."""
        if _N_FOLDS.admits(self.cv):
            if groups is not None:
                raise ValueError("groups needs a cv that keeps them together, such as cv=GroupKFold(5).")
            folds = deal_folds(training.target, self.cv, draw_seed(self.random_state))
            splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(self.cv)]
        elif (hasattr(self.cv, "split") or hasattr(self.cv, "__iter__")) and not isinstance(self.cv, str):
            places = np.full(len(np.asarray(y)), NO_FOLD)
            places[training.rows] = np.arange(training.design.n_rows)
            pairs = ((places[fitted], places[scored]) for fitted, scored in check_cv(self.cv).split(X, y, groups))
            splits = [(fitted[fitted != NO_FOLD], scored[scored != NO_FOLD]) for fitted, scored in pairs]
        else:
            raise ValueError(f"cv must be {_N_FOLDS}, a splitter or a list of (train, test) rows, but is {self.cv!r}.")
        if not (splits := [(fitted, scored) for fitted, scored in splits if len(fitted) and len(scored)]):
            raise ValueError(
                f"No rows can be held out to choose the penalty: there are {training.design.n_rows} sample(s). "
                "Add rows, or use the estimator with a fixed alpha."
            )
        return splits

    def _to_parts(self) -> Parts:
        parts = super()._to_parts()
        if not _N_FOLDS.admits(self.cv):  # a splitter is code, which a file cannot hold
            parts["parameters"]["cv"] = int(np.clip(self.cv_losses_.shape[1], _N_FOLDS.least, _N_FOLDS.most))
        choice = {"alpha": self.alpha_, "l1_ratio": self.l1_ratio_, "alphas": self.alphas_, "losses": self.cv_losses_}
        return parts | {"choice": choice}

    def _restore(self, parts: Parts) -> None:
        super()._restore(parts)
        choice = parts["choice"]
        require(type(choice["alpha"]) is type(choice["l1_ratio"]) is float)
        self.alpha_, self.l1_ratio_ = choice["alpha"], choice["l1_ratio"]
        self.alphas_ = array_part(choice["alphas"], np.float64, None)
        self.cv_losses_ = array_part(choice["losses"], np.float64, len(self.alphas_), None)
