"""Squared error with any penalty: the choice of solver, and conjugate gradients for the largest tables."""

from functools import cached_property

import numpy as np

from keyaki.linear.cholesky import cholesky_cycles
from keyaki.linear.descent import Coordinates, descend_on_matrix
from keyaki.linear.design import CYCLES_PER_CALL, MOST_GRAM_TERMS, Design
from keyaki.linear.exact import Squares, Tall, Wide
from keyaki.linear.objective import Penalty, SharedLoss, Solution, move_to
from keyaki.linear.proximal import Proximal, coordinates_for
from keyaki.losses import SQUARED_ERROR, best_constant
from keyaki.table.target import Target

_FEWEST_STEPS_WORTH_TRYING = 25
_PASSES_OF_A_WORKING_SET = 16  # what `Proximal` is taken to cost
_ALWAYS_EXACT = 10**7  # cycles
_MOST_TERMS_WITH_ERRORS = 2000  # an unpenalised fit pays for the Gram matrix, which its summary needs
_STEPS_LOOKED_BACK = 3


class LeastSquares:
    """Minimises Σ weight (y - Zw - b)² / 2 + the penalty. Whatever is worked out serves later penalties too.

    `spread` is a guess at each column's mean square.
    """

    n_outputs = 1

    def __init__(self, design: Design, target: Target, spread: np.ndarray) -> None:
        self.design, self._spread, self._is_weighted = design, spread, target.weight is not None
        self._mean = best_constant(SQUARED_ERROR, target.values, target.weight, 0)[0] * design.has_intercept
        weight = np.ones(design.n_rows) if target.weight is None else target.weight
        self._squares = Squares(design, target.values - self._mean, weight)
        self._direct: Tall | Wide | None = None
        self._cycles_spent = 0.0

    @cached_property
    def _loss(self) -> SharedLoss:
        return SharedLoss(SQUARED_ERROR, self._squares.target + self._mean, self._squares.weight, 1, self.design.n_jobs)

    @cached_property
    def _proximal(self) -> Proximal:
        return Proximal(self.design, self._loss, self._spread)

    @cached_property
    def _direct_cycles(self) -> float:
        n_rows, n_terms = self.design.n_rows, self.design.n_terms
        if min(n_rows, n_terms) > MOST_GRAM_TERMS:
            return np.inf
        if self._is_tall:
            return n_rows * self.design.gram_cycles + cholesky_cycles(n_terms)
        return n_rows * self.design.values.size / (28 if self.design.is_dense else 4) + 3 * cholesky_cycles(n_rows)

    @property
    def _is_tall(self) -> bool:
        return self.design.n_terms <= min(max(self.design.n_rows, 100), MOST_GRAM_TERMS)

    def _factorise(self) -> Tall | Wide:
        if self._direct is None:
            self._direct = Tall(self._squares, self._is_weighted) if self._is_tall else Wide(self._squares)
        return self._direct

    def start(self) -> np.ndarray:
        return np.append(np.zeros(self.design.n_terms), self._mean)[None]

    def gradient_at_start(self) -> np.ndarray:
        return -self._squares.descent(np.zeros(self.design.n_terms), 0.0)

    def solve(self, penalty: Penalty, start: np.ndarray | None, tol: float, max_iter: int) -> Solution:
        start = self.start() if start is None else start
        if penalty.l1 or penalty.positive:
            return self._solve_with_corners(penalty, start, tol, max_iter)
        is_small = self._direct_cycles < _ALWAYS_EXACT
        has_errors = not penalty.l2 and self._is_tall and self.design.n_terms <= _MOST_TERMS_WITH_ERRORS
        # Iterations are tried for as long as a factorisation would take.
        step_cycles = self.design.pass_cycles * (1 if self.design.is_dense else 2) + CYCLES_PER_CALL
        n_steps = (self._direct_cycles - self._cycles_spent) / step_cycles
        if n_steps >= _FEWEST_STEPS_WORTH_TRYING and not (self._direct or is_small or has_errors):
            solution = self._conjugate_gradients(penalty.l2, start[0, :-1], tol, int(min(n_steps, max_iter)))
            self._cycles_spent += solution.n_iter * step_cycles
            if solution.converged or n_steps == np.inf:
                return solution
        return Solution(self._with_intercept(self._factorise().solve(penalty.l2)), 1)

    def _solve_with_corners(self, penalty: Penalty, start: np.ndarray, tol: float, max_iter: int) -> Solution:
        cycles = _PASSES_OF_A_WORKING_SET * self.design.pass_cycles + 40 * CYCLES_PER_CALL
        if not self._is_tall or self._direct_cycles > self._cycles_spent + cycles:
            self._cycles_spent += cycles
            return self._proximal.solve(penalty, start, tol, max_iter)
        tall = self._factorise()
        assert isinstance(tall, Tall)
        coordinates = Coordinates(*(each[:-1] for each in coordinates_for(self.design, penalty, 1)))
        matrix, w = np.ascontiguousarray(tall.covariance), start[0, :-1]
        enough = max(min(tol**4, 1e-18), 1e-26) * tall.total
        w, n_rounds = descend_on_matrix(matrix, matrix @ w - tall.moment, coordinates, w, enough)
        return Solution(self._with_intercept(w), n_rounds or max_iter, n_rounds is not None)

    @cached_property
    def _term_means(self) -> np.ndarray:
        if isinstance(self._direct, Tall):
            return self._direct.means[:-2]
        weight = self._squares.weight
        return self.design.transposed(weight[None])[0, :-1] / weight.sum() * self.design.has_intercept

    def _with_intercept(self, w: np.ndarray) -> np.ndarray:
        return np.append(w, self._mean - self._term_means @ w)[None]

    def _conjugate_gradients(self, l2: float, start: np.ndarray, tol: float, most_steps: int) -> Solution:
        """On the normal equations, until a few steps together lower the objective by under (tol / 10)² of it."""
        (design, target, weight), means = self._squares, self._term_means
        inverse: float | np.ndarray = 1.0  # any other would not find the shortest of a wide table's solutions
        if design.n_rows > design.n_terms:
            diagonal = self._spread[:-1] * weight.sum() + l2
            inverse = 1 / np.where(diagonal > 0, diagonal, np.inf)
        w, search = start.copy(), np.zeros((1, design.n_terms + 1))
        errors = self._squares.centred(target - self._squares.scores(w)) if w.any() else target
        residual = design.transposed((weight * errors)[None])[0, :-1] - l2 * w
        objective, least = weight @ errors**2 + l2 * (w @ w), 1e-24 * (weight @ target**2)
        direction, gains = search[0, :-1], []
        direction += residual * inverse
        size = residual @ direction
        for n_steps in range(1, most_steps + 1):
            search[0, -1] = -means @ direction
            product = design.times_gram(search, weight)[0][0, :-1] + l2 * direction
            if (curvature := direction @ product) <= 0:
                return Solution(self._with_intercept(w), n_steps)
            w += size / curvature * direction
            residual -= size / curvature * product
            gains.append(size * (size / curvature))
            objective -= gains[-1]
            if sum(gains[-_STEPS_LOOKED_BACK - n_steps // 10 :]) <= (tol / 10) ** 2 * abs(objective) + least:
                return Solution(self._with_intercept(w), n_steps)
            improved = residual * inverse
            size, last_size = residual @ improved, size
            direction *= size / last_size
            direction += improved
        return Solution(self._with_intercept(w), most_steps, False)

    def losses(self, coefs: np.ndarray) -> tuple[float, float]:
        """Without the penalty: at `coefs`, and at the start."""
        (_, target, weight), w, tall = self._squares, coefs[0, :-1], self._direct
        if isinstance(tall, Tall):
            explained = 2 * (w @ tall.moment) - w @ tall.covariance @ w
            magnitude = tall.total + np.abs(w) @ np.abs(tall.covariance) @ np.abs(w)
            if tall.total - explained > 1e-5 * magnitude:  # else the subtraction loses too many digits
                return (tall.total - explained) / 2, tall.total / 2
        return move_to(self.design, self._loss, coefs), weight @ target**2 / 2

    def information(self, coefs: np.ndarray) -> np.ndarray | None:
        """The loss's Hessian, if it is at hand."""
        return self._direct.gram[:-1, :-1] if isinstance(self._direct, Tall) else None
