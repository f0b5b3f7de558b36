"""The rows of the node being split, and what the criterion needs to know about them.

Every criterion but absolute error is a function of a few sums over a side's rows, called planes. Plane 0 is the
weight. Under VARIANCE, plane 1 is the weighted deviation from the node's mean. Under GINI and ENTROPY there is a
plane for the weight of each class in the node. Gini with two classes is twice the variance of the class number.
"""

from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner
from keyaki._native.memory import aligned_zeros, round_up
from keyaki._native.vector import Vector, full, lane_numbers, largest, load, maximum, store, total, where

VARIANCE, GINI, ENTROPY, ABSOLUTE = range(4)
EVERY_CUT, SOME_CUTS, ONE_CUT = 2**30, 256, 1
LANES = 16
MOST_ROWS_TO_PAIR = 32  # up to here, comparing every row with every other beats a histogram


class Rules(NamedTuple):
    """How a tree is grown. Weights and gains are in the units of the sample."""

    criterion: int
    n_classes: int  # 0 for regression
    max_depth: int
    max_leaves: int
    best_first: bool
    least_rows_to_split: int
    least_rows: int
    least_weight: float
    least_gain: float
    n_candidates: int  # features drawn for each node
    most_cuts: int  # for a feature at a node: more values than this share cells. ONE_CUT is drawn at random


class Sample(NamedTuple):
    """The rows that a tree learns from, with LANES spare places. A node owns a slice, and a split reorders it."""

    rows: np.ndarray  # uint32, in order within each node
    weights: np.ndarray  # float64, above 0
    targets: np.ndarray  # float64


class Node(NamedTuple):
    start: int
    n_rows: int
    weight: float
    mean: float
    is_pure: bool
    n_planes: int
    impurity: float  # times the weight: no split can gain more. A bound only, under ABSOLUTE


class Planes(NamedTuple):
    totals: np.ndarray  # (n_planes,) float64
    amounts: np.ndarray  # (2, n_rows) float64: each row's weight and deviation
    plane_of_row: np.ndarray  # (n_rows,) uint32: that of its class
    plane_of_class: np.ndarray  # (n_classes,) uint32: 0 if the node has none of it
    class_of_plane: np.ndarray  # (n_planes,) int64


def new_planes(n_rows: int, n_classes: int) -> Planes:
    n_planes, length = max(2, n_classes + 1), round_up(n_rows + 1, LANES)
    return Planes(
        aligned_zeros(n_planes, np.float64),
        aligned_zeros((2, length), np.float64),
        aligned_zeros(length, np.uint32),
        aligned_zeros(n_planes, np.uint32),
        aligned_zeros(n_planes, np.int64),
    )


@inlined
def first_lanes(count: int) -> Vector:
    """A mask of the first `count` lanes."""
    return lane_numbers(full(LANES, 0, np.int32)) < count


@inlined
def has_class_planes(rules: Rules) -> bool:
    return rules.criterion == GINI or rules.criterion == ENTROPY


@inner
def _sum_classes(targets: np.ndarray, weight: float, criterion: int, planes: Planes) -> tuple[int, float]:
    """Give each class among `targets` a plane. Returns the number of planes, and the impurity."""
    totals, n_planes = planes.totals, 1
    for i in range(len(targets)):
        label = np.uint32(targets[i])
        if planes.plane_of_class[label] == 0:
            planes.plane_of_class[label], planes.class_of_plane[n_planes], totals[n_planes] = n_planes, label, 0.0
            n_planes += 1
        planes.plane_of_row[i] = planes.plane_of_class[label]
        totals[planes.plane_of_class[label]] += planes.amounts[0, i]
    impurity = 0.0
    for plane in range(1, n_planes):
        planes.plane_of_class[planes.class_of_plane[plane]] = 0
        share = totals[plane] / weight
        impurity += totals[plane] * (1 - share if criterion == GINI else -np.log2(share))
    return n_planes, impurity


@inlined
def examine(sample: Sample, start: int, n_rows: int, rules: Rules, planes: Planes) -> Node:
    """Sum up a node, and set `planes` for it."""
    first = sample.targets[start]  # sums are taken about it, so that they are exact for a pure node
    weight_sum = offset_sum = spread = full(LANES, 0.0, np.float64)
    for i in range(0, n_rows, LANES):
        weights = where(first_lanes(n_rows - i), load(sample.weights, start + i, LANES), 0.0)
        offsets = where(first_lanes(n_rows - i), load(sample.targets, start + i, LANES) - first, 0.0)
        store(planes.amounts, (0, i), weights)
        weight_sum, offset_sum = weight_sum + weights, offset_sum + weights * offsets
        spread = maximum(spread, maximum(offsets, 0.0 - offsets))
    weight, farthest = total(weight_sum), largest(spread)
    mean_offset = total(offset_sum) / weight
    planes.totals[0], n_planes, impurity = weight, 2, 0.0
    if farthest > 0 and has_class_planes(rules):
        n_planes, impurity = _sum_classes(sample.targets[start : start + n_rows], weight, rules.criterion, planes)
    elif farthest > 0:
        squares = full(LANES, 0.0, np.float64)
        for i in range(0, n_rows, LANES):
            deviations = load(sample.targets, start + i, LANES) - first - mean_offset
            store(planes.amounts, (1, i), load(planes.amounts, (0, i), LANES) * deviations)
            squares += load(planes.amounts, (1, i), LANES) * deviations
        impurity = total(squares) if rules.criterion == VARIANCE else 2 * np.sqrt(total(squares) * weight)
    return Node(start, n_rows, weight, first + mean_offset, farthest == 0, n_planes, impurity)
