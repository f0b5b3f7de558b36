"""What each cut gains: the node's impurity less that of its two sides, each times its weight."""

import math
from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner
from keyaki._native.maths import log
from keyaki._native.vector import Vector, full, largest, load, maximum, minimum, store, where
from keyaki.cart.cuts import Cuts
from keyaki.cart.node import ABSOLUTE, ENTROPY, GINI, LANES, Node, Planes, Rules

_LIGHTEST_SIDE = 1e-14  # as a share of the node's weight: any less is lost in the rounding of the sums


@inlined
def _x_log_x(x: Vector) -> Vector:
    return x * log(maximum(x, 1e-300))


@inner
def _information_gains(sums: np.ndarray, i: int, n_cuts: int, node: Node, totals: np.ndarray) -> Vector:
    nats = full(LANES, 0.0, np.float64)
    for plane in range(node.n_planes):
        left = load(sums, plane * n_cuts + i, LANES)
        nats += (_x_log_x(left) + _x_log_x(totals[plane] - left)) * (1.0 if plane else -1.0)
    return node.impurity + nats * (1 / math.log(2))


@inlined
def score_cuts(node: Node, planes: Planes, rules: Rules, n_cuts: int, high: int, cuts: Cuts) -> float:
    """Write each cut's gain, or -1 if it breaks the rules, to `cuts.gains`. Returns the largest.

    `high` is the highest key. Under ABSOLUTE the gains are there already.
    """
    best, least_weight = full(LANES, -1.0, np.float64), max(rules.least_weight, _LIGHTEST_SIDE * node.weight)
    for i in range(0, n_cuts, LANES):
        left = load(cuts.sums, i, LANES)
        right = node.weight - left
        if rules.criterion == ABSOLUTE:
            gains = load(cuts.gains, i, LANES)
        elif rules.criterion == ENTROPY:
            gains = _information_gains(cuts.sums, i, n_cuts, node, planes.totals)
        else:  # the variance between the sides, of the target or of being in each class
            squares = full(LANES, 0.0, np.float64)
            for plane in range(1, node.n_planes):
                surplus = load(cuts.sums, plane * n_cuts + i, LANES)
                if rules.criterion == GINI:
                    surplus -= left * (planes.totals[plane] / node.weight)
                squares += surplus * surplus
            gains = squares * node.weight / (left * right)
        is_allowed = (load(cuts.keys, i, LANES) < high) & (minimum(left, right) >= least_weight)
        gains = where(is_allowed, gains, -1.0)
        if rules.least_rows > 1:
            counts = load(cuts.sums, node.n_planes * n_cuts + i, LANES)
            gains = where(minimum(counts, node.n_rows - counts) >= rules.least_rows, gains, -1.0)
        store(cuts.gains, i, gains)
        best = maximum(best, gains)
    return largest(best)


class Medians(NamedTuple):
    """Scratch for absolute error."""

    target_ranks: np.ndarray  # (n_table_rows,) int32
    places: np.ndarray  # (n_rows,) uint32: the order of the node's targets, from 0
    values: np.ndarray  # (n_rows,) float64: the target at each place, less the node's mean
    tree: np.ndarray  # (n_rows + 1, 2) float64: a Fenwick tree over places, of weight and weighted value
    first_in_cell: np.ndarray  # (n_cuts,) int32
    next_in_cell: np.ndarray  # (n_rows,) int32


@inner
def _least_deviation(tree: np.ndarray, values: np.ndarray, weight: float, amount: float) -> float:
    """The sum of absolute deviations from the median of what is in `tree`, which has these totals."""
    place, step, weight_below, amount_below = 0, 1, 0.0, 0.0
    while 2 * step < len(tree):
        step *= 2
    while step:
        if place + step < len(tree) - 1 and weight_below + tree[place + step, 0] < weight / 2:
            place += step
            weight_below, amount_below = weight_below + tree[place, 0], amount_below + tree[place, 1]
        step //= 2
    return amount - 2 * amount_below - values[place] * (weight - 2 * weight_below)


@inner
def absolute_gains(n_rows: int, weights: np.ndarray, n_cuts: int, cuts: Cuts, medians: Medians) -> None:
    """Write the gains in absolute error to `cuts.gains`, by adding cell after cell from either end."""
    medians.first_in_cell[:n_cuts] = -1
    for row in range(n_rows):
        medians.next_in_cell[row], medians.first_in_cell[cuts.cells[row]] = medians.first_in_cell[cuts.cells[row]], row
    tree, gains = medians.tree[: n_rows + 1], cuts.gains[:n_cuts]
    gains[:] = 0.0
    for backwards in range(2):
        tree[:] = 0.0
        weight = amount = deviation = 0.0
        for step in range(n_cuts):
            cell = n_cuts - 1 - step if backwards else step
            before, row = deviation, medians.first_in_cell[cell]
            while row >= 0:
                place, value = np.int64(medians.places[row] + 1), weights[row] * medians.values[medians.places[row]]
                weight, amount = weight + weights[row], amount + value
                while place <= n_rows:
                    tree[place, 0], tree[place, 1] = tree[place, 0] + weights[row], tree[place, 1] + value
                    place += place & -place
                row = medians.next_in_cell[row]
            if medians.first_in_cell[cell] >= 0:
                deviation = _least_deviation(tree, medians.values, weight, amount)
            gains[cell] -= before if backwards else deviation
    for cell in range(n_cuts):
        gains[cell] = max(gains[cell] + deviation, 0.0)
