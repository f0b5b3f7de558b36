"""Squared error with any penalty: the choice of solver."""

from functools import cached_property

import numpy as np

from keyaki._shards import is_sharded
from keyaki.linear.cholesky import cholesky_cycles
from keyaki.linear.conjugate import Columns, conjugate_gradients
from keyaki.linear.descent import Coordinates, descend_on_matrix
from keyaki.linear.design import CYCLES_PER_CALL, MOST_GRAM_TERMS, Design
from keyaki.linear.exact import Squares, Tall, Wide
from keyaki.linear.objective import Penalty, SharedLoss, Solution, move_to
from keyaki.linear.proximal import Proximal, coordinates_for
from keyaki.losses import SQUARED_ERROR
from keyaki.table.target import Target

_FEWEST_STEPS_WORTH_TRYING = 25
_PASSES_OF_A_WORKING_SET = 16  # what `Proximal` is taken to cost
_ALWAYS_EXACT = 10**7  # cycles
_MOST_TERMS_WITH_ERRORS = 2000  # an unpenalised fit pays for the Gram matrix, which its summary needs


class LeastSquares:
    """Minimises Σ weight (y - Zw - b)² / 2 + the penalty. Whatever is worked out serves later penalties too.

    `spread` is a guess at each column's mean square. `means` are the terms', if they are known.
    """

    n_outputs = 1

    def __init__(self, design: Design, target: Target, spread: np.ndarray, means: np.ndarray | None) -> None:
        self.design, self._spread, self._target, self._means = design, spread, target, means
        self._squares = Squares(design, target.values, target.weight)
        self._direct: Tall | Wide | None = None
        self._cycles_spent = 0.0

    @cached_property
    def _loss(self) -> SharedLoss:
        return SharedLoss(SQUARED_ERROR, self._target.values, self._target.weight, 1, self.design.n_jobs)

    @cached_property
    def _proximal(self) -> Proximal:
        return Proximal(self.design, self._loss, self._spread)

    @cached_property
    def _direct_cycles(self) -> float:
        n_rows, n_terms = self.design.n_all_rows, self.design.n_terms
        if (n_terms if is_sharded() else min(n_rows, n_terms)) > MOST_GRAM_TERMS:
            return np.inf
        if self._is_tall:
            return n_rows * self.design.gram_cycles + cholesky_cycles(n_terms)
        return n_rows * self.design.values.size / (28 if self.design.is_dense else 4) + 3 * cholesky_cycles(n_rows)

    @property
    def _is_tall(self) -> bool:
        """Whether to use the terms' Gram matrix. The rows' needs them all in one place."""
        n_terms = self.design.n_terms
        return n_terms <= MOST_GRAM_TERMS and (n_terms <= max(self.design.n_rows, 100) or is_sharded())

    def _factorise(self) -> Tall | Wide:
        if self._direct is None:
            self._direct = Tall(self._squares) if self._is_tall else Wide(self._squares)
        return self._direct

    def start(self) -> np.ndarray:
        coefs = np.zeros((1, self.design.n_terms + 1))
        coefs[0, -1] = self._squares.mean
        return coefs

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
            limits = tol, int(min(n_steps, max_iter))
            solution = conjugate_gradients(self._squares, self._columns, penalty.l2, start[0, :-1], *limits)
            self._cycles_spent += solution.n_iter * step_cycles
            if solution.converged or n_steps == np.inf:
                return solution._replace(coefs=self._with_intercept(solution.coefs))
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
    def _columns(self) -> Columns:
        design, weight, amount = self.design, self._squares.weight, self._squares.amount
        means = design.transposed(weight[None])[0, :-1] / amount if self._means is None else self._means
        means = means * design.has_intercept
        return Columns(means, np.maximum(self._spread[:-1] - means**2, 0.1 * self._spread[:-1]) * amount)

    def _with_intercept(self, w: np.ndarray) -> np.ndarray:
        means = self._direct.means[:-2] if isinstance(self._direct, Tall) else self._columns.means
        return np.concatenate([w, [self._squares.mean - means @ w]])[None]

    def losses(self, solution: Solution) -> tuple[float, float]:
        """Without the penalty: at the solution, and at the start."""
        squares, w, tall = self._squares, solution.coefs[0, :-1], self._direct
        if isinstance(tall, Tall):
            explained = 2 * (w @ tall.moment) - w @ tall.covariance @ w
            magnitude = tall.total + np.abs(w) @ np.abs(tall.covariance) @ np.abs(w)
            if tall.total - explained > 1e-5 * magnitude:  # else the subtraction loses too many digits
                return (tall.total - explained) / 2, tall.total / 2
        loss = move_to(self.design, self._loss, solution.coefs) if solution.loss is None else solution.loss
        return loss, squares.total(squares.target**2) / 2

    def information(self, coefs: np.ndarray) -> np.ndarray | None:
        """The loss's Hessian, if it is at hand."""
        return self._direct.gram[:-1, :-1] if isinstance(self._direct, Tall) else None
