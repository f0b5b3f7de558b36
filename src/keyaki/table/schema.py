"""The schema: what each training column held, and how later tables become the same features."""

import contextlib
import datetime as dt
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from keyaki._messages import listing, suggestion
from keyaki._shards import is_sharded
from keyaki.table.columns import (
    EXACT_INTEGERS,
    Coded,
    Column,
    Numbers,
    Times,
    is_number,
    parse_number,
    to_coded,
    to_numbers,
    to_times,
)
from keyaki.table.features import DenseFeatures, Features, as_floats
from keyaki.table.frames import Table
from keyaki.table.pooling import pool_columns, sample_of_distinct

Level = str | int | float


@dataclass(frozen=True)
class NumberType:
    """The feature is the number less `origin`, which is 0 unless float64 would merge its neighbours."""

    origin: int = 0

    def encode(self, column: Column, name: str) -> np.ndarray:
        values, missing = to_numbers(column, name)
        if self.origin and values.dtype.kind in "iu":
            values = values.astype(np.uint64 if values.dtype.kind == "u" else np.int64)
            # Subtracted in two halves, neither of which can overflow.
            high = (values >> 32).astype(np.int64) - (self.origin >> 32)
            values = high * 2.0**32 + ((values & 0xFFFFFFFF).astype(np.int64) - (self.origin & 0xFFFFFFFF))
        elif self.origin:
            values = values.astype(np.float64) - self.origin
        return as_floats(values) if missing is None else np.where(missing, np.nan, as_floats(values))


@dataclass(frozen=True)
class TimeType:
    """The feature is seconds since `origin`, itself in epoch seconds and 0 unless nanoseconds matter."""

    origin: int = 0
    zoned: bool = False

    def encode(self, column: Column, name: str) -> np.ndarray:
        values, zoned = to_times(column, name)
        if zoned != self.zoned and not np.isnat(values).all():
            raise ValueError(
                f"{name} had {'a' if self.zoned else 'no'} time zone in training, but has "
                f"{'one' if zoned else 'none'} now. Give its times in the same form."
            )
        second = np.timedelta64(1, "s")
        whole = values.astype("M8[s]")
        return (whole - np.datetime64(self.origin, "s")) / second + (values - whole) / second


@dataclass(frozen=True)
class CategoryType:
    """The feature is the value's place in `levels`, which are all text or all numbers, sorted.

    A value that training did not see counts as missing.
    """

    levels: list[Level]

    @cached_property
    def is_text(self) -> bool:
        return any(isinstance(level, str) for level in self.levels[:1])

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {level: place for place, level in enumerate(self.levels)}

    def encode(self, column: Column, name: str) -> np.ndarray:
        column = to_coded(column)
        levels, places = self.__dict__.get("_latest", (None, None))
        if levels is not column.levels:
            places = self._match(column.levels)
            if column.declared:  # the next batch is likely to come with the very same list
                self.__dict__["_latest"] = column.levels, places
        return places.take(column.codes)

    def _match(self, levels: Iterable[Any]) -> np.ndarray:
        """The place of each level, then that of a missing value."""
        if not set(map(type, levels)) <= ({str} if self.is_text else {int, float}):
            levels = map(_as_text if self.is_text else _as_number, levels)
        places = [*map(self._places.get, levels, repeat(np.nan)), np.nan]
        return np.array(places, np.float32 if len(self.levels) <= 2**24 else np.float64)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle must not carry the levels of tables that were only predicted."""
        return {"levels": self.levels}


ColumnType = NumberType | TimeType | CategoryType
PLAIN_NUMBER = NumberType()


def _as_text(level: Any) -> str:
    if isinstance(level, float | np.floating) and float(level).is_integer():
        return str(int(level))  # a missing value turns a column's 7 into 7.0
    if isinstance(level, dt.datetime) and level.tzinfo is None and level.time() == dt.time():
        return str(level.date())
    return str(level)


def _as_number(level: Any) -> int | float | None:
    try:
        return parse_number(level)
    except (TypeError, ValueError):
        return None


@dataclass(frozen=True)
class Schema:
    n_columns: int
    names: list[str] | None
    types: dict[int, ColumnType]  # by position, for every column that is not a plain number
    conventions: dict[str, str] = field(default_factory=dict)  # how the training file wrote numbers and dates

    def encode(self, table: Table, owner: str) -> Features:
        """The features of a table with this schema's columns. `owner` names the estimator in errors."""
        positions = self.find_columns(table, owner)
        if table.matrix is not None and not self.types:
            return _matrix_features(table.matrix)
        return self._encode_columns(table, {position: table.column(position) for position in positions})

    def _encode_columns(self, table: Table, columns: dict[int, Column]) -> DenseFeatures:
        encoded = [
            self.types.get(place, PLAIN_NUMBER).encode(column, table.describe(position))
            for place, (position, column) in enumerate(columns.items())
        ]
        return DenseFeatures(encoded, table.n_rows)

    def find_columns(self, table: Table, owner: str) -> range | list[int]:
        if self.names is None or table.names is None:
            if table.n_columns != self.n_columns:
                raise ValueError(
                    f"X has {table.n_columns} features, but {owner} is expecting {self.n_columns} features as input."
                )
            return range(self.n_columns)
        positions = {name: position for position, name in enumerate(table.names)}
        if absent := [name for name in self.names if name not in positions]:
            spare = set(positions) - set(self.names)
            raise ValueError(
                f"The table lacks {listing(absent)}, which the model was trained on.{suggestion(absent[0], spare)} "
                "Add or rename the column; it may be empty."
            )
        if len(positions) < table.n_columns:
            wanted = set(self.names)
            _check_distinct([name for name in table.names if name in wanted])
        return [positions[name] for name in self.names]


def _matrix_features(matrix: Any) -> Features:
    return DenseFeatures(as_floats(matrix).T, len(matrix)) if isinstance(matrix, np.ndarray) else matrix


def _check_distinct(names: list[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"More than one column is named {listing(repeated)}. Give each its own name.")


def learn_schema(table: Table, categorical: Any = None) -> tuple[Schema, Features]:
    """The schema of a training table, and its features. `categorical` marks further columns as categories."""
    shape = (table.n_rows, table.n_columns)
    if 0 in shape:
        lacking = "feature" if table.n_rows else "sample"
        raise ValueError(f"The table is empty: it has 0 {lacking}(s) (shape={shape}) while a minimum of 1 is required.")
    _check_distinct(table.names or [])
    marked, matrix = _marked_positions(table, categorical), table.matrix
    if matrix is not None and not isinstance(matrix, np.ndarray):
        if marked:
            raise ValueError("A sparse matrix cannot have categorical_features. Give those columns in a data frame.")
    elif matrix is None or marked or is_sharded() or _origin(matrix):
        columns = {position: table.column(position) for position in range(table.n_columns)}
        typical = pool_columns(columns, marked) if is_sharded() else columns
        types = {j: _learn_type(column, j in marked, table.describe(j)) for j, column in typical.items()}
        schema = Schema(table.n_columns, table.names, {j: kind for j, kind in types.items() if kind != PLAIN_NUMBER})
        return schema, schema._encode_columns(table, columns)
    return Schema(table.n_columns, None, {}), _matrix_features(matrix)


def _marked_positions(table: Table, categorical: Any) -> set[int]:
    marks = [] if categorical is None else np.atleast_1d(np.asarray(categorical, object)).tolist()
    if marks and all(isinstance(mark, bool | np.bool_) for mark in marks):
        if len(marks) != table.n_columns:
            raise ValueError(f"categorical_features has {len(marks)} flags for {table.n_columns} columns.")
        return set(np.flatnonzero(marks).tolist())
    names, positions = table.names or [], set()
    for mark in marks:
        if isinstance(mark, int | np.integer) and 0 <= mark < table.n_columns:
            positions.add(int(mark))
        elif mark in names:
            positions.add(names.index(mark))
        else:
            raise ValueError(
                f"categorical_features has {mark!r}, which is not a column.{suggestion(str(mark), names)} "
                f"Give names, or positions from 0 to {table.n_columns - 1}."
            )
    return positions


def _origin(values: np.ndarray) -> int:
    """A central value if these are integers too large for float64, else 0."""
    if values.dtype.kind not in "iu" or values.itemsize < 8 or not values.size:
        return 0
    if max(int(values.max()), -int(values.min())) <= EXACT_INTEGERS:
        return 0
    return int(np.quantile(sample_of_distinct(values.ravel()), 0.5, method="lower")) or 1


def _learn_type(column: Column, marked: bool, name: str) -> ColumnType:
    if marked or (isinstance(column, Coded) and column.declared):
        return _category_type(to_coded(column))
    if isinstance(column, Coded):
        column = _interpret_objects(column, name)
    if isinstance(column, Numbers):
        return NumberType(_origin(column.values if column.missing is None else column.values[~column.missing]))
    if isinstance(column, Times):
        known = column.values[~np.isnat(column.values)]
        has_nanoseconds = np.datetime_data(known.dtype)[0] == "ns" and (known.view(np.int64) % 1000).any()
        return TimeType(_origin(known.view(np.int64)) // 10**9 if has_nanoseconds else 0, column.zoned)
    return _category_type(column)


def _interpret_objects(column: Coded, name: str) -> Column:
    """Numbers and dates for what they are, even when a column holds them as objects."""
    numeric = np.array([not isinstance(level, str) and is_number(level) for level in column.levels], bool)
    if numeric.all() or has_stray_words(numeric.sum(), (~numeric).sum()):
        try:
            return to_numbers(column, name)
        except ValueError as error:
            raise ValueError(f"{error} If the numbers are codes, list the column in categorical_features.") from None
    with contextlib.suppress(ValueError):
        return to_times(column, name)
    return column


def has_stray_words(n_distinct_numbers: int, n_distinct_words: int) -> bool:
    """Whether a mixed column looks like measurements with a slip, rather than like codes."""
    return 0 < n_distinct_words <= 3 and n_distinct_numbers >= 10 * n_distinct_words


def _category_type(column: Coded) -> CategoryType:
    # Only the levels in use, so that the schema depends on the values and not on how they were stored.
    levels = column.levels_in_use()
    if not (kinds := set(map(type, levels))) <= {str} and not kinds <= {int, float}:
        levels = list(map(parse_number if all(map(is_number, levels)) else _as_text, levels))
    return CategoryType(sorted(dict.fromkeys(levels)))
