"""A training table as ranks, for trees that may cut between any two values.

A missing value has rank 0, and a column's distinct values have ranks 1, 2, 3... A category's is its level + 1.
"""

from typing import Any, NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner, kernel
from keyaki._native.scalar import widen
from keyaki._native.team import for_each, thread_count
from keyaki.table.features import DenseFeatures, Features, gather

RANKED_COLUMN = np.dtype(
    [
        ("first_value", np.int64),  # the value of rank r is `values[first_value + r]`
        ("n_levels", np.int32),  # 0 for numbers
        ("zero_rank", np.int32),  # for a sparse table
        ("has_missing", np.bool_),
    ],
    align=True,
)
_MOST_ROWS_TO_READ_BY_ROW = 2048


class Ranks(NamedTuple):
    """A dense table has empty sparse arrays, and a sparse one empty dense arrays."""

    columns: np.ndarray  # (n_features,) RANKED_COLUMN
    values: np.ndarray  # float64
    by_column: np.ndarray  # (n_features, n_rows) int32, for large nodes
    by_row: np.ndarray  # (n_rows, n_features) int32, for small ones, whose rows then stay in the cache
    column_starts: np.ndarray  # (n_features + 1,) int64: where each column's entries start in...
    entry_rows: np.ndarray  # ...int32, their rows in order, and...
    entry_ranks: np.ndarray  # ...int32, their ranks


def rank_table(features: Features, n_levels: dict[int, int], weight: np.ndarray, n_jobs: int | None) -> Ranks:
    """Rows of weight zero are not ranked, so that they have no say in where cuts fall."""
    columns = np.zeros(features.shape[1], RANKED_COLUMN)
    columns["n_levels"][list(n_levels)] = list(n_levels.values())
    if isinstance(features, DenseFeatures):
        return _rank_dense(features, np.flatnonzero(weight == 0), columns, n_jobs)
    return _rank_sparse(features, weight > 0, columns)


@kernel
def _make_sort_keys(bits: np.ndarray, row_mask: int, out: np.ndarray) -> None:
    """Integers in the order of the floats with these bits, with the row's number in place of the lowest."""
    for row in range(len(bits)):
        out[row] = (bits[row] ^ (bits[row] >> 63 & 2**63 - 1)) & ~row_mask | row


def _sort_with_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values in order, with NaN at either end, and their rows. Several times quicker than `argsort`."""
    rows, row_mask = np.empty(len(values), np.int64), 2 ** len(values).bit_length() - 1
    _make_sort_keys(values.view(np.int64), row_mask, rows)
    rows.sort()
    rows &= row_mask
    ordered = values.take(rows)
    if (ordered[1:] < ordered[:-1]).any():  # some differ only in their lowest bits
        order = ordered.argsort(kind="stable")  # which is quick on what is nearly sorted
        return ordered[order], rows[order]
    return ordered, rows


@kernel
def _rank_sorted(ordered: np.ndarray, rows: np.ndarray, distinct: np.ndarray, out: np.ndarray) -> int:
    """Write each row's rank to `out`, and each rank's value to `distinct`. Returns the highest rank."""
    rank, last, distinct[0] = 0, np.nan, np.nan
    for place, value in enumerate(ordered):
        is_present = value == value
        distinct[rank + 1] = value
        rank, last = rank + (is_present & (value != last)), value
        out[np.uint64(rows[place])] = rank * is_present
    return rank


def _rank_dense(features: DenseFeatures, unused: np.ndarray, columns: np.ndarray, n_jobs: int | None) -> Ranks:
    n_rows, n_features = features.shape
    by_column, rows = np.empty((n_features, n_rows), np.int32), np.arange(n_rows)
    distinct = [np.empty(0)] * n_features

    def rank_column(feature: int) -> None:
        values = gather(features, np.array([feature]), rows)[0]
        values[unused] = np.nan
        columns["has_missing"][feature] = np.count_nonzero(np.isnan(values)) > len(unused)
        if columns["n_levels"][feature]:
            by_column[feature] = np.nan_to_num(values + 1)
        else:
            found = np.empty(n_rows + 1)
            distinct[feature] = found[: _rank_sorted(*_sort_with_rows(values), found, by_column[feature]) + 1].copy()

    for_each(range(n_features), rank_column, thread_count(n_jobs, n_rows / 5000))
    columns["first_value"][1:] = np.cumsum(list(map(len, distinct[:-1])))
    no_entries = np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.int32)
    return Ranks(columns, np.concatenate(distinct), by_column, by_column.T.copy(), *no_entries)


def _rank_sparse(features: Any, is_used: np.ndarray, columns: np.ndarray) -> Ranks:
    """All columns in one sort. Each gets an extra entry, a zero, to find the rank of the zeros that are left out."""
    by_column, n_features = features.tocsc(), features.shape[1]
    owners = np.append(np.repeat(np.arange(n_features), np.diff(by_column.indptr)), np.arange(n_features))
    values = np.append(by_column.data.astype(np.float64), np.zeros(n_features))
    counts = np.append(is_used[by_column.indices], np.ones(n_features, bool))
    present = np.flatnonzero(counts & ~np.isnan(values))
    columns["has_missing"][owners[counts & np.isnan(values)]] = True
    numbers, places = np.unique(values[present], return_inverse=True)
    pairs, places = np.unique(owners[present] * len(numbers) + places, return_inverse=True)
    columns["first_value"] = np.searchsorted(pairs, np.arange(n_features) * len(numbers)) - 1
    ranks = np.zeros(len(values), np.int32)
    ranks[present] = places - columns["first_value"][owners[present]]
    columns["zero_rank"], no_table = ranks[-n_features:], np.empty((0, 0), np.int32)
    entries = by_column.indptr.astype(np.int64), by_column.indices.astype(np.int32), ranks[:-n_features]
    return Ranks(columns, numbers[pairs % len(numbers)], no_table, no_table, *entries)


@inlined
def first_at_least(ordered: np.ndarray, start: int, wanted: int) -> int:
    """`np.searchsorted(ordered, wanted)`, known to be `start` or more."""
    low, high = start, len(ordered)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < wanted else (low, middle)
    return low


@inner
def _read_sparse(
    entry_rows: np.ndarray, entry_ranks: np.ndarray, zero_rank: int, rows: np.ndarray, out: np.ndarray
) -> None:
    """Both lists of rows are in order. Each skips ahead to the other, by a search when that is far longer."""
    out[: len(rows)] = zero_rank
    i, entry = widen(0), widen(0)
    while i < len(rows) and entry < len(entry_rows):
        row, entry_row = rows[i], entry_rows[entry]
        out[i] = entry_ranks[entry] if row == entry_row else out[i]
        if row < entry_row and len(rows) > 16 * len(entry_rows):
            i = first_at_least(rows, i, entry_row)
        elif entry_row < row and len(entry_rows) > 16 * len(rows):
            entry = first_at_least(entry_rows, entry, row)
        else:
            i, entry = i + (row <= entry_row), entry + (entry_row <= row)


@inlined
def read_ranks(ranks: Ranks, feature: int, rows: np.ndarray, out: np.ndarray) -> None:
    """Write a feature's ranks for `rows`, uint32 and in order, to the start of `out`."""
    if len(ranks.column_starts):
        entries = slice(ranks.column_starts[feature], ranks.column_starts[feature + 1])
        _read_sparse(ranks.entry_rows[entries], ranks.entry_ranks[entries], ranks.columns[feature].zero_rank, rows, out)
    else:
        column = ranks.by_row[:, feature] if len(rows) <= _MOST_ROWS_TO_READ_BY_ROW else ranks.by_column[feature]
        for i in range(len(rows)):
            out[i] = column[rows[i]]
