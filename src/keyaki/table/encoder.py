"""The fitted table layer of an estimator: a schema, then derived columns."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from keyaki.store.checks import array_part, require
from keyaki.store.container import Parts
from keyaki.table.derived import (
    CALENDAR_PARTS,
    OPERATORS,
    Arithmetic,
    CalendarPart,
    CombinationStatistic,
    Derived,
    LevelStatistic,
    extend,
)
from keyaki.table.features import Features
from keyaki.table.frames import as_table
from keyaki.table.schema import CategoryType, NumberType, Schema, TimeType

# These names, and the classes' field names, are part of the file format.
_STORED: dict[str, Any] = {
    "number": NumberType,
    "time": TimeType,
    "category": CategoryType,
    "calendar": CalendarPart,
    "statistic": LevelStatistic,
    "combination": CombinationStatistic,
    "arithmetic": Arithmetic,
}


@dataclass(frozen=True)
class Encoder:
    schema: Schema
    derived: list[Derived]

    def encode(self, X: Any, owner: str) -> Features:
        """The features of any table that has the training columns. `owner` names the estimator in errors."""
        return extend(self.schema.encode(as_table(X), owner), self.derived)

    @cached_property
    def n_levels(self) -> dict[int, int]:
        """For each feature that holds categories."""
        return {j: len(kind.levels) for j, kind in self.schema.types.items() if isinstance(kind, CategoryType)}

    @property
    def n_features(self) -> int:
        return self.schema.n_columns + len(self.derived)

    @property
    def feature_sources(self) -> list[tuple[int, ...]]:
        """The user's columns that each feature comes from. Only boosting derives features from several."""
        return [(j,) for j in range(self.schema.n_columns)] + [column.sources for column in self.derived]

    @property
    def sources(self) -> np.ndarray:
        """The first of each feature's `feature_sources`."""
        derived = np.array([column.sources[0] for column in self.derived], int)
        return np.append(np.arange(self.schema.n_columns), derived)

    def share_out(self, amounts: np.ndarray) -> np.ndarray:
        """Amounts for features, along the last axis, as amounts for the user's columns. Sources get equal shares."""
        shared = amounts[..., : self.schema.n_columns].astype(np.float64)
        for feature, column in enumerate(self.derived, self.schema.n_columns):
            for source in column.sources:
                shared[..., source] += amounts[..., feature] / len(column.sources)
        return shared

    def to_parts(self) -> Parts:
        return {
            "n_columns": self.schema.n_columns,
            "names": self.schema.names,
            "types": {position: _to_parts(kind) for position, kind in self.schema.types.items()},
            "conventions": self.schema.conventions,
            "derived": [_to_parts(column) for column in self.derived],
        }

    @classmethod
    def from_parts(cls, parts: Parts) -> Self:
        types = {position: _from_parts(kind) for position, kind in parts["types"].items()}
        schema = Schema(parts["n_columns"], parts["names"], types, parts.get("conventions", {}))
        encoder = cls(schema, [_from_parts(column) for column in parts["derived"]])
        _check_schema(schema)
        for column in encoder.derived:
            _check_derived(column, schema)
        return encoder


def _to_parts(item: Any) -> Parts:
    kind = next(name for name, stored in _STORED.items() if isinstance(item, stored))
    return {"kind": kind} | {field.name: getattr(item, field.name) for field in fields(item)}


def _from_parts(parts: Parts) -> Any:
    return _STORED[parts["kind"]](**{name: value for name, value in parts.items() if name != "kind"})


def _check_schema(schema: Schema) -> None:
    require(type(schema.n_columns) is int and schema.n_columns > 0)
    if schema.names is not None:
        require(len(set(schema.names)) == len(schema.names) == schema.n_columns)
        require({type(name) for name in schema.names} == {str})
    require(all(type(text) is str for pair in schema.conventions.items() for text in pair))
    for position, kind in schema.types.items():
        require(type(position) is int and 0 <= position < schema.n_columns)
        if isinstance(kind, CategoryType):
            require({type(level) for level in kind.levels} <= ({str} if kind.is_text else {int, float}))
        else:
            require(isinstance(kind, NumberType | TimeType) and type(kind.origin) is int)
            require(type(getattr(kind, "zoned", False)) is bool)
            require(abs(kind.origin) < (2**64 if isinstance(kind, NumberType) else 2**40))


def _check_derived(column: Derived, schema: Schema) -> None:
    require(all(type(source) is int and 0 <= source < schema.n_columns for source in column.sources))
    kinds: list[Any] = [schema.types.get(source) for source in column.sources]
    if isinstance(column, CalendarPart):
        require(isinstance(kinds[0], TimeType) and column.origin == kinds[0].origin and column.part in CALENDAR_PARTS)
    elif isinstance(column, LevelStatistic):
        array_part(column.effects, np.float64, len(kinds[0].levels) + 1)
    elif isinstance(column, CombinationStatistic):
        require(len(kinds) > 0 and column.bases == tuple(len(kind.levels) + 1 for kind in kinds))
        require(len(array_part(column.keys, np.int64, None)) > 0 and (np.diff(column.keys) > 0).all())
        array_part(column.values, np.float64, len(column.keys))
    else:
        require(len(kinds) == 2 and column.operator in OPERATORS and type(column.factor) is float)
