"""Searching a small node on many features at once, a vector lane for each.

Most nodes of a full tree have a handful of rows. A feature at a time, the search would mostly wait for itself.
"""

from typing import NamedTuple

import numpy as np

from keyaki._native.compile import inlined
from keyaki._native.draws import uniform
from keyaki._native.memory import aligned_zeros
from keyaki._native.scalar import widen
from keyaki._native.vector import astype, full, lane_numbers, load, minimum, smallest, store, where
from keyaki.cart.criteria import score_cuts
from keyaki.cart.cuts import NO_CUT, Cuts, sum_pairs
from keyaki.cart.node import (
    ABSOLUTE,
    LANES,
    MOST_ROWS_TO_PAIR,
    ONE_CUT,
    Node,
    Planes,
    Rules,
    first_lanes,
    has_class_planes,
)

_MOST_ROWS_FOR_ONE_CUT = 1024


class Abreast(NamedTuple):
    """Scratch, all int32."""

    ranks: np.ndarray  # n_rows × LANES, flat
    features: np.ndarray  # (LANES,)
    highest_ranks: np.ndarray  # (LANES,)
    drawn_cuts: np.ndarray  # (LANES,)


def new_abreast() -> Abreast:
    return Abreast(*(aligned_zeros(n * LANES, np.int32) for n in (_MOST_ROWS_FOR_ONE_CUT, 1, 1, 1)))


@inlined
def goes_abreast(node: Node, rules: Rules) -> bool:
    most_rows = min(8 + 2 * rules.n_candidates, MOST_ROWS_TO_PAIR)
    if rules.most_cuts == ONE_CUT:  # `sum_one_cut` is quicker on many rows, unless there are features to fill the lanes
        most_rows = _MOST_ROWS_FOR_ONE_CUT if has_class_planes(rules) else 24 * min(rules.n_candidates, LANES)
    is_small = node.n_rows <= most_rows
    return is_small and node.n_rows > 2 and rules.criterion != ABSOLUTE  # the first feature settles two rows


@inlined
def draw_cut(low: int, high: int, seed: int) -> int:
    return low + int(uniform(seed, -1) * (high - low))


@inlined
def seat(feature: int, ranks: np.ndarray, seed: int, lane: int, rules: Rules, abreast: Abreast) -> tuple[int, int]:
    """Put a feature in a lane. Returns its lowest and highest rank."""
    low = high = ranks[0]
    for row in range(len(ranks)):
        abreast.ranks[np.uint64(row * LANES + lane)] = rank = ranks[row]
        low, high = min(low, rank), max(high, rank)
    abreast.features[lane], abreast.highest_ranks[lane] = feature, high
    if rules.most_cuts == ONE_CUT:
        abreast.drawn_cuts[lane] = draw_cut(low, high, seed)
    return widen(low), widen(high)


@inlined
def search_abreast(
    n_lanes: int, tie: float, node: Node, planes: Planes, rules: Rules, cuts: Cuts, abreast: Abreast
) -> tuple[float, int, int]:
    """The best gain, and the first feature and lowest key that come within `tie` of it."""
    n_cuts, keys = (LANES, abreast.drawn_cuts) if rules.most_cuts == ONE_CUT else (node.n_rows * LANES, abreast.ranks)
    for i in range(0, n_cuts, LANES):
        is_cut = first_lanes(n_lanes) & (load(keys, i, LANES) < load(abreast.highest_ranks, 0, LANES))
        store(cuts.keys, i, where(is_cut, load(keys, i, LANES), NO_CUT))
    sum_pairs(abreast.ranks, True, node, planes, rules, n_cuts, cuts)
    gain, lowest = score_cuts(node, planes, rules, n_cuts, NO_CUT, cuts), full(LANES, NO_CUT, np.int32)
    for i in range(0, n_cuts, LANES):
        lowest = minimum(lowest, where(load(cuts.gains, i, LANES) >= gain - tie, load(cuts.keys, i, LANES), NO_CUT))
    lanes = lane_numbers(full(LANES, 0, np.int64))
    first = smallest(where(lowest < NO_CUT, lanes << 32 | astype(lowest, np.int64), (LANES - 1) << 32 | NO_CUT))
    return gain, widen(abreast.features[first >> 32]), first & NO_CUT
