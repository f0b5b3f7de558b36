"""Posing classification and regression to the solver, and gathering its answers into a machine."""

import math
import threading
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from keyaki._native.team import for_each, thread_count
from keyaki._progress import watcher
from keyaki.svm.kernels import LINEAR, Space
from keyaki.svm.machine import Group, Machine
from keyaki.svm.solver import Problem, Settings, Solution, most_bytes, solve

_CYCLES_PER_SECOND = 3e9
_LONG_FIT = 30.0  # seconds
_CYCLES_FOR_ALL_THREADS = 1e8  # smaller problems are shared out whole
_CYCLES_FOR_A_THREAD = 3e6  # still smaller ones spend their time in Python, where threads only queue


class Fit(NamedTuple):
    machine: Machine
    support: np.ndarray  # each vector's place in the space
    n_steps: np.ndarray  # (n_outputs,)


def announce_if_long(space: Space, problem_sizes: np.ndarray, C: float, n_fits: float, n_jobs: int | None) -> None:
    """Warn, before any work, of a fit that is likely to take long. The estimate is good to a factor of about 3."""
    is_linear = space.kernel.kind == LINEAR
    cycles = float(np.square(problem_sizes, dtype=float).sum()) * (5 if is_linear else 1.5 * space.cycles_per_value)
    cycles = n_fits * (cycles * math.sqrt(min(max(C, 1), 1000)) + len(problem_sizes) * _CYCLES_FOR_A_THREAD)
    seconds = cycles / _CYCLES_PER_SECOND / thread_count(n_jobs, cycles / _CYCLES_FOR_ALL_THREADS)
    if seconds > _LONG_FIT:
        wait = f"{seconds / 3600:,.0f} hours" if seconds > 7200 else f"{max(seconds / 60, 1):.0f} min"
        remedy = "use LinearSVC or LinearSVR" if is_linear else "set n_landmarks=500 for a Nyström approximation"
        warnings.warn(
            f"An exact fit on {space.rows.n_rows:,} rows may take {wait} or more. "
            f"For a much quicker one, press Ctrl-C and {remedy}.",
            stacklevel=3,
        )


class Exact(NamedTuple):
    space: Space
    settings: Settings

    def fit_regression(self, y: np.ndarray, bounds: np.ndarray, epsilon: float) -> Fit:
        """`bounds` is each row's C."""
        (solution,) = _solve_all(self.space, [Problem(np.arange(len(y)), y, -bounds, bounds, epsilon)], self.settings)
        support = np.flatnonzero(solution.beta)
        return assemble(
            self.space, support, [Group(np.zeros(1, np.int64), solution.beta[None, support])], [solution], self.settings
        )

    def fit_contests(self, labels: np.ndarray, contests: np.ndarray, bounds: np.ndarray) -> Fit:
        """An output for each pair of classes. `bounds` is each row's C; rows where it is 0 are left out."""
        members = [np.flatnonzero((labels == label) & (bounds > 0)) for label in range(contests.max() + 1)]
        problems = []
        for first, second in contests:
            rows = np.concatenate([members[first], members[second]])
            signs = np.repeat([1.0, -1.0], [len(members[first]), len(members[second])])
            limits = signs * bounds[rows]
            problems.append(Problem(rows, signs, np.minimum(limits, 0), np.maximum(limits, 0), 0.0))
        solutions = _solve_all(self.space, problems, self.settings)
        groups, support = [], []
        for label, rows in enumerate(members):
            outputs, sides = np.nonzero(contests == label)
            betas = [solutions[output].beta for output in outputs]
            block = np.array(
                [b[len(b) - len(rows) :] if side else b[: len(rows)] for b, side in zip(betas, sides, strict=True)]
            )
            is_support = block.any(axis=0)
            groups.append(Group(outputs.astype(np.int64), block[:, is_support]))
            support.append(rows[is_support])
        return assemble(self.space, np.concatenate(support), groups, solutions, self.settings)


def assemble(
    space: Space, support: np.ndarray, groups: list[Group], solutions: list[Solution], settings: Settings
) -> Fit:
    intercepts = np.array([solution.intercept for solution in solutions])
    machine = Machine(space.kernel, space.rows.take(support), groups, intercepts, settings.largest_gap)
    if space.kernel.kind == LINEAR:
        machine.intercepts -= np.einsum("ij,j->i", machine.normals.dense, space.centre)
    return Fit(machine, support, np.array([solution.n_steps for solution in solutions]))


class _CancelledError(Exception):
    pass


def _solve_all(space: Space, problems: list[Problem], settings: Settings) -> list[Solution]:
    solutions: dict[int, Solution] = {}
    cancelled, report = threading.Event(), watcher.get()

    def on_round() -> None:
        if cancelled.is_set():
            raise _CancelledError
        report("solving", len(solutions), len(problems) if len(problems) > 1 else None)

    def solve_one(n_jobs: int | None, i: int) -> None:
        solutions[i] = solve(space, problems[i], settings._replace(n_jobs=n_jobs), on_round)

    cycles = [len(problem.rows) ** 2 * space.cycles_per_value for problem in problems]
    small = [i for i, cost in enumerate(cycles) if cost < _CYCLES_FOR_ALL_THREADS]
    n_caches = settings.cache_bytes / max((most_bytes(len(problems[i].rows)) for i in small), default=1)
    n_threads = thread_count(settings.n_jobs, n_caches if np.mean(cycles) > _CYCLES_FOR_A_THREAD else 1)
    try:
        for_each(small, partial(solve_one, 1 if n_threads > 1 else settings.n_jobs), n_threads)
    except BaseException:
        cancelled.set()  # a small problem can still be a slow one
        raise
    for i in sorted(set(range(len(problems))) - set(small)):
        solve_one(settings.n_jobs, i)
    _warn_if_unconverged(list(solutions.values()), settings)
    return [solutions[i] for i in range(len(problems))]


def _warn_if_unconverged(solutions: list[Solution], settings: Settings) -> None:
    worst = max(solutions, key=lambda solution: solution.gap)
    if worst.gap >= settings.largest_gap:
        cause = (
            "it reached max_iter. Raise that"
            if worst.n_steps >= settings.most_steps
            else "rounding errors hide any further gain. Raise tol, lower C"
        )
        message = f"The solver stopped {worst.gap:.2g} from optimal, as {cause}, or use standardize=True."
        warnings.warn(message, ConvergenceWarning, stacklevel=6)
