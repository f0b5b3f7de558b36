"""Solving with a Gram matrix, whatever the scales of its columns."""

import numpy as np
from scipy.linalg import lapack


class Cholesky:
    """Of a symmetric matrix with `jitter` times its diagonal added. A column of zeros gets a zero in every solution."""

    def __init__(self, matrix: np.ndarray, jitter: float = 0.0) -> None:
        diagonal = matrix.diagonal()
        self._is_used = diagonal > 0
        self._roots = np.sqrt(np.where(self._is_used, diagonal, 1.0))
        balanced = matrix / self._roots
        balanced /= self._roots[:, None]
        balanced.flat[:: len(matrix) + 1] = 1.0 + jitter
        self._lower, failure = lapack.dpotrf(balanced.T, lower=True, overwrite_a=True)
        self.is_sound = not failure

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return lapack.dpotrs(self._lower, vector / self._roots, lower=True)[0] * self._is_used / self._roots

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
