"""Ridge and least squares by conjugate gradients on the normal equations, for the largest tables."""

from typing import NamedTuple

import numpy as np

from keyaki.linear.exact import Squares
from keyaki.linear.objective import Solution

_N_REFINEMENTS = 4


def inverse_diagonal(diagonal: np.ndarray, l2: float, n_rows: int) -> np.ndarray:
    """A preconditioner from the diagonal of a loss's Hessian.

    A wide table has many eigenvalues that the penalty alone sets, and scaling by the whole diagonal would scatter
    them. So only those terms are scaled that outweigh what all the rest put on one row.
    """
    level = np.inf
    for _ in range(_N_REFINEMENTS):
        level = l2 + np.minimum(diagonal, level).sum() / n_rows
    scale = np.maximum(diagonal + l2, level if len(diagonal) > n_rows // 2 else 0.0)
    return np.divide(1.0, scale, out=np.zeros_like(scale), where=scale > 0)


class Columns(NamedTuple):
    """Of the design, by the rows' weights."""

    means: np.ndarray  # zeros without an intercept
    squares: np.ndarray  # Σ weight (z - mean)², or a guess at it


def conjugate_gradients(
    squares: Squares, columns: Columns, l2: float, start: np.ndarray, tol: float, most_steps: int
) -> Solution:
    """The terms' coefficients alone. Stops when under tol² of the objective is left to gain."""
    design, target, weight = squares.design, squares.target, squares.weight
    inverse: float | np.ndarray = 1.0  # any other would not find the shortest of a wide table's solutions
    if l2 or design.n_all_rows > design.n_terms:
        inverse = inverse_diagonal(columns.squares, l2, design.n_all_rows)
    w, search = start.copy(), np.zeros((1, design.n_terms + 1))
    errors = squares.centred(target - squares.scores(w)) if w.any() else target
    residual = design.transposed((weight * errors)[None])[0, :-1] - l2 * w
    objective, least = squares.total(errors**2) + l2 * (w @ w), 1e-24 * squares.total(target**2)
    direction, gains = search[0, :-1], []
    direction += residual * inverse
    size = residual @ direction
    for n_steps in range(1, most_steps + 1):
        search[0, -1] = -columns.means @ direction
        product = design.times_gram(search, weight)[0][0, :-1]
        product += l2 * direction
        if (curvature := direction @ product) <= 0:
            return Solution(w, n_steps)
        w += size / curvature * direction
        residual -= size / curvature * product
        gains.append(size * (size / curvature))
        objective -= gains[-1]
        if _gain_left(gains) <= tol**2 * abs(objective) + least:
            loss = (objective - l2 * (w @ w)) / 2  # by subtraction, so of no use for a close fit
            return Solution(w, n_steps, loss=loss if loss > 1e18 * least else None)
        improved = residual * inverse
        size, last_size = residual @ improved, size
        direction *= size / last_size
        direction += improved
    return Solution(w, most_steps, False)


def _gain_left(gains: list[float]) -> float:
    """If the gains go on shrinking as they did over the last steps."""
    span = 1 + len(gains) // 8
    recent, earlier = sum(gains[-span:]), sum(gains[-2 * span : -span])
    return max(recent * recent / (earlier - recent), recent / 4) if earlier > recent else np.inf
