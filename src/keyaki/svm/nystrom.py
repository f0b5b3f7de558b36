"""Nyström's approximation (Williams and Seeger, 2001), which turns a kernel machine into a linear one.

With landmarks L, and K(L, L) = U Λ Uᵀ, the features K(x, L) U Λ^(-1/2) have dot products close to the kernel.
Weights on those features are coefficients on the landmarks, so the result is a machine like any other.
"""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from keyaki._native.blas import one_blas_thread
from keyaki._native.draws import draw_for_rows
from keyaki._native.team import for_each, thread_count
from keyaki._progress import watcher
from keyaki.svm.exact import Fit, assemble
from keyaki.svm.kernels import Sources, Space, fill_rows
from keyaki.svm.linear_solver import fit_linear_svm
from keyaki.svm.machine import Group
from keyaki.svm.solver import Settings, Solution
from keyaki.table.target import Target

MOST_LANDMARKS = 10_000  # their eigenvectors take a minute or two, which Ctrl-C cannot cut short

_ROWS_PER_BLOCK = 1024
_MOST_NEWTON_STEPS = 1000


def choose_landmarks(target: Target, n_landmarks: int, seed: int) -> np.ndarray:
    """Random rows, in order. Classes share them by the square roots of their sizes, so a rare one has some."""
    draws = draw_for_rows(seed, len(target.values))
    if target.n_classes:
        draws *= np.sqrt(np.bincount(target.values))[target.values]
    return np.sort(np.argsort(draws)[:n_landmarks])


class Nystrom:
    """The features of a space's rows. Its methods stand in for those of `Exact`."""

    def __init__(self, space: Space, landmarks: np.ndarray, settings: Settings) -> None:
        self._space, self._landmarks, self._settings = space, landmarks, settings
        dtype = np.float32 if space.fits_single else np.float64
        sources = space.sources(landmarks, dtype)
        with one_blas_thread():
            values, vectors = np.linalg.eigh(self._kernel_values(space.sources(landmarks, np.float64), landmarks))
            # Weaker directions would magnify rounding errors. A sigmoid kernel has negative ones too.
            is_kept = values > max(values[-1] * max(float(np.finfo(dtype).eps), 1e-12), 0)
            self._basis = vectors[:, is_kept] / np.sqrt(values[is_kept]) if is_kept.any() else 0 * vectors[:, :1]
            basis, n_rows, report = self._basis.astype(dtype), space.rows.n_rows, watcher.get()
            self._features: np.ndarray = np.empty((n_rows, basis.shape[1]), dtype)

            def project(start: int) -> None:
                stop = min(start + _ROWS_PER_BLOCK, n_rows)
                np.matmul(self._kernel_values(sources, np.arange(start, stop)).T, basis, out=self._features[start:stop])
                report("approximating the kernel", start, n_rows)

            starts = range(0, n_rows, _ROWS_PER_BLOCK)
            for_each(starts, project, thread_count(settings.n_jobs, len(starts)))

    def _kernel_values(self, landmarks: Sources, rows: np.ndarray) -> np.ndarray:
        """(n_landmarks, len(rows))."""
        points = self._space.points(rows, landmarks.shifts.dtype.type)
        out = np.empty((len(self._landmarks), len(points.offsets)), landmarks.shifts.dtype)
        fill_rows(self._space.kernel, landmarks, np.arange(len(out)), points, slice(0, len(rows)), out)
        return out[:, : len(rows)]

    def fit_regression(self, y: np.ndarray, bounds: np.ndarray, epsilon: float) -> Fit:
        return self._assemble([self._solve(y, bounds, epsilon)])

    def fit_contests(self, labels: np.ndarray, contests: np.ndarray, bounds: np.ndarray) -> Fit:
        solutions: list[Solution] = []
        for first, second in contests:
            watcher.get()("solving", len(solutions), len(contests))
            signs = ((labels == first) * 1.0 - (labels == second)) * (bounds > 0)
            if signs.min() < 0 < signs.max():
                solutions.append(self._solve(signs, bounds * np.abs(signs), None))
            else:  # a class has no rows, so the other always wins
                solutions.append(Solution(np.zeros(len(self._landmarks)), float(np.sign(signs.sum())), 0, 0.0))
        return self._assemble(solutions)

    def _solve(self, target: np.ndarray, bounds: np.ndarray, epsilon: float | None) -> Solution:
        settings, rows = self._settings, slice(None) if bounds.all() else np.flatnonzero(bounds)
        linear = fit_linear_svm(
            self._features[rows],
            target[rows],
            bounds[rows],
            epsilon=epsilon,
            tol=settings.tol / 10,
            max_iter=int(min(settings.most_steps, _MOST_NEWTON_STEPS)),
            n_jobs=settings.n_jobs,
        )
        if not linear.converged:
            message = f"The solver stopped short after {linear.n_iter} steps. Raise tol or max_iter, or lower C."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        beta = np.einsum("ij,j->i", self._basis, linear.coefs[0, :-1])
        return Solution(beta, float(linear.coefs[0, -1]), linear.n_iter, 0.0)

    def _assemble(self, solutions: list[Solution]) -> Fit:
        group = Group(np.arange(len(solutions), dtype=np.int64), np.array([solution.beta for solution in solutions]))
        return assemble(self._space, self._landmarks, [group], solutions, self._settings)
