"""Derived columns: features computed from one of the table's columns and placed after them all."""

from dataclasses import dataclass

import numpy as np

from keyaki._native.draws import draw_for_rows
from keyaki.table.features import DenseFeatures, Features
from keyaki.table.schema import CategoryType, Schema, TimeType
from keyaki.table.target import Target

CALENDAR_PARTS = ("month", "day", "weekday", "hour")
_N_FOLDS = 10
_SECONDS_IN_A_DAY = 86400


@dataclass(frozen=True)
class CalendarPart:
    """The month, the day of the month or of the week, or the hour with its fraction. All count from 0."""

    source: int
    part: str
    origin: int

    def compute(self, seconds: np.ndarray) -> np.ndarray:
        days, rest = np.divmod(np.floor(np.nan_to_num(seconds)).astype(np.int64) + self.origin, _SECONDS_IN_A_DAY)
        if self.part == "hour":
            values = rest / 3600
        elif self.part == "weekday":
            values = (days + 3) % 7  # 1970 began on a Thursday
        else:
            months = days.view("M8[D]").astype("M8[M]")
            values = (
                months.view(np.int64) % 12 if self.part == "month" else days - months.astype("M8[D]").view(np.int64)
            )
        return np.where(np.isnan(seconds), np.nan, values)


@dataclass(frozen=True)
class LevelStatistic:
    """How far a level's mean target, or its share of one class, lies from the overall one."""

    source: int
    effects: np.ndarray  # (n_levels + 1,) float64; the last is for missing and unseen values

    def compute(self, codes: np.ndarray) -> np.ndarray:
        return self.effects.take(_level_numbers(codes, len(self.effects) - 1))


Derived = CalendarPart | LevelStatistic


def extend(features: Features, derived: list[Derived]) -> Features:
    """`features` with the derived columns after them."""
    return _append(features, [column.compute(features.columns[column.source]) for column in derived])


def _append(features: Features, columns: list[np.ndarray]) -> Features:
    return DenseFeatures([*features.columns, *columns], features.shape[0]) if columns else features


def learn_derived(
    schema: Schema, features: Features, target: Target, most_levels: int, seed: int
) -> tuple[list[Derived], Features]:
    """Calendar parts for times, and statistics for categories of more than `most_levels` levels.

    Also returns the extended training features, in which no row's statistic has seen its own target.
    """
    learned: list[tuple[Derived, np.ndarray]] = []
    for source, kind in schema.types.items():
        column = features.columns[source]
        if isinstance(kind, TimeType):
            parts = [CalendarPart(source, part, kind.origin) for part in CALENDAR_PARTS]
            learned += [(part, part.compute(column)) for part in parts]
        elif isinstance(kind, CategoryType) and len(kind.levels) > most_levels:
            levels = _level_numbers(column, len(kind.levels))
            folds = (draw_for_rows(seed + source, len(column)) * _N_FOLDS).astype(np.intp)
            for outcome in _outcomes(target):
                effects, ordered = _level_effects(levels, len(kind.levels) + 1, folds, outcome, target.weight)
                learned.append((LevelStatistic(source, effects), ordered))
    return [column for column, _ in learned], _append(features, [values for _, values in learned])


def _level_numbers(codes: np.ndarray, n_levels: int) -> np.ndarray:
    return np.fmin(codes, n_levels).astype(np.intp)  # `fmin` puts `n_levels` in place of NaN


def _outcomes(target: Target) -> list[np.ndarray]:
    if not target.n_classes:
        return [target.values]
    return [target.values == label for label in range(target.n_classes == 2, target.n_classes)]


def _level_effects(
    levels: np.ndarray, n_levels: int, folds: np.ndarray, outcome: np.ndarray, weight: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each level's effect from all rows, and each row's from the folds before its own.

    An effect is the level's mean deviation, shrunk by the ratio of the variance within levels to the
    variance between them (Micci-Barreca, 2001), so a column of noise gives effects near zero. Were the
    later folds used too, rows would see each other's targets, and noise would pass validation.
    """
    weight = np.ones(len(levels)) if weight is None else weight / weight[weight > 0].mean()
    deviation = outcome - np.average(outcome, weights=weight)
    cells = levels * _N_FOLDS + folds
    by_fold = np.stack([np.bincount(cells, values, n_levels * _N_FOLDS) for values in (weight * deviation, weight)])
    so_far = by_fold.reshape(2, n_levels, _N_FOLDS).cumsum(axis=2)
    sums, amounts = so_far[:, :, -1]
    shrinkage = _variance_ratio(sums, amounts, float(np.sum(weight * deviation**2)))
    effects = so_far[0] / (so_far[1] + shrinkage)
    return effects[:, -1].copy(), np.where(folds > 0, effects.take(cells - 1), 0.0)


def _variance_ratio(sums: np.ndarray, amounts: np.ndarray, squares: float) -> float:
    """Variance within levels over variance between them, as one-way analysis of variance estimates it."""
    seen = amounts > 0
    n, n_levels = amounts.sum(), seen.sum()
    explained = np.sum(sums[seen] ** 2 / amounts[seen])
    within = (squares - explained) / max(n - n_levels, 1.0)
    between = (explained - (n_levels - 1) * within) / max(n - np.sum(amounts**2) / n, 1.0)
    return float(np.clip(within / between, 1e-3, 100.0)) if between > 0 else 100.0
