"""The proximal Newton method with working sets, for any smooth loss with an L1 penalty or signs to keep."""

from functools import partial

import numpy as np
from scipy import sparse

from keyaki._shards import combined, is_sharded, refuse_on_shards
from keyaki.linear.cholesky import cholesky_cycles
from keyaki.linear.descent import Coordinates, descend_on_columns, descend_on_matrix
from keyaki.linear.design import CYCLES_PER_CALL, MOST_GRAM_TERMS, Design
from keyaki.linear.objective import Loss, Penalty, Solution, hessian, move_to
from keyaki.linear.rows import Rows, as_rows

_FEWEST_NEWCOMERS = 64
_MOST_HALVINGS = 50
_PASSES_PER_DESCENT = 40  # what a descent on columns is taken to cost
_SETTLED = 0.03  # after a step of this size, the last Hessian is still good


def coordinates_for(design: Design, penalty: Penalty, n_outputs: int) -> Coordinates:
    floor = np.full(design.n_terms + 1, 0.0 if penalty.positive else -np.inf)
    floor[-1] = -np.inf
    vectors = penalty.l1_vector(design), penalty.l2_vector(design), floor
    return Coordinates(*(vectors if n_outputs == 1 else np.tile(vectors, n_outputs)))


def _violations(coordinates: Coordinates, w: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """How far each coefficient's slope is from any that would make it optimal."""
    at_zero = np.maximum(np.where(coordinates.floor == 0, -gradient, np.abs(gradient)) - coordinates.l1, 0.0)
    support = np.flatnonzero(w)
    now = w[support]
    at_zero[support] = gradient[support] + coordinates.l2[support] * now + coordinates.l1[support] * np.sign(now)
    return at_zero


class Proximal:
    """Minimises F = Σ loss + Σ l1 |w| + Σ l2 w² / 2 (Yuan, Ho and Lin, 2012). One solver serves a whole path.

    `spread` is each column's mean square, or a guess at it.
    """

    def __init__(self, design: Design, loss: Loss, spread: np.ndarray) -> None:
        self._design, self._loss = design, loss
        self._inverse_spread = np.tile(1 / np.where(spread > 0, spread, np.inf), len(loss.scores))
        self._terms = np.full(1, -1)
        self._part = design  # those terms
        self._hessian: np.ndarray | None = None  # over those terms
        self._known = np.empty((0, 0))  # its first rows and columns, from the terms before
        self._transposed: Rows | None = None  # of those terms

    def solve(self, penalty: Penalty, start: np.ndarray, tol: float, max_iter: int) -> Solution:
        """Stops when moving each coefficient alone would together gain less than (tol / 10)² F."""
        design, loss = self._design, self._loss
        coordinates, w = coordinates_for(design, penalty, len(start)), start.flatten()
        value, size = move_to(design, loss, start), 0.0 if loss.is_quadratic else np.inf
        loss.coefs = coefs = w.reshape(start.shape)
        least = 1e-18 * value
        for n_iter in range(max_iter):
            gradient = design.transposed(loss.gradient)
            if loss.coupling is not None:  # all that the classes' slopes add up to is rounding, with no curvature
                gradient -= gradient.mean(axis=0)
            gradient = gradient.ravel()
            objective = value + coordinates.penalty(w)
            stiffness = combined(loss.curvature.sum()) / len(start) or 1.0
            gains = _violations(coordinates, w, gradient) ** 2 * self._inverse_spread / stiffness
            gain, enough = gains.sum(), (tol / 10) ** 2 * objective + least
            if gain <= enough and (size**2 <= tol or not gain):
                return Solution(coefs, max(n_iter, 1), loss=value)
            if size > _SETTLED and not loss.is_quadratic:
                self._hessian = None
            chosen = self._choose(w, gains, start.shape)
            moving = Coordinates(*(each[chosen] for each in coordinates))
            now, slopes = w[chosen], gradient[chosen]
            better, change = self._descend(chosen, slopes, moving, now, max(gain * 3e-3, enough / 10), enough * 1e-6)
            move, before = better - now, moving.penalty(now)
            promise = slopes @ move + moving.penalty(better) - before
            if not promise < -1e-16 * objective:
                w[chosen], loss.coefs = better, None
                return Solution(coefs, n_iter + 1)
            noise = 1e-13 * objective + (0.0 if loss.coupling is None else 1e-15 * stiffness)
            for step in 0.5 ** np.arange(_MOST_HALVINGS):
                new_value = loss.evaluate(change, step)[0]
                fall = new_value - value + moving.penalty(now + step * move) - before
                if fall <= 0.01 * step * promise + noise:
                    break
            w[chosen], value = better if step == 1 else now + step * move, new_value
            loss.scores += step * change
            size = 0.0 if loss.is_quadratic else np.sqrt(-promise / objective) + (step < 1) * _SETTLED
        return Solution(coefs, max_iter, False)

    def _choose(self, w: np.ndarray, gains: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The coefficients that are not zero, the intercepts, and the most promising of the rest."""
        design, is_chosen = self._design, w != 0
        if design.is_dense and design.n_terms <= min(2 * _FEWEST_NEWCOMERS, design.n_all_rows):
            is_chosen[:] = True
        is_chosen[shape[1] - 1 :: shape[1]] = True
        newcomers = np.flatnonzero((gains > 0) & ~is_chosen)
        # The Gram matrix of so many terms costs about as much as the pass that found them.
        affordable = min(int(6 * design.n_terms**0.5), design.n_all_rows // 2) if design.is_dense else 0
        room = max(int(is_chosen.sum()), _FEWEST_NEWCOMERS, affordable) * (1 if design.is_dense else 16)
        if len(newcomers) > room:
            newcomers = newcomers[np.argpartition(gains[newcomers], -room)[-room:]]
        is_chosen[newcomers] = True
        is_used = is_chosen.reshape(shape).any(axis=0)[:-1]
        n_used = np.count_nonzero(is_used)
        is_covered = self._terms[:1].sum() >= 0 and np.count_nonzero(is_used[self._terms]) == n_used
        if not is_covered or len(self._terms) > 2 * n_used + 2 * _FEWEST_NEWCOMERS:
            self._take_terms(is_used)
        return np.flatnonzero(is_chosen)

    def _take_terms(self, is_used: np.ndarray) -> None:
        """A quadratic loss has one Hessian throughout, so the terms that stay come first and keep theirs."""
        design, terms, kept = self._design, np.flatnonzero(is_used), np.empty(0, np.intp)
        if len(terms) > 0.6 * design.n_terms:  # copying them would cost more than it saves
            terms = np.arange(design.n_terms)
        elif not len(terms):
            terms = np.arange(1)
        elif self._hessian is not None and self._loss.is_quadratic and design.is_dense:
            kept = np.flatnonzero(is_used[self._terms])
            terms = np.concatenate([self._terms[kept], np.setdiff1d(terms, self._terms, assume_unique=True)])
        self._known = np.empty((0, 0)) if self._hessian is None else self._hessian.take(kept, 0).take(kept, 1)
        self._terms, self._part, self._hessian, self._transposed = terms, design.take_terms(terms), None, None

    def _descend(
        self, chosen: np.ndarray, slopes: np.ndarray, moving: Coordinates, now: np.ndarray, rough: float, fine: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Better values for the chosen coefficients under the loss's quadratic model, and the change of the scores."""
        part, loss, n_outputs = self._part, self._loss, len(self._loss.scores)
        outputs, terms = np.divmod(chosen, self._design.n_terms + 1)
        places = np.full(self._design.n_terms + 1, part.n_terms)
        places[self._terms] = np.arange(part.n_terms)
        terms = places[terms]
        if self._hessian is None and self._prefers_matrix(len(chosen)):
            self._hessian = hessian(loss, partial(part.gram, known=self._known))
        if self._hessian is None:
            self._transposed = self._transposed or _transpose(part)
            return descend_on_columns(self._transposed, (outputs, terms), loss, slopes, moving, now, rough)
        places = outputs * (part.n_terms + 1) + terms
        matrix = self._hessian.take(places, axis=0).take(places, axis=1)
        if loss.has_flat_rows:  # a term may have a slope but no curvature
            matrix.flat[:: len(matrix) + 1] += (
                1e-6 * loss.curvature.max(initial=1e-6) * part.squares(np.ones(part.n_rows))[terms] / part.n_rows
            )
        # While many are new, more are to come, and an exact answer would be wasted.
        is_growing = part is not self._design and np.count_nonzero(now == 0) >= _FEWEST_NEWCOMERS
        better, _ = descend_on_matrix(matrix, slopes, moving, now, rough / 30 if is_growing else fine)
        move = np.zeros((n_outputs, part.n_terms + 1))
        move[outputs, terms] = better - now
        return better, part.times(move)

    def _prefers_matrix(self, n_chosen: int) -> bool:
        part, n_outputs = self._part, len(self._loss.scores)
        if n_outputs * (part.n_terms + 1) > MOST_GRAM_TERMS:
            refuse_on_shards({f"an L1 penalty or signs to keep on over {MOST_GRAM_TERMS:,} coefficients at once": True})
            return False
        if is_sharded():  # a sweep over the columns would need the shards to meet for each
            return True
        n_grams = max(1, n_outputs * (n_outputs - 1) // 2)
        cycles = n_grams * (part.n_rows * part.gram_cycles + CYCLES_PER_CALL) + 3 * cholesky_cycles(n_chosen)
        sweep = 4.0 * part.values.size * n_chosen / (part.n_terms + 1) + CYCLES_PER_CALL
        return cycles <= _PASSES_PER_DESCENT * sweep


def _transpose(design: Design) -> Rows:
    """Z's columns as sparse rows, the ones included."""
    columns = sparse.csc_array(design.block()) if design.is_dense else design.values.tocsc()
    data = np.ones(columns.nnz + design.n_rows * design.has_intercept)
    data[: columns.nnz] = columns.data
    if not design.is_dense:
        data[: columns.nnz] *= np.repeat(design.factors[:-1], np.diff(columns.indptr))
    indices = np.append(columns.indices, np.arange(len(data) - columns.nnz, dtype=columns.indices.dtype))
    starts = np.append(columns.indptr, np.array(len(data), columns.indptr.dtype))
    return as_rows(sparse.csr_array((data, indices, starts), (design.n_terms + 1, design.n_rows)))
