"""Gradient-based one-side sampling (Ke et al., 2017).

A round keeps the rows with the largest gradients, and a random few of the rest, whose derivatives are
scaled up to stand for them all.
"""

import numpy as np

from keyaki._native.compile import inlined, kernel
from keyaki._native.draws import draw_for_rows, mix, uniform
from keyaki._native.scalar import pick
from keyaki._native.team import for_each, thread_count
from keyaki.boosting.gradients import UNDRAWN, VALIDATION, Problem, State
from keyaki.boosting.objectives import Layout
from keyaki.trees.units import GRADIENT

_SHARE_BY_SIZE = 2 / 3  # of the rows that are kept
_SAMPLE_SIZE = 8192


@inlined
def _size(problem: Problem, state: State, row: int) -> float:
    size = 0.0
    for output in range(len(state.raw)):
        size += abs(state.derivatives[GRADIENT, output, row])
    return size * problem.weight[row] if len(problem.weight) else size


@kernel
def _measure_sizes(problem: Problem, state: State, rows: np.ndarray, out: np.ndarray) -> None:
    for i, row in enumerate(rows):
        out[i] = _size(problem, state, row)


@kernel
def _draw(
    problem: Problem, start: int, stop: int, cut: float, chance: float, seed: int, number: int, state: State
) -> None:
    stream, roles, derivatives = mix(seed, number), state.roles, state.derivatives
    for row in range(np.uint64(start), np.uint64(stop)):
        is_large = _size(problem, state, row) > cut
        is_drawn = is_large | (uniform(stream, np.int64(row)) < chance)  # type: ignore[arg-type]
        factor = pick(is_large, 1.0, is_drawn / chance)
        roles[row] = pick(roles[row] > VALIDATION, np.uint8(UNDRAWN + is_drawn), roles[row])
        for output in range(len(state.raw)):
            derivatives[0, output, row] *= factor
            derivatives[1, output, row] *= factor


class GradientSampler:
    def __init__(self, layout: Layout, share: float, seed: int) -> None:
        self._layout, self._share, self._seed = layout, share, seed
        rows = np.flatnonzero(layout.state.roles > VALIDATION)
        self._sample = rows[draw_for_rows(seed, len(rows)) * len(rows) < _SAMPLE_SIZE]  # which sets the cut

    def draw(self, number: int) -> None:
        """Set the roles and scale the derivatives for round `number`."""
        problem, state, tables, _, n_threads = self._layout
        sizes = np.empty(len(self._sample))
        _measure_sizes(problem, state, self._sample, sizes)
        place = int((len(sizes) - 1) * (1 - _SHARE_BY_SIZE * self._share))
        cut = np.partition(sizes, place)[place]
        large = float(np.mean(sizes > cut))  # fewer than planned, if many are equal
        chance = max((self._share - large) / (1 - large), self._share * (1 - _SHARE_BY_SIZE))
        n_threads = thread_count(n_threads, tables[0].stop / 50_000)
        cuts = np.linspace(0, tables[0].stop, n_threads + 1).astype(int).tolist()
        for_each(
            range(n_threads),
            lambda part: _draw(problem, cuts[part], cuts[part + 1], cut, chance, self._seed, number, state),
            n_threads,
        )
