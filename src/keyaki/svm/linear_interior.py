"""Mehrotra's (1992) interior point method for the unsquared losses: a dozen Gram matrices, however hard the problem.

A row has a hinge, or in regression two. Each has a sign, and the loss C max(sign residual - epsilon, 0). At the optimum

    excess - slack = sign residual - epsilon        dual + room = C
    dual slack = room excess = 0                    l2 coefs = Σ sign dual row

with none of the four negative. Newton's steps on these equations aim the two products at ever smaller numbers.
"""

from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner, kernel
from keyaki.linear.cholesky import Cholesky, Factor, solve_in_place
from keyaki.linear.design import Design
from keyaki.linear.objective import Solution
from keyaki.linear.products import multiply, multiply_transposed
from keyaki.linear.rows import Rows
from keyaki.svm.linear_loss import Margins, loss_and_gap

_MOST_STEPS = 50
_SHARE_OF_WAY = 0.995  # to the nearest boundary
_FIRST_SHARE = 0.3  # of each bound


class _Point(NamedTuple):
    """Each is (n_hinges of a row, n_rows)."""

    dual: np.ndarray
    room: np.ndarray
    slack: np.ndarray
    excess: np.ndarray


class _Hinges(NamedTuple):
    signs: np.ndarray  # (n_hinges of a row, n_rows), as are the next three
    offsets: np.ndarray  # sign target - epsilon
    give: np.ndarray  # how far a dual falls as its sign times the score rises
    pull: np.ndarray  # how far it would move if the score did not
    now: _Point
    moves: _Point  # the direction, and until that is known, the part of it that does not depend on the scores


class _Model(NamedTuple):
    rows: Rows
    factors: np.ndarray  # (n_terms + 1,), as are the next three: those of `Design`
    l2: np.ndarray
    coefs: np.ndarray
    direction: np.ndarray
    padded: np.ndarray  # (1, padded), scratch
    by_row: np.ndarray  # (5, n_rows), at the places below


_SCORES, _CHANGE, _DUALS, _WEIGHT, _AMOUNTS = range(5)


@inner
def _linearise(hinges: _Hinges, by_row: np.ndarray) -> None:
    """Aim the products at zero. A row's duals would then add up to amount - weight * the change of its score."""
    scores, weight, amounts = by_row[_SCORES], by_row[_WEIGHT], by_row[_AMOUNTS]
    (signs, offsets, give, pull, (dual, room, slack, excess), moves), rows = hinges, range(len(scores))
    weight[:], amounts[:] = 0.0, 0.0
    for k in range(len(signs)):
        for i in rows:
            give[k, i] = dual[k, i] * room[k, i] / (excess[k, i] * dual[k, i] + slack[k, i] * room[k, i])
        for i in rows:
            pull[k, i] = give[k, i] * (offsets[k, i] - signs[k, i] * scores[i])
        for i in rows:
            weight[i] += give[k, i]
            amounts[i] += signs[k, i] * (dual[k, i] + pull[k, i])
    moves.slack[:], moves.excess[:] = 0.0, 0.0


@inner
def _find_moves(hinges: _Hinges, change: np.ndarray) -> float:
    """Complete the direction, given the change of the scores. Returns the longest step that stays inside, up to 1."""
    (signs, _, give, pull, now, moves), steepest = hinges, 1.0
    for k in range(len(signs)):
        for i in range(len(change)):
            move = pull[k, i] - give[k, i] * signs[k, i] * change[i]
            rise, fall = move / now.dual[k, i], move / now.room[k, i]
            moves.dual[k, i], moves.room[k, i] = move, -move
            slack = moves.slack[k, i] = moves.slack[k, i] - now.slack[k, i] * (1 + rise)
            excess = moves.excess[k, i] = moves.excess[k, i] - now.excess[k, i] * (1 - fall)
            steepest = max(steepest, max(-rise, fall, -slack / now.slack[k, i], -excess / now.excess[k, i]))
    return 1 / steepest


@inlined
def _products(hinges: _Hinges, step: float) -> float:
    now, moves, lower, upper = hinges.now, hinges.moves, 0.0, 0.0
    for k in range(len(now.dual)):
        for i in range(now.dual.shape[1]):
            lower += (now.dual[k, i] + step * moves.dual[k, i]) * (now.slack[k, i] + step * moves.slack[k, i])
            upper += (now.room[k, i] + step * moves.room[k, i]) * (now.excess[k, i] + step * moves.excess[k, i])
    return lower + upper


@inner
def _correct(hinges: _Hinges, change: np.ndarray, bounds: np.ndarray, amounts: np.ndarray) -> None:
    """Aim as low as the first direction shows to be within reach, and allow for its curvature."""
    (signs, _, give, pull, now, moves), step = hinges, _find_moves(hinges, change)
    products = _products(hinges, 0.0)
    aim = products * (_products(hinges, step) / products) ** 3 / (2 * len(signs))
    for k in range(len(signs)):
        for i in range(len(change)):
            slack = (aim * bounds[i] - moves.dual[k, i] * moves.slack[k, i]) / now.dual[k, i]
            excess = (aim * bounds[i] - moves.room[k, i] * moves.excess[k, i]) / now.room[k, i]
            moves.slack[k, i], moves.excess[k, i] = slack, excess
            pull[k, i] += give[k, i] * (slack - excess)
            amounts[i] += signs[k, i] * give[k, i] * (slack - excess)


@inner
def _advance(hinges: _Hinges, change: np.ndarray, scores: np.ndarray, duals: np.ndarray) -> float:
    """Move the point, the scores and the rows' duals. Returns the step."""
    step = _SHARE_OF_WAY * _find_moves(hinges, change)
    for k in range(len(hinges.signs)):
        for part in range(4):
            values, moves = hinges.now[part][k], hinges.moves[part][k]
            for i in range(len(scores)):
                values[i] += step * moves[i]
        for i in range(len(scores)):
            duals[i] += step * hinges.signs[k, i] * hinges.moves.dual[k, i]
    for i in range(len(scores)):
        scores[i] += step * change[i]
    return step


@inner
def _find_direction(model: _Model, factor: Factor) -> None:
    """Solve Newton's equations for the present amounts, and find the change of the scores."""
    rows, factors, l2, coefs, direction, padded, by_row = model
    padded[:] = 0.0
    multiply_transposed(rows, by_row[_AMOUNTS : _AMOUNTS + 1], 0, by_row.shape[1], padded)
    for j in range(len(coefs)):
        direction[j] = padded[0, j] * factors[j] - l2[j] * coefs[j]
    solve_in_place(factor, direction)
    for j in range(len(coefs)):
        padded[0, j] = direction[j] * factors[j]
    multiply(rows, padded, by_row[_CHANGE : _CHANGE + 1], 0, by_row.shape[1])


@kernel
def _step(model: _Model, hinges: _Hinges, factor: Factor, shares: np.ndarray) -> tuple[float, float]:
    """Returns the sum of the products, and the penalty. It is one kernel since calls would cost more than the work."""
    by_row, penalty = model.by_row, 0.0
    _find_direction(model, factor)
    _correct(hinges, by_row[_CHANGE], shares, by_row[_AMOUNTS])
    _find_direction(model, factor)
    step = _advance(hinges, by_row[_CHANGE], by_row[_SCORES], by_row[_DUALS])
    for j in range(len(model.coefs)):
        model.coefs[j] += step * model.direction[j]
        penalty += model.l2[j] * model.coefs[j] ** 2 / 2
    _linearise(hinges, by_row)
    return _products(hinges, 0.0), penalty


_linearise_first = kernel(_linearise)


def _start(margins: Margins, scores: np.ndarray) -> _Hinges:
    target = margins.target
    signs = np.outer([1.0, -1.0], np.ones(len(target))) if margins.is_regression else target[None].copy()
    room = np.zeros((10, *signs.shape))
    now = _Point(*room[:4])
    now.dual[:], now.room[:] = _FIRST_SHARE * margins.bounds, (1 - _FIRST_SHARE) * margins.bounds
    now.slack[:] = now.excess[:] = np.abs(target - scores).mean() or 1.0
    return _Hinges(signs, signs * target - margins.epsilon, room[8], room[9], now, _Point(*room[4:8]))


def interior_point(
    design: Design, margins: Margins, l2: np.ndarray, start: np.ndarray, tol: float, max_iter: int
) -> tuple[Solution, np.ndarray]:
    """From a `start` that has only an intercept. Also returns the duals. It gives up if rounding spoils a step."""
    coefs, by_row, shares = start[0].copy(), np.empty((5, design.n_rows)), margins.bounds / margins.bounds.sum()
    model = _Model(design.rows, design.factors, l2, coefs, np.empty(len(l2)), design.padded(start), by_row)
    scores, duals = by_row[_SCORES], by_row[_DUALS]
    scores[:] = coefs[-1]
    hinges, loss, n_steps = _start(margins, scores), np.inf, 0
    duals[:] = (hinges.signs * hinges.now.dual).sum(axis=0)
    _linearise_first(hinges, by_row)
    while n_steps < min(max_iter, _MOST_STEPS):
        gram, n_steps = design.gram(by_row[_WEIGHT]), n_steps + 1
        gram.ravel()[:: len(gram) + 1] += l2
        if not (cholesky := Cholesky(gram)).is_sound:
            break
        products, penalty = _step(model, hinges, cholesky.factor, shares)
        if not np.isfinite(products + penalty):
            return Solution(start, n_steps, False), np.zeros(len(duals))
        if products <= 2 * tol * (loss + penalty):
            loss, gap = loss_and_gap(margins, scores, duals)
            if gap <= (allowed := tol * (loss + penalty)) and gap + _misfit(design, l2, coefs, duals) <= allowed:
                return Solution(coefs[None], n_steps), duals
    return Solution(coefs[None], n_steps, False), duals


def _misfit(design: Design, l2: np.ndarray, coefs: np.ndarray, duals: np.ndarray) -> float:
    """What the duality gap gains from the coefficients' not being those that the duals imply."""
    errors = design.transposed(duals[None])[0] - l2 * coefs
    free_part = 0.0 if l2[-1] else abs(errors[-1]) * (1 + abs(coefs[-1]))
    return free_part + errors**2 @ np.divide(0.5, l2, out=np.zeros(len(l2)), where=l2 > 0)
