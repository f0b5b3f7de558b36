"""A quasi-Newton method for the log loss on long tables, which reads the rows once for each step.

The Hessian of a sample of the rows is nearly that of all. Limited-memory BFGS (Nocedal, 1980) corrects the rest.
"""

from collections.abc import Callable

import numpy as np

from keyaki.linear.design import Design
from keyaki.linear.direction import DirectionFinder
from keyaki.linear.objective import Penalty, SharedLoss, Solution

_MOST_STEPS = 15
_PASSES_FOR_A_HESSIAN = 1.5
_LEEWAY = 4  # over `tol`, which Newton's last step overshoots by about as much


def quasi_newton(
    design: Design, loss: SharedLoss, penalty: Penalty, start: np.ndarray, tol: float, max_iter: int
) -> Solution:
    """As `newton`, from a good start. It gives up, at the best point so far, as soon as a step disappoints."""
    l2, coefs = penalty.l2_vector(design), start
    value, slopes = loss.value_and_gradient(design, coefs)
    objective, gradient = value + np.vdot(l2 * coefs, coefs) / 2, slopes + l2 * coefs
    solve = DirectionFinder(design, loss, l2).sampled_inverse(_PASSES_FOR_A_HESSIAN)
    history: list[tuple[np.ndarray, np.ndarray]] = []
    last_size, shrinkage, n_iter = 0.0, 0.0, 0
    for n_iter in range(1, min(max_iter, _MOST_STEPS) + 1):
        step = -_times_inverse(gradient, history, solve)
        decrement = -np.vdot(gradient, step)
        if not (decrement > 0 and objective > 0):
            break
        size, moved = np.sqrt(decrement / objective), coefs + step
        shrinkage = max(size / last_size, shrinkage / 2) if last_size else 1.0
        penalty_there = np.vdot(l2 * moved, moved) / 2
        if size * shrinkage <= _LEEWAY * tol and shrinkage < 0.5:
            return Solution(moved, n_iter, loss=objective - decrement / 2 - penalty_there)
        value, slopes = loss.value_and_gradient(design, moved)
        change = slopes + l2 * moved - gradient
        if not (value + penalty_there < objective + 1e-14 * objective and np.vdot(step, change) > 0):
            break
        history.append((step, change))
        coefs, objective, gradient, last_size = moved, value + penalty_there, gradient + change, size
    return Solution(coefs, n_iter, False)


def _times_inverse(
    gradient: np.ndarray, history: list[tuple[np.ndarray, np.ndarray]], solve: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """`history` has each step and the change of the gradient over it."""
    if not history:
        return solve(gradient)
    step, change = history[-1]
    curvature = np.vdot(step, change)
    share = np.vdot(step, gradient) / curvature
    rest = _times_inverse(gradient - share * change, history[:-1], solve)
    return rest + (share - np.vdot(change, rest) / curvature) * step
