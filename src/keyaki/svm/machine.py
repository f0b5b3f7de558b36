"""A fitted kernel machine: each output is Σ coefficient × K(vector, x) + intercept."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from keyaki._native.memory import aligned_zeros
from keyaki._parameters import Allowed
from keyaki.pairwise.blocks import for_each_block
from keyaki.pairwise.rows import Rows, combine_rows
from keyaki.store.checks import are_rising, array_part, require
from keyaki.store.container import Parts
from keyaki.svm.kernels import (
    DEGREE,
    KERNELS,
    LINEAR,
    RBF,
    Kernel,
    Sources,
    Space,
    add_sums,
    choose_centre,
    rounding_error,
)


class Group(NamedTuple):
    """A run of vectors that bear on the same outputs, as those of one class do."""

    outputs: np.ndarray  # (n_used,) int64, rising
    coefficients: np.ndarray  # (n_used, n_vectors in the run)


class Machine:
    """Scores are summed from float32 kernel values if that costs them less than `precision`."""

    def __init__(
        self, kernel: Kernel, vectors: Rows, groups: list[Group], intercepts: np.ndarray, precision: float
    ) -> None:
        self.kernel, self.vectors, self.groups = kernel, vectors, groups
        self.intercepts, self.precision = intercepts, precision
        stops = np.cumsum([group.coefficients.shape[1] for group in groups])
        self._runs = np.split(np.arange(vectors.n_rows), stops[:-1])
        self._space = Space(vectors, kernel, choose_centre(kernel.kind, vectors))
        self._sources: dict[type, list[Sources]] = {}

    @cached_property
    def _fits_single(self) -> bool:
        scales = self._space.error_scales
        errors = np.zeros(len(self.intercepts))
        for (outputs, coefficients), run in zip(self.groups, self._runs, strict=True):
            errors[outputs] = np.hypot(errors[outputs], rounding_error(coefficients, scales[run], np.float32))
        return bool(self._space.fits_single and errors.max() <= self.precision)

    @property
    def coefficients(self) -> np.ndarray:
        """(n_outputs, n_vectors)."""
        coefficients = np.zeros((len(self.intercepts), self.vectors.n_rows))
        for group, run in zip(self.groups, self._runs, strict=True):
            coefficients[np.ix_(group.outputs, run)] = group.coefficients
        return coefficients

    @cached_property
    def normals(self) -> Rows:
        """Under a linear kernel, the one vector that stands for them all, for each output."""
        # An output's coefficients add up to zero, so centring changes nothing but the rounding.
        return combine_rows(self.coefficients, self.vectors._replace(dense=self.vectors.dense - self._space.centre))

    def predict(
        self, read: Callable[[slice], Rows], finish: Callable[[np.ndarray], Any], n_jobs: int | None, out: np.ndarray
    ) -> None:
        """Fill `out` block by block: `read` some rows, and `finish` their scores, (n_rows, n_outputs)."""

        def predict_block(block: slice) -> None:
            out[block] = finish(self._score(read(block)))

        n_dense, n_outputs = self.vectors.dense.shape[1], len(self.intercepts)
        is_linear = self.kernel.kind == LINEAR
        cycles = n_dense * n_outputs if is_linear else self.vectors.n_rows * self._space.cycles_per_value
        for_each_block(len(out), cycles + 4 * n_dense, n_dense + n_outputs, n_jobs, predict_block)

    def _score(self, rows: Rows) -> np.ndarray:
        if self.kernel.kind == LINEAR:
            scores = np.einsum("ij,kj->ik", rows.dense, self.normals.dense)
            if rows.n_sparse:
                scores += (rows.sparse_part @ self.normals.sparse_part.T).toarray()
            return scores + self.intercepts
        space = Space(rows, self.kernel, self._space.centre)
        with np.errstate(over="ignore", invalid="ignore"):
            scores = self._sum(space, np.float32 if self._fits_single else np.float64)
            is_unsure = ~np.isfinite(scores).all(axis=1)
            if self._fits_single and self.kernel.kind != RBF:  # their rounding grows with a row's size
                is_unsure |= space.sizes > 2 * self._space.sizes.max(initial=0.0)
            if is_unsure.any():
                scores[is_unsure] = self._sum(space, np.float64)[is_unsure]
        return scores + self.intercepts

    def _sum(self, space: Space, dtype: type) -> np.ndarray:
        if dtype not in self._sources:
            self._sources[dtype] = [self._space.sources(run, dtype) for run in self._runs]
        n_rows = space.rows.n_rows
        points = space.points(np.arange(n_rows), dtype)
        sums = np.zeros((len(self.intercepts), len(points.offsets)))
        for (outputs, coefficients), sources in zip(self.groups, self._sources[dtype], strict=True):
            part = aligned_zeros((len(outputs), sums.shape[1]), np.float64)
            add_sums(self.kernel, sources, coefficients, points, slice(0, n_rows), part)
            sums[outputs] += part
        return sums[:, :n_rows].T

    def to_parts(self) -> Parts:
        return {
            "kernel": self.kernel._asdict() | {"kind": KERNELS[self.kernel.kind]},
            "vectors": self.vectors.to_parts(),
            "groups": [group._asdict() for group in self.groups],
            "intercepts": self.intercepts,
            "precision": self.precision,
        }

    @classmethod
    def from_parts(cls, parts: Parts, is_dense: np.ndarray, n_outputs: int) -> Self:
        kind, gamma, coef0, degree = Kernel(**parts["kernel"])
        require(Allowed(float, 0).admits(gamma) and Allowed(float).admits(coef0) and DEGREE.admits(degree))
        vectors, groups = Rows.from_parts(parts["vectors"], is_dense), [Group(**group) for group in parts["groups"]]
        for outputs, coefficients in groups:
            require(are_rising(array_part(outputs, np.int64, None), n_outputs))
            require((np.abs(array_part(coefficients, np.float64, len(outputs), None)) < 2.0**1023).all())
        require(groups and sum(group.coefficients.shape[1] for group in groups) == vectors.n_rows)
        intercepts = array_part(parts["intercepts"], np.float64, n_outputs)
        require(np.isfinite(intercepts).all())
        kernel = Kernel(KERNELS.index(kind), float(gamma), float(coef0), degree)
        return cls(kernel, vectors, groups, intercepts, float(parts["precision"]))
