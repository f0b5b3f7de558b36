"""Telling copied rows from rows that are equal by chance.

A copy on the far side of a split flatters any model that can memorise. But in a table of a few coarse columns, new
rows will repeat old ones too, and keeping equal rows together would test only on combinations never seen.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from keyaki.selection.profiles import Profile, count_equals, number_patterns
from keyaki.table.frames import Table
from keyaki.table.target import Target

_SHARE_BY_CHANCE = 0.25  # of a row's twins, if chance is to explain them. One expected twin is always enough.
_SHARE_OF_A_COARSE_TABLE = 0.8  # of rows, whose features would be repeated anyway
_ROWS_PER_DISCRETE_VALUE = 20
_MOST_LEVELS = 30


def number_copies(table: Table, profiles: list[Profile], target: Target) -> np.ndarray:
    """A number from 0 for each row, which it shares with its copies only."""
    n_rows, outcome = table.n_rows, target.values.astype(np.float64)
    profiles = profiles or _digests(table.matrix)
    patterns = number_patterns((profile.values for profile in profiles), n_rows)
    if patterns.max() + 1 == n_rows:
        return np.arange(n_rows)
    twins = number_patterns([patterns.astype(np.float64), outcome], n_rows)
    _, firsts, sizes = np.unique(twins, return_index=True, return_counts=True)
    repeated = np.flatnonzero(sizes > 1)
    rows, sizes = firsts[repeated], sizes[repeated]
    n_alike = np.bincount(patterns)[patterns[rows]]  # in all but the target

    # Equal features with different targets are no copies, so then only the target is left to chance.
    expected = np.where(n_alike > sizes, n_alike - 1, _twins_by_chance(profiles, rows, sizes))
    is_discrete = target.n_classes or len(np.unique(outcome)) * _ROWS_PER_DISCRETE_VALUE <= n_rows
    if is_discrete and sizes[expected >= 1].sum() >= _SHARE_OF_A_COARSE_TABLE * n_rows:
        return np.arange(n_rows)
    expected *= (count_equals(outcome, rows) - (1 if is_discrete else sizes)) / (n_rows - 1)

    is_copied = np.zeros(len(firsts), bool)
    is_copied[repeated] = expected < np.minimum(_SHARE_BY_CHANCE * (sizes - 1), 1)
    return np.unique(np.where(is_copied[twins], firsts[twins], np.arange(n_rows)), return_inverse=True)[1]


def _twins_by_chance(profiles: list[Profile], rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """How many others would equal each of `rows` if the columns were independent. `sizes` do, itself included."""
    n_rows, counts = len(profiles[0].values), np.array([count_equals(each.values, rows) for each in profiles])
    # A value counts as common only if other rows have it too...
    shares = (counts - sizes) / np.maximum(n_rows - sizes, 1)
    # ...except in the most telling column, if it is one of levels, as a level may well settle the rest of its row.
    has_levels = [each.is_category or len(np.unique(each.values)) <= _MOST_LEVELS for each in profiles]
    telling, least = counts.argmin(axis=0), counts.min(axis=0)
    shares[telling, np.arange(len(rows))] = least - np.where(np.take(has_levels, telling), 1, sizes)
    return shares.prod(axis=0)


def _digests(matrix: sparse.csr_array) -> list[Profile]:
    """Two columns that are equal where the rows are, to stand for the many of a sparse matrix."""
    return [Profile("", values) for values in (matrix @ np.random.default_rng(0).random((matrix.shape[1], 2))).T]


def number_groups(values: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """A number from 0 for each row's group. Groups that share a copy are one, and a row without a group is alone."""
    groups, n_rows = np.unique(values, return_inverse=True, equal_nan=False)[1], len(values)
    links = sparse.coo_array((np.ones(n_rows), (groups, n_rows + copies)), (2 * n_rows, 2 * n_rows))
    return np.unique(connected_components(links, directed=False)[1][groups], return_inverse=True)[1]
