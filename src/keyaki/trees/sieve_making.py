"""Turning an ensemble into a sieve."""

import numpy as np

from keyaki._native.compile import kernel
from keyaki.table.edges import level_edges
from keyaki.table.grid import MOST_BINS, Grid, make_grid
from keyaki.trees.ensemble import BY_SET, MISSING_RIGHT, Ensemble, spell_out
from keyaki.trees.sieve import BUNDLE, STEP, TEST, Sieve

_MOST_LEAVES = 256


def make_sieve(ensemble: Ensemble, n_levels: dict[int, int]) -> Sieve | None:
    """None if a tree has too many leaves, or a column too many thresholds or levels, for a byte."""
    splits = ensemble.splits
    by_set = splits["kind"] == BY_SET
    if (
        np.diff(ensemble.tree_starts).max() >= _MOST_LEAVES
        or (by_set != np.isin(splits["feature"], list(n_levels))).any()
    ):
        return None
    edges, columns, last_left = _bin_thresholds(splits, n_levels)
    if any(len(cuts) >= MOST_BINS for cuts in edges.values()):
        return None
    grid = make_grid(edges)

    threshold_keys = _key(columns, last_left + 1, 255 * (splits["kind"] == MISSING_RIGHT))[~by_set]
    set_columns, goes_right, set_numbers = _distinct_sets(ensemble, splits["threshold"][by_set], columns[by_set], grid)
    is_bin = np.arange(goes_right.shape[1]) < grid.columns["n_edges"][set_columns, None] + 2
    members, changes = np.nonzero(np.diff(goes_right, prepend=False) & is_bin)
    keys, numbers = np.unique(np.append(threshold_keys, _key(set_columns[members], changes, 0)), return_inverse=True)
    tests = np.empty(len(keys), TEST)
    tests["first_right"], tests["missing"] = keys >> 8 & 0xFFFF, keys & 255
    column_starts = np.searchsorted(keys >> 24, np.arange(len(grid.columns) + 1))
    set_starts = np.searchsorted(members, np.arange(len(set_columns) + 1))
    set_tests = numbers[len(threshold_keys) :].astype(np.uint32)

    steps = np.zeros(len(splits), STEP)
    steps["bitmap"][~by_set] = numbers[: len(threshold_keys)]
    steps["bitmap"][by_set] = len(tests) + set_numbers
    trees = _bundle_trees(spell_out(ensemble), steps)
    return Sieve(grid, ensemble.baseline, column_starts, tests, set_starts, set_tests, *trees)


def _key(column: np.ndarray, first_right: np.ndarray, missing: np.ndarray | int) -> np.ndarray:
    return column << 24 | first_right << 8 | missing


def _bin_thresholds(
    splits: np.ndarray, n_levels: dict[int, int]
) -> tuple[dict[int, np.ndarray], np.ndarray, np.ndarray]:
    """The edges of each feature in use, and each split's column among those and its highest bin that goes left."""
    edges, columns, last_left = {}, np.zeros(len(splits), np.int64), np.zeros(len(splits), np.int64)
    order = np.argsort(splits["feature"])
    features, starts = np.unique(splits["feature"][order], return_index=True)
    for column, (feature, group) in enumerate(zip(features.tolist(), np.split(order, starts[1:]), strict=False)):
        thresholds = splits["threshold"][group]
        edges[feature] = (
            level_edges(n_levels[feature]) if feature in n_levels else np.unique(thresholds[thresholds < np.inf])
        )
        columns[group], last_left[group] = column, edges[feature].searchsorted(thresholds) + 1
    return edges, columns, last_left


def _distinct_sets(ensemble: Ensemble, sets: np.ndarray, columns: np.ndarray, grid: Grid) -> tuple[np.ndarray, ...]:
    """Each distinct set's column and whether each of its bins goes right, and which of those each of `sets` is."""
    starts, stops = (ensemble.set_starts[sets.astype(np.int64) + i, None] for i in range(2))
    places = starts + np.arange((grid.columns["n_edges"][columns].max(initial=0) + 1) // 8 + 1)
    spare = 255 * (ensemble.set_bytes[starts] & 1)  # levels past the end of a set go with the missing values
    bits = np.where(places < stops, ensemble.set_bytes.take(places, mode="clip"), spare)
    records = np.hstack([columns[:, None].view(np.uint8), bits])
    _, firsts, numbers = np.unique(records.view(f"V{records.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    return columns[firsts], np.unpackbits(bits[firsts], axis=1, bitorder="little").view(bool), numbers


def _bundle_trees(ensemble: Ensemble, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The sieve's last four fields."""
    n_splits, outputs = np.diff(ensemble.tree_starts), ensemble.tree_outputs
    counts = np.bincount(outputs)
    n_bundles, padding = -(-counts // BUNDLE), -counts % BUNDLE
    seats = np.empty(len(outputs), np.int64)  # each output's trees keep their order and start a new bundle
    seats[np.argsort(outputs, kind="stable")] = np.arange(len(outputs)) + np.repeat(
        np.cumsum(padding) - padding, counts
    )

    n_codes = 2 ** int(n_splits.max()).bit_length()
    values = np.zeros((n_bundles.sum(), ensemble.leaf_values.shape[1], BUNDLE, n_codes))
    depths = np.zeros(len(steps), np.int64)
    _number_leaves(ensemble, seats, steps, depths, values)
    # Level by level, so that a step seldom waits for the one before it.
    seat_of_step = np.repeat(seats, n_splits)
    order = np.argsort(_MOST_LEAVES * seat_of_step + depths)
    tree_starts = np.searchsorted(seat_of_step[order], np.arange(len(values) * BUNDLE + 1))
    return tree_starts, steps.take(order), np.repeat(np.arange(len(counts)), n_bundles), values


@kernel
def _number_leaves(
    ensemble: Ensemble, seats: np.ndarray, steps: np.ndarray, depths: np.ndarray, values: np.ndarray
) -> None:
    """Fill in each step's leaves and depth, and each leaf's values."""
    for tree, seat in enumerate(seats):
        start, stop = ensemble.tree_starts[tree], ensemble.tree_starts[tree + 1]
        splits, own, own_depths = ensemble.splits[start:stop], steps[start:stop], depths[start:stop]
        for number in range(len(own) - 1, -1, -1):  # first as if each subtree began at leaf 0
            left, right = splits[number].left, splits[number].right
            own[number].middle = 1 if left < 0 else own[left].high
            own[number].high = own[number].middle + (1 if right < 0 else own[right].high)
        for part in range(values.shape[1]):  # in case the tree is a lone leaf
            values[seat // BUNDLE, part, seat % BUNDLE, 0] = ensemble.leaf_values[start + tree, part]
        for number, step in enumerate(own):
            step.middle += step.low
            step.high += step.low
            for child, first in (splits[number].left, step.low), (splits[number].right, step.middle):
                if child >= 0:
                    own[child].low, own_depths[child] = first, own_depths[number] + 1
                    continue
                for part in range(values.shape[1]):
                    value = ensemble.leaf_values[start + tree + ~child, part]
                    values[seat // BUNDLE, part, seat % BUNDLE, first ^ (first >> 1)] = value
