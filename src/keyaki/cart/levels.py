"""Ordering a category's levels at a node, so that subsets of them can be cut off like ranges of numbers.

Order by mean target gives the best subset for squared error and for two classes (Breiman and others, 1984).
With more classes each one's share gives an order to try, and up to 8 levels every subset is tried.
"""

from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined, inner
from keyaki._native.draws import uniform
from keyaki.cart.node import ABSOLUTE, EVERY_CUT, ONE_CUT, Node, Planes, Rules, has_class_planes

_MOST_LEVELS_FOR_ALL_SUBSETS = 8


class Levels(NamedTuple):
    """Scratch, by rank."""

    weights: np.ndarray  # float64, all zero between uses
    scores: np.ndarray  # float64
    keys: np.ndarray  # int32
    present: np.ndarray  # int32: the ranks at the node


def new_levels(most_levels: int) -> Levels:
    return Levels(*(np.zeros(most_levels + 1, dtype) for dtype in (np.float64, np.float64, np.int32, np.int32)))


@inner
def _sort_by_score(present: np.ndarray, scores: np.ndarray) -> None:
    """Shell sort, since compiled code cannot call NumPy's. Equal scores go by rank."""
    gap = len(present)
    while gap > 1:
        gap = max(1, gap * 4 // 9)
        for i in range(gap, len(present)):
            rank = present[i]
            while i >= gap and (scores[present[i - gap]], present[i - gap]) > (scores[rank], rank):
                present[i] = present[i - gap]
                i -= gap
            present[i] = rank


@inlined
def _tries_subsets(n_present: int, node: Node, rules: Rules) -> bool:
    means_may_mislead = node.n_planes > 3 or rules.criterion == ABSOLUTE
    return means_may_mislead and n_present <= _MOST_LEVELS_FOR_ALL_SUBSETS and rules.most_cuts == EVERY_CUT


@inner
def order_levels(
    ranks: np.ndarray, order: int, seed: int, node: Node, planes: Planes, rules: Rules, levels: Levels, keys: np.ndarray
) -> tuple[int, int]:
    """Write each row's key under order number `order`. Returns the highest key, and the number of orders to try."""
    n_present, by_class = 0, has_class_planes(rules)
    for i, rank in enumerate(ranks):
        if levels.weights[rank] == 0:
            levels.present[n_present], levels.scores[rank] = rank, 0.0
            n_present += 1
        weight = planes.amounts[0, i]
        levels.weights[rank] += weight
        levels.scores[rank] += weight * (planes.plane_of_row[i] == order + 1) if by_class else planes.amounts[1, i]
    present, n_orders = levels.present[:n_present], node.n_planes - 1 if node.n_planes > 3 else 1
    for place, rank in enumerate(present):
        if rules.most_cuts == ONE_CUT:
            levels.scores[rank], n_orders = uniform(seed, rank), 1
        elif _tries_subsets(n_present, node, rules):
            levels.scores[rank], n_orders = ((order + 1) >> place) & 1, 2 ** (n_present - 1) - 1
        else:
            levels.scores[rank] /= levels.weights[rank]
        levels.weights[rank] = 0.0
    _sort_by_score(present, levels.scores)
    for key, rank in enumerate(present):
        levels.keys[rank] = key
    for i, rank in enumerate(ranks):
        keys[i] = levels.keys[rank]
    return n_present - 1, n_orders
