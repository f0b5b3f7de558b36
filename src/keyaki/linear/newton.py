"""Newton's method, for any smooth loss with an L2 penalty."""

import numpy as np

from keyaki._shards import combined
from keyaki.linear.design import Design
from keyaki.linear.direction import Direction, DirectionFinder
from keyaki.linear.objective import Loss, Penalty, Solution, move_to

_MOST_TRIALS = 40
_FLAT_ENOUGH = 0.1  # of the slope at the start of a line
_LOOSEST, _TIGHTEST = 0.2, 1e-4  # errors of a direction


def newton(design: Design, loss: Loss, penalty: Penalty, start: np.ndarray, tol: float, max_iter: int) -> Solution:
    """Minimise F = Σ loss + Σ l2 w² / 2 from the coefficients `start`. `loss` is left at the solution.

    A step d has the size √(dᵀHd / F), which no change of units alters. Stops when the size of the
    next step, as the last one and its error foretell it, is at most `tol`.
    """
    l2 = penalty.l2_vector(design)
    finder = DirectionFinder(design, loss, l2)
    value = first_value = move_to(design, loss, start)
    loss.coefs = coefs = start.copy()
    accuracy = _LOOSEST
    for n_iter in range(1, max_iter + 1):
        pull = l2 * coefs
        gradient = design.transposed(loss.gradient) + pull
        direction = finder.find(gradient, accuracy)
        decrement, objective = -np.vdot(gradient, direction.coefs), value + np.vdot(pull, coefs) / 2
        if not (decrement > 0 and objective > 0):
            return Solution(coefs, n_iter)
        size = np.sqrt(decrement / objective)
        foretold = size * max(direction.error, size ** (1 / 3))
        separable = (foretold <= tol or value < 1e-9 * first_value) and _runs_away(loss, penalty, direction, decrement)
        step, value = _search_line(loss, direction, pull, l2, decrement, objective * 1e-14)
        coefs += step * direction.coefs
        loss.scores += direction.scores if step == 1 else step * direction.scores
        if separable or (foretold <= tol and (direction.error < 0.5 or size < tol / 100)):
            return Solution(coefs, n_iter, True, bool(separable), value)
        # As accurate as the next step can make use of, and no more than would finish the job.
        next_size = size * max(direction.error, size)
        accuracy = max(min(_LOOSEST, np.sqrt(next_size)), min(0.5 * tol / next_size, _LOOSEST), _TIGHTEST)
    return Solution(coefs, max_iter, False)


def _runs_away(loss: Loss, penalty: Penalty, direction: Direction, decrement: float) -> bool:
    """Whether the little that is left to gain comes from rows whose scores still move by a whole unit a step."""
    if penalty.l2 or loss.is_quadratic or loss.has_flat_rows:
        return False
    change, n_rows = direction.scores, loss.scores.shape[1]
    if loss.coupling is not None:
        change = change - (loss.coupling[:, :n_rows] * change).sum(axis=0)
    return combined(np.sum(loss.curvature[:, :n_rows] * change**2, where=np.abs(change) > 0.3)) > 0.1 * decrement


def _search_line(
    loss: Loss, direction: Direction, pull: np.ndarray, l2: np.ndarray, decrement: float, noise: float
) -> tuple[float, float]:
    """A step at which the objective is nearly flat, and the loss there. Slopes round less than values do."""
    linear, quadratic = np.vdot(pull, direction.coefs), np.vdot(l2 * direction.coefs, direction.coefs)
    low, low_slope, high, high_slope, step = 0.0, -decrement, np.inf, 0.0, 1.0
    for n_trials in range(1, _MOST_TRIALS + 1):
        value, slope = loss.evaluate(direction.scores, step)
        slope += linear + step * quadratic
        is_flat = -_FLAT_ENOUGH * decrement * (1 if loss.has_flat_rows else 2) <= slope <= _FLAT_ENOUGH * decrement
        if is_flat or decrement < noise or n_trials == _MOST_TRIALS:
            break
        if slope < 0:
            low, low_slope = step, slope
        else:
            high, high_slope = step, slope
        if high == np.inf:
            step *= min(max(decrement / max(decrement + slope, 1e-3 * decrement), 1.5), 4.0)
        else:
            step = low + (high - low) * min(max(low_slope / (low_slope - high_slope), 0.1), 0.9)
    return step, value
