"""Labelled rows, with what decides how they may be split. Columns are read once, and then only sliced."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils import _safe_indexing

from keyaki.table.columns import Coded, Column, Numbers
from keyaki.table.frames import Table, as_table
from keyaki.table.target import Target


@dataclass(frozen=True)
class Sample:
    table: Table  # the features
    target: Target
    classes: np.ndarray | None
    copies: np.ndarray  # (n_rows,): a number that a row shares with its copies
    groups: np.ndarray | None  # (n_rows,): a number for each group, where one that shares a copy is the same group
    times: np.ndarray | None  # (n_rows,) float64
    source: Any  # the user's own table
    rows: np.ndarray  # (n_rows,): places in `source`
    columns: list[int]  # likewise

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def y(self) -> np.ndarray:
        return self.target.values if self.classes is None else self.classes[self.target.values]

    @property
    def units(self) -> np.ndarray:
        """Rows of one unit never sit on both sides of a split."""
        return self.copies if self.groups is None else self.groups

    @property
    def names(self) -> list[str]:
        return self.table.names or [f"x{position}" for position in self.columns]

    def take(self, rows: np.ndarray) -> Self:
        parts = {name: getattr(self, name) for name in ("copies", "groups", "times", "rows")}
        taken: dict[str, Any] = {name: None if part is None else part[rows] for name, part in parts.items()}
        return replace(self, table=take_rows(self.table, rows), target=self.target.take(rows), **taken)

    def without(self, names: Collection[str]) -> Self:
        return self._with_columns([place for place, name in enumerate(self.names) if name not in names])

    def arranged(self, names: Iterable[str]) -> Self:
        """With its columns in the order of `names`. Those of an array are known by their places, and stay."""
        if self.table.names is None:
            return self
        places = {name: place for place, name in enumerate(self.table.names)}
        return self._with_columns([places[name] for name in names if name in places])

    def _with_columns(self, kept: list[int]) -> Self:
        return replace(self, table=take_columns(self.table, kept), columns=[self.columns[place] for place in kept])

    def as_given(self) -> Any:
        """The features as the kind of table that the user gave, for code that is not ours."""
        if self.table.matrix is not None:
            return self.table.matrix
        import narwhals.stable.v2 as nw

        if isinstance(frame := nw.from_native(self.source, pass_through=True), nw.DataFrame):
            return frame[:, self.columns][self.rows].to_native()
        return _safe_indexing(np.asarray(self.source, object)[:, self.columns], self.rows)

    def thin(self, most_rows: int, seed: int, fewest_per_class: int = 5) -> Self:
        """About `most_rows` rows, drawn evenly from each class."""
        if len(self) <= most_rows:
            return self
        labels = self.target.values if self.target.n_classes else np.zeros(len(self), int)
        order, counts = np.lexsort((np.random.default_rng(seed).random(len(self)), labels)), np.bincount(labels)
        quotas = np.maximum(np.round(counts * most_rows / len(self)), fewest_per_class)
        places = np.arange(len(self)) - np.repeat(np.cumsum(counts) - counts, counts)
        return self.take(np.sort(order[places < np.repeat(quotas, counts)]))

    def with_copies_merged(self) -> Self:
        """Each row once, with the weight of all its copies."""
        _, firsts, places = np.unique(self.copies, return_index=True, return_inverse=True)
        if len(firsts) == len(self):
            return self
        order = np.argsort(firsts)
        merged, weight = self.take(firsts[order]), np.bincount(places, self.target.weight).astype(float)
        return replace(merged, target=merged.target._replace(weight=weight[order]))


def table_of(columns: list[Column], names: list[str] | None, n_rows: int) -> Table:
    return Table(n_rows, len(columns), names, columns.__getitem__)


def take_rows(table: Table, rows: np.ndarray) -> Table:
    if table.matrix is not None:
        return as_table(table.matrix[rows])
    return table_of([take_cells(table.column(j), rows) for j in range(table.n_columns)], table.names, len(rows))


def take_columns(table: Table, positions: list[int]) -> Table:
    if table.matrix is not None:
        return table if len(positions) == table.n_columns else as_table(table.matrix[:, positions])
    names = table.names and [table.names[j] for j in positions]
    return table_of([table.column(j) for j in positions], names, table.n_rows)


def take_cells(column: Column, rows: np.ndarray) -> Column:
    if isinstance(column, Coded):
        return column._replace(codes=column.codes[rows])
    if isinstance(column, Numbers) and column.missing is not None:
        return Numbers(column.values[rows], column.missing[rows])
    return column._replace(values=column.values[rows])
