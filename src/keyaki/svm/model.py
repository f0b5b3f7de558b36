"""What SVC and SVR share: readying a table for the solver, and the fitted machine with its attributes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from keyaki._parameters import N_JOBS, Allowed, OneOf
from keyaki.base import Estimator
from keyaki.pairwise.rows import as_matrix, choose_dense_columns, split_rows
from keyaki.store.checks import array_part
from keyaki.store.container import Parts
from keyaki.svm.exact import Exact, Fit
from keyaki.svm.kernels import DEGREE, KERNELS, LINEAR, Kernel, Space, choose_centre
from keyaki.svm.machine import Machine
from keyaki.svm.nystrom import MOST_LANDMARKS, Nystrom, choose_landmarks
from keyaki.svm.solver import Settings
from keyaki.table.matrix import Terms, learn_terms
from keyaki.table.matrix_moments import LARGEST
from keyaki.table.target import Target

SHARED_RULES: dict[str, Any] = {
    "kernel": OneOf(KERNELS),
    "degree": DEGREE,
    "coef0": Allowed(float),
    "tol": Allowed(float, 0, but_not=0),
    "shrinking": Allowed(bool),
    "cache_size": Allowed(float, 0, but_not=0),
    "max_iter": Allowed(int, -1),
    "n_landmarks": Allowed(int, 1, MOST_LANDMARKS, or_none=True),
    "standardize": Allowed(bool),
    "n_jobs": N_JOBS,
}


class Training(NamedTuple):
    """A table without its rows of weight zero."""

    terms: Terms
    is_dense: np.ndarray  # (n_terms,)
    was_sparse: bool
    rows: np.ndarray  # each one's place in the user's table
    space: Space
    target: Target
    weight: np.ndarray  # the target's, or ones
    classes: np.ndarray | None


class KernelModel(Estimator):
    kernel: str
    degree: int
    gamma: float | str
    coef0: float
    tol: float
    shrinking: bool
    cache_size: float
    max_iter: int
    n_landmarks: int | None
    standardize: bool
    n_jobs: int | None

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> Training:
        schema, features, target, classes = self._check_training_data(X, y, sample_weight)
        if self.kernel == "linear" and self.n_landmarks:
            raise ValueError(
                "A linear kernel needs no landmarks. Use LinearSVC or LinearSVR, or leave n_landmarks out."
            )
        terms, matrix = learn_terms(schema, features, target, self.standardize, n_jobs=self.n_jobs)
        weight = np.ones(features.shape[0]) if target.weight is None else target.weight
        counted, is_dense = np.flatnonzero(weight), choose_dense_columns(matrix)
        rows = split_rows(matrix, is_dense, None if len(counted) == len(weight) else counted)
        kernel = Kernel(KERNELS.index(self.kernel), self._choose_gamma(terms), float(self.coef0), int(self.degree))
        space = Space(rows, kernel, choose_centre(kernel.kind, rows))
        if not (space.error_scales < LARGEST).all():
            raise ValueError("The kernel's values are too large. Use standardize=True, or lower gamma or degree.")
        target = Target(target.values[counted], weight[counted], target.n_classes)
        return Training(
            terms, is_dense, sparse.issparse(matrix.values), counted, space, target, weight[counted], classes
        )

    def _choose_gamma(self, terms: Terms) -> float:
        if Allowed(float, 0).admits(self.gamma):
            return float(self.gamma)
        if not OneOf(("scale", "auto")).admits(self.gamma):
            raise ValueError(f"gamma must be 'scale', 'auto' or {Allowed(float, 0)}, but is {self.gamma!r}.")
        if self.gamma == "auto":
            return 1 / terms.n_terms
        spread = float(np.square(terms.deviation / terms.scale).sum())
        if not self.standardize:  # scikit-learn takes the variance of all cells together
            spread += terms.n_terms * float(((terms.mean - terms.centre) / terms.scale).var())
        return 1 / spread if spread > 1e-300 else 1.0

    def _method(self, training: Training, seed: int, unit: float = 1.0) -> Exact | Nystrom:
        """`unit` is that of the target."""
        most_steps = math.inf if self.max_iter < 0 else self.max_iter
        settings = Settings(self.tol, unit, most_steps, self.cache_size * 2**20, self.shrinking, self.n_jobs)
        if self.n_landmarks is None:
            return Exact(training.space, settings)
        return Nystrom(training.space, choose_landmarks(training.target, self.n_landmarks, seed), settings)

    def _adopt_fit(self, training: Training, fit: Fit) -> None:
        self._adopt(training.terms.encoder, training.classes)
        self._terms, self._is_dense, self._machine = training.terms, training.is_dense, fit.machine
        self._was_sparse = training.was_sparse
        self.support_, self._n_steps = training.rows[fit.support].astype(np.int64), fit.n_steps.astype(np.int64)

    def _predict(
        self, X: Any, finish: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...] = (), dtype: type = np.float64
    ) -> np.ndarray:
        """An entry of this shape for each row, made by `finish` from a block of scores (n_rows, n_outputs)."""
        features = self._encode(X)
        matrix = self._terms.matrix(features)
        out: np.ndarray = np.empty((features.shape[0], *shape), dtype)
        self._machine.predict(partial(split_rows, matrix, self._is_dense), finish, self.n_jobs, out)
        return out

    @property
    def _fitted_machine(self) -> Machine:
        self._check_fitted()
        return self._machine

    @property
    def terms_(self) -> np.ndarray:
        self._check_fitted()
        return np.array(self._terms.names(), object)

    @property
    def gamma_(self) -> float:
        return self._fitted_machine.kernel.gamma

    @property
    def support_vectors_(self) -> Any:
        vectors, terms, is_dense = self._fitted_machine.vectors, self._terms, self._is_dense
        origin, unit = terms.units
        factor = terms.scale / unit
        dense = vectors.dense * factor[is_dense] + ((terms.centre + origin) / unit)[is_dense]
        values = vectors.values * factor[~is_dense][vectors.columns]
        matrix = as_matrix(vectors._replace(dense=dense, values=values), is_dense)
        return matrix if self._was_sparse else matrix.toarray()

    @property
    def n_support_(self) -> np.ndarray:
        return np.array([group.coefficients.shape[1] for group in self._fitted_machine.groups])

    @property
    def dual_coef_(self) -> np.ndarray:
        return np.hstack([group.coefficients for group in self._fitted_machine.groups])

    def _normals(self, name: str) -> np.ndarray:
        if self._fitted_machine.kernel.kind != LINEAR:
            raise AttributeError(f"{name} exists only for kernel='linear'.")
        return as_matrix(self._machine.normals, self._is_dense).toarray()

    @property
    def coef_(self) -> np.ndarray:
        return self._normals("coef_") / self._terms.scale * self._terms.units[1]

    @property
    def intercept_(self) -> np.ndarray:
        if self._fitted_machine.kernel.kind != LINEAR:
            return self._machine.intercepts.copy()
        shift = (self._terms.centre + self._terms.units[0]) / self._terms.scale
        return self._machine.intercepts - self._normals("intercept_") @ shift

    def _n_outputs(self) -> int:
        return 1

    def _to_parts(self) -> Parts:
        return super()._to_parts() | {
            "terms": self._terms.to_parts(),
            "is_dense": self._is_dense,
            "was_sparse": self._was_sparse,
            "machine": self._machine.to_parts(),
            "support": self.support_,
            "n_steps": self._n_steps,
        }

    def _restore(self, parts: Parts) -> None:
        super()._restore(parts)
        self._terms = Terms.from_parts(parts["terms"], self._encoder)
        self._is_dense = array_part(parts["is_dense"], bool, self._terms.n_terms)
        self._was_sparse = bool(parts["was_sparse"])
        self._machine = Machine.from_parts(parts["machine"], self._is_dense, self._n_outputs())
        self.support_ = array_part(parts["support"], np.int64, self._machine.vectors.n_rows)
        self._n_steps = array_part(parts["n_steps"], np.int64, self._n_outputs())
