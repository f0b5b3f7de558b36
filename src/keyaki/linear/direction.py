"""Newton's direction, by conjugate gradients or a factorisation, whichever the problem has shown to be cheaper.

The work spent on products with the Hessian is saved up as credit. Whenever that would pay for a better
preconditioner (a diagonal, then the Hessian of a sample of the rows, then that of all), one is built.
So no choice costs more than about twice the best one.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from keyaki._native.compile import kernel
from keyaki._shards import combined
from keyaki.linear.cholesky import cholesky_cycles, regular_cholesky
from keyaki.linear.conjugate import inverse_diagonal
from keyaki.linear.design import CYCLES_PER_CALL, MOST_GRAM_TERMS, Design
from keyaki.linear.objective import Loss, hessian, own_curvature

_FEWEST_ROWS_PER_TERM = 16  # in a sample
_MOST_ROWS_PER_TERM = 32  # for one output's block, which more would hardly bring nearer to the whole Hessian
_FEWEST_STEPS, _MOST_STEPS = 10, 500


class Direction(NamedTuple):
    coefs: np.ndarray  # the change of the coefficients
    scores: np.ndarray  # and of the scores
    error: float  # the residual of Newton's equations, relative to the gradient


@kernel
def _sample_by_weight(weight: np.ndarray, spacing: float, rows: np.ndarray, amounts: np.ndarray) -> int:
    """Take every row that outweighs `spacing`, and one of the rest for each `spacing` of weight. Returns the count."""
    count, gathered = 0, spacing / 2
    for row in range(len(weight)):
        is_heavy = weight[row] >= spacing
        gathered += 0.0 if is_heavy else weight[row]
        if (is_heavy or gathered >= spacing) and count < len(rows):
            gathered -= 0.0 if is_heavy else spacing
            rows[count], amounts[count] = row, max(weight[row], spacing)
            count += 1
    return count


@kernel
def _advance(length: float, search: np.ndarray, product: np.ndarray, step: np.ndarray, residual: np.ndarray) -> None:
    for k in range(len(step)):
        for j in range(step.shape[1]):
            step[k, j] += length * search[k, j]
            residual[k, j] -= length * product[k, j]


def sample_by_weight(weight: np.ndarray, n_drawn: int) -> tuple[np.ndarray, np.ndarray]:
    """At most about `n_drawn` rows, and weights that make them stand for all."""
    rows, amounts = np.empty(n_drawn + 1, np.int64), np.empty(n_drawn + 1)
    count = _sample_by_weight(weight, weight.sum() / n_drawn or 1.0, rows, amounts)
    return rows[:count], amounts[:count]


class DirectionFinder:
    def __init__(self, design: Design, loss: Loss, l2: np.ndarray) -> None:
        self._design, self._loss, self._l2, self._n_outputs = design, loss, l2, len(loss.scores)
        self._product_cycles = 1.5 * design.cycles_per_product(self._n_outputs) + 2 * CYCLES_PER_CALL + 20 * len(l2)
        self._credit = 0.0
        self._moments: np.ndarray | None = None  # the terms' means and mean squares, by curvature
        self._solve: Callable[[np.ndarray], np.ndarray] | None = None  # with the last factorisation

    def find(self, gradient: np.ndarray, accuracy: float) -> Direction:
        """Solve H d = -gradient until the error is at most `accuracy`, or more steps are not worth their cost."""
        design, loss = self._design, self._loss
        curved = (loss.curvature[0] > 0).nonzero()[0] if loss.has_flat_rows else None
        n_curved = design.n_all_rows if curved is None else len(curved)
        budget = self._credit + (2 if self._n_outputs == 1 else 6) * self._product_cycles
        if self._cycles(n_curved, coupled=True) <= budget:
            self._credit, self._solve = 0.0, self._factorise(curved, None, coupled=True)
            step = -self._solve(gradient)
            return Direction(step, design.times(step), 0.0)
        n_drawn = min(n_curved, _FEWEST_ROWS_PER_TERM * len(self._l2))
        cheapest = self._cycles(n_drawn, coupled=False)
        still_serves = self._solve is not None and self._n_outputs > 1 and self._credit < cheapest / 2
        if cheapest <= (budget := budget - self._product_cycles) and not still_serves:
            coupled = self._cycles(n_drawn, coupled=True) <= budget
            most = n_curved if coupled else min(n_curved, _MOST_ROWS_PER_TERM * len(self._l2))
            while n_drawn < most and self._cycles(2 * n_drawn, coupled) <= budget:
                n_drawn *= 2
            self._credit, self._solve = 0.0, self._factorise(curved, n_drawn if n_drawn < n_curved else None, coupled)
        most_steps = int(min(max(cheapest / self._product_cycles, _FEWEST_STEPS), _MOST_STEPS))
        return self._conjugate_gradients(gradient, self._solve or self._diagonal(), accuracy, most_steps)

    def sampled_inverse(self, n_products: float) -> Callable[[np.ndarray], np.ndarray]:
        """Of the Hessian of a sample of the rows that costs about as much as so many products, or of the least one."""
        n_rows, n_drawn = self._design.n_all_rows, _FEWEST_ROWS_PER_TERM * len(self._l2)
        least = self._cycles(0, coupled=True)
        while n_drawn < n_rows and self._cycles(2 * n_drawn, True) - least <= n_products * self._product_cycles:
            n_drawn *= 2
        return self._factorise(None, n_drawn if n_drawn < n_rows else None, coupled=True)

    def _cycles(self, n_rows: int, coupled: bool) -> float:
        """The cost of a factorisation: of the whole Hessian, or of each output's own block."""
        k, side = self._n_outputs, len(self._l2)
        if k * side**2 * (k if coupled else 1) > MOST_GRAM_TERMS**2:
            return np.inf
        gram = n_rows * self._design.gram_cycles + CYCLES_PER_CALL
        if coupled and k > 1:
            return k * (k - 1) / 2 * (gram + 4 * self._design.n_all_rows) + cholesky_cycles(k * side)
        return k * (gram + cholesky_cycles(side))

    def _factorise(
        self, curved: np.ndarray | None, n_drawn: int | None, coupled: bool
    ) -> Callable[[np.ndarray], np.ndarray]:
        def gram(weight: np.ndarray) -> np.ndarray:
            if n_drawn is None:
                return self._design.gram(weight if curved is None else weight[curved], curved)
            rows, amounts = sample_by_weight(weight, n_drawn)
            matrix = self._design.gram(amounts, rows)
            matrix.flat[:: len(matrix) + 1] *= 1 + 1e-3 / n_drawn
            return matrix

        def invert(matrix: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
            matrix.flat[:: len(matrix) + 1] += np.concatenate([self._l2] * (len(matrix) // len(self._l2)))
            return regular_cholesky(matrix).solve

        if n_drawn is not None and not self._design.is_dense:
            # A sample misses rare terms altogether. Their true curvature goes on the diagonal.
            sampled = gram

            def gram(weight: np.ndarray) -> np.ndarray:
                matrix = sampled(weight)
                matrix.flat[:: len(matrix) + 1] = np.maximum(matrix.diagonal(), self._design.squares(weight) / 2)
                return matrix

        if coupled:
            solve = invert(hessian(self._loss, gram))
            return lambda residual: self._level(solve(residual.ravel()).reshape(residual.shape))
        blocks = [invert(gram(own_curvature(self._loss, k))) for k in range(self._n_outputs)]
        return lambda residual: self._level(np.array([block(row) for block, row in zip(blocks, residual, strict=True)]))

    def _diagonal(self) -> Callable[[np.ndarray], np.ndarray]:
        """With the intercept eliminated first, which centres the terms. On word counts that saves half the steps."""
        design, loss = self._design, self._loss
        weight = loss.curvature[0] if loss.coupling is None else (loss.curvature * (1 - loss.coupling)).mean(axis=0)
        amount = combined(weight.sum())
        # A dense column's moments hardly change from step to step.
        if self._moments is None or not self._moments.any() or not design.is_dense:
            self._moments = np.array([design.transposed(weight[None])[0], design.squares(weight)]) / (amount or 1.0)
        sums, squares = self._moments * amount
        pivot = squares[-1] + self._l2[-1] or 1.0
        means = np.append(sums[:-1] / pivot, 0.0)
        inverse = inverse_diagonal(np.maximum(squares - means * sums, 1e-6 * squares), self._l2[0], design.n_all_rows)
        inverse[-1] = 1 / pivot

        def solve(residual: np.ndarray) -> np.ndarray:
            step = residual[:, -1:] * -means
            step += residual
            step *= inverse
            step[:, -1] -= step @ means
            return step

        return solve

    def _level(self, step: np.ndarray) -> np.ndarray:
        """Adding one vector to every class's coefficients changes no probability. The optimum has none added."""
        return step if len(step) == 1 else step - step.mean(axis=0)

    def _gram_product(self) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | None]]:
        """Gives the loss's Hessian times some coefficients, and their scores if those come with it."""
        design, loss = self._design, self._loss
        if loss.coupling is not None:
            shares, weight = design.side_by_side(loss.coupling), loss.curvature.sum(axis=0)
            return lambda coefs: (design.times_coupled_gram(coefs, shares, weight), None)
        return partial(design.times_gram, weight=loss.curvature[0])

    def _conjugate_gradients(
        self, gradient: np.ndarray, precondition: Callable[[np.ndarray], np.ndarray], accuracy: float, most_steps: int
    ) -> Direction:
        times_gram, has_scores = self._gram_product(), self._n_outputs == 1 and not self._loss.has_flat_rows
        step, change, residual = np.zeros_like(gradient), np.zeros(self._loss.scores.shape), self._level(-gradient)
        search = precondition(residual)
        size = first_size = np.vdot(residual, search)
        for n_steps in range(most_steps if first_size > 0 else 0):
            product, scores = times_gram(search)
            product += self._l2 * search
            self._credit += self._product_cycles
            curvature = np.vdot(search, product)
            if curvature <= 0 and n_steps:
                break
            length = size / curvature if curvature > 0 else 1.0
            _advance(length, search, product, step, residual)
            if has_scores and scores is not None:
                change += length * scores
            improved = precondition(residual)
            size, last_size = np.vdot(residual, improved), size
            if size <= accuracy**2 * first_size:
                break
            search *= size / last_size
            search += improved
        step = self._level(step)
        change = change if has_scores else self._design.times(step)
        return Direction(step, change, float(np.sqrt(abs(size) / first_size)) if first_size > 0 else 0.0)
