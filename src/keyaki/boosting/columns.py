"""The features that boosters choose from: the table's own, and a growing list of derived ones."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import NamedTuple

import numpy as np

from keyaki.boosting.gradients import DRAWN
from keyaki.boosting.job import Labels
from keyaki.boosting.settings import Constraints, Recipe
from keyaki.table.bins import BinnedTables, bin_tables
from keyaki.table.derived import (
    CALENDAR_PARTS,
    Arithmetic,
    CalendarPart,
    CombinationStatistic,
    Derived,
    LevelStatistic,
    combination_keys,
    extend,
    level_effects,
    ordered_folds,
    outcomes,
)
from keyaki.table.edges import learn_edges
from keyaki.table.encoder import Encoder
from keyaki.table.features import DenseFeatures, Features
from keyaki.table.grid import MOST_BINS, make_grid
from keyaki.table.schema import Schema, TimeType
from keyaki.trees.predictor import Predictor


class _Effect(NamedTuple):
    """What it takes to work out a statistic of the target again, from fewer rows or in another order."""

    levels: np.ndarray
    n_levels: int
    outcome: np.ndarray


class Columns:
    """Features are known by their numbers in `encoder`."""

    def __init__(
        self,
        schema: Schema,
        tables: Sequence[Features],
        labels: Labels,
        constraints: Constraints,
        max_bins: int,
        seed: int,
        n_jobs: int | None,
    ) -> None:
        """`tables` are for training, then for any validation. `labels` are the first one's."""
        self.encoder, self.tables, self.constraints = Encoder(schema, []), tables, constraints
        self._labels, self._max_bins, self._seed, self._n_jobs = labels, max_bins, seed, n_jobs
        self._outcomes = outcomes(labels.target) if self.encoder.n_levels else []
        self._values: list[np.ndarray] = []  # of each derived column, for training
        self._effects: dict[int, _Effect] = {}
        self._edges: dict[int, np.ndarray] = {}
        self._own_edges = learn_edges(tables[0], self.encoder.n_levels, labels.target.weight, max_bins, n_jobs)
        n_values = tables[0].shape[0] * len(self._own_edges) if isinstance(tables[0], DenseFeatures) else tables[0].nnz
        self.n_cells = sum(len(edges) + 16 for edges in self._own_edges.values())  # of a histogram, roughly
        self._own_work = n_values + 16 * self.n_cells

    def on_rows(self, rows: np.ndarray, labels: Labels, max_bins: int) -> "Columns":
        """A fresh start on some of a dense training table's rows, which have these labels."""
        table = self.tables[0]
        if len(rows) < table.shape[0]:
            table = DenseFeatures([column[rows] for column in table.columns], len(rows))
        return Columns(self.encoder.schema, [table], labels, self.constraints, max_bins, self._seed, self._n_jobs)

    def n_edges(self, column: int) -> int:
        return len(self._own_edges.get(column, ()))

    def counted_rows(self) -> np.ndarray:
        """The training rows whose weight is not zero."""
        weight = self._labels.target.weight
        return np.arange(self.tables[0].shape[0]) if weight is None else np.flatnonzero(weight)

    def add_basics(self, most_levels: int = MOST_BINS) -> list[int]:
        """Add calendar parts for times, and effects for categories of more than `most_levels` levels."""
        added = []
        for source, kind in self.encoder.schema.types.items():
            if isinstance(kind, TimeType) and self.constraints.allow([source]):
                added += [self.add(CalendarPart(source, part, kind.origin)) for part in CALENDAR_PARTS]
            elif self.encoder.n_levels.get(source, 0) > most_levels:
                added += self.add_effects((source,))
        return added

    def add(self, column: Derived, values: np.ndarray | None = None) -> int:
        """The feature number of `column`, which is added unless its like is there. `values` are for training."""
        n_columns, derived = self.encoder.schema.n_columns, self.encoder.derived
        for feature, other in enumerate(derived, n_columns):
            if _are_alike(column, other):
                return feature
        derived.append(column)
        self._values.append(column.compute(*self._read(column.sources)) if values is None else values)
        return n_columns + len(derived) - 1

    def add_effects(self, sources: tuple[int, ...]) -> list[int]:
        """Add the effect on each outcome of a column's levels, or of the combinations of several columns' levels."""
        bases, keys, levels = self._combine(sources)
        added = []
        for outcome in self._outcomes:
            effect = _Effect(levels, len(keys), outcome)
            effects, ordered = self._order(effect, sources, self._seed, None)
            column: Derived = (
                CombinationStatistic(sources, bases, keys, effects, "effect")
                if len(sources) > 1
                else LevelStatistic(sources[0], effects)
            )
            added.append(self.add(column, ordered))
            self._effects[added[-1]] = effect
        return added

    def add_count(self, sources: tuple[int, ...]) -> int:
        """A training row counts only the others, as a new row would."""
        (bases, keys, levels), weight = self._combine(sources), self._labels.target.weight
        counted = np.ones(len(levels)) if weight is None else 1.0 * (weight > 0)
        counts = np.bincount(levels, counted, len(keys))
        return self.add(CombinationStatistic(sources, bases, keys, counts, "count"), counts[levels] - counted)

    def adopt(self, derived: Iterable[Derived]) -> list[int]:
        """Add an earlier model's columns. Any that it learned from these very rows hides each row's target again."""
        added = []
        for column in derived:
            if getattr(column, "measure", None) == "count":
                self.add_count(column.sources)
            elif not isinstance(column, CalendarPart | Arithmetic):
                self.add_effects(column.sources)
            added.append(self.add(column))
        return added

    def can_combine(self, sources: Sequence[int]) -> bool:
        return self.constraints.allow(sources) and math.prod(self.encoder.n_levels[j] + 1 for j in sources) < 2**53

    def has_effects(self, features: Iterable[int]) -> bool:
        return not self._effects.keys().isdisjoint(features)

    def features(
        self, chosen: Iterable[int] = (), fold: np.ndarray | None = None, seed: int | None = None
    ) -> list[Features]:
        """Each table with its derived columns. The effects among `chosen` are of the fold's training rows alone."""
        values, seed = (
            dict(enumerate(self._values, self.encoder.schema.n_columns)),
            self._seed if seed is None else seed,
        )
        for feature in self._effects.keys() & chosen if fold is not None or seed != self._seed else ():
            sources = self.encoder.derived[feature - self.encoder.schema.n_columns].sources
            values[feature] = self._order(self._effects[feature], sources, seed, fold)[1]
        training, *others = self.tables
        if values:
            training = DenseFeatures([*training.columns, *values.values()], training.shape[0])
        return [training, *(extend(table, self.encoder.derived) for table in others)]

    def learn_edges(self, features: Iterable[int]) -> None:
        """Every booster cuts a feature at the same places, which lets the whole model predict from bytes."""
        new, n_columns = sorted(set(features) - self._edges.keys()), self.encoder.schema.n_columns
        if new:
            table = DenseFeatures([self._values[feature - n_columns] for feature in new], self.tables[0].shape[0])
            edges = learn_edges(table, {}, self._labels.target.weight, self._max_bins, self._n_jobs)
            self._edges |= {new[place]: cuts for place, cuts in edges.items()}

    def work(self, chosen: Sequence[int]) -> int:
        """Roughly what a tree costs, in values read, with the `chosen` derived features."""
        return self._own_work + len(chosen) * self.tables[0].shape[0]

    def bin(
        self, recipe: Recipe, fold: np.ndarray | None, n_threads: int, may_bundle: bool
    ) -> tuple[BinnedTables, Constraints]:
        """The features that a booster sees, whose edges must have been learned, with their constraints."""
        chosen, seed, edges = recipe.derived, recipe.settings.random_state, {}
        for feature, cuts in (
            self._own_edges | {j: self._edges[j] for j in sorted(chosen) if j in self._edges}
        ).items():
            if feature not in self.encoder.n_levels:
                stride = len(cuts) // recipe.settings.max_bins + 1
                edges[feature] = cuts[seed % stride :: stride]
            elif self.encoder.n_levels[feature] <= recipe.most_levels:
                edges[feature] = cuts
        grid = make_grid(edges)
        tables = bin_tables(self.features(chosen, fold, seed), grid, list(self.encoder.n_levels), n_threads, may_bundle)
        directions, groups = self.constraints
        derived_groups = [groups[list(column.sources)].all(axis=0) for column in self.encoder.derived]
        directions, groups = np.pad(directions, (0, len(derived_groups))), np.vstack([groups, *derived_groups])
        return tables, Constraints(directions[grid.columns["feature"]], groups[grid.columns["feature"]])

    def _read(self, sources: Sequence[int]) -> list[np.ndarray]:
        return [self.tables[0].columns[source] for source in sources]

    def _combine(self, sources: tuple[int, ...]) -> tuple[tuple[int, ...], np.ndarray, np.ndarray]:
        """The columns' bases, the keys that get a number, and each training row's place among those keys."""
        bases = tuple(self.encoder.n_levels[source] + 1 for source in sources)
        keys = combination_keys(self._read(sources), bases)
        return (bases, np.arange(bases[0]), keys) if len(bases) == 1 else (bases, *np.unique(keys, return_inverse=True))

    def _order(
        self, effect: _Effect, sources: tuple[int, ...], seed: int, fold: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `level_effects`. The rows that a fold sets aside are treated as new rows would be."""
        (_, weight, _), _, groups = self._labels
        turns = ordered_folds(seed + sum(sources), len(effect.levels) if groups is None else groups.max() + 1)
        turns = turns if groups is None else turns[groups]  # a group's rows do not see each other either
        if fold is None:
            return level_effects(effect.levels, effect.n_levels, turns, effect.outcome, weight)
        weight = (fold == DRAWN) * (1.0 if weight is None else weight)
        effects, ordered = level_effects(effect.levels, effect.n_levels, turns, effect.outcome, weight)
        return effects, np.where(fold == DRAWN, ordered, effects[effect.levels])


def _are_alike(a: Derived, b: Derived) -> bool:
    if type(a) is not type(b) or a.sources != b.sources:
        return False
    return all(np.array_equal(getattr(a, field.name), getattr(b, field.name)) for field in fields(a))


def raw_scores(predictor: Predictor, features: Features, n_jobs: int | None) -> np.ndarray:
    """(n_outputs, n_rows)."""
    out = np.empty((len(predictor.ensemble.baseline), features.shape[0]))
    predictor.score(features, n_jobs, lambda rows, raw: np.copyto(out[:, rows], raw[:, : rows.stop - rows.start]))
    return out
