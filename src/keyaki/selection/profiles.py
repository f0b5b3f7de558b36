"""Each column as plain floats, which is how the checks on a table see it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from keyaki.table.frames import Table
from keyaki.table.schema import PLAIN_NUMBER, CategoryType, ColumnType, NumberType, TimeType, learn_schema

_MOST_SPARSE_COLUMNS, _MOST_SPARSE_CELLS = 1000, 2 * 10**7
_ROWS_TO_ORDER = 500


class Profile(NamedTuple):
    name: str
    values: np.ndarray  # NaN is missing, and a category is its level's number
    kind: ColumnType = PLAIN_NUMBER

    @property
    def is_category(self) -> bool:
        return isinstance(self.kind, CategoryType)

    @property
    def is_time(self) -> bool:
        return isinstance(self.kind, TimeType)

    @property
    def is_whole(self) -> bool:
        """Whether it holds only whole numbers, gaps aside."""
        return isinstance(self.kind, NumberType) and not any(
            (np.floor(part) < part).any() for part in (self.values[:100], self.values)
        )

    def take(self, rows: np.ndarray) -> "Profile":
        return self._replace(values=self.values[rows])


def profile_columns(table: Table, names: list[str]) -> list[Profile]:
    """None for a sparse matrix that is too large to spell out."""
    if sparse.issparse(table.matrix):
        if table.n_columns > _MOST_SPARSE_COLUMNS or table.n_rows * table.n_columns > _MOST_SPARSE_CELLS:
            return []
        return list(map(Profile, names, table.matrix.T.toarray()))
    schema, features = learn_schema(table)
    return [Profile(name, features.columns[j], schema.types.get(j, PLAIN_NUMBER)) for j, name in enumerate(names)]


def names_by_content(profiles: list[Profile]) -> list[str]:
    """In an order that neither the table's own order, nor its names and units, decide."""

    def key(profile: Profile) -> tuple[list[int], str]:
        values = profile.values[:: len(profile.values) // _ROWS_TO_ORDER + 1]
        return np.unique(values, return_inverse=True)[1].tolist(), profile.name

    return [profile.name for profile in sorted(profiles, key=key)]


def number_patterns(columns: Iterable[np.ndarray], n_rows: int) -> np.ndarray:
    """A number from 0 for each row, shared by those that agree in all `columns`. It goes by a 64-bit hash."""
    hashes = np.zeros(n_rows, np.uint64)
    for values in columns:
        hashes ^= np.where(np.isnan(values), np.nan, values + np.float64(0)).view(np.uint64)  # one NaN and one zero
        for _ in range(2):
            hashes ^= hashes >> np.uint64(32)
            hashes *= np.uint64(0x9E3779B97F4A7C15)
    return np.unique(hashes, return_inverse=True)[1]


def count_equals(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """How often the value of each of `rows` occurs in the column. Missing values are equal."""
    ordered = np.sort(values)
    return np.searchsorted(ordered, values[rows], "right") - np.searchsorted(ordered, values[rows], "left")
