"""Asking any model what it would predict for a table with one column changed."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from keyaki._messages import listing, suggestion
from keyaki._parameters import Allowed
from keyaki.base import Estimator
from keyaki.table.columns import Coded, Column, Numbers, to_coded, to_numbers, to_times
from keyaki.table.frames import as_array, as_table
from keyaki.table.schema import PLAIN_NUMBER, CategoryType, TimeType


class Probe:
    """A model and a table. Tables made from it are of the user's own kind, so they suit any estimator.

    A column is known by its place among the model's columns.
    """

    def __init__(self, model: Any, X: Any) -> None:
        check_is_fitted(model)
        self.model, self.X, self._table = model, (X := in_memory(X)), as_table(X)
        self.n_rows = self._table.n_rows
        if not self.n_rows:
            raise ValueError("The table has no rows. Give it some.")
        self._schema = model._encoder.schema if isinstance(model, Estimator) else None
        self._positions: Sequence[int] = range(self._table.n_columns)
        if self._schema:
            self._positions = self._schema.find_columns(self._table, type(model).__name__)
        self.names = (self._schema and self._schema.names) or self._table.names or unnamed(len(self._positions))

    def find(self, column: Any) -> int:
        """The place of a column that the user gives by name or by place."""
        if Allowed(int, 0, len(self.names) - 1).admits(column):
            return int(column)
        if isinstance(column, str) and column in self.names:
            return self.names.index(column)
        raise ValueError(
            f"The model has no column {column!r}.{suggestion(str(column), self.names)} "
            f"Its columns are {listing(self.names)}."
        )

    def column(self, place: int) -> Column:
        """As the model reads it: `Coded` for categories."""
        column, name = self._table.column(self._positions[place]), self._table.describe(self._positions[place])
        if self._schema is None:
            return column
        kind = self._schema.types.get(place, PLAIN_NUMBER)
        if isinstance(kind, CategoryType):
            return to_coded(column)
        return to_times(column, name) if isinstance(kind, TimeType) else to_numbers(column, name)

    def levels(self, place: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A column's distinct values, sorted unless they are categories; a row that holds each; and their counts."""
        column = self.column(place)
        values = column.codes if isinstance(column, Coded) else column.values
        is_known = values >= 0 if isinstance(column, Coded) else np.isfinite(values)
        if isinstance(column, Numbers) and column.missing is not None:
            is_known &= ~column.missing
        distinct, firsts, counts = np.unique(values[is_known], return_index=True, return_counts=True)
        if isinstance(column, Coded):
            distinct = np.fromiter(column.levels, object, len(column.levels))[distinct]
        return distinct, np.flatnonzero(is_known)[firsts], counts

    def borrow(self, table: Any, place: int, donors: np.ndarray, source: Any) -> Any:
        """`table` with one column taken from the rows `donors` of `source`."""
        return self.assign(table, place, _cells(source, donors, self._positions[place]))

    def assign(self, table: Any, place: int, values: Any) -> Any:
        """A copy of `table` with other values in one column."""
        position = self._positions[place]
        if isinstance(table, np.ndarray):
            table = table.astype(np.result_type(table, values))
            table[:, position] = values
        elif sparse.issparse(table):
            table, rows = table.copy(), np.flatnonzero(values)
            table.data[table.indices == position] = 0
            cells = rows.astype(table.indices.dtype), np.full(len(rows), position, table.indices.dtype)
            table = table + type(table)((values[rows], cells), table.shape)
        elif nw.dependencies.is_pandas_dataframe(table):
            table = table.copy(deep=False)
            table.isetitem(position, values)
        else:
            frame = nw.from_native(table, eager_only=True)
            if isinstance(values, np.ndarray):
                values = nw.new_series("", values, backend=frame.implementation)
            table = frame.with_columns(values.alias(frame.columns[position])).to_native()
        return table


def outputs(model: Any, table: Any) -> np.ndarray:
    """Predictions (n_rows, 1); or for each class its probability, failing that 1 where it is predicted."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(table)
    predicted = np.reshape(model.predict(table), (-1, 1))
    return (predicted == model.classes_) * 1.0 if hasattr(model, "classes_") else predicted


def unnamed(n_columns: int) -> list[str]:
    return [f"x{place}" for place in range(n_columns)]


def in_memory(X: Any) -> Any:
    """The table in a form whose rows can be picked."""
    if sparse.issparse(X):
        return X.tocsr()
    if nw.dependencies.is_pandas_dataframe(X):
        return X
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        return frame.collect().to_native()
    return X if isinstance(frame, nw.DataFrame) else as_array(X)


def sample(rows: np.ndarray, max_rows: int | None, rng: np.random.Generator) -> np.ndarray:
    if not (allowed := Allowed(int, 1, or_none=True)).admits(max_rows):
        raise ValueError(f"max_rows must be {allowed}, but is {max_rows!r}.")
    return rows if max_rows is None or len(rows) <= max_rows else np.sort(rng.choice(rows, max_rows, replace=False))


def take_rows(X: Any, rows: np.ndarray) -> Any:
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return X[rows]
    if nw.dependencies.is_pandas_dataframe(X):
        return X.iloc[rows]
    return nw.from_native(X, eager_only=True)[rows].to_native()


def _cells(X: Any, rows: np.ndarray, position: int) -> Any:
    if isinstance(X, np.ndarray):
        return X[rows, position]
    if sparse.issparse(X):
        return X[:, [position]].toarray()[rows, 0]
    if nw.dependencies.is_pandas_dataframe(X):
        return X.iloc[:, position].array.take(rows)
    return nw.from_native(X, eager_only=True)[:, position][rows]
