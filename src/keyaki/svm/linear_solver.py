"""The exact solver of linear support vector machines.

Minimises  ½ |w|² + ½ intercept_l2 b² + Σ loss,  with a loss of `linear_loss`, until the duality gap is
at most `tol` of the objective. A small, tall table with an unsquared loss goes to an interior point
method. Otherwise dual coordinate descent is tried for as long as Newton's method would take. That
finishes easy and wide problems, and the rest go to Newton's method, which no scale or correlation of
the columns slows. It meets the hinge's corner by the method of multipliers, solving rounded problems
whose solutions converge to the exact one (Yan and Li, 2020).
"""

import numpy as np

from keyaki._native.blas import one_blas_thread
from keyaki.linear.cholesky import cholesky_cycles
from keyaki.linear.design import CYCLES_PER_CALL, Design
from keyaki.linear.newton import newton
from keyaki.linear.objective import Penalty, Solution
from keyaki.svm.linear_interior import interior_point
from keyaki.svm.linear_loss import MarginLoss, Margins, loss_and_gap
from keyaki.svm.linear_sweeps import Sweeper

_NARROWING = 0.25
_NARROWEST = 1e-6
_MOST_STEPS_PER_ROUND = 50
_FEWEST_SWEEPS, _MOST_SWEEPS = 150, 300  # worth trying
_MOST_CYCLES_OF_A_SMALL_GRAM = 2 * 10**6


def solve_exactly(
    sweeper: Sweeper, margins: Margins, penalty: Penalty, tol: float, max_iter: int, seed: int
) -> Solution:
    design = sweeper.design
    step_cycles = 2 * design.pass_cycles + 10 * CYCLES_PER_CALL + cholesky_cycles(design.n_terms)
    sweep_cycles = sweeper.visit_cycles * design.n_rows
    n_sweeps = min((4 if margins.is_squared else 40) * step_cycles / sweep_cycles, _MOST_SWEEPS)
    if margins.is_squared and design.n_rows > design.n_terms:
        n_sweeps = 0
    coefs, duals = np.zeros((1, design.n_terms + 1)), np.zeros(design.n_rows)
    if margins.is_regression and design.has_intercept and not penalty.intercept_l2:
        coefs[0, -1] = np.median(margins.target)
    solution = None
    if not margins.is_squared and _is_small_and_tall(design):
        solution, duals = interior_point(design, margins, penalty.l2_vector(design), coefs, tol, max_iter)
    elif n_sweeps >= _FEWEST_SWEEPS:
        solution, duals = sweeper.descend(margins, tol, min(n_sweeps, max_iter) * sweep_cycles, seed)
    if solution and solution.converged:
        return solution
    coefs = solution.coefs if solution else coefs
    loss = MarginLoss(margins, design.n_jobs)
    if margins.is_squared:
        return newton(design, loss, penalty, coefs, np.sqrt(tol) / 10, max_iter)
    loss.anchors = duals
    return _method_of_multipliers(design, loss, penalty, coefs, tol, max_iter)


def _is_small_and_tall(design: Design) -> bool:
    return design.n_terms < design.n_rows and design.n_rows * design.gram_cycles < _MOST_CYCLES_OF_A_SMALL_GRAM


def _method_of_multipliers(
    design: Design, loss: MarginLoss, penalty: Penalty, coefs: np.ndarray, tol: float, max_iter: int
) -> Solution:
    margins, l2, n_iter = loss.margins, penalty.l2_vector(design), 0
    first_width = float(np.abs(margins.target - design.times(coefs)).mean()) if margins.is_regression else 1.0
    loss.width, relative_gap = first_width or 1.0, 1.0
    while n_iter < max_iter:
        accuracy, n_steps = np.sqrt(max(relative_gap * 0.01, tol)) / 30, min(_MOST_STEPS_PER_ROUND, max_iter - n_iter)
        solution = newton(design, loss, penalty, coefs, accuracy, n_steps)
        coefs, n_iter, duals = solution.coefs, n_iter + solution.n_iter, -loss.gradient[0]
        if not solution.converged:
            continue
        value, gap = loss_and_gap(margins, loss.scores[0], duals)
        objective = value + np.vdot(l2 * coefs, coefs) / 2
        if gap <= tol * objective + 1e-14 * (margins.bounds @ np.abs(margins.target)):
            if relative_gap <= 100 * tol:
                return Solution(coefs, n_iter)
        else:
            loss.width = max(loss.width * _NARROWING, first_width * _NARROWEST)
        loss.anchors, relative_gap = duals, min(gap / objective, relative_gap / 2) if objective > 0 else 0.0
    return Solution(coefs, n_iter, False)


def fit_linear_svm(
    X: np.ndarray,
    target: np.ndarray,
    bounds: np.ndarray,
    *,
    epsilon: float | None = None,
    tol: float = 1e-6,
    max_iter: int = 1000,
    n_jobs: int | None = None,
) -> Solution:
    """The machine with an unsquared loss and a free intercept, for a C-ordered matrix of floats.

    `bounds` is each row's C, above 0. Without `epsilon`, it classifies targets of ±1.
    The solution's `coefs[0]` holds the weights and then the intercept.
    """
    design = Design(X, X.mean(axis=0, dtype=np.float64), np.ones(X.shape[1]), True, n_jobs)
    margins = Margins(np.array(target, float), np.array(bounds, float), float(epsilon or 0), False, epsilon is not None)
    with one_blas_thread():
        solution = solve_exactly(Sweeper(design, 0.0), margins, Penalty(l2=1.0), tol, max_iter, 0)
    return solution._replace(coefs=np.column_stack(design.in_term_units(solution.coefs)))
