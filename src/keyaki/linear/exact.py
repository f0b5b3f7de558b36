"""Ridge and least squares by factorisation, with each method taking over where a quicker one loses its digits.

    Cholesky on the Gram matrix, refined against the rows if it is ill-conditioned
    its eigenvectors, if all that is wrong with it is that some columns are combinations of others
    QR on the rows themselves

Of equally good solutions, the shortest is returned. Columns that differ by no more than their own rounding
errors count as collinear.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy import sparse

from keyaki._native.compile import kernel
from keyaki._shards import combined
from keyaki.linear.cholesky import Cholesky
from keyaki.linear.design import Design, add_up, in_ranges

_NEEDS_REFINING, _NEEDS_ROWS = 1e-3, 1e-9  # least eigenvalues of a Gram matrix with a unit diagonal
_LEAST_NOISE, _MOST_NOISE = 5e-11, 1e-2  # of a column, relative to its spread
_CELLS_IN_A_BLOCK = 2**20

Solve = Callable[[np.ndarray], np.ndarray]


class Squares:
    """A design and a target, with weights above 0 or none. With an intercept, `target` has had its `mean` taken off."""

    def __init__(self, design: Design, target: np.ndarray, weight: np.ndarray | None) -> None:
        self.design, self.given_weight, self.target, self.mean = design, weight, target, 0.0
        self.amount = design.n_all_rows if weight is None else combined(weight.sum())
        if design.has_intercept:
            origin = combined(target[:1].tolist())[0]  # so that a constant is met exactly
            self.target = target - origin
            offset = self.total(self.target) / self.amount
            self.target -= offset
            self.mean = origin + offset

    @cached_property
    def weight(self) -> np.ndarray:
        return np.ones(len(self.target)) if self.given_weight is None else self.given_weight

    def total(self, values: np.ndarray) -> Any:
        """The weighted sum over the rows."""
        return combined(values.sum(axis=0) if self.given_weight is None else self.given_weight @ values)

    def centred(self, values: np.ndarray) -> np.ndarray:
        return values - self.total(values) / self.amount if self.design.has_intercept else values

    def scores(self, w: np.ndarray) -> np.ndarray:
        """Without an intercept."""
        return self.design.times(np.append(w, 0.0)[None])[0]

    def descent(self, w: np.ndarray, l2: float) -> np.ndarray:
        """Minus the gradient, with the intercept at its best."""
        amounts = self.weight * self.centred(self.target - self.scores(w))
        return self.design.transposed(amounts[None])[0, :-1] - l2 * w


class _Spectrum(NamedTuple):
    """The centred design times `basis` has orthogonal columns, of these `lengths`."""

    basis: np.ndarray  # (n_terms, rank), orthogonal to every combination of terms that vanishes
    lengths: np.ndarray
    target: np.ndarray  # along each of those columns
    is_from_rows: bool


@kernel
def _centre(gram: np.ndarray, means: np.ndarray, out: np.ndarray) -> None:
    """The Gram matrix of the columns less their means, with exact zeros for those that are constant."""
    sums = gram[len(gram) - 2]
    for i in range(len(gram)):
        means[i] = sums[i] / (sums[len(gram) - 2] or 1.0)
        for j in range(len(gram)):
            out[i, j] = gram[i, j] - means[i] * sums[j]
    for i in range(len(gram)):
        if out[i, i] <= 1e-13 * gram[i, i]:
            out[i], out[:, i] = 0.0, 0.0


class Tall:
    """Through the terms' Gram matrix."""

    def __init__(self, squares: Squares) -> None:
        self._squares, n = squares, squares.design.n_terms
        self.gram = squares.design.gram(squares.given_weight, target=squares.target)
        self.means, centred = np.empty(n + 2), np.empty(self.gram.shape)  # of the terms, the ones and the target
        _centre(self.gram, self.means, centred)
        self.covariance, self.moment, self.total = centred[:n, :n], centred[-1, :n], centred[-1, -1]

    def solve(self, l2: float) -> np.ndarray:
        matrix = self.covariance.copy()
        matrix.flat[:: len(matrix) + 1] += l2
        factor = Cholesky(matrix)
        least = factor.least_eigenvalue()
        if least > _NEEDS_REFINING:
            return factor.solve(self.moment)
        if least > max(_NEEDS_ROWS, 10 * self._noise.max() ** 2):
            return self._refine(factor.solve(self.moment), factor.solve, l2)
        basis, lengths, target, is_from_rows = self._spectrum
        if l2 and len(lengths):
            q, r = np.linalg.qr(np.vstack([np.diag(lengths), np.sqrt(l2) * basis]))
            basis, target = scipy.linalg.solve_triangular(r, basis.T, trans="T").T, target @ q[: len(target)]
        else:
            basis = basis / lengths
        w = basis @ target
        return w if is_from_rows else self._refine(w, lambda descent: basis @ (descent @ basis), l2)

    def _refine(self, w: np.ndarray, solve: Solve, l2: float) -> np.ndarray:
        for _ in range(3):
            step = solve(self._squares.descent(w, l2))
            w += step
            if np.abs(step * self._roots).max() <= 1e-8 * np.abs(w * self._roots).max():
                break
        return w

    @cached_property
    def _roots(self) -> np.ndarray:
        diagonal = self.covariance.diagonal()
        return np.sqrt(np.where(diagonal > 0, diagonal, 1.0))

    @cached_property
    def _noise(self) -> np.ndarray:
        """Each term's rounding error over its spread. Fractions that float32 holds were probably rounded to it."""
        design = self._squares.design
        some = design.values[:: max(1, design.n_rows // 64)]
        some = some if design.is_dense else some.toarray() + design.centre
        with np.errstate(over="ignore"):
            is_single = ~combined((some.astype(np.float32) != some).any(axis=0))
        is_single &= combined((some % 0.125 != 0).any(axis=0))
        offsets = (design.centre / design.scale) ** 2 * self._squares.amount
        size = np.sqrt(self.gram.diagonal()[:-2] + offsets) * (self.covariance.diagonal() > 0)
        return np.clip(np.where(is_single, 2.0**-24, 2.0**-53) * size / self._roots, _LEAST_NOISE, _MOST_NOISE)

    @cached_property
    def _spectrum(self) -> _Spectrum:
        squares, roots = self._squares, self._roots
        eigenvalues, vectors = np.linalg.eigh(self.covariance / roots / roots[:, None])
        noise = 2 * np.sqrt(self._noise**2 @ vectors**2)
        is_kept = eigenvalues > np.maximum(noise**2, _NEEDS_ROWS)
        # One random mixture shows whether the rest all vanish on the rows, or only seem to in the Gram matrix.
        mixture = vectors[:, ~is_kept] @ (np.random.default_rng(0).uniform(1, 2, np.sum(~is_kept)) / noise[~is_kept])
        is_from_rows = squares.total(squares.centred(squares.scores(mixture / roots)) ** 2) > 4 * np.sum(~is_kept)
        if is_from_rows:
            triangle = self._triangle()
            left, lengths, right = np.linalg.svd(triangle[:-1, :-1] * (self.covariance.diagonal() > 0) / roots)
            vectors, target = right.T, triangle[:-1, -1] @ left
            is_kept = lengths > 2 * np.sqrt(self._noise**2 @ vectors**2)
        else:
            lengths = np.sqrt(np.where(is_kept, eigenvalues, 1.0))
            target = (self.moment / roots) @ vectors / lengths
        basis = vectors[:, is_kept] / roots[:, None]
        # Rounding errors in these would be magnified by the differences between the terms' scales.
        vanishing = np.where(np.abs(vectors[:, ~is_kept]) > 1e-13, vectors[:, ~is_kept], 0.0)
        null = np.linalg.qr(vanishing / roots[:, None])[0]
        return _Spectrum(basis - null @ (null.T @ basis), lengths[is_kept], target[is_kept], is_from_rows)

    def _triangle(self) -> np.ndarray:
        """R of the QR factorisation of the centred terms and target, a block of rows at a time."""
        design, target, weight = self._squares.design, self._squares.target, self._squares.weight
        side = design.n_terms + 1
        step, means = max(4 * side, _CELLS_IN_A_BLOCK // side), np.delete(self.means, -2)

        def task(start: int, stop: int) -> np.ndarray:
            triangle = np.zeros((side, side))
            for first in range(start, stop, step):
                rows = slice(first, min(first + step, stop))
                block = (np.column_stack([design.block(rows), target[rows]]) - means) * np.sqrt(weight[rows, None])
                triangle = _triangle_of([triangle, block])
            return triangle

        triangles = combined(in_ranges(design.n_rows, design.n_rows * side**2 / 2, design.n_jobs, task, side**3))
        return triangles[0] if len(triangles) == 1 else _triangle_of(triangles)


class Wide:
    """Through the rows' Gram matrix, when terms outnumber them."""

    def __init__(self, squares: Squares) -> None:
        self._squares, self._roots, design = squares, np.sqrt(squares.weight), squares.design
        if design.is_dense:
            cycles, size = design.n_terms * design.n_rows**2 / 30, design.n_rows**2
            gram = add_up(in_ranges(design.n_terms, cycles, design.n_jobs, self._products, size))
        else:
            scaled = design.values.astype(np.float64) @ sparse.diags_array(design.factors[:-1])
            gram = (scaled @ scaled.T).toarray()
        self._gram = squares.centred(squares.centred(gram).T) * self._roots * self._roots[:, None]
        self._target = squares.centred(squares.target) * self._roots
        if design.has_intercept:  # centring left a null vector, along which the target has nothing
            self._gram += np.outer(self._roots, self._roots * self._gram.diagonal().mean() / squares.weight.sum())

    def _products(self, start: int, stop: int) -> np.ndarray:
        design = self._squares.design
        step = max(_CELLS_IN_A_BLOCK // 4 // design.n_rows, 1024)
        blocks = (design.block(terms=slice(first, min(first + step, stop))) for first in range(start, stop, step))
        return add_up(block @ block.T for block in blocks)

    def solve(self, l2: float) -> np.ndarray:
        matrix = self._gram.copy()
        matrix.flat[:: len(matrix) + 1] += l2
        factor = Cholesky(matrix)
        if factor.least_eigenvalue() > 100 * _NEEDS_ROWS:
            duals = factor.solve(self._target)
        elif self._squares.design.is_dense:
            left, lengths, right = self._singular
            return (self._target @ left * lengths / (lengths**2 + l2)) @ right
        else:
            duals = scipy.linalg.pinvh(matrix) @ self._target
        amounts = self._squares.weight * self._squares.centred(duals / self._roots)
        return self._squares.design.transposed(amounts[None])[0, :-1]

    @cached_property
    def _singular(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        block = self._squares.centred(self._squares.design.block()) * self._roots[:, None]
        left, lengths, right = np.linalg.svd(block, full_matrices=False)
        is_kept = lengths > lengths[0] * np.finfo(float).eps * max(block.shape)
        return left[:, is_kept], lengths[is_kept], right[is_kept]


def _triangle_of(blocks: list[np.ndarray]) -> np.ndarray:
    """R of the QR factorisation of these blocks of rows."""
    return np.asarray(np.linalg.qr(np.vstack(blocks), "r"))
