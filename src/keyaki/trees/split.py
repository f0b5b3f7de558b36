"""Choosing a leaf's best split from its histogram.

With G and H the sums of gradient and curvature, a leaf's value is v = -G / (H + l2), and a split gains

    Σ G² / (H + l2) over its two sides  -  G² / (H + l2) of the leaf.

That difference cancels badly in float32, so it is computed as the equal Σ (G + v (H + l2))² / (H + l2) - l2 v².

An L1 penalty shrinks G towards zero first, and a monotonic constraint keeps v within the leaf's bounds.
"""

from typing import Any, NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner
from keyaki._native.draws import mix
from keyaki._native.packing import store_chosen
from keyaki._native.vector import (
    Vector,
    absolute,
    astype,
    count_true,
    full,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    running_total,
    smallest,
    store,
    total,
    view,
    where,
)
from keyaki.table.bins import TILE, Bins, bins_at, place_of, tiles_of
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
    """What a split must respect, all in units."""

    l2: float
    least_curvature: int
    least_rows: int
    l1: float
    least_gain: float
    is_bounded: bool  # by `l1` or by a monotonic constraint, which calls for the longer formula
    is_random: bool  # each column offers one threshold, drawn at random


class Node(NamedTuple):
    """A leaf's `Sums`, its value, and the bounds on any value below it."""

    gradient: int
    curvature: int
    n_rows: int
    value: float
    lowest: float
    highest: float


@inlined
def to_node(sums: Sums, lowest: float, highest: float, rules: Rules) -> Node:
    pull = max(-sums.gradient - rules.l1, 0.0) + min(rules.l1 - sums.gradient, 0.0)
    value = min(max(pull / max(sums.curvature + rules.l2, 1.0), lowest), highest)
    return Node(sums.gradient, sums.curvature, sums.n_rows, value, lowest, highest)


@inlined
def gain_constants(leaf: Node, rules: Rules) -> tuple[float, float]:
    """What to take from the result of `split_gains` to get the true gain, and what that result must exceed."""
    constant = rules.l2 * leaf.value * leaf.value + 2 * rules.l1 * abs(leaf.value)
    rounding_error = 1e-6 * constant + 1e-12 * abs(leaf.value * leaf.gradient)
    return constant, constant + rounding_error + rules.least_gain


@inlined
def _bounded_side(gradient: Vector, curvature: Vector, leaf: Node, rules: Rules) -> tuple[Vector, Vector]:
    """A side's best value, and what that gains over keeping the leaf's."""
    pull = minimum(maximum(gradient, -rules.l1), rules.l1) - gradient
    value = minimum(maximum(pull / curvature, leaf.lowest), leaf.highest)
    gain = (leaf.value - value) * (2.0 * gradient + curvature * (value + leaf.value))
    return value, gain - 2 * rules.l1 * (absolute(value) - abs(leaf.value))


@inlined
def split_gains(sums: Any, direction: int, leaf: Node, rules: Rules) -> Vector:
    """The gains, before their constant term, of splits whose left sides have these three vectors of `sums`.

    0 for a split that breaks the rules, or whose values run against a `direction` of 1 or -1.
    """
    gradient, curvature, n_rows = sums
    left, right = astype(curvature, np.float32) + rules.l2, astype(leaf.curvature - curvature, np.float32) + rules.l2
    left_gradient, right_gradient = astype(gradient, np.float32), astype(leaf.gradient - gradient, np.float32)
    if rules.is_bounded:
        left_value, left_gain = _bounded_side(left_gradient, left, leaf, rules)
        right_value, right_gain = _bounded_side(right_gradient, right, leaf, rules)
        gains = where((right_value - left_value) * direction >= 0.0, left_gain + right_gain, 0.0)
    else:
        left_pull, right_pull = left_gradient + leaf.value * left, right_gradient + leaf.value * right
        gains = left_pull * left_pull / left + right_pull * right_pull / right
    # One comparison for both rules, since many processors are slow to combine masks.
    spare_curvature = minimum(curvature, leaf.curvature - curvature) - min(rules.least_curvature, leaf.curvature)
    spare_rows = minimum(n_rows, leaf.n_rows - n_rows) - rules.least_rows
    return where(minimum(spare_curvature, spare_rows) >= 0, gains, 0.0)


@inlined
def run_on(histogram: np.ndarray, cell: int, sums: Any) -> Any:
    """The three vectors of `sums`, each plus its tile at `cell`."""
    return (
        sums[GRADIENT] + load(histogram, (GRADIENT, cell), TILE),
        sums[CURVATURE] + load(histogram, (CURVATURE, cell), TILE),
        sums[COUNT] + load(histogram, (COUNT, cell), TILE),
    )


@inlined
def start_sums(histogram: np.ndarray, column: Any, start: int, missing_right: bool) -> Any:
    """What lies left of each bin of the tile at `start`. To send bin 0 right, it is that much short."""
    zeros, first, sign = full(TILE, 0, histogram.dtype), column.first_cell, -np.int64(missing_right)
    lanes = (zeros, zeros, zeros)
    for tile in tiles_of(column):
        lanes = run_on(histogram, first + tile, lanes)
    sums = (
        running_total(lanes[GRADIENT]) - lanes[GRADIENT] + sign * histogram[GRADIENT, first],
        running_total(lanes[CURVATURE]) - lanes[CURVATURE] + sign * histogram[CURVATURE, first],
        running_total(lanes[COUNT]) - lanes[COUNT] + sign * histogram[COUNT, first],
    )
    for tile in range(0, start, TILE):
        sums = run_on(histogram, first + tile, sums)
    return sums


@inlined
def tiles_to_try(column: Any, only_bin: int) -> range:
    """The tile of `only_bin`, or all of them if that is negative."""
    start = place_of(column, max(only_bin, 0)) & -TILE
    return range(start, start + 1, TILE) if only_bin >= 0 else tiles_of(column)


@inlined
def add_cells(histogram: np.ndarray, cell: int, is_added: Vector, sums: Any) -> Any:
    return (
        sums[GRADIENT] + where(is_added, load(histogram, (GRADIENT, cell), TILE), 0),
        sums[CURVATURE] + where(is_added, load(histogram, (CURVATURE, cell), TILE), 0),
        sums[COUNT] + where(is_added, load(histogram, (COUNT, cell), TILE), 0),
    )


@inlined
def _draw_cut(histogram: np.ndarray, column: Any, seed: int) -> int:
    """Any bin from the lowest that holds a value up to the highest, which serves only to set missing ones apart."""
    lowest, highest = full(TILE, -column.n_bins, np.int32), full(TILE, 0, np.int32)  # the first negated
    for tile in tiles_of(column):
        bins = bins_at(column, tile)
        is_held = minimum(load(histogram, (COUNT, column.first_cell + tile), TILE), astype(bins, histogram.dtype)) > 0
        lowest, highest = where(is_held, maximum(lowest, 0 - bins), lowest), where(is_held, bins, highest)
    n_cuts = largest(highest) + largest(lowest) + (histogram[COUNT, column.first_cell] > 0)
    return min(((mix(seed, column.first_cell) & _LAST_KEY) * max(n_cuts, 0) >> 31) - largest(lowest), column.n_bins - 1)


@inlined
def _scan_thresholds(
    histogram: np.ndarray, column: Any, missing_right: bool, seed: int, leaf: Node, rules: Rules
) -> Any:
    """Try cutting after every bin, or a random one. Returns each lane's best gain, and the bin that gave it."""
    drawn = _draw_cut(histogram, column, seed) if rules.is_random else -1
    tried = tiles_to_try(column, drawn)
    sums = start_sums(histogram, column, tried.start, missing_right)
    best, tiles = full(TILE, 0.0, np.float32), full(TILE, 0, np.int32)
    for tile in tried:
        sums = run_on(histogram, column.first_cell + tile, sums)
        gains = split_gains(sums, column.direction, leaf, rules)
        best, tiles = where(gains > best, gains, best), where(gains > best, tile, tiles)
    cuts = bins_at(column, tiles)
    return where(cuts == drawn, best, 0.0) if rules.is_random else best, cuts


@inlined
def _level_keys(histogram: np.ndarray, first: int, tile: int) -> Vector:
    """For each level, an integer that sorts as its G / H does and ends in its place, so that no two are equal."""
    gradient = astype(load(histogram, (GRADIENT, first + tile), TILE), np.float32)
    bits = view(gradient / astype(load(histogram, (CURVATURE, first + tile), TILE), np.float32), np.int32)
    keys = ((bits ^ ((bits >> 31) & _LAST_KEY)) & -256) | (lane_numbers(bits) + tile)
    return where(load(histogram, (COUNT, first + tile), TILE) > 0, keys, _LAST_KEY)


@inlined
def _scan_categories(histogram: np.ndarray, column: Any, keys: np.ndarray, leaf: Node, rules: Rules) -> Any:
    """Try cutting after every level in order of G / H, which finds the best subset (Fisher, 1958).

    Nothing is sorted: each lane adds up the levels that come no later than its own. Its cut is a place.
    """
    n_present = 0
    for tile in tiles_of(column):
        some = _level_keys(histogram, column.first_cell, tile)
        n_present += store_chosen(keys, n_present, some, some != _LAST_KEY)
    best, cuts = full(TILE, 0.0, np.float32), full(TILE, 0, np.int32)
    for tile in range(0, n_present, TILE):
        own = where(lane_numbers(cuts) < n_present - tile, load(keys, tile, TILE), _LAST_KEY)
        gradient = curvature = n_rows = full(TILE, 0, histogram.dtype)
        for key in keys[:n_present]:
            is_left, cell = own >= key, np.uint64(column.first_cell + (key & 255))
            gradient += where(is_left, full(TILE, histogram[GRADIENT, cell], histogram.dtype), 0)
            curvature += where(is_left, full(TILE, histogram[CURVATURE, cell], histogram.dtype), 0)
            n_rows += where(is_left, full(TILE, histogram[COUNT, cell], histogram.dtype), 0)
        gains = split_gains((gradient, curvature, n_rows), np.int8(0), leaf, rules)  # type: ignore[arg-type]
        best, cuts = where(gains > best, gains, best), where(gains > best, own & 255, cuts)
    return best, cuts


@inner
def _describe(histogram: np.ndarray, column: Any, cut: int, keys: np.ndarray, leaf: Node, out: Any) -> None:
    """Fill in the split at `cut`. Bins without rows here go with the heavier side."""
    first, n_bins, zeros = column.first_cell, column.n_bins, full(TILE, 0, histogram.dtype)
    for tile in range(0, n_bins if column.is_category else 0, TILE):
        store(keys, tile, _level_keys(histogram, first, tile))
    sums, later = (zeros, zeros, zeros), full(TILE, n_bins, np.int32)
    for tile in tiles_of(column):
        bins = bins_at(column, tile)
        by_number = (bins <= cut) & (bins >= np.int64(out.missing_right))
        is_left = load(keys, tile, TILE) <= keys[cut] if column.is_category else by_number
        sums = add_cells(histogram, first + tile, is_left, sums)
        later = where((bins > cut) & (load(histogram, (COUNT, first + tile), TILE) > 0), minimum(later, bins), later)
    out.left_gradient, out.left_curvature, out.left_rows = total(sums[0]), total(sums[1]), total(sums[2])
    right_is_heavier = 2 * out.left_curvature < leaf.curvature

    if column.is_category:
        out.last_left_bin = BY_CATEGORY
        store(out.right_bins, 0, full(32, 0, np.uint8))
        for level in range(n_bins):
            key = keys[place_of(column, level)]
            out.right_bins[level >> 3] |= (right_is_heavier if key == _LAST_KEY else key > keys[cut]) << (level & 7)
        return
    # Cut midway through a gap. If no values follow it, only the missing ones go right.
    last_empty = smallest(later) - 1
    out.last_left_bin = last_empty if last_empty + 1 == n_bins else (cut + last_empty) // 2
    if histogram[COUNT, first] == 0:
        out.missing_right = right_is_heavier


@inner
def choose(
    bins: Bins,
    histogram: np.ndarray,
    columns: range,
    skipped: np.ndarray,
    leaf: Node,
    rules: Rules,
    seed: int,
    keys: np.ndarray,
    out: Any,
) -> None:
    """Put the best split of the `columns` that are not `skipped` in `out`, a CHOICE. The first of equals wins.

    keys: (256,) int32 scratch.
    """
    constant, least = gain_constants(leaf, rules)
    to_beat, winner, cut = np.float32(least), -1, 0
    for place in columns:
        column = bins.columns[place]
        if skipped[place] or leaf.n_rows - histogram[COUNT, column.first_cell + column.zero_place] < rules.least_rows:
            continue
        has_side_to_learn = histogram[COUNT, column.first_cell] > 0 and not column.is_category
        for attempt in range(1 + has_side_to_learn):
            missing_right = has_side_to_learn and attempt == 0
            if column.is_category:
                gains, cuts = _scan_categories(histogram, column, keys, leaf, rules)
            else:
                gains, cuts = _scan_thresholds(histogram, column, missing_right, seed, leaf, rules)
            if count_true(gains > to_beat):
                to_beat, winner, out.missing_right = largest(gains), place, missing_right
                cut = smallest(where(gains == to_beat, cuts, _LAST_KEY))
    out.gain, out.column = 0.0, winner
    if winner >= 0:
        out.gain = to_beat - constant
        _describe(histogram, bins.columns[winner], cut, keys, leaf, out)
