"""The four losses of linear support vector machines, as one formula.

With the residual r = target - score, a row's loss is the largest value, for low ≤ a ≤ high, of

    a r - epsilon |a| - softness a² / 2

and the `a` that attains it is the row's dual coefficient. With a bound C on each row:

    hinge                  a from 0 to ±C    softness 0
    squared hinge          a from 0 to ±∞    softness 1 / 2C
    insensitive            a from -C to C    softness 0
    squared insensitive    any a             softness 1 / 2C

Every solver's step is that same maximum, with a term stiffness (a - anchor)² / 2 taken off.
"""

from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, kernel
from keyaki.linear.design import in_ranges
from keyaki.linear.objective import sum_pairs

_CYCLES_PER_ROW = 8


class Margins(NamedTuple):
    target: np.ndarray  # (n_rows,) float64; ±1 in classification
    bounds: np.ndarray  # (n_rows,) float64, above 0
    epsilon: float
    is_squared: bool
    is_regression: bool


@inlined
def _softness(margins: Margins, row: int) -> float:
    return 0.5 / margins.bounds[row] if margins.is_squared else 0.0


@inlined
def limits(margins: Margins, row: int) -> tuple[float, float]:
    bound = np.inf if margins.is_squared else margins.bounds[row]
    low = -bound if margins.is_regression or margins.target[row] < 0 else 0.0
    return low, bound if margins.is_regression or margins.target[row] > 0 else 0.0


@inlined
def best_dual(margins: Margins, row: int, residual: float, anchor: float, stiffness: float) -> float:
    pull = residual + stiffness * anchor
    pull -= min(max(pull, -margins.epsilon), margins.epsilon)
    low, high = limits(margins, row)
    return min(max(pull / (stiffness + _softness(margins, row)), low), high)


@inlined
def dual_value(margins: Margins, row: int, residual: float, dual: float) -> float:
    return dual * (residual - 0.5 * _softness(margins, row) * dual) - margins.epsilon * abs(dual)


@inlined
def row_loss(margins: Margins, row: int, residual: float) -> float:
    excess = max(abs(residual) - margins.epsilon if margins.is_regression else residual * margins.target[row], 0.0)
    return margins.bounds[row] * (excess * excess if margins.is_squared else excess)


@kernel
def loss_and_gap(margins: Margins, scores: np.ndarray, duals: np.ndarray) -> tuple[float, float]:
    """The sum of the losses, and how far the duals fall short of it."""
    loss = gap = 0.0
    for row in range(len(scores)):
        residual = margins.target[row] - scores[row]
        loss += row_loss(margins, row, residual)
        gap += row_loss(margins, row, residual) - dual_value(margins, row, residual, duals[row])
    return loss, gap


@kernel
def _evaluate(
    margins: Margins,
    smoothing: tuple[np.ndarray, float],
    line: tuple[np.ndarray, np.ndarray, float],
    start: int,
    stop: int,
    out: np.ndarray,
) -> tuple[float, float]:
    (anchors, width), (scores, change, step) = smoothing, line
    value = slope = 0.0
    for row in range(np.uint64(start), np.uint64(stop)):
        residual, stiffness = margins.target[row] - scores[row] - step * change[row], width / margins.bounds[row]
        dual = best_dual(margins, row, residual, anchors[row], stiffness)
        low, high = limits(margins, row)
        is_curved = (dual != 0) & (dual != low) & (dual != high)
        out[0, row], out[1, row] = -dual, is_curved / (stiffness + _softness(margins, row))
        value += dual_value(margins, row, residual, dual) - 0.5 * stiffness * (dual - anchors[row]) ** 2
        slope -= dual * change[row]
    return value, slope


class MarginLoss:
    """A `Loss` whose corners are rounded over `width`, in units of the scores, around the duals `anchors`."""

    is_quadratic, has_flat_rows = False, True
    coupling: np.ndarray | None = None
    coefs: np.ndarray | None = None

    def __init__(self, margins: Margins, n_jobs: int | None) -> None:
        self.margins, self._n_jobs, n_rows = margins, n_jobs, len(margins.target)
        self.anchors, self.width = np.zeros(n_rows), 0.0
        self.scores, self._derivatives = np.zeros((1, n_rows)), np.empty((2, n_rows))
        self.gradient, self.curvature = self._derivatives[:1], self._derivatives[1:]

    def evaluate(self, change: np.ndarray, step: float) -> tuple[float, float]:
        smoothing, line = (self.anchors, self.width), (self.scores[0], change[0], step)

        def task(start: int, stop: int) -> tuple[float, float]:
            return _evaluate(self.margins, smoothing, line, start, stop, self._derivatives)

        return sum_pairs(in_ranges(change.size, change.size * _CYCLES_PER_ROW, self._n_jobs, task))
