"""What a fit keeps for its summary: how well it fits and, without a penalty, its standard errors."""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from keyaki.linear.cholesky import Cholesky
from keyaki.store.checks import array_part, require
from keyaki.store.container import Parts
from keyaki.table.matrix import Terms

_NULL_EIGENVALUE = 1e-12  # of a matrix with a unit diagonal


class Statistics(NamedTuple):
    """The field names are part of the file format."""

    n_rows: int  # of positive weight
    loss: float
    null_loss: float  # of the best constant, or of zero if there is no intercept
    rank: int  # 0 unless there are errors
    errors: np.ndarray | None  # (n_contrasts, n_terms + 1) in the user's units, at unit dispersion; NaN if unknown
    references: np.ndarray  # int64: for each category, the term that its levels are set against, or -1
    separable: bool

    @classmethod
    def from_parts(cls, parts: Parts, terms: Terms, n_contrasts: int) -> Self:
        statistics = cls(**parts)
        require(type(statistics.n_rows) is type(statistics.rank) is int and type(statistics.separable) is bool)
        require(type(statistics.loss) is type(statistics.null_loss) is float)
        if statistics.errors is not None:
            array_part(statistics.errors, np.float64, n_contrasts, terms.n_terms + 1)
        references, starts = array_part(statistics.references, np.int64, len(terms.categories)), terms.level_starts
        require(((references == -1) | ((starts[:-1] <= references) & (references < starts[1:]))).all())
        return statistics


class Evidence(NamedTuple):
    """What `Statistics` are worked out from when they are asked for. That can take longer than the fit."""

    n_rows: int
    loss: float
    null_loss: float
    separable: bool
    is_free: bool  # no penalty, and no sign to keep
    information: np.ndarray | None  # the loss's Hessian
    centre: np.ndarray  # of the design
    scale: np.ndarray
    has_intercept: bool

    def statistics(self, terms: Terms) -> Statistics:
        errors, rank, references = None, 0, np.full(len(terms.categories), -1, np.int64)
        if self.is_free:
            references = _reference_levels(terms, self.has_intercept)
        if self.information is not None:
            errors, rank = _standard_errors(self.information, terms, self, references)
        return Statistics(self.n_rows, self.loss, self.null_loss, rank, errors, references, self.separable)


def _reference_levels(terms: Terms, has_intercept: bool) -> np.ndarray:
    """Each category's first level that occurs. Without an intercept, the first category's levels stand for it."""
    starts = terms.level_starts
    firsts = [start + (terms.mean[start:stop] > 0).argmax() for start, stop in pairwise(starts)]
    references = np.array(firsts, np.int64)
    references[: not has_intercept] = -1
    return references


def _standard_errors(
    information: np.ndarray, terms: Terms, design: Evidence, references: np.ndarray
) -> tuple[np.ndarray, int]:
    """From the loss's Hessian, with the reference levels held at zero. Also returns its rank."""
    side = terms.n_terms + 1
    n_contrasts = len(information) // side
    is_free = np.ones(side + 1, bool)
    is_free[references] = False
    is_free = np.tile(is_free[:-1], n_contrasts) & (information.diagonal() > 0)
    roots = np.sqrt(information.diagonal()[is_free])
    inverse_root, null = _inverse_root(information if is_free.all() else information[np.ix_(is_free, is_free)], roots)

    origin, unit = terms.units
    to_user_intercept = np.append(-(design.centre + origin) / design.scale, 1.0)

    def lengths(columns: np.ndarray) -> np.ndarray:
        """Of what each coefficient of the user's makes of these columns."""
        full = np.zeros((n_contrasts, side, columns.shape[1]))
        full[is_free.reshape(n_contrasts, side)] = columns / roots[:, None]
        full[:, -1] = to_user_intercept @ full
        return np.sqrt(np.einsum("kjr,kjr->kj", full, full)) * np.append(unit / design.scale, 1.0)

    errors = lengths(inverse_root)
    if null.shape[1]:
        errors[lengths(null) > 1e-6 * lengths(np.eye(len(roots)))] = np.nan
    errors[~is_free.reshape(errors.shape)] = np.nan
    return errors, inverse_root.shape[1]


def _inverse_root(matrix: np.ndarray, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the matrix scaled to a unit diagonal: R such that R Rᵀ is its pseudo-inverse, and its null vectors."""
    if len(matrix) and (factor := Cholesky(matrix)).least_eigenvalue() > 100 * _NULL_EIGENVALUE:
        return factor.inverse_root(), np.empty((len(matrix), 0))
    eigenvalues, vectors = np.linalg.eigh(matrix / roots / roots[:, None])
    is_kept = eigenvalues > _NULL_EIGENVALUE
    return vectors[:, is_kept] / np.sqrt(eigenvalues[is_kept]), vectors[:, ~is_kept]
