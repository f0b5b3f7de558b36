"""The one solver of kernel machines. It minimises

    ½ βᵀKβ - targetᵀβ + epsilon |β|₁      subject to   Σβ = 0   and   low ≤ β ≤ high

SVC has targets ±1, no epsilon, and bounds 0 and ±C; SVR has bounds -C and C. The score of x is
Σ βᵢ K(xᵢ, x) + intercept. It stops when no coefficient gains `tol` more, per unit raised, than another
loses per unit lowered, which is LIBSVM's rule.

Each round optimises a working set (`smo.py`) and then corrects every residual (`gram.py`). Once many
coefficients have settled at a bound, the rest are solved as a smaller problem of the same kind. A small, narrow
problem is one working set, and usually takes one round.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keyaki._native.memory import aligned_zeros, round_up
from keyaki.pairwise.tile import WIDTH
from keyaki.svm.gram import CachedGram, Gram, LazyGram, kernel_sums
from keyaki.svm.kernels import LINEAR, Space, rounding_error
from keyaki.svm.smo import MOST_WORKING, Variables, find_slopes, optimise

_FIRST_WORKING, _LAST_WORKING, _MOST_WHOLE = 512, 1024, 1536  # more would outgrow the processor's cache
_MOVES_BEFORE_GROWING = 3  # for each support vector; so many mean that the working set is too small
_STEPS_PER_COEFFICIENT = 100  # in one round

# What a gap is cut to before the residuals outside are consulted again. Any further would be work undone.
_CUT_BY_WORKING_SET, _CUT_BY_PART, _CUT_BY_WHOLE = 0.05, 0.01, 0.0002
_MOST_OPEN_SHARE = 0.75  # for the open coefficients to be solved apart

_CYCLES_WORTH_CACHING = 2.0
_LEAST_CACHED_SHARE = 0.25  # of the rows; shrinking gains more than a smaller cache would


class Problem(NamedTuple):
    """Each array is (n_rows,)."""

    rows: np.ndarray  # places in the space
    target: np.ndarray
    low: np.ndarray
    high: np.ndarray
    epsilon: float


class Settings(NamedTuple):
    tol: float
    unit: float  # of the target, which `tol` is relative to
    most_steps: float  # may be infinite
    cache_bytes: float
    shrinking: bool
    n_jobs: int | None

    @property
    def largest_gap(self) -> float:
        return self.tol * self.unit


class Solution(NamedTuple):
    beta: np.ndarray
    intercept: float
    n_steps: int
    gap: float  # by how much the stopping rule's gain exceeds its loss; below `tol` if it converged


def most_bytes(n_rows: int) -> int:
    """What a problem of this size can use for kernel values, however large the cache may be."""
    n_padded = round_up(n_rows + 1, WIDTH)
    return 8 * (n_padded**2 + min(n_padded, MOST_WORKING) ** 2)


def _largest_working_set(cache_bytes: float) -> int:
    """The most coefficients whose kernel matrix fits in half of the cache as float64."""
    return min(max(int(math.sqrt(cache_bytes / 16)) // WIDTH, 1) * WIDTH, MOST_WORKING)


class _Part:
    """Some of a problem's coefficients, and where they stand."""

    def __init__(self, rows: np.ndarray, variables: Variables, epsilon: float) -> None:
        self.rows, self.variables, self.epsilon = rows, variables, epsilon
        self.gains, self.losses = np.empty((2, len(rows)))
        self.survey()

    def survey(self) -> None:
        find_slopes(self.variables, self.epsilon, self.gains, self.losses)
        self.bottom, self.top = float(self.losses.min()), float(self.gains.max())
        self.gap = self.top - self.bottom

    def take(self, chosen: np.ndarray) -> "_Part":
        return _Part(self.rows[chosen], Variables(*(each[chosen] for each in self.variables)), self.epsilon)

    def is_free(self, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.gains[chosen] == self.losses[chosen]


def solve(space: Space, problem: Problem, settings: Settings, on_round: Callable[[], object]) -> Solution:
    """In float32 for as long as its rounding is below `tol`, and from then on in float64.

    `on_round` is called between rounds, and may raise to stop the work.
    """
    rows, beta, n_steps = problem.rows, np.zeros(len(problem.rows)), 0
    if not (problem.low.any() and problem.high.any()):  # a class has no rows, so the other always wins
        return Solution(beta, float(np.sign(problem.target.sum())), 0, 0.0)
    for dtype in (np.float32, np.float64) if space.fits_single else (np.float64,):
        descent = _Descent(space, settings, on_round, dtype, len(rows), n_steps)
        residual = problem.target - descent.sums(rows, beta, rows)
        part = _Part(rows, Variables(beta, residual, problem.low, problem.high), problem.epsilon)
        descent.run(part, settings.largest_gap)
        n_steps = descent.n_steps
        if not descent.is_lost:
            break
    is_free = part.is_free()
    intercept = part.gains[is_free].mean() if is_free.any() else (part.top + part.bottom) / 2
    error = float(rounding_error(beta, space.error_scales[rows], dtype))
    return Solution(beta, float(intercept), n_steps, max(part.gap, error))


class _Descent:
    """One attempt at one problem, in one precision."""

    def __init__(
        self, space: Space, settings: Settings, on_round: Callable[[], object], dtype: type, n_rows: int, n_steps: int
    ) -> None:
        self.space, self.settings, self.on_round = space, settings, on_round
        self.dtype, self.n_steps, self.n_jobs = dtype, n_steps, settings.n_jobs
        self.is_lost = False  # in rounding errors
        room = _largest_working_set(settings.cache_bytes)
        self._is_whole = n_rows <= min(room, _MOST_WHOLE) and space.cycles_per_value <= _CYCLES_WORTH_CACHING
        self._most_working = n_rows if self._is_whole else min(_LAST_WORKING, room)
        self._n_working = n_rows if self._is_whole else min(_FIRST_WORKING, room)

    def run(self, part: _Part, goal: float) -> None:
        """Improve a part until its gap is below the goal."""
        gram, chosen = self._gram(part.rows), np.empty(0, np.intp)
        may_shrink = self.settings.shrinking and not isinstance(gram, CachedGram)
        scales = self.space.error_scales[part.rows]
        n_moved = 0
        while part.gap >= goal and not self.is_lost and self.n_steps < self.settings.most_steps:
            self.on_round()
            is_open = (part.gains > part.bottom) | (part.losses < part.top)
            if may_shrink and self._n_working < np.count_nonzero(is_open) < _MOST_OPEN_SHARE * len(is_open):
                self._solve_apart(part, is_open, max(goal, _CUT_BY_PART * part.gap))
            else:
                chosen = self._choose(part, chosen)
                n_moved += self._step(part, chosen, gram, goal)
                if n_moved > _MOVES_BEFORE_GROWING * np.count_nonzero(part.variables.beta):
                    self._n_working, n_moved = min(2 * self._n_working, self._most_working), 0
            part.survey()
            error = rounding_error(part.variables.beta, scales, self.dtype)
            self.is_lost |= not error < (
                self.settings.largest_gap if self.dtype is np.float32 else max(part.gap, self.settings.largest_gap)
            )

    def _choose(self, part: _Part, previous: np.ndarray) -> np.ndarray:
        """The best to raise and to lower, and the last round's free ones, which would otherwise be undone."""
        if len(part.rows) <= self._n_working:
            return np.arange(len(part.rows))
        kept = previous[part.is_free(previous)]
        kept = kept[:: -(-len(kept) // (self._n_working // 2)) or 1]
        n_each = (self._n_working - len(kept)) // 2
        is_chosen = np.zeros(len(part.rows), bool)
        is_chosen[kept] = True
        for costs in -part.gains, part.losses:
            best = np.flatnonzero(costs <= np.partition(costs, n_each - 1)[n_each - 1])
            is_chosen[best[np.argsort(costs[best], kind="stable")[:n_each]] if len(best) > n_each else best] = True
        return np.flatnonzero(is_chosen)

    def _step(self, part: _Part, chosen: np.ndarray, gram: Gram, goal: float) -> int:
        working, block = part.take(chosen), gram.block(chosen, part.is_free())
        goal = max(goal / 2, working.gap * (_CUT_BY_WORKING_SET if len(chosen) < len(part.rows) else _CUT_BY_WHOLE))
        most_steps = int(min(_STEPS_PER_COEFFICIENT * len(chosen), self.settings.most_steps - self.n_steps))
        work = aligned_zeros((4, block.matrix.shape[1]), self.dtype)
        span = working.bottom, working.top
        self.n_steps += optimise(block, working.variables, part.epsilon, span, goal, most_steps, work)
        change = working.variables.beta - part.variables.beta[chosen]
        part.variables.beta[chosen] = working.variables.beta
        part.variables.residual[:] -= gram.sums(chosen, change)
        self.is_lost = not change.any()
        return int(np.count_nonzero(change))

    def _solve_apart(self, part: _Part, is_open: np.ndarray, goal: float) -> None:
        smaller = part.take(np.flatnonzero(is_open))
        self.run(smaller, goal)
        beta, residual = part.variables.beta, part.variables.residual
        change, settled = smaller.variables.beta - beta[is_open], part.rows[~is_open]
        beta[is_open], residual[is_open] = smaller.variables.beta, smaller.variables.residual
        residual[~is_open] -= self.sums(smaller.rows, change, settled)

    def sums(self, rows: np.ndarray, weights: np.ndarray, others: np.ndarray) -> np.ndarray | float:
        """weights @ K(rows, others)."""
        if not weights.any():
            return 0.0
        return kernel_sums(self.space, rows, weights, self.space.points(others, self.dtype), self.n_jobs)[: len(others)]

    def _gram(self, rows: np.ndarray) -> Gram:
        if self._is_whole:
            return LazyGram(self.space, rows, self.dtype, self.n_jobs)
        size = np.dtype(self.dtype).itemsize
        spare_bytes = self.settings.cache_bytes - size * self._most_working**2
        n_slots = min(int(spare_bytes / size / round_up(len(rows), WIDTH)), len(rows))
        is_costly = self.space.cycles_per_value * size / 4 > _CYCLES_WORTH_CACHING and self.space.kernel.kind != LINEAR
        if is_costly and n_slots >= max(_LEAST_CACHED_SHARE * len(rows), min(self._most_working, len(rows))):
            return CachedGram(self.space, rows, self.dtype, self.n_jobs, n_slots)
        return Gram(self.space, rows, self.dtype, self.n_jobs)
