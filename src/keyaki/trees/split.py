"""Choosing a leaf's best split from its histogram.

With G and H the sums of gradient and curvature, a leaf's value is v = -G / (H + l2), and a split gains

    Σ G² / (H + l2) over its two sides  -  G² / (H + l2) of the leaf.

That difference cancels badly in float32, so it is computed as the equal Σ (G + v (H + l2))² / (H + l2) - l2 v².
"""

from typing import Any, NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner
from keyaki._native.vector import (
    Vector,
    astype,
    compress,
    count_true,
    full,
    lane_numbers,
    largest,
    load,
    minimum,
    repeat_last,
    running_total,
    store,
    total,
    view,
    where,
)
from keyaki.table.bins import TILE, Bins
from keyaki.trees.units import COUNT, CURVATURE, GRADIENT, Sums

CHOICE = np.dtype(
    [
        ("gain", np.float64),  # 0 if there is no split
        ("left_gradient", np.int64),
        ("left_curvature", np.int64),
        ("left_rows", np.int64),
        ("column", np.int32),
        ("last_left_bin", np.int16),  # BY_CATEGORY, or the highest bin that goes left
        ("missing_right", np.bool_),
        ("right_bins", np.uint8, 32),  # for a category split: a bit for each bin
    ],
    align=True,
)
BY_CATEGORY = -1
_LAST_KEY = 2**31 - 1


class Rules(NamedTuple):
    """What a split must respect. Curvatures are in units."""

    l2: float
    least_curvature: float
    least_rows: int


@inlined
def _value(leaf: Sums, rules: Rules) -> float:
    return -leaf.gradient / (leaf.curvature + rules.l2)


@inlined
def _gains(gradient: Vector, curvature: Vector, n_rows: Vector, leaf: Sums, rules: Rules) -> Vector:
    """The gains, before their constant term, of splits with these left sides. 0 for one that breaks the rules."""
    left, right = astype(curvature, np.float32), astype(leaf.curvature - curvature, np.float32)
    is_curved = minimum(left, right) >= rules.least_curvature
    is_peopled = minimum(n_rows, leaf.n_rows - n_rows) >= rules.least_rows
    left, right = left + rules.l2, right + rules.l2
    left_pull = astype(gradient, np.float32) + _value(leaf, rules) * left
    right_pull = astype(leaf.gradient - gradient, np.float32) + _value(leaf, rules) * right
    return where(is_curved & is_peopled, left_pull * left_pull / left + right_pull * right_pull / right, 0.0)


@inlined
def _scan_thresholds(histogram: np.ndarray, column: Any, missing_right: bool, leaf: Sums, rules: Rules) -> Any:
    """Try cutting after every bin. Returns each lane's best gain, and the bin that gave it."""
    first, sign = column.first_cell, -np.int64(missing_right)  # to send bin 0 right, start that much short
    gradient = full(TILE, sign * histogram[GRADIENT, first], histogram.dtype)
    curvature = full(TILE, sign * histogram[CURVATURE, first], histogram.dtype)
    n_rows = full(TILE, sign * histogram[COUNT, first], histogram.dtype)
    best, tiles = full(TILE, 0.0, np.float32), full(TILE, 0, np.int32)
    for tile in range(0, column.n_bins, TILE):
        gradient = repeat_last(gradient) + running_total(load(histogram, (GRADIENT, first + tile), TILE))
        curvature = repeat_last(curvature) + running_total(load(histogram, (CURVATURE, first + tile), TILE))
        n_rows = repeat_last(n_rows) + running_total(load(histogram, (COUNT, first + tile), TILE))
        gains = _gains(gradient, curvature, n_rows, leaf, rules)
        best, tiles = where(gains > best, gains, best), where(gains > best, tile, tiles)
    return best, tiles + lane_numbers(tiles)


@inlined
def _level_keys(histogram: np.ndarray, first: int, tile: int) -> Vector:
    """For each level, an integer that sorts as its G / H does and ends in its bin, so that no two are equal."""
    gradient = astype(load(histogram, (GRADIENT, first + tile), TILE), np.float32)
    bits = view(gradient / astype(load(histogram, (CURVATURE, first + tile), TILE), np.float32), np.int32)
    keys = ((bits ^ ((bits >> 31) & _LAST_KEY)) & -256) | (lane_numbers(bits) + tile)
    return where(load(histogram, (COUNT, first + tile), TILE) > 0, keys, _LAST_KEY)


@inlined
def _scan_categories(histogram: np.ndarray, column: Any, keys: np.ndarray, leaf: Sums, rules: Rules) -> Any:
    """Try cutting after every level in order of G / H, which finds the best subset (Fisher, 1958).

    Nothing is sorted: each lane adds up the levels that come no later than its own. Returns as `_scan_thresholds`.
    """
    n_present = 0
    for tile in range(0, column.n_bins, TILE):
        some = _level_keys(histogram, column.first_cell, tile)
        store(keys, n_present, compress(some, some != _LAST_KEY))
        n_present += count_true(some != _LAST_KEY)
    best, cuts = full(TILE, 0.0, np.float32), full(TILE, 0, np.int32)
    for tile in range(0, n_present, TILE):
        own = where(lane_numbers(cuts) < n_present - tile, load(keys, tile, TILE), _LAST_KEY)
        gradient = curvature = n_rows = full(TILE, 0, histogram.dtype)
        for key in keys[:n_present]:
            is_left, cell = own >= key, np.uint64(column.first_cell + (key & 255))
            gradient += where(is_left, full(TILE, histogram[GRADIENT, cell], histogram.dtype), 0)
            curvature += where(is_left, full(TILE, histogram[CURVATURE, cell], histogram.dtype), 0)
            n_rows += where(is_left, full(TILE, histogram[COUNT, cell], histogram.dtype), 0)
        gains = _gains(gradient, curvature, n_rows, leaf, rules)
        best, cuts = where(gains > best, gains, best), where(gains > best, own & 255, cuts)
    return best, cuts


@inlined
def _sum_left(histogram: np.ndarray, cell: int, is_left: Vector, sums: Any) -> Any:
    return (
        sums[GRADIENT] + where(is_left, load(histogram, (GRADIENT, cell), TILE), 0),
        sums[CURVATURE] + where(is_left, load(histogram, (CURVATURE, cell), TILE), 0),
        sums[COUNT] + where(is_left, load(histogram, (COUNT, cell), TILE), 0),
    )


@inner
def _describe(histogram: np.ndarray, column: Any, cut: int, keys: np.ndarray, leaf: Sums, out: Any) -> None:
    """Fill in the split that cuts after bin `cut`. Bins without rows here go with the heavier side."""
    first, n_bins = column.first_cell, column.n_bins
    for tile in range(0, n_bins if column.is_category else 0, TILE):
        store(keys, tile, _level_keys(histogram, first, tile))
    zeros = full(TILE, 0, histogram.dtype)
    sums = (zeros, zeros, zeros)
    for tile in range(0, n_bins, TILE):
        bins = lane_numbers(zeros) + tile
        by_number = (bins <= cut) & (bins >= np.int64(out.missing_right))
        is_left = load(keys, tile, TILE) <= keys[cut] if column.is_category else by_number
        sums = _sum_left(histogram, first + tile, is_left, sums)
    out.left_gradient, out.left_curvature, out.left_rows = total(sums[0]), total(sums[1]), total(sums[2])
    right_is_heavier = 2 * out.left_curvature < leaf.curvature

    if column.is_category:
        out.last_left_bin = BY_CATEGORY
        out.right_bins[:] = 0
        for level in range(n_bins):
            is_right = right_is_heavier if keys[level] == _LAST_KEY else keys[level] > keys[cut]
            out.right_bins[level >> 3] |= is_right << (level & 7)
        return
    last_empty = cut
    while last_empty + 1 < n_bins and histogram[COUNT, first + last_empty + 1] == 0:
        last_empty += 1
    # Cut midway through a gap. If no values follow it, only the missing ones go right.
    out.last_left_bin = last_empty if last_empty + 1 == n_bins else (cut + last_empty) // 2
    if histogram[COUNT, first] == 0:
        out.missing_right = right_is_heavier


@inner
def choose(
    bins: Bins,
    histogram: np.ndarray,
    columns: range,
    skipped: np.ndarray,
    leaf: Sums,
    rules: Rules,
    keys: np.ndarray,
    out: Any,
) -> None:
    """Put the best split of the `columns` that are not `skipped` in `out`, a CHOICE. The first of equals wins.

    keys: (256,) int32 scratch.
    """
    value = _value(leaf, rules)
    constant = rules.l2 * value * value
    rounding_error = 1e-6 * constant + 1e-12 * abs(value * leaf.gradient)
    to_beat, winner, cut = np.float32(constant + rounding_error), -1, 0
    for place in columns:
        column = bins.columns[place]
        if skipped[place] or leaf.n_rows - histogram[COUNT, column.first_cell + column.zero_bin] < rules.least_rows:
            continue
        has_side_to_learn = histogram[COUNT, column.first_cell] > 0 and not column.is_category
        for attempt in range(1 + has_side_to_learn):
            missing_right = has_side_to_learn and attempt == 0
            if column.is_category:
                gains, cuts = _scan_categories(histogram, column, keys, leaf, rules)
            else:
                gains, cuts = _scan_thresholds(histogram, column, missing_right, leaf, rules)
            if count_true(gains > to_beat):
                to_beat, winner, out.missing_right = largest(gains), place, missing_right
                cut = -largest(where(gains == to_beat, 0 - cuts, -_LAST_KEY))
    out.gain, out.column = 0.0, winner
    if winner >= 0:
        out.gain = to_beat - constant
        _describe(histogram, bins.columns[winner], cut, keys, leaf, out)
