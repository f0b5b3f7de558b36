"""Training from start to end: bin the table, find how many rounds it needs, and grow them."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from keyaki._native.team import thread_count
from keyaki._progress import Report
from keyaki.boosting.booster import Booster
from keyaki.boosting.job import Settings, make_job
from keyaki.table.bins import bin_tables
from keyaki.table.edges import learn_grid
from keyaki.table.features import DenseFeatures, Features
from keyaki.table.folds import deal_folds
from keyaki.table.target import Target
from keyaki.trees.ensemble import Ensemble, select_trees

_ROUNDS_WITHOUT_STOPPING = 100
_MOST_ROUNDS = 2000
_PATIENCE = 2.0  # rounds without progress before stopping, times the learning rate
_LEAST_PROGRESS = 1e-4  # as a share of the validation loss
_FEWEST_ROWS_TO_SET_ASIDE = 20
_MOST_ROWS_TO_CROSS_VALIDATE = 10_000
_WORK_PER_MEMBER = 50_000


class Plan(NamedTuple):
    n_rounds: int | None
    early_stopping: bool
    max_bins: int
    n_jobs: int | None


class Result(NamedTuple):
    ensemble: Ensemble
    feature_gains: np.ndarray
    curve: dict[str, np.ndarray]


def train(
    data: Sequence[tuple[Features, Target]],
    n_levels: dict[int, int],
    settings: Settings,
    plan: Plan,
    report: Report,
) -> Result:
    """Boost on the first table. The second, if there is one, is for validation."""
    tables, targets = zip(*data, strict=True)
    features = tables[0]
    grid = learn_grid(features, n_levels, targets[0].weight, plan.max_bins, plan.n_jobs)
    n_values = features.shape[0] * len(grid.columns) if isinstance(features, DenseFeatures) else features.nnz
    n_trees = targets[0].n_classes if targets[0].n_classes > 2 else 1
    n_members = thread_count(plan.n_jobs, n_trees * (n_values + 16 * len(grid.edges)) / _WORK_PER_MEMBER)
    job = make_job(bin_tables(tables, grid, list(n_levels), n_members), targets, settings, n_members)

    n_rounds, curve = plan.n_rounds or _ROUNDS_WITHOUT_STOPPING, None
    if plan.early_stopping and len(tables) == 1 and (folds := _rows_to_set_aside(job.target, settings.seed)):
        n_rounds, curve = _run_until_stale([Booster(job, fold) for fold in folds], plan.n_rounds, report)
        # More rows bear more rounds.
        n_rounds = min(round(n_rounds / (1 - folds[0].mean())), plan.n_rounds or _MOST_ROUNDS)
    booster = Booster(job)
    if plan.early_stopping and len(tables) > 1:
        n_rounds, curve = _run_until_stale([booster], plan.n_rounds, report)
    else:
        booster.advance(n_rounds, lambda n_done: report("growing trees", n_done, n_rounds))

    ensemble, gains = booster.ensemble()
    ensemble = select_trees(ensemble, 0, n_rounds * job.n_outputs)
    feature_gains = np.bincount(ensemble.splits["feature"], gains[: len(ensemble.splits)], features.shape[1])
    return Result(ensemble, feature_gains, curve or _learning_curve([booster]))


def _rows_to_set_aside(target: Target, seed: int) -> list[np.ndarray]:
    """A tenth of a large table. One part of a small table says too little, so each fifth takes a turn."""
    is_small = len(target.values) <= _MOST_ROWS_TO_CROSS_VALIDATE
    folds = deal_folds(target, 5 if is_small else 10, seed)
    if np.count_nonzero(folds >= 0) < _FEWEST_ROWS_TO_SET_ASIDE:
        return []
    return [folds == fold for fold in range(5 if is_small else 1)]


def _run_until_stale(
    boosters: list[Booster], most_rounds: int | None, report: Report
) -> tuple[int, dict[str, np.ndarray]]:
    """Advance the boosters together while their validation loss falls. Returns the best number of rounds."""
    patience = int(np.clip(_PATIENCE / boosters[0].job.steps.learning_rate, 10, 200))
    best, n_done = 1, 0
    while (horizon := min(best + patience, most_rounds or _MOST_ROUNDS)) > n_done:
        for booster in boosters:
            booster.advance(horizon - n_done, partial(_report_search, report, n_done if len(boosters) > 1 else None))
        loss = sum(booster.loss_sums[:, 1] for booster in boosters)
        for n_rounds in range(n_done + 1, horizon + 1):
            if loss[best] - loss[n_rounds] > _LEAST_PROGRESS * max(loss[best], 1e-3 * loss[0]):  # type: ignore[index]
                best = n_rounds
        n_done = horizon
    return best, _learning_curve(boosters)


def _report_search(report: Report, n_done_by_all: int | None, n_done: int) -> None:
    report("finding how many rounds", n_done if n_done_by_all is None else n_done_by_all, None)


def _learning_curve(boosters: list[Booster]) -> dict[str, np.ndarray]:
    sums = np.sum([booster.loss_sums for booster in boosters], axis=0) * boosters[0].job.target_unit ** 2
    amounts = np.sum([booster.amounts for booster in boosters], axis=0)
    return {name: sums[:, i] / amounts[i] for i, name in enumerate(("train", "validation")) if amounts[i]}
