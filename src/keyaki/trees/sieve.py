"""Predicting a block of rows at once, with byte-wide vectors and no branches.

Columns are binned by the thresholds that the model uses. A byte for each row says which place in the tree
it has reached. All start at place 0; split s, which sits at some place, moves the rows there that go right to
place s + 1. After the last split, a row's place identifies its leaf.
"""

from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, kernel
from keyaki._native.vector import Vector, full, load, store, where
from keyaki.table.edges import level_edges
from keyaki.table.grid import BLOCK, MOST_BINS, Grid, make_grid
from keyaki.trees.ensemble import BY_SET, MISSING_RIGHT, Ensemble

STEP = np.dtype(
    [
        ("column", np.uint32),  # in the grid
        ("set_start", np.uint32),
        ("set_size", np.uint8),  # 0 for a threshold
        ("place", np.uint8),
        ("shift", np.uint8),  # 1 wraps the missing bin round to the top, so that it goes right
        ("last_left", np.uint8),  # the highest shifted bin that goes left
    ]
)


class Sieve(NamedTuple):
    grid: Grid
    steps: np.ndarray  # (n_splits,) STEP
    place_values: np.ndarray  # the ensemble's leaf values, transposed and in order of place


def make_sieve(ensemble: Ensemble, n_levels: dict[int, int]) -> Sieve | None:
    """None if a tree has too many leaves, or a column too many thresholds or levels, for a byte."""
    splits = ensemble.splits
    if np.diff(ensemble.tree_starts).max(initial=0) > 255:
        return None
    by_set, missing_right = splits["kind"] == BY_SET, splits["kind"] == MISSING_RIGHT
    steps, edges = np.zeros(len(splits), STEP), {}
    order = np.argsort(splits["feature"], kind="stable")
    features, starts = np.unique(splits["feature"][order], return_index=True)
    for column, (feature, group) in enumerate(zip(features.tolist(), np.split(order, starts[1:]), strict=False)):
        steps["column"][group] = column
        if feature in n_levels:
            edges[feature] = level_edges(n_levels[feature])
        else:
            thresholds = splits["threshold"][group]
            edges[feature] = np.unique(thresholds[thresholds < np.inf])
            steps["last_left"][group] = np.searchsorted(edges[feature], thresholds) + 1 - missing_right[group]
        if len(edges[feature]) >= MOST_BINS or (by_set[group] != (feature in n_levels)).any():
            return None
    sets = splits["threshold"][by_set].astype(np.int64)
    steps["shift"], steps["set_start"][by_set] = missing_right, ensemble.set_starts[sets]
    steps["set_size"][by_set] = np.minimum(ensemble.set_starts[sets + 1] - ensemble.set_starts[sets], 32)
    place_values = np.empty(ensemble.leaf_values.shape[::-1])
    _assign_places(ensemble, steps, place_values)
    return Sieve(make_grid(edges), steps, place_values)


@kernel
def _assign_places(ensemble: Ensemble, steps: np.ndarray, place_values: np.ndarray) -> None:
    for tree in range(len(ensemble.tree_outputs)):
        start, stop = ensemble.tree_starts[tree], ensemble.tree_starts[tree + 1]
        for part in range(len(place_values)):
            values, placed = ensemble.leaf_values[start + tree :], place_values[part, start + tree :]
            placed[0] = values[0, part]  # in case the tree is a lone leaf
            for number, split in enumerate(ensemble.splits[start:stop]):
                for child, place in (
                    (split.left, np.int64(steps[start + number].place)),
                    (split.right, number + 1),
                ):
                    if child < 0:
                        placed[place] = values[~child, part]
                    else:
                        steps[start + child].place = place


@inlined
def _in_set(bins: Vector, set_bytes: np.ndarray) -> Vector:
    byte = full(BLOCK, set_bytes[0], np.uint8)
    for i in range(1, len(set_bytes)):
        byte = where(bins >= 8 * i, set_bytes[i], byte)
    return (byte & (1 << (bins & 7))) != 0


@kernel
def sift(ensemble: Ensemble, sieve: Sieve, blocks: np.ndarray, places: np.ndarray, raw: np.ndarray) -> None:
    """Write the raw scores of `blocks`, (n_blocks, n_columns, BLOCK) bins, to `raw`, (n_outputs, n_rows).

    places: (BLOCK,) uint8 scratch.
    """
    for output, score in enumerate(ensemble.baseline):
        raw[output, :] = score
    for block in range(len(blocks)):
        for tree, output in enumerate(ensemble.tree_outputs):
            start = ensemble.tree_starts[tree]
            at = full(BLOCK, 0, np.uint8)
            for number, step in enumerate(sieve.steps[start : ensemble.tree_starts[tree + 1]]):
                bins = load(blocks, (block, step.column, 0), BLOCK)
                if step.set_size:
                    set_bytes = ensemble.set_bytes[step.set_start : step.set_start + step.set_size]
                    at = where((at == step.place) & _in_set(bins, set_bytes), number + 1, at)
                else:
                    at = where((at == step.place) & (bins - step.shift > step.last_left), number + 1, at)
            store(places, 0, at)
            for part in range(len(sieve.place_values)):
                values, scores = sieve.place_values[part, start + tree :], raw[output + part, block * BLOCK :]
                for row in range(BLOCK):
                    scores[row] += values[places[row]]
