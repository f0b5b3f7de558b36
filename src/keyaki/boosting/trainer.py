"""Starting boosters on one table, and sharing the threads among them."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from keyaki._native.draws import draw_for_rows
from keyaki._native.team import for_each, thread_count
from keyaki._progress import Report
from keyaki._shards import combined, is_sharded
from keyaki.boosting.booster import Booster
from keyaki.boosting.columns import Columns
from keyaki.boosting.job import Labels, calls_for_wide_units, make_job
from keyaki.boosting.objectives import Objective
from keyaki.boosting.settings import Recipe

Item = TypeVar("Item")
Fold = np.ndarray | None  # the role of each training row, or None if all are to be learned from

_WORK_PER_MEMBER = 50_000
_MOST_WORK_SIDE_BY_SIDE = 4e6  # of one round. Beyond it, a team loses little by meeting, and needs less memory.


class _Abandoned(Exception):
    """Another thread has failed, or the user has interrupted."""


class Trainer:
    def __init__(
        self,
        columns: Columns,
        labels: Sequence[Labels],
        objective: Objective,
        n_jobs: int | None,
        report: Report,
        n_earlier_rounds: int = 0,
    ) -> None:
        """`labels` are those of the training table, then of any validation table."""
        self.columns, self.labels, self.objective, self.n_jobs = columns, labels, objective, n_jobs
        self.n_earlier_rounds, self.n_rows = n_earlier_rounds, combined(len(labels[0].target.values))
        self._is_wide = calls_for_wide_units(objective, labels[0].target)
        self._may_bundle = not (self._is_wide or is_sharded())
        self._report, self._caller, self._is_abandoned = report, threading.get_ident(), False

    @cached_property
    def row_curvature(self) -> float:
        """About what one row adds to a leaf's curvature, which gives penalties their scale."""
        values, weight, _ = self.labels[0].target.take(self.columns.counted_rows())
        return self.objective.typical_curvature(values) * (1.0 if weight is None else float(np.median(weight)))

    def on_sample(self, most_rows: int, max_bins: int, seed: int) -> "Trainer":
        """A trainer with columns of its own, on about so many of the training rows at most."""
        (target, offset, groups), rows = self.labels[0], self.columns.counted_rows()
        draws = draw_for_rows(~seed, self.n_rows)[rows if groups is None else groups[rows]]
        rows = rows[draws <= max(most_rows / len(rows), draws.min())]
        labels = Labels(
            target.take(rows), None if offset is None else offset[:, rows], None if groups is None else groups[rows]
        )
        return Trainer(
            self.columns.on_rows(rows, labels, max_bins), [labels], self.objective, self.n_jobs, self._report
        )

    def report(self, stage: str, n_done: int, n_planned: int | None) -> None:
        """Any thread may call this, and should do so often: it is where an abandoned task ends."""
        if self._is_abandoned:
            raise _Abandoned
        if threading.get_ident() == self._caller:
            self._report(stage, n_done, n_planned)

    def n_side_by_side(self, n_boosters: int) -> int:
        """How many of so many boosters run at once. On a small table, that beats sharing each tree."""
        return thread_count(self.n_jobs, n_boosters if self.columns.work(()) < _MOST_WORK_SIDE_BY_SIDE else 1)

    def each(self, items: Sequence[Item], task: Callable[[Item], Any]) -> list[Any]:
        """The results of a task for each item, where an item stands for a booster or for its folds."""
        results = {}
        try:
            for_each(range(len(items)), lambda i: results.update({i: task(items[i])}), self.n_side_by_side(len(items)))
        except BaseException:
            self._is_abandoned = True
            raise
        return [results[i] for i in range(len(items))]

    def start(self, recipe: Recipe, folds: Sequence[Fold], n_recipes: int = 1) -> list[Booster]:
        """A booster for each fold. They share their scratch, and so must take turns."""
        columns = self.columns
        n_threads = thread_count(self.n_jobs, 2**20) // self.n_side_by_side(n_recipes)
        n_members = thread_count(n_threads, self.objective.n_outputs * columns.work(recipe.derived) / _WORK_PER_MEMBER)
        tables, constraints = columns.bin(recipe, folds[0], n_members, self._may_bundle)
        job = make_job(
            tables,
            self.labels,
            self.objective,
            recipe,
            constraints,
            self._is_wide,
            n_members,
            self.n_earlier_rounds,
        )
        boosters = [Booster(job, folds[0])]
        for fold in folds[1:]:
            if columns.has_effects(recipe.derived):
                tables, _ = columns.bin(recipe, fold, n_members, self._may_bundle)
            boosters.append(Booster(job._replace(tables=tables), fold))
        return boosters
