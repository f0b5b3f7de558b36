"""Choosing a leaf's best split from its histogram.

With G and H the sums of gradient and curvature, a leaf's value is v = -G / (H + l2), and a split gains

    Σ G² / (H + l2) over its two sides  -  G² / (H + l2) of the leaf.

That difference cancels badly in float32, so it is computed as the equal Σ (G + v (H + l2))² / (H + l2) - l2 v².
"""

from typing import Any, NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner
from keyaki._native.memory import aligned_zeros
from keyaki._native.vector import (
    astype,
    count_true,
    full,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    repeat_last,
    running_total,
    store,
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
_ABSENT = 2**31 - 1


class Rules(NamedTuple):
    """What a split must respect. Curvatures are in units."""

    l2: float
    least_curvature: float
    least_rows: int


class SplitScratch(NamedTuple):
    gains: np.ndarray  # (256,) float32
    keys: np.ndarray  # (256,) int32
    ranks: np.ndarray  # (256,) int32
    ordered: np.ndarray  # (3, 256): a category column's histogram, sorted


def new_split_scratch(sum_type: type) -> SplitScratch:
    vectors = (aligned_zeros(256, dtype) for dtype in (np.float32, np.int32, np.int32))
    return SplitScratch(*vectors, aligned_zeros((3, 256), sum_type))  # type: ignore[call-arg]


@inlined
def goes_right(split: Any, bin_number: int) -> bool:
    if split.last_left_bin == BY_CATEGORY:
        return (split.right_bins[bin_number >> 3] >> (bin_number & 7)) & 1 == 1
    return bin_number > split.last_left_bin if bin_number else split.missing_right


@inner
def scan_gains(
    histogram: np.ndarray, first: int, n_bins: int, start: Sums, leaf: Sums, rules: Rules, out: np.ndarray
) -> float:
    """Put in `out` the gain, before its constant term, of cutting after each bin. Returns the largest.

    The left side's sums begin at `start`. A cut that breaks the rules gets 0.
    """
    value = -leaf.gradient / (leaf.curvature + rules.l2)
    gradient, curvature = (
        full(TILE, start.gradient, histogram.dtype),
        full(TILE, start.curvature, histogram.dtype),
    )
    n_rows = full(TILE, start.n_rows, histogram.dtype)
    best = full(TILE, 0.0, np.float32)
    for offset in range(0, n_bins, TILE):
        gradient = repeat_last(gradient) + running_total(load(histogram, (GRADIENT, first + offset), TILE))
        curvature = repeat_last(curvature) + running_total(load(histogram, (CURVATURE, first + offset), TILE))
        n_rows = repeat_last(n_rows) + running_total(load(histogram, (COUNT, first + offset), TILE))
        left, right = astype(curvature, np.float32), astype(leaf.curvature - curvature, np.float32)
        allowed = (minimum(left, right) >= rules.least_curvature) & (
            minimum(n_rows, leaf.n_rows - n_rows) >= rules.least_rows
        )
        left, right = left + rules.l2, right + rules.l2
        left_pull = astype(gradient, np.float32) + value * left
        right_pull = astype(leaf.gradient - gradient, np.float32) + value * right
        gains = where(allowed, left_pull * left_pull / left + right_pull * right_pull / right, 0.0)
        store(out, offset, gains)
        best = maximum(best, gains)
    return largest(best)


@inner
def _take_cut(histogram: np.ndarray, first: int, start: Sums, gain: float, gains: np.ndarray, out: Any) -> int:
    """Record the gain and the left side's sums of the first cut with that gain. Returns its bin."""
    gradient, curvature, n_rows = start
    for cut in range(len(gains)):
        gradient += histogram[GRADIENT, first + cut]
        curvature += histogram[CURVATURE, first + cut]
        n_rows += histogram[COUNT, first + cut]
        if gains[cut] == gain:
            break
    out.gain, out.left_gradient, out.left_curvature, out.left_rows = gain, gradient, curvature, n_rows
    return cut


@inner
def _try_thresholds(
    histogram: np.ndarray, column: Any, leaf: Sums, rules: Rules, scratch: SplitScratch, out: Any
) -> None:
    first, n_bins = column.first_cell, column.n_bins
    has_missing = histogram[COUNT, first] > 0
    # Missing values, in bin 0, go right on the first try: the left side then starts that much short.
    for attempt in range(1 + has_missing):
        sign = attempt - 1
        start = Sums(
            sign * histogram[GRADIENT, first],
            sign * histogram[CURVATURE, first],
            sign * histogram[COUNT, first],
        )
        gain = scan_gains(histogram, first, n_bins, start, leaf, rules, scratch.gains)
        if gain > out.gain:
            cut = following = _take_cut(histogram, first, start, gain, scratch.gains, out)
            while following + 1 < n_bins and histogram[COUNT, first + following + 1] == 0:
                following += 1
            # Cut midway through empty bins; if nothing follows them, only missing values go right.
            out.last_left_bin = following if following + 1 == n_bins else (cut + following) // 2
            out.missing_right = attempt == 0 if has_missing else 2 * out.left_curvature < leaf.curvature


@inner
def _sort_levels(histogram: np.ndarray, first: int, n_bins: int, scratch: SplitScratch) -> int:
    """Copy the bins that hold rows to `scratch.ordered`, by rising G / H. Returns how many they are."""
    keys, ordered = scratch.keys, scratch.ordered
    for offset in range(0, n_bins, TILE):
        gradient = astype(load(histogram, (GRADIENT, first + offset), TILE), np.float32)
        bits = view(gradient / astype(load(histogram, (CURVATURE, first + offset), TILE), np.float32), np.int32)
        # An integer that sorts as the ratio does, ending in the bin's number so that no two are equal.
        key = ((bits ^ ((bits >> 31) & _ABSENT)) & -256) | (lane_numbers(bits) + offset)
        store(keys, offset, where(load(histogram, (COUNT, first + offset), TILE) > 0, key, _ABSENT))
        for plane in range(3):
            store(ordered, (plane, offset), full(TILE, 0, np.int32))
    n_present = 0
    for level in range(n_bins):
        if keys[level] != _ABSENT:
            rank = 0
            for offset in range(0, n_bins, TILE):  # counting in vectors beats sorting with branches
                rank += count_true(load(keys, offset, TILE) < keys[level])
            scratch.ranks[level] = rank
            for plane in range(3):
                ordered[plane, rank] = histogram[plane, first + level]
            n_present += 1
    return n_present


@inner
def _try_categories(
    histogram: np.ndarray, column: Any, leaf: Sums, rules: Rules, scratch: SplitScratch, out: Any
) -> None:
    """The best subset of levels is a run of them in order of G / H (Fisher, 1958)."""
    n_present, start = _sort_levels(histogram, column.first_cell, column.n_bins, scratch), Sums(0, 0, 0)
    gain = scan_gains(scratch.ordered, 0, n_present, start, leaf, rules, scratch.gains)
    if gain > out.gain:
        cut = _take_cut(scratch.ordered, 0, start, gain, scratch.gains, out)
        right_is_heavier = 2 * out.left_curvature < leaf.curvature
        out.last_left_bin = BY_CATEGORY
        for byte in range(len(out.right_bins)):
            out.right_bins[byte] = 0
        for level in range(column.n_bins):
            is_right = right_is_heavier if scratch.keys[level] == _ABSENT else scratch.ranks[level] > cut
            out.right_bins[level >> 3] |= is_right << (level & 7)


@inner
def choose(
    bins: Bins,
    histogram: np.ndarray,
    columns: range,
    allowed: np.ndarray,
    leaf: Sums,
    rules: Rules,
    scratch: SplitScratch,
    out: Any,
) -> None:
    """Put the best split among the `allowed` of `columns` in `out`, a CHOICE. The first of equals wins."""
    value = -leaf.gradient / (leaf.curvature + rules.l2)
    constant = rules.l2 * value * value
    rounding_error = 1e-6 * constant + 1e-12 * abs(value * leaf.gradient)
    out.gain, out.column = constant + rounding_error, -1
    for place in columns:
        column, to_beat = bins.columns[place], out.gain
        n_zeros = histogram[COUNT, column.first_cell + column.zero_bin]
        if allowed[place] and leaf.n_rows - n_zeros >= rules.least_rows:
            if column.is_category:
                _try_categories(histogram, column, leaf, rules, scratch, out)
            else:
                _try_thresholds(histogram, column, leaf, rules, scratch, out)
            if out.gain > to_beat:
                out.column = place
    out.gain = out.gain - constant if out.column >= 0 else 0.0
