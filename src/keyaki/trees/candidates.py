"""Which columns a leaf may split on: those drawn for it, among those that its tree and its path allow.

Interaction constraints list groups of columns, and all the columns on a path must lie in one of them.
A set of groups is a row of bits.
"""

import math
from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner
from keyaki._native.draws import mix
from keyaki._native.memory import aligned_zeros


class Candidates(NamedTuple):
    tree_share: float
    leaf_share: float
    column_groups: np.ndarray  # (n_columns, n_bytes) uint8: the groups that hold each column; no bytes if all is free
    leaf_groups: np.ndarray  # (max_leaves, n_bytes) uint8: those that hold the whole path to each leaf
    left_out: np.ndarray  # (n_columns,) bool: not drawn for this tree
    skipped: np.ndarray  # (n_columns,) bool: not drawn for this leaf
    pool: np.ndarray  # (n_columns,) int64 scratch


def new_candidates(tree_share: float, leaf_share: float, column_groups: np.ndarray, max_leaves: int) -> Candidates:
    n_columns, n_bytes = column_groups.shape
    scratch = (aligned_zeros(n_columns, dtype) for dtype in (bool, bool, np.int64))
    return Candidates(tree_share, leaf_share, column_groups, aligned_zeros((max_leaves, n_bytes), np.uint8), *scratch)


@inner
def _draw(seed: int, share: float, pool: np.ndarray, skipped: np.ndarray) -> None:
    """Skip all but a random share of the columns in `pool` (Floyd's algorithm)."""
    skipped[:] = True
    for last in range(len(pool) - math.ceil(share * len(pool)), len(pool)):
        column = pool[mix(seed, last) % (last + 1)]
        skipped[column if skipped[column] else pool[last]] = False


@inner
def draw_for_tree(seed: int, candidates: Candidates) -> None:
    candidates.leaf_groups[0, :] = 255
    if candidates.tree_share < 1:
        for column in range(len(candidates.pool)):
            candidates.pool[column] = column
        _draw(seed, candidates.tree_share, candidates.pool, candidates.left_out)


@inner
def _draw_for_leaf(seed: int, leaf: int, candidates: Candidates) -> None:
    n_allowed, n_bytes = 0, candidates.column_groups.shape[1]
    for column in range(len(candidates.pool)):
        shares_a_group = n_bytes == 0
        for byte in range(n_bytes):
            shares_a_group |= candidates.column_groups[column, byte] & candidates.leaf_groups[leaf, byte] != 0
        candidates.pool[n_allowed] = column
        n_allowed += shares_a_group & (not candidates.left_out[column])
    _draw(seed, candidates.leaf_share, candidates.pool[:n_allowed], candidates.skipped)


@inlined
def draw_for_leaf(seed: int, leaf: int, candidates: Candidates) -> None:
    """Set `candidates.skipped`."""
    if min(candidates.tree_share, candidates.leaf_share) < 1 or candidates.column_groups.shape[1]:
        _draw_for_leaf(seed, leaf, candidates)


@inlined
def narrow(column: int, leaf: int, new_leaf: int, candidates: Candidates) -> None:
    """Note that `leaf` was split on `column`."""
    groups = candidates.leaf_groups
    for byte in range(groups.shape[1]):
        groups[leaf, byte] = groups[new_leaf, byte] = groups[leaf, byte] & candidates.column_groups[column, byte]
