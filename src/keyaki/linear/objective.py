"""What the iterative solvers minimise: a sum of the rows' losses, and a penalty."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from keyaki._native.compile import inner, kernel
from keyaki._native.memory import prefetch, round_up
from keyaki._native.partial import load_first
from keyaki._native.vector import full, load, store, total, where
from keyaki._shards import combined
from keyaki.linear.design import Design, in_ranges
from keyaki.linear.products import add_four, dot_four, four_from
from keyaki.linear.rows import Rows
from keyaki.losses import LANES, MULTICLASS_LOG, SQUARED_ERROR, differentiate

_CYCLES_PER_SCORE = 12


class Penalty(NamedTuple):
    """l1 |w|₁ + l2 |w|² / 2 on the terms, and intercept_l2 b² / 2."""

    l1: float = 0.0
    l2: float = 0.0
    positive: bool = False  # no term's coefficient may be negative
    intercept_l2: float = 0.0

    def l2_vector(self, design: Design) -> np.ndarray:
        """An absent intercept is held at zero by a penalty."""
        l2 = np.full(design.n_terms + 1, float(self.l2))
        l2[-1] = self.intercept_l2 if design.has_intercept else 1.0
        return l2

    def l1_vector(self, design: Design) -> np.ndarray:
        l1 = np.full(design.n_terms + 1, float(self.l1))
        l1[-1] = 0.0
        return l1


class Solution(NamedTuple):
    coefs: np.ndarray  # (n_outputs, n_terms + 1)
    n_iter: int
    converged: bool = True
    separable: bool = False  # the loss has no minimum
    loss: float | None = None  # without the penalty, if the solver knows it


class Loss(Protocol):
    """The losses of all rows at their present scores.

    A row has the Hessian diag(curvature) - curvature couplingᵀ.
    """

    scores: np.ndarray  # (n_outputs, n_rows)
    coefs: np.ndarray | None  # the very array that the scores belong to, if known
    gradient: np.ndarray  # (n_outputs, n_rows or more)
    curvature: np.ndarray  # likewise
    coupling: np.ndarray | None  # likewise; None for one output
    is_quadratic: bool
    has_flat_rows: bool  # many rows have no curvature

    def evaluate(self, change: np.ndarray, step: float) -> tuple[float, float]:
        """The value at scores + step change, and its slope along `change`. Sets the derivatives, not the scores."""


@inner
def _differentiate(
    loss: int, labels: tuple[np.ndarray, np.ndarray], row: int, scratch: tuple[np.ndarray, np.ndarray], out: np.ndarray
) -> float:
    """The loss of `LANES` rows from their scores, the first of `scratch`.

    `out`, (3, n_outputs, padded rows), gets their gradient, curvature and coupling.
    """
    (target, weight), (raw, derivatives) = labels, scratch
    y, amount = load(target, row, LANES), load(weight, row, LANES)
    value = amount * differentiate(loss, raw, target[row:], 0, derivatives)
    for k in range(len(raw)):
        gradient = load(derivatives, (0, k, 0), LANES)
        store(out, (0, k, row), amount * gradient)
        if loss == MULTICLASS_LOG:
            probability = where(y == k, gradient + 1.0, gradient)
            store(out, (1, k, row), amount * probability)
            store(out, (2, k, row), probability)
        else:
            store(out, (1, k, row), amount * load(derivatives, (1, k, 0), LANES))
    return total(value)


@kernel
def _evaluate(
    loss: int,
    labels: tuple[np.ndarray, np.ndarray],
    line: tuple[np.ndarray, np.ndarray, float],
    span: tuple[int, int],
    scratch: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
) -> tuple[float, float]:
    """The loss of a span of rows at a point on a line, and its slope along that."""
    (scores, change, step), raw = line, scratch[0]
    value, slope = 0.0, full(LANES, 0.0, np.float64)
    for row in range(span[0], span[1], LANES):
        n_left = span[1] - row
        for k in range(len(raw)):
            for ahead in row + LANES, row + LANES + LANES // 2:  # many outputs are more streams than are foreseen
                prefetch(scores, (k, ahead))
                prefetch(change, (k, ahead))
                for part in range(len(out)):
                    prefetch(out, (part, k, ahead))
            moved = load_first(scores, (k, row), n_left, LANES) + step * load_first(change, (k, row), n_left, LANES)
            store(raw, (k, 0), moved)
        value += _differentiate(loss, labels, row, scratch, out)
        for k in range(len(raw)):
            slope += load(out, (0, k, row), LANES) * load_first(change, (k, row), n_left, LANES)
    return value, total(slope)


@kernel
def _evaluate_rows(
    loss: int,
    labels: tuple[np.ndarray, np.ndarray],
    model: tuple[Rows, np.ndarray],
    span: tuple[int, int],
    scratch: tuple[np.ndarray, np.ndarray],
    out: tuple[np.ndarray, np.ndarray],
) -> float:
    """The loss of a span of rows under these vectors. `out` gets its derivatives by the scores and by the vectors."""
    (rows, vectors), (start, stop), raw, (derivatives, slopes) = model, span, scratch[0], out
    value = 0.0
    for row in range(start, stop, LANES):
        for i in range(0, LANES, 4):
            four = four_from(min(row + i, stop - 1), stop)
            for k in range(len(raw)):
                raw[k, i], raw[k, i + 1], raw[k, i + 2], raw[k, i + 3] = dot_four(rows, four, vectors[k])
        value += _differentiate(loss, labels, row, scratch, derivatives)
        for i in range(row, min(row + LANES, stop), 4):
            for k in range(len(raw)):
                each = derivatives[0, k]
                add_four(rows, four_from(i, stop), (each[i], each[i + 1], each[i + 2], each[i + 3]), slopes[k])
    return value


class SharedLoss:
    """One of `keyaki.losses`, summed over weighted rows."""

    has_flat_rows = False
    coefs: np.ndarray | None = None

    def __init__(
        self, kind: int, target: np.ndarray, weight: np.ndarray | None, n_outputs: int, n_jobs: int | None
    ) -> None:
        self.kind, self.n_rows, self._n_jobs, self.is_quadratic = kind, len(target), n_jobs, kind == SQUARED_ERROR
        self.target, self.weight = np.zeros((2, round_up(len(target), LANES)))
        self.target[: len(target)], self.weight[: len(target)] = target, 1.0 if weight is None else weight
        self.scores = np.zeros((n_outputs, len(target)))
        self._derivatives = np.empty((2 + (n_outputs > 1), n_outputs, len(self.target)))
        self.gradient, self.curvature = self._derivatives[:2]
        self.coupling = self._derivatives[2] if n_outputs > 1 else None

    def value_and_gradient(self, design: Design, coefs: np.ndarray) -> tuple[float, np.ndarray]:
        """At `coefs`, in one reading of the rows. Sets the derivatives, not the scores."""
        labels, model, values = (self.target, self.weight), (design.rows, design.padded(coefs)), []

        def fill(start: int, stop: int, slopes: np.ndarray) -> None:
            out = self._derivatives, slopes
            values.append(_evaluate_rows(self.kind, labels, model, (start, stop), self._scratch(), out))

        gradient = design.sum_over_rows(fill, len(coefs), 2 * len(coefs))
        return combined(math.fsum(values)), gradient

    def _scratch(self) -> tuple[np.ndarray, np.ndarray]:
        scratch = np.empty((3, len(self.scores), LANES))
        return scratch[0], scratch[1:]

    def evaluate(self, change: np.ndarray, step: float) -> tuple[float, float]:
        labels, line = (self.target, self.weight), (self.scores, change, step)

        def task(start: int, stop: int) -> tuple[float, float]:
            return _evaluate(self.kind, labels, line, (start, stop), self._scratch(), self._derivatives)

        return sum_pairs(combined(in_ranges(self.n_rows, change.size * _CYCLES_PER_SCORE, self._n_jobs, task)))


def sum_pairs(pairs: list[tuple[float, float]]) -> tuple[float, float]:
    return pairs[0] if len(pairs) == 1 else (sum(pair[0] for pair in pairs), sum(pair[1] for pair in pairs))


def move_to(design: Design, loss: Loss, coefs: np.ndarray) -> float:
    """Set the scores and derivatives for `coefs`. Returns the loss."""
    if loss.coefs is not coefs:
        loss.scores[:] = design.times(coefs) if coefs[:, :-1].any() else coefs[:, -1:] * design.has_intercept
        loss.coefs = coefs
    return loss.evaluate(loss.scores, 0.0)[0]


def own_curvature(loss: Loss, output: int) -> np.ndarray:
    """The diagonal of each row's Hessian."""
    return loss.curvature[output] * (1.0 - loss.coupling[output]) if loss.coupling is not None else loss.curvature[0]


Weigh = Callable[[np.ndarray], np.ndarray]


def hessian(loss: Loss, gram: Weigh) -> np.ndarray:
    """Of the loss, by flat coefficients. `gram` gives the design's Gram matrix for weights of its rows."""
    if loss.coupling is None:
        return gram(loss.curvature[0])
    # A row's probabilities add up to one, so each row of blocks adds up to zero.
    outputs = range(len(loss.scores))
    between = {(k, j): gram(loss.curvature[k] * loss.coupling[j]) for k in outputs for j in range(k)}
    side = len(between[1, 0])
    out = np.zeros((len(outputs), side, len(outputs), side))
    for (k, j), block in between.items():
        out[k, :, j] = out[j, :, k] = -block
        out[k, :, k] += block
        out[j, :, j] += block
    return out.reshape(len(outputs) * side, -1)
