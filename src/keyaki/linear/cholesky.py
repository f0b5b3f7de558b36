"""Solving with a Gram matrix, whatever the scales of its columns."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from keyaki._native.compile import inner, kernel
from keyaki._native.lanes import multiply_add
from keyaki._native.partial import load_first
from keyaki._native.vector import full, total

_LANES = 16


class Factor(NamedTuple):
    """The matrix is D UᵀU D, where D is diagonal."""

    upper: np.ndarray  # U, C-ordered
    inverse_roots: np.ndarray  # of D's inverse; 0 for a column of zeros


@kernel
def _balance(matrix: np.ndarray, jitter: float, out: Factor) -> None:
    upper, inverse_roots = out
    for i in range(len(matrix)):
        inverse_roots[i] = 1 / np.sqrt(matrix[i, i]) if matrix[i, i] > 0 else 0.0
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            upper[i, j] = matrix[i, j] * inverse_roots[i] * inverse_roots[j]
        upper[i, i] = 1.0 + jitter


@inner
def solve_in_place(factor: Factor, vector: np.ndarray) -> None:
    (upper, inverse_roots), n = factor, len(vector)
    for i in range(n):
        vector[i] *= inverse_roots[i]
    for i in range(n):
        vector[i] = value = vector[i] / upper[i, i]
        row, rest = upper[i, i + 1 :], vector[i + 1 :]
        for j in range(len(rest)):
            rest[j] -= value * row[j]
    for i in range(n - 1, -1, -1):
        sums = full(_LANES, 0.0, np.float64)
        for j in range(i + 1, n, _LANES):
            sums = multiply_add(load_first(upper, (i, j), n - j, _LANES), load_first(vector, j, n - j, _LANES), sums)
        vector[i] = (vector[i] - total(sums)) / upper[i, i]
    for i in range(n):
        vector[i] *= inverse_roots[i]


_solve_in_place = kernel(solve_in_place)


class Cholesky:
    """Of a symmetric matrix with `jitter` times its diagonal added. A column of zeros gets a zero in every solution."""

    def __init__(self, matrix: np.ndarray, jitter: float = 0.0) -> None:
        self.factor = Factor(np.empty(matrix.shape), np.empty(len(matrix)))
        _balance(np.ascontiguousarray(matrix), float(jitter), self.factor)
        self._lower, failure = lapack.dpotrf(self.factor.upper.T, lower=True, overwrite_a=True)
        self.is_sound = not failure

    def solve(self, vector: np.ndarray) -> np.ndarray:
        _solve_in_place(self.factor, out := np.array(vector, np.float64))
        return out

    def inverse_root(self) -> np.ndarray:
        """R such that R Rᵀ is the inverse of the matrix scaled to a unit diagonal."""
        return lapack.dtrtri(self._lower, lower=True)[0].T

    def least_eigenvalue(self) -> float:
        """An estimate, for the matrix scaled to a unit diagonal."""
        return lapack.dpocon(self._lower, 1.0, uplo="L")[0] if self.is_sound else 0.0


def regular_cholesky(matrix: np.ndarray) -> Cholesky:
    """With as little jitter as a singular matrix needs."""
    for jitter in 1e-12, 1e-9, 1e-6:
        if (factor := Cholesky(matrix, jitter)).is_sound:
            return factor
    return Cholesky(matrix, 1.0)


def cholesky_cycles(side: int) -> float:
    return side**3 / 60 + 8 * side**2
