"""Coordinate descent on a quadratic with an L1 penalty (Friedman, Hastie and Tibshirani, 2010).

Both solvers minimise  g·(w - w₀) + (w - w₀)ᵀ H (w - w₀) / 2 + Σ l1 |w| + Σ l2 w² / 2  over w ≥ floor,
one from H itself and the other from the sparse columns that H comes from.
"""

from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, kernel
from keyaki.linear.cholesky import regular_cholesky
from keyaki.linear.objective import Loss
from keyaki.linear.rows import Rows, entries

_MOST_ROUNDS = 200
_MOST_DROPS = 30
_SWEEPS_PER_EXTRAPOLATION = 5


class Coordinates(NamedTuple):
    """Each array has an item for every coefficient that may move."""

    l1: np.ndarray
    l2: np.ndarray
    floor: np.ndarray  # 0 or -inf

    def penalty(self, w: np.ndarray) -> float:
        return self.l1 @ np.abs(w) + self.l2 @ (w * w) / 2


@inlined
def _best_value(coordinates: Coordinates, j: int, w: float, slope: float, curvature: float) -> float:
    free = curvature * w - slope
    shrunk = free - min(max(free, -coordinates.l1[j]), coordinates.l1[j])
    stiffness = curvature + coordinates.l2[j]
    return max(shrunk / stiffness, coordinates.floor[j]) if stiffness > 0 else 0.0


@kernel
def _sweep_matrix(
    hessian: np.ndarray, coordinates: Coordinates, most_sweeps: int, enough: float, w: np.ndarray, slopes: np.ndarray
) -> float:
    """Update `w` and the quadratic's `slopes` there. Returns twice the gain of the last sweep."""
    gain = 0.0
    for _ in range(most_sweeps):
        gain = 0.0
        for j in range(len(w)):
            value = _best_value(coordinates, j, w[j], slopes[j], hessian[j, j])
            move = value - w[j]
            if move != 0:
                w[j], row = value, hessian[j]
                gain += (row[j] + coordinates.l2[j]) * move * move
                for i in range(len(slopes)):
                    slopes[i] += move * row[i]
        if gain <= enough:
            break
    return gain


def descend_on_matrix(
    hessian: np.ndarray, gradient: np.ndarray, coordinates: Coordinates, start: np.ndarray, enough: float
) -> tuple[np.ndarray, int | None]:
    """The minimum, where a sweep gains less than `enough`, and the rounds that it took (None if too many).

    Sweeps find which coefficients are zero. When they crawl, as on collinear terms, a linear solve does the rest.
    """
    w, slopes = start.copy(), gradient.copy()
    n_sweeps = 20 + len(w) // 20 + 200_000 // (len(w) + 16) ** 2  # about what a linear solve costs
    for n_rounds in range(1, _MOST_ROUNDS + 1):
        if _sweep_matrix(hessian, coordinates, n_sweeps, enough, w, slopes) <= enough:
            return w, n_rounds
        _solve_on_support(hessian, coordinates, w, slopes)
    return w, None


def _solve_on_support(hessian: np.ndarray, coordinates: Coordinates, w: np.ndarray, slopes: np.ndarray) -> None:
    """Move to the minimum for the present signs, dropping the coefficients that reach zero on the way."""
    has_corner = (coordinates.l1 > 0) | (coordinates.floor == 0)
    for _ in range(_MOST_DROPS):
        support = np.flatnonzero((w != 0) | ~has_corner)
        if not len(support):
            return
        rows, now, l2 = hessian[support], w[support], coordinates.l2[support]
        block = rows[:, support]
        block.flat[:: len(block) + 1] += l2
        pull = slopes[support] + l2 * now + coordinates.l1[support] * np.sign(now)
        step = -regular_cholesky(block).solve(pull)
        crosses = has_corner[support] & ((now + step) * now < 0)
        if crosses.any():
            reach = np.where(crosses, -now / np.where(crosses, step, 1.0), np.inf)
            # Several may be dropped at once, by going further and stopping each at zero.
            lengths = np.append(np.quantile(reach[crosses], [0, 0.1, 0.3, 0.6], method="lower"), 1.0)[:, None]
            moves = np.where(reach <= lengths, -now, lengths * step)
            step = moves[np.argmin(moves @ pull + np.sum(moves @ block * moves, axis=1) / 2)]
        w[support] += step
        slopes += step @ rows
        if not crosses.any():
            return


class _Columns(NamedTuple):
    entries: Rows  # the design, transposed
    terms: np.ndarray  # each coordinate's row in that
    outputs: np.ndarray  # and its output
    gradient: np.ndarray  # g
    diagonal: np.ndarray  # of H
    curvature: np.ndarray  # the loss's
    coupling: np.ndarray  # likewise; empty for one output


@kernel
def _fill_diagonal(columns: _Columns) -> None:
    rows = columns.entries
    for j in range(len(columns.terms)):
        k, square = columns.outputs[j], 0.0
        for entry in entries(rows, columns.terms[j]):
            i = rows.columns[entry]
            own = 1.0 - columns.coupling[k, i] if len(columns.coupling) else 1.0
            square += own * columns.curvature[k, i] * rows.data[entry] ** 2
        columns.diagonal[j] = square


@kernel
def _sweep_columns(
    columns: _Columns, coordinates: Coordinates, order: np.ndarray, w: np.ndarray, change: np.ndarray
) -> float:
    """`change` holds each output's change of the scores and, if they are coupled, then Σ coupling change."""
    rows, is_coupled, gain = columns.entries, len(columns.coupling) > 0, 0.0
    for j in order:
        k, slope = columns.outputs[j], columns.gradient[j]
        curvature, own, mean = columns.curvature[k], change[k], change[len(change) - 1]
        for entry in entries(rows, columns.terms[j]):
            i = rows.columns[entry]
            slope += rows.data[entry] * curvature[i] * (own[i] - mean[i] if is_coupled else own[i])
        value = _best_value(coordinates, j, w[j], slope, columns.diagonal[j])
        move = value - w[j]
        if move != 0:
            w[j] = value
            gain += (columns.diagonal[j] + coordinates.l2[j]) * move * move
            for entry in entries(rows, columns.terms[j]):
                i = rows.columns[entry]
                own[i] += move * rows.data[entry]
                if is_coupled:
                    mean[i] += move * rows.data[entry] * columns.coupling[k, i]
    return gain


def descend_on_columns(
    transposed: Rows,
    places: tuple[np.ndarray, np.ndarray],
    loss: Loss,
    gradient: np.ndarray,
    coordinates: Coordinates,
    start: np.ndarray,
    enough: float,
) -> tuple[np.ndarray, np.ndarray]:
    """A point where a sweep gains less than `enough`, and the change of the scores. `places` are outputs and terms.

    Every few sweeps are extrapolated (Bertrand and Massias, 2021). Only the first of those visits the zeros.
    """
    (n_outputs, n_rows), (outputs, terms) = loss.scores.shape, places
    coupling = np.empty((0, 0)) if loss.coupling is None else loss.coupling
    columns = _Columns(transposed, terms, outputs, gradient, np.empty(len(start)), loss.curvature, coupling)
    _fill_diagonal(columns)
    curvature, everything = loss.curvature[:, :n_rows], np.arange(len(start))

    def objective(w: np.ndarray, change: np.ndarray) -> float:
        deviation = change if loss.coupling is None else change[:-1] - change[-1]
        return gradient @ (w - start) + np.vdot(curvature * deviation, deviation) / 2 + coordinates.penalty(w)

    w, change = start.copy(), np.zeros((n_outputs + (n_outputs > 1), n_rows))
    points, changes = (np.empty((_SWEEPS_PER_EXTRAPOLATION + 1, *each.shape)) for each in (w, change))
    for _ in range(_MOST_ROUNDS):
        if _sweep_columns(columns, coordinates, everything, w, change) <= enough:
            break
        points[0], support = w, np.flatnonzero(w)
        for sweep in range(1, len(points)):
            if _sweep_columns(columns, coordinates, support, w, change) <= enough:
                break
            points[sweep], changes[sweep] = w, change
        else:
            moves = np.diff(points, axis=0) * np.sqrt(columns.diagonal)
            shares = regular_cholesky(moves @ moves.T).solve(np.ones(len(moves)))
            shares /= shares.sum() or 1.0
            further = shares @ points[1:], np.tensordot(shares, changes[1:], 1)
            if (further[0] >= coordinates.floor).all() and objective(*further) < objective(w, change):
                w, change = further
    return w, change[:n_outputs]
