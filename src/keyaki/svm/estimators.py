"""The kernel support vector machines."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from keyaki._parameters import Allowed, OneOf, draw_seed
from keyaki.store.checks import array_part
from keyaki.store.container import Parts
from keyaki.svm.calibration import N_FOLDS, Calibration, among_kept_rows, calibrate, one_against_one
from keyaki.svm.exact import announce_if_long
from keyaki.svm.model import SHARED_RULES, KernelModel
from keyaki.table.class_weights import class_factors

_SHARED_PARAMETERS = """
    kernel : "rbf", "linear", "poly" or "sigmoid", default "rbf"
        exp(-gamma |x - z|²), x·z, (gamma x·z + coef0)^degree or tanh(gamma x·z + coef0).
    degree : int, default 3
    gamma : "scale", "auto" or float, default "scale"
        "scale" is 1 over the total variance of the encoded columns, and "auto" 1 over their number.
    coef0 : float, default 0
    n_landmarks : int or None, default None
        Approximate the kernel from this many training rows, drawn at random (Nyström's method). Time and memory
        then grow only in proportion to the rows. A few hundred is usual. None fits the exact machine.
    tol : float, default 1e-3
        How far from optimal the solver may stop.
    shrinking : bool, default True
        Set aside rows that have settled while the rest are solved. It changes only the speed.
    cache_size : float, default 200
        The most memory for kernel values in an exact fit, in MB.
    max_iter : int, default -1
        The most steps of the solver. -1 sets no limit.
    standardize : bool, default True
        Measure each column of numbers in standard deviations from its mean.
    categorical_features : names, positions or a mask, default None
        Columns of numbers to treat as categories. Text and category columns always are.
    n_jobs : int or None, default None
        The most threads. None or -1 allows every usable core. It never changes the model.
    random_state : int, NumPy generator or None, default 0
        The seed of every random draw. An exact fit without probabilities makes none.

    Attributes
    ----------
    support_, support_vectors_ : arrays
        The support vectors, or the landmarks: their places in the training table, and their encoded
        columns in the table's own units.
    dual_coef_, intercept_, n_support_, n_iter_ : arrays
        As in scikit-learn. With landmarks, `dual_coef_` has a row for each intercept.
    coef_ : array
        For a linear kernel, the weight of each encoded column, in the table's own units.
    terms_ : array of str
        The names of the encoded columns.
    gamma_ : float
        The value that was used."""


class SVR(RegressorMixin, KernelModel):
    __doc__ = f"""Support vector regression: minimises ½ |w|² + C Σ max(|y - f(x)| - epsilon, 0).

    >>> model = SVR().fit(frame, prices)  # text, dates and missing values as they are
    >>> model.predict(new_frame)

    Parameters
    ----------
    C : float or None, default None
        The cost of an error. None means the target's standard deviation, or 1 with `standardize=False`.
    epsilon : float or None, default None
        The error that costs nothing. None means a tenth of that deviation, or 0.1 with `standardize=False`.\
{_SHARED_PARAMETERS}
    C_, epsilon_ : float
        The values that were used.
    """

    _parameter_rules = SHARED_RULES | {
        "C": Allowed(float, 0, but_not=0, or_none=True),
        "epsilon": Allowed(float, 0, or_none=True),
    }

    def __init__(
        self,
        *,
        C: float | None = None,
        epsilon: float | None = None,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        n_landmarks: int | None = None,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        max_iter: int = -1,
        standardize: bool = True,
        categorical_features: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.C = C
        self.epsilon = epsilon
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.n_landmarks = n_landmarks
        self.tol = tol
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.max_iter = max_iter
        self.standardize = standardize
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a table and its target. A row's weight multiplies its C."""
        training, seed = self._prepare(X, y, sample_weight), draw_seed(self.random_state)
        space, values, weight = training.space, training.target.values, training.weight
        unit = _deviation(values, weight) if self.standardize else 1.0
        C, epsilon = float(self.C or unit), float(unit / 10 if self.epsilon is None else self.epsilon)
        if self.n_landmarks is None:
            announce_if_long(space, np.array([len(values)]), C / unit, 1, self.n_jobs)
        fit = self._method(training, seed, unit).fit_regression(values, C * weight, epsilon)
        self._adopt_fit(training, fit)
        self.C_, self.epsilon_ = C, epsilon
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._predict(X, np.ravel)

    @property
    def n_iter_(self) -> int:
        self._check_fitted()
        return int(self._n_steps[0])

    def _to_parts(self) -> Parts:
        return super()._to_parts() | {"C": self.C_, "epsilon": self.epsilon_}

    def _restore(self, parts: Parts) -> None:
        super()._restore(parts)
        self.C_, self.epsilon_ = float(parts["C"]), float(parts["epsilon"])


def _deviation(values: np.ndarray, weight: np.ndarray) -> float:
    """The standard deviation, or 1 for a constant."""
    shifted = values - values[0]
    return float(np.sqrt(np.average((shifted - np.average(shifted, weights=weight)) ** 2, weights=weight))) or 1.0


def _offers_probabilities(model: "SVC") -> bool:
    if not (model._calibration is not None if model.__sklearn_is_fitted__() else model.probability):
        raise AttributeError("Probabilities need a fit with probability=True.")
    return True


class SVC(ClassifierMixin, KernelModel):
    __doc__ = f"""Support vector classification: minimises ½ |w|² + C Σ max(1 - y f(x), 0) for each pair of classes.

    >>> model = SVC(probability=True).fit(frame, labels)  # text, dates and missing values as they are
    >>> model.predict_proba(new_frame)

    Parameters
    ----------
    C : float, default 1
        The cost of a row that is inside the margin or beyond it.
    probability : bool, default False
        Offer `predict_proba`, calibrated by five more fits. `predict` is not affected.
    class_weight : dict, "balanced" or None, default None
        Multiplies C for each class. "balanced" gives every class the same total weight.
    decision_function_shape : "ovr" or "ovo", default "ovr"
        With over two classes, whether `decision_function` has a column for each class or for each pair.
    break_ties : bool, default False
        Settle a tied vote by the scores, rather than for the first of `classes_`.\
{_SHARED_PARAMETERS}
    margin_width_ : float, or an array with one for each pair of classes
        For a linear kernel, 2 / |w|: in standard deviations, unless `standardize=False`.
    class_weight_ : array of shape (n_classes,)
    """

    _parameter_rules: ClassVar[dict[str, Any]] = SHARED_RULES | {
        "C": Allowed(float, 0, but_not=0),
        "probability": Allowed(bool),
        "decision_function_shape": OneOf(("ovr", "ovo")),
        "break_ties": Allowed(bool),
    }

    def __init__(
        self,
        *,
        C: float = 1.0,
        probability: bool = False,
        class_weight: Any = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        n_landmarks: int | None = None,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        max_iter: int = -1,
        standardize: bool = True,
        categorical_features: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.C = C
        self.probability = probability
        self.class_weight = class_weight
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.n_landmarks = n_landmarks
        self.tol = tol
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.max_iter = max_iter
        self.standardize = standardize
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, splits: Any = None) -> Self:
        """Learn from a table and its labels. A row's weight multiplies its C.

        `splits`, a list of (train, test) rows, replace the folds on which probabilities are calibrated.
        """
        training, seed = self._prepare(X, y, sample_weight), draw_seed(self.random_state)
        space, (labels, _, n_classes) = training.space, training.target
        assert training.classes is not None
        class_weight = class_factors(self.class_weight, training.classes, training.target)
        bounds, contests = self.C * training.weight * class_weight[labels], one_against_one(n_classes)
        if self.n_landmarks is None:
            sizes = np.bincount(labels, minlength=n_classes)[contests].sum(axis=1)
            announce_if_long(space, sizes, self.C, 1 + self.probability * (N_FOLDS - 1) ** 2 / N_FOLDS, self.n_jobs)
        fit_with = partial(self._method(training, seed).fit_contests, labels, contests)

        def fit_and_score(fitted: np.ndarray, scored: np.ndarray) -> np.ndarray:
            machine = fit_with(bounds * np.bincount(fitted, minlength=len(bounds))).machine
            scores = np.empty((len(scored), len(contests)))
            machine.predict(lambda block: space.rows.take(scored[block]), np.asarray, self.n_jobs, scores)
            return scores

        fit = fit_with(bounds)
        splits = among_kept_rows(splits, training.rows)
        calibration = calibrate(fit_and_score, contests, training.target, seed, splits) if self.probability else None
        self._adopt_fit(training, fit)
        self._contests, self._calibration, self.class_weight_ = contests, calibration, class_weight
        return self

    def _n_outputs(self) -> int:
        return len(self.classes_) * (len(self.classes_) - 1) // 2

    def _tally(self, scores: np.ndarray, breaks_ties: bool) -> np.ndarray:
        """Each class's wins, (n_rows, n_classes). To break ties, less than a third is added for its total score."""
        shape = len(self.classes_), len(self._contests)
        sides = sparse.csc_array(
            (np.tile([1.0, -1.0], shape[1]), self._contests.ravel(), 2 * np.arange(shape[1] + 1)), shape
        )
        wins = (sides @ np.where(scores.T > 0, 0.5, -0.5)).T + (shape[0] - 1) / 2
        if breaks_ties:
            totals = (sides @ scores.T).T
            wins += totals / (3 * (np.abs(totals) + 1))
        return wins

    def predict(self, X: Any) -> np.ndarray:
        """The class that wins the most of its pairings, as it was given to `fit`."""

        def elect(scores: np.ndarray) -> np.ndarray:
            return scores[:, 0] > 0 if scores.shape[1] == 1 else self._tally(scores, self.break_ties).argmax(axis=1)

        numbers = self._predict(X, elect, dtype=np.intp)
        return self.classes_.take(numbers)

    def decision_function(self, X: Any) -> np.ndarray:
        """For two classes, a score that is positive for the second. For more, see `decision_function_shape`."""
        self._check_fitted()
        if len(self.classes_) == 2:
            return self._predict(X, np.ravel)
        if self.decision_function_shape == "ovo":
            return self._predict(X, np.asarray, (self._n_outputs(),))
        return self._predict(X, partial(self._tally, breaks_ties=True), (len(self.classes_),))

    @available_if(_offers_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, (n_rows, n_classes). Near a boundary, `predict` may not give the likeliest."""
        self._check_fitted()
        assert self._calibration is not None
        return self._predict(X, self._calibration.probabilities, (len(self.classes_),))

    @property
    def margin_width_(self) -> Any:
        with np.errstate(divide="ignore"):
            widths = 2 / np.linalg.norm(self._normals("margin_width_"), axis=1)
        return float(widths[0]) if len(widths) == 1 else widths

    @property
    def n_iter_(self) -> np.ndarray:
        self._check_fitted()
        return self._n_steps

    def _to_parts(self) -> Parts:
        calibration = self._calibration and self._calibration.to_parts()
        return super()._to_parts() | {"calibration": calibration, "class_weight": self.class_weight_}

    def _restore(self, parts: Parts) -> None:
        super()._restore(parts)
        self._contests, calibration = one_against_one(len(self.classes_)), parts["calibration"]
        self._calibration = None if calibration is None else Calibration.from_parts(calibration, self._contests)
        self.class_weight_ = array_part(parts["class_weight"], np.float64, len(self.classes_))
