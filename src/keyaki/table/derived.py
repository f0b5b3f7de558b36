"""Derived columns: features computed from the table's own columns and placed after them all.

Each kind has `sources`, the positions of the columns that it reads, and `compute`, which takes those columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from keyaki._shards import combined, draw_for_own_rows, mean, total, totals
from keyaki.table.features import DenseFeatures, Features, gather
from keyaki.table.schema import CategoryType, Schema, TimeType
from keyaki.table.target import Target

CALENDAR_PARTS = ("month", "day", "weekday", "hour")
OPERATORS = ("+", "*", "/")
_N_FOLDS = 10
_SECONDS_IN_A_DAY = 86400


class _OfOneColumn:
    source: int

    @property
    def sources(self) -> tuple[int, ...]:
        return (self.source,)

    def describe(self, names: Sequence[str]) -> str:
        return f"{getattr(self, 'part', 'effect')}({names[self.source]})"


@dataclass(frozen=True)
class CalendarPart(_OfOneColumn):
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
class LevelStatistic(_OfOneColumn):
    """How far a level's mean target, or its share of one class, lies from the overall one."""

    source: int
    effects: np.ndarray  # (n_levels + 1,) float64; the last is for missing and unseen values

    def compute(self, codes: np.ndarray) -> np.ndarray:
        return self.effects.take(_level_numbers(codes, len(self.effects) - 1))


@dataclass(frozen=True)
class CombinationStatistic:
    """A number for each combination of the levels of one or more columns: its effect, as above, or its count.

    A combination's key is its level numbers read as digits, each in its column's base. A column's base is its
    number of levels plus one, and its last digit is for missing and unseen values. An unseen combination gives 0.
    """

    sources: tuple[int, ...]
    bases: tuple[int, ...]
    keys: np.ndarray  # int64, rising
    values: np.ndarray  # float64, for each key
    measure: str  # "effect" or "count"

    def compute(self, *codes: np.ndarray) -> np.ndarray:
        keys = combination_keys(codes, self.bases)
        places = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
        return np.where(self.keys.take(places) == keys, self.values.take(places), 0.0)

    def describe(self, names: Sequence[str]) -> str:
        return f"{self.measure}({', '.join(names[source] for source in self.sources)})"


@dataclass(frozen=True)
class Arithmetic:
    """a + factor * b, a * b or a / b, in float64. Dividing by zero gives a missing value."""

    sources: tuple[int, ...]
    operator: str
    factor: float = 1.0

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        b = b.astype(np.float64, copy=False)
        with np.errstate(all="ignore"):
            if self.operator == "/":
                return np.where(b == 0, np.nan, a / b)
            return a * b if self.operator == "*" else a + self.factor * b

    def describe(self, names: Sequence[str]) -> str:
        a, b = (names[source] for source in self.sources)
        times = "" if abs(self.factor) == 1 else f"{abs(self.factor):.3g} * "
        return f"{a} {'-' if self.factor < 0 else self.operator} {times}{b}"


Derived = CalendarPart | LevelStatistic | CombinationStatistic | Arithmetic


def extend(features: Features, derived: Sequence[Derived]) -> Features:
    """`features` with the derived columns after them."""
    if not derived:
        return features
    if isinstance(features, DenseFeatures):
        return _append(features, [column.compute(*(features.columns[j] for j in column.sources)) for column in derived])
    rows = np.arange(features.shape[0])
    values = [column.compute(*gather(features, np.array(column.sources), rows)) for column in derived]
    return sparse.hstack([features, sparse.csr_array(np.column_stack(values))], "csr")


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
            folds = ordered_folds(seed + source, len(column))
            for outcome in outcomes(target):
                effects, ordered = level_effects(levels, len(kind.levels) + 1, folds, outcome, target.weight)
                learned.append((LevelStatistic(source, effects), ordered))
    return [column for column, _ in learned], _append(features, [values for _, values in learned])


def _level_numbers(codes: np.ndarray, n_levels: int) -> np.ndarray:
    return np.fmin(codes, n_levels).astype(np.intp)  # `fmin` puts `n_levels` in place of NaN


def combination_keys(codes: Sequence[np.ndarray], bases: Sequence[int]) -> np.ndarray:
    keys = np.zeros(len(codes[0]), np.int64)
    for column, base in zip(codes, bases, strict=True):
        keys = keys * base + _level_numbers(column, base - 1)
    return keys


def ordered_folds(seed: int, n_rows: int) -> np.ndarray:
    """A random order, with ties, in which rows become known to one another."""
    return (draw_for_own_rows(seed, n_rows) * _N_FOLDS).astype(np.intp)


def outcomes(target: Target) -> list[np.ndarray]:
    """What statistics are taken of."""
    if not target.n_classes:
        return [target.values]
    return [target.values == label for label in range(target.n_classes == 2, target.n_classes)]


def level_effects(
    levels: np.ndarray, n_levels: int, folds: np.ndarray, outcome: np.ndarray, weight: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each level's effect from all rows, and each row's from the folds before its own.

    An effect is the level's mean deviation, shrunk by the ratio of the variance within levels to the
    variance between them (Micci-Barreca, 2001), so a column of noise gives effects near zero. Were the
    later folds used too, rows would see each other's targets, and noise would pass validation.
    """
    if weight is not None:
        weight = weight / (total(weight) / combined(np.count_nonzero(weight)))
    deviation = outcome - mean(outcome.astype(np.float64, copy=False), weight)
    cells, pull = levels * _N_FOLDS + folds, deviation if weight is None else weight * deviation
    by_fold = np.stack([totals(cells, values, n_levels * _N_FOLDS) for values in (pull, weight)])
    so_far = by_fold.reshape(2, n_levels, _N_FOLDS).cumsum(axis=2)
    sums, amounts = so_far[:, :, -1]
    shrinkage = _variance_ratio(sums, amounts, total(pull * deviation))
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
