"""Log loss with any penalty: where to start, and the choice of solver."""

from functools import cached_property

import numpy as np
from scipy import sparse

from keyaki._shards import combined
from keyaki.linear.design import MOST_GRAM_TERMS, Design
from keyaki.linear.newton import newton
from keyaki.linear.objective import Penalty, SharedLoss, Solution, hessian, move_to
from keyaki.linear.proximal import Proximal
from keyaki.linear.quasi_newton import quasi_newton
from keyaki.losses import BINARY_LOG, best_constant, log_loss_for
from keyaki.table.target import Target

_STRIDE = 11  # prime, so that it seldom falls in step with a pattern in the rows
_FEWEST_CYCLES_TO_SAMPLE = 4 * 10**5
_FEWEST_ROWS_PER_TERM = 5  # of each class, in the sample
_MOST_COEFFICIENTS_WITH_ERRORS = 2000
_STEPS_WHEN_SEPARABLE = 10
_UNPENALISED_TOL = 1e-8  # a rare level may hardly move the loss, yet its p-value will be read


class LogLoss:
    """Minimises Σ weight log loss + the penalty, for classes that all occur. `spread` is as for `LeastSquares`."""

    def __init__(self, design: Design, target: Target, spread: np.ndarray, is_multinomial: bool) -> None:
        self.design, self._target, self._spread, self._is_multinomial = design, target, spread, is_multinomial
        self.n_outputs = target.n_classes if is_multinomial else 1
        self._kind = log_loss_for(2 + is_multinomial)
        self._loss = SharedLoss(self._kind, target.values, target.weight, self.n_outputs, design.n_jobs)

    @cached_property
    def _proximal(self) -> Proximal:
        return Proximal(self.design, self._loss, self._spread)

    @cached_property
    def _amounts(self) -> np.ndarray:
        return combined(np.bincount(self._target.values, self._target.weight, self._target.n_classes))

    def start(self) -> np.ndarray:
        coefs = np.zeros((self.n_outputs, self.design.n_terms + 1))
        if self.design.has_intercept:
            coefs[:, -1] = best_constant(self._kind, np.arange(len(self._amounts)), self._amounts, len(self._amounts))
        return coefs

    def gradient_at_start(self) -> np.ndarray:
        move_to(self.design, self._loss, self.start())
        return self.design.transposed(self._loss.gradient)[:, :-1]

    def solve(self, penalty: Penalty, start: np.ndarray | None, tol: float, max_iter: int) -> Solution:
        start = self._start_from_sample(penalty) if start is None else start
        if penalty.l1:
            solution = self._proximal.solve(penalty, self._better_of(start), tol, max_iter)
        else:
            solution = self._solve_smooth(penalty, start, tol, max_iter)
        if self._is_multinomial:  # this changes no probability, so the loss stays where it is
            solution.coefs[:, -1] -= solution.coefs[:, -1].mean()
        return solution

    def _solve_smooth(self, penalty: Penalty, start: np.ndarray, tol: float, max_iter: int) -> Solution:
        n_iter, has_errors = 0, not penalty.l2 and start.size <= _MOST_COEFFICIENTS_WITH_ERRORS
        if not (penalty.l2 or has_errors) and self._has_separating_term():
            solution = newton(self.design, self._loss, penalty, start, tol, min(max_iter, _STEPS_WHEN_SEPARABLE))
            return solution._replace(converged=True, separable=True)
        if self._is_long and start[:, :-1].any():
            solution = quasi_newton(self.design, self._loss, penalty, start, tol, max_iter)
            if solution.converged and penalty.l2:
                return solution
            start, n_iter = solution.coefs, min(solution.n_iter, max_iter - 1)
        tol = min(tol, _UNPENALISED_TOL) if has_errors else tol
        solution = newton(self.design, self._loss, penalty, self._better_of(start), tol, max_iter - n_iter)
        return solution._replace(n_iter=solution.n_iter + n_iter)

    def _has_separating_term(self) -> bool:
        """Whether moving one coefficient helps some rows and harms none, as for a rare level that lacks a class.

        Newton's method sees separation only from exact steps, which the widest tables cannot afford.
        """
        (labels, _, n_classes), values = self._target, self.design.values
        if self.design.is_dense:
            return False
        members = sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))), (n_classes, len(labels)))
        above, below = (combined((members @ side).toarray()) for side in (values > 0, values < 0))
        for own, rest in (above, below), (below, above):
            harmed = own + rest.sum(axis=0) - rest
            if ((harmed == 0) & (own + rest).any(axis=0)).any():
                return True
        return False

    @cached_property
    def _is_long(self) -> bool:
        """Whether a sample of the rows tells much about the rest, and a pass over all is costly."""
        design = self.design
        if design.pass_cycles * self.n_outputs < _FEWEST_CYCLES_TO_SAMPLE or not design.is_dense:
            return False
        counts = combined(np.bincount(self._target.values[::_STRIDE], minlength=self._target.n_classes))
        has_rows = bool(counts.min() >= _FEWEST_ROWS_PER_TERM * design.n_terms)
        return has_rows and self.n_outputs * design.n_terms < MOST_GRAM_TERMS

    def _better_of(self, guess: np.ndarray) -> np.ndarray:
        """This guess, unless the best constant has less loss."""
        is_worse = self._is_long and not move_to(self.design, self._loss, guess) <= self._loss_at_start()
        return self.start() if is_worse else guess

    def _start_from_sample(self, penalty: Penalty) -> np.ndarray:
        """On a long table, a rough fit to some of the rows saves most of the passes over all."""
        if not self._is_long:
            return self.start()
        design, (labels, weight, n_classes), some = self.design, self._target, slice(None, None, _STRIDE)
        target = Target(labels[some], None if weight is None else weight[some], n_classes)
        sample = LogLoss(design.take_rows(some), target, self._spread, self._is_multinomial)
        least_l2 = (
            0.1 * self._amounts.sum() / design.n_all_rows * self._spread[:-1].min()
        )  # the sample may be separable
        weaker = Penalty(penalty.l1 / _STRIDE, max(penalty.l2 / _STRIDE, least_l2) or 1e-6)
        return sample.solve(weaker, None, 0.03, 20).coefs

    def _loss_at_start(self) -> float:
        amounts = self._amounts
        shares = amounts / amounts.sum() if self.design.has_intercept else np.full(len(amounts), 1 / len(amounts))
        return -amounts @ np.log(shares)

    def losses(self, solution: Solution) -> tuple[float, float]:
        """Without the penalty: at the solution, and at the start."""
        loss = move_to(self.design, self._loss, solution.coefs) if solution.loss is None else solution.loss
        return loss, self._loss_at_start()

    def information(self, coefs: np.ndarray) -> np.ndarray | None:
        """The loss's Hessian, with the first of several outputs held fixed. None if it is too large."""
        if coefs.size > _MOST_COEFFICIENTS_WITH_ERRORS:
            return None
        move_to(self.design, self._loss, coefs)
        first = 0 if self._kind == BINARY_LOG else coefs.shape[1]
        return hessian(self._loss, self.design.gram)[first:, first:]
