"""The linear SVM solvers that visit one row at a time: dual coordinate descent and Pegasos."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from keyaki._native.compile import inlined, inner, kernel
from keyaki._native.draws import mix
from keyaki._native.memory import aligned_zeros, prefetch
from keyaki._native.vector import full, total
from keyaki.linear.design import Design
from keyaki.linear.objective import Solution
from keyaki.linear.rows import WIDTH, Rows, add_row, as_rows, cells, dot, entries
from keyaki.svm.linear_loss import Margins, best_dual, dual_value, limits, loss_and_gap, row_loss

_CYCLES_AT_ONCE = 2 * 10**8  # Ctrl-C waits for these
_AHEAD = 4  # rows
_MOST_LINES_AHEAD = 16
_OVERSHOOT = 1.35  # of each dual's step; it saves a fifth of the sweeps, and anything below 2 converges
_PATIENCE = 5  # epochs
_FEWEST_STEPS = 1000  # in an epoch: one pass over a small table is too short to show progress


class _Table(NamedTuple):
    rows: Rows  # scaled, without the column of ones
    norms: np.ndarray  # the square of each row's length
    bias: float  # the square of the value in the intercept's column
    frees_intercept: bool


class _State(NamedTuple):
    weights: np.ndarray  # padded
    duals: np.ndarray
    order: np.ndarray  # of the rows; those in play come first
    numbers: np.ndarray  # float64, at the places below


_INTERCEPT, _DUAL_SUM, _N_IN_PLAY, _WORST, _N_SWEEPS, _N_VISITS, _LAST_GAP, _PRIMAL = range(8)


@kernel
def _fill_norms(rows: Rows, out: np.ndarray) -> None:
    for row in range(len(out)):
        squares, square = full(WIDTH, 0.0, np.float64), 0.0
        if len(rows.starts):
            for entry in entries(rows, row):
                square += np.float64(rows.data[entry]) ** 2
        else:
            for column in range(0, rows.n_columns, WIDTH):
                squares += cells(rows, row, column) * cells(rows, row, column)
        out[row] = square + total(squares)


@inner
def _shuffle(order: np.ndarray, count: int, seed: int) -> None:
    for place in range(count - 1, 0, -1):
        other = ((mix(seed, place) & 0x7FFFFFFF) * (place + 1)) >> 31
        order[place], order[other] = order[other], order[place]


@inlined
def _fetch_ahead(table: _Table, margins: Margins, state: _State, place: int) -> None:
    """Rows come in random order, so the processor cannot foresee them."""
    rows, last = table.rows, len(state.order) - 1
    far, row = state.order[min(place + 2 * _AHEAD, last)], state.order[min(place + _AHEAD, last)]
    prefetch(rows.starts, far)
    prefetch(table.norms, far)
    prefetch(state.duals, far)
    prefetch(margins.target, far)
    prefetch(margins.bounds, far)
    start = rows.starts[row] if len(rows.starts) else row * rows.n_columns
    stop = rows.starts[row + 1] if len(rows.starts) else start + rows.n_columns
    for entry in range(start, min(stop + 7, start + 8 * _MOST_LINES_AHEAD), 8):
        prefetch(rows.data, entry)
        if len(rows.starts):
            prefetch(rows.columns, entry)


@inner
def _sweep(table: _Table, margins: Margins, state: _State) -> tuple[float, float]:
    """Optimise each dual that is in play. Returns the sums of those rows' losses and gaps as they were met.

    A row leaves play when its dual would stay put even under the worst violation of the last sweep.
    """
    weights, duals, order, numbers = state
    n_kept, worst, loss, gap = 0, 0.0, 0.0, 0.0
    intercept, dual_sum, slack = numbers[_INTERCEPT], numbers[_DUAL_SUM], numbers[_WORST]
    for place in range(int(numbers[_N_IN_PLAY])):
        _fetch_ahead(table, margins, state, place)
        row = order[place]
        residual = margins.target[row] - dot(table.rows, row, weights) - intercept
        old, stiffness = duals[row], (table.norms[row] + table.bias) / _OVERSHOOT + 1e-100
        new = best_dual(margins, row, residual, old, stiffness)
        loss += row_loss(margins, row, residual)
        gap += row_loss(margins, row, residual) - dual_value(margins, row, residual, old)
        if new != old:
            duals[row], worst = new, max(worst, abs(new - old) * stiffness)
            add_row(table.rows, row, new - old, weights)
            intercept += (new - old) * table.bias
            dual_sum += new - old
        elif old == 0 or old in limits(margins, row):
            lowest = best_dual(margins, row, residual - slack, old, stiffness)
            if lowest == best_dual(margins, row, residual + slack, old, stiffness):
                continue
        order[place], order[n_kept] = order[n_kept], row
        n_kept += 1
    if table.frees_intercept:  # the method of multipliers, for the constraint that the duals add up to zero
        intercept += table.bias * dual_sum
        gap += abs(dual_sum) * (worst + table.bias * abs(dual_sum))
    numbers[_INTERCEPT], numbers[_DUAL_SUM], numbers[_N_IN_PLAY], numbers[_WORST] = intercept, dual_sum, n_kept, worst
    return loss, gap


@kernel
def _descend(table: _Table, margins: Margins, state: _State, tol: float, most_visits: float, seed: int) -> bool:
    """Sweep until the duality gap is at most `tol` of the objective, or `most_visits` rows have been visited."""
    numbers, n_rows, n_visits = state.numbers, len(state.order), 0.0
    while n_visits < most_visits:
        n_in_play = int(numbers[_N_IN_PLAY])
        n_visits += n_in_play + 10
        numbers[_N_SWEEPS] += 1
        numbers[_N_VISITS] += n_in_play
        _shuffle(state.order, n_in_play, mix(seed, int(numbers[_N_SWEEPS])))
        loss, gap = _sweep(table, margins, state)
        if n_in_play == n_rows:
            for weight in state.weights:
                loss += 0.5 * weight * weight
            if gap <= tol * loss:
                return True
            numbers[_LAST_GAP], numbers[_PRIMAL] = gap, loss
        elif gap <= max(0.5 * tol * numbers[_PRIMAL], 0.02 * numbers[_LAST_GAP]):
            numbers[_N_IN_PLAY] = n_rows
    return False


@kernel
def _pegasos_pass(table: _Table, margins: Margins, state: _State, head_start: float, seed: int) -> None:
    """The weights are Σ duals * rows, times n_rows / (steps so far + head_start); `state.weights` is that sum."""
    numbers, n_rows = state.numbers, len(state.order)
    _shuffle(state.order, n_rows, mix(seed, int(numbers[_N_SWEEPS])))
    for place in range(n_rows):
        _fetch_ahead(table, margins, state, place)
        row, rate = state.order[place], n_rows / (numbers[_N_SWEEPS] * n_rows + place + head_start)
        intercept = numbers[_INTERCEPT] if table.frees_intercept else rate * table.bias * numbers[_DUAL_SUM]
        residual = margins.target[row] - rate * dot(table.rows, row, state.weights) - intercept
        # The subgradient, cut short where a full step would carry this row's score past its goal.
        dual = best_dual(margins, row, residual, 0.0, rate * (table.norms[row] + table.bias) + 1e-100)
        if dual != 0:
            add_row(table.rows, row, dual, state.weights)
            numbers[_DUAL_SUM] += dual
            numbers[_INTERCEPT] += rate * table.bias * dual
    numbers[_N_SWEEPS] += 1


class Sweeper:
    """A design made ready for either solver. An `intercept_l2` of 0 leaves the intercept unpenalised."""

    def __init__(self, design: Design, intercept_l2: float) -> None:
        self.design, self._intercept_l2 = design, intercept_l2
        self.visit_cycles = 1.5 * design.pass_cycles / design.n_rows + 40

    @cached_property
    def _table(self) -> _Table:
        design, values = self.design, self.design.values
        if (design.scale == 1).all():
            rows = design.rows
        elif design.is_dense:
            rows = as_rows(design.block())
        else:
            data = values.data * design.factors[values.indices]
            rows = as_rows(sparse.csr_array((data, values.indices, values.indptr), values.shape))
        norms = np.empty(design.n_rows)
        _fill_norms(rows, norms)
        is_free = design.has_intercept and not self._intercept_l2
        bias = 0.1 * norms.mean() or 1.0 if is_free else design.has_intercept / (self._intercept_l2 or 1.0)
        return _Table(rows, norms, float(bias), is_free)

    def _start(self, margins: Margins) -> _State:
        n_rows, numbers = self.design.n_rows, np.zeros(8)
        numbers[_N_IN_PLAY], numbers[_WORST] = n_rows, np.inf
        if self._table.frees_intercept and margins.is_regression:
            numbers[_INTERCEPT] = np.median(margins.target)
        weights = aligned_zeros(len(self._table.rows.centre), np.float64)
        return _State(weights, np.zeros(n_rows), np.arange(n_rows), numbers)

    def descend(self, margins: Margins, tol: float, cycles: float, seed: int) -> tuple[Solution, np.ndarray]:
        """Dual coordinate descent (Hsieh and others, 2008), for about so many `cycles`. Also returns the duals."""
        state, converged = self._start(margins), False
        while cycles > 0 and not converged:
            most_visits = min(cycles, _CYCLES_AT_ONCE) / self.visit_cycles
            converged = _descend(self._table, margins, state, tol, most_visits, seed)
            cycles -= _CYCLES_AT_ONCE
        coefs = np.append(state.weights[: self.design.n_terms], state.numbers[_INTERCEPT])
        return Solution(coefs[None], int(state.numbers[_N_VISITS] / self.design.n_rows), converged), state.duals

    def pegasos(self, margins: Margins, tol: float, max_iter: int, seed: int) -> Solution:
        """Stochastic subgradient steps (Shalev-Shwartz and others, 2011), averaged with later epochs weighing more.

        Stops when several epochs in a row lower the objective by less than `tol` of it.
        """
        design, table, state = self.design, self._table, self._start(margins)
        # The first steps are no longer than would move a score by the targets' own size.
        size = 1.0 if margins.is_squared else np.abs(margins.target - state.numbers[_INTERCEPT]).mean() or 1.0
        head_start = 1 + margins.bounds.sum() * (table.norms.mean() + table.bias) / size
        average, best, n_idle, numbers = np.zeros((1, design.n_terms + 1)), np.inf, 0, state.numbers
        for epoch in range(1, max_iter + 1):
            for _ in range(-(-_FEWEST_STEPS // design.n_rows)):
                _pegasos_pass(table, margins, state, head_start, seed)
            rate = design.n_rows / (numbers[_N_SWEEPS] * design.n_rows + head_start)
            intercept = numbers[_INTERCEPT] if table.frees_intercept else rate * table.bias * numbers[_DUAL_SUM]
            average += (np.append(rate * state.weights[: design.n_terms], intercept) - average) * 4 / (epoch + 3)
            penalty = (np.sum(average[0, :-1] ** 2) + self._intercept_l2 * average[0, -1] ** 2) / 2
            objective = loss_and_gap(margins, design.times(average)[0], state.duals)[0] + penalty
            n_idle = 0 if objective < best * (1 - tol) else n_idle + 1
            best = best if n_idle else objective
            if n_idle >= _PATIENCE + epoch // 4:
                return Solution(average, epoch)
        return Solution(average, max_iter, False)
