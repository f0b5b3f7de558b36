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


def number_copies(table: Table, profiles: list[Profile], target: Target) -> np.ndarray:
    """A number from 0 for each row, which it shares with its copies only."""
    n_rows, outcome = table.n_rows, target.values.astype(np.float64)
    columns = [profile.values for profile in profiles] or _digests(table.matrix)
    patterns = number_patterns(columns, n_rows)
    if patterns.max() + 1 == n_rows:
        return np.arange(n_rows)
    twins = number_patterns([patterns.astype(np.float64), outcome], n_rows)
    _, firsts, sizes = np.unique(twins, return_index=True, return_counts=True)
    repeated = np.flatnonzero(sizes > 1)
    rows, sizes = firsts[repeated], sizes[repeated]
    n_alike = np.bincount(patterns)[patterns[rows]]  # in all but the target

    # Twins to expect of independent columns. A value counts as common only if other rows have it too, except in
    # the most telling column, whose value may well settle the rest.
    counts = np.array([count_equals(values, rows) for values in columns])
    shares = (counts - sizes) / np.maximum(n_rows - sizes, 1)
    shares[counts.argmin(axis=0), np.arange(len(rows))] = counts.min(axis=0) - 1
    # Equal features with different targets are no copies, so then only the target is left to chance.
    expected = np.where(n_alike > sizes, n_alike - 1, shares.prod(axis=0))
    n_same_target = count_equals(outcome, rows)
    is_discrete = target.n_classes or len(np.unique(outcome)) <= patterns.max() + 1 <= n_rows // 10
    expected *= (n_same_target - (1 if is_discrete else sizes)) / (n_rows - 1)

    is_copied = np.zeros(len(firsts), bool)
    is_copied[repeated] = expected < np.minimum(_SHARE_BY_CHANCE * (sizes - 1), 1)
    return np.unique(np.where(is_copied[twins], firsts[twins], np.arange(n_rows)), return_inverse=True)[1]


def _digests(matrix: sparse.csr_array) -> list[np.ndarray]:
    """Two columns that are equal where the rows are, to stand for the many of a sparse matrix."""
    return list((matrix @ np.random.default_rng(0).random((matrix.shape[1], 2))).T)


def number_groups(values: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """A number from 0 for each row's group. Groups that share a copy are one, and a row without a group is alone."""
    groups, n_rows = np.unique(values, return_inverse=True, equal_nan=False)[1], len(values)
    links = sparse.coo_array((np.ones(n_rows), (groups, n_rows + copies)), (2 * n_rows, 2 * n_rows))
    return np.unique(connected_components(links, directed=False)[1][groups], return_inverse=True)[1]
