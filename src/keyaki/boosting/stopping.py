"""Early stopping: which rows to set aside, and how many rounds a booster should have."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keyaki._shards import combined
from keyaki.boosting.booster import Booster
from keyaki.boosting.gradients import DRAWN, VALIDATION
from keyaki.boosting.job import Labels
from keyaki.boosting.metrics import Metric
from keyaki.table.folds import deal_folds, deal_groups

_PATIENCE = 2.0  # rounds without progress before stopping, times the learning rate
_LEAST_PROGRESS = 1e-4  # as a share of the validation loss
_FEWEST_ROWS_TO_SET_ASIDE = 20
_ENOUGH_VALIDATION_ROWS = 2500
_MOST_VALIDATION_ROWS = 40_000


def rows_to_set_aside(labels: Labels, seed: int) -> list[np.ndarray]:
    """The roles of the rows in each fold; no folds if there are too few rows.

    A fifth of a small table says too little, so several take a turn. Of a large table, less is enough.
    """
    target, n_rows = labels.target, combined(len(labels.target.values))
    n_parts = min(max(5, n_rows // _MOST_VALIDATION_ROWS), 100)
    if labels.groups is None:
        parts = deal_folds(target, n_parts, seed)
    else:
        parts = deal_groups(labels.groups, target.weight, n_parts, seed)
    if (n_dealt := combined(np.count_nonzero(parts >= 0))) < _FEWEST_ROWS_TO_SET_ASIDE:
        return []
    if target.n_classes:  # when one class is nearly all, it is the other rows that tell
        counts = combined(np.bincount(target.values, parts >= 0, target.n_classes))
        n_dealt = np.minimum(n_dealt, 8 * int(counts.sum() - counts.max()) + 1)
    n_turns = min(math.ceil(_ENOUGH_VALIDATION_ROWS * n_parts / n_dealt), combined(parts.max(), max) + 1)
    return [np.where(parts == part, VALIDATION, DRAWN).astype(np.uint8) for part in range(n_turns)]


class Clock:
    """Cuts a run of rounds into steps that end close to a deadline."""

    def __init__(self, deadline: float = math.inf) -> None:
        self._start, self._deadline = time.monotonic(), deadline

    def allow(self, n_done: int, n_wanted: int) -> int:
        """How many more rounds to run before asking again. The first is always allowed."""
        if self._deadline == math.inf:
            return n_wanted
        now = time.monotonic()
        n_left = n_done * (self._deadline - now) / max(now - self._start, 1e-9)
        return 1 if not n_done else min(n_wanted, n_done, max(0, math.ceil(n_left / 2)))


class Finding(NamedTuple):
    n_rounds: int
    loss: float  # by the metric, after that many
    curve: dict[str, np.ndarray]
    start: np.ndarray  # (n_outputs, n_validation_rows): the scores before any round, fold after fold
    scores: np.ndarray  # the same, near the best round
    is_cut_short: bool  # by the clock or the callback
    n_splits: float  # of the average tree

    def most_rounds_as_good(self, link: str) -> int:
        """The most rounds under which the validation rows are at least 1 / e as likely as under the best."""
        if "metric" in self.curve:
            return self.n_rounds
        slack = (1.0 if link in ("logit", "softmax") else 2 * abs(self.loss)) / self.scores.shape[1]
        return int(np.flatnonzero(self.curve["validation"] <= self.loss + slack).max(initial=self.n_rounds))


def learning_curve(boosters: Sequence[Booster]) -> dict[str, np.ndarray]:
    amounts = np.array([booster.amounts for booster in boosters])
    losses: Any = sum(
        booster.losses * share for booster, share in zip(boosters, amounts / amounts.sum(axis=0), strict=True)
    )
    losses = losses * boosters[0].job.objective.loss_unit
    return {name: losses[:, i] for i, name in enumerate(("train", "validation")) if amounts[0, i] > 0}


def run_until_stale(
    boosters: Sequence[Booster],
    most_rounds: int,
    metric: Metric | None,
    clock: Clock,
    report: Callable[[int], object],
    should_stop: Callable[[int], bool] | None = None,
) -> Finding:
    """Advance the boosters of some folds together, while the metric, or else their validation loss, falls."""
    patience = int(np.clip(_PATIENCE / boosters[0].job.steps.learning_rate, 10, 200))
    measures = [_measure(boosters, metric)] if metric else []
    scores = start = np.hstack([booster.validation_scores() for booster in boosters])
    best, n_done, is_stopped, kept = 1, 0, False, math.inf
    while not is_stopped and (horizon := min(best + patience, most_rounds)) > n_done:
        stride = 1 if metric or should_stop else max(patience // 4, n_done // 6)
        if not (step := clock.allow(n_done, min(stride, horizon - n_done))):
            is_stopped = True
            break
        for booster in boosters:
            booster.advance(step, lambda _, n_done=n_done: report(n_done))  # type: ignore[misc]
        report(n_done := n_done + step)
        if metric:
            measures.append(_measure(boosters, metric))
        curve = learning_curve(boosters)
        loss = np.array(measures) if metric else curve["validation"]
        for n_rounds in range(n_done - step + 1, n_done + 1):
            if loss[best] - loss[n_rounds] > _LEAST_PROGRESS * max(abs(loss[best]), 1e-3 * abs(loss[0])):
                best = n_rounds
        if loss[n_done] < kept:
            kept, scores = loss[n_done], np.hstack([booster.validation_scores() for booster in boosters])
        is_stopped = bool(should_stop and should_stop(n_done))
    if metric:
        curve["metric"] = metric.sign * loss
    return Finding(best, float(loss[best]), curve, start, scores, is_stopped, boosters[0].mean_splits(best))


def _measure(boosters: Sequence[Booster], metric: Metric) -> float:
    """Each fold is measured alone, since scores of different boosters do not rank alike."""
    objective, values = boosters[0].job.objective, []
    for booster in boosters:
        target, predictions = booster.validation_target(), objective.predict(booster.validation_scores())
        values.append(metric.loss(target._replace(values=target.values * objective.unit), predictions))
    known = [value for value in values if not math.isnan(value)]
    if not known:
        raise ValueError("metric is undefined (NaN) on the validation rows. Choose another, or give X_val and y_val.")
    return sum(known) / len(known)
